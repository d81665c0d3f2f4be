"""A call in a process of its own, so that a crash, a leak or a hang ends there."""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Generic, TypeVar, cast

from ....errors import ScheduleError, explain

T = TypeVar("T")

# `multiprocessing` would run the user's script again, and `python -m` would import any file in the
# working folder that is named like a module.
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import main; main()"
_PULSE = 0.1  # seconds between a child's checks that its parent is there


def _search_path() -> list[str]:
    """This process's, without the working folder unless this very package came from there."""
    root = str(Path(__file__).parents[4])
    here = os.getcwd()
    paths = [path or here for path in sys.path]
    return [*(path for path in paths if path != here or here == root), root]


class Child(Generic[T]):
    """What it prints is not shown, and its warnings become this process's. It dies with this one.

    Args:
        call: A function that can be pickled.
        environment: Variables to add to this process's.
    """

    def __init__(self, call: Callable[[], T], environment: Mapping[str, str] | None = None) -> None:
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-c", _START, *_search_path()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **(environment or {})},
        )
        self._messages: queue.SimpleQueue[tuple[str, object]] = queue.SimpleQueue()
        self._answer: tuple[str, object] | None = None
        threading.Thread(target=self._talk, args=[pickle.dumps(call)], daemon=True).start()

    def _talk(self, call: bytes) -> None:
        """All that can block, in a thread that nobody waits for."""
        assert self.process.stdin and self.process.stdout
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError), self.process.stdout:
            with self.process.stdin:
                self.process.stdin.write(call)
            while True:
                if (message := pickle.load(self.process.stdout)) is not None:
                    self._messages.put(message)
        self._messages.put(("status", self.process.wait()))

    def has_ended(self, wait: float) -> bool:
        with contextlib.suppress(queue.Empty):
            while self._answer is None:
                kind, content = self._messages.get(timeout=wait)
                if kind == "warning":
                    warnings.warn(str(content), stacklevel=1)
                else:
                    self._answer = kind, content
        return self._answer is not None

    def result(self) -> T:
        """What the call returned, once it has ended."""
        assert self._answer is not None
        kind, content = self._answer
        if kind == "status":
            self._log.seek(0)
            last = self._log.read().strip().rpartition("\n")[2][:200]
            said = "" if self.process.returncode < 0 else f" {last}"
            raise ScheduleError(f"crashed: exit status {content}.{said}")
        if kind == "error":
            raise ScheduleError(content)
        return cast(T, content)

    def close(self) -> None:
        if self._answer is not None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(1)  # a logger may have work to do on exit
        self.process.kill()
        self.process.wait()
        self._log.close()


def main() -> None:
    """The child's side. Training notes the first signal itself, and no other must cut it short."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever the user's code prints stays out of the channel
    writing = threading.Lock()

    def send(kind: str, content: object) -> None:
        message = pickle.dumps((kind, content))
        with writing:
            channel.write(message)
            channel.flush()

    def end_with_parent() -> None:
        """A write fails once the parent is gone. To wait on standard input instead would hang
        on Windows, where a compiled library that is being loaded waits for that read."""
        with contextlib.suppress(OSError):
            while True:
                with writing:
                    os.write(channel.fileno(), pickle.dumps(None))
                time.sleep(_PULSE)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    call = pickle.load(sys.stdin.buffer)
    warnings.showwarning = lambda message, *_, **__: send("warning", str(message))
    try:
        send("result", call())
    except ScheduleError as error:
        send("error", str(error))
    except Exception as error:
        send("error", f"crashed: {explain(error)}")
