"""Runs in processes of their own, as for seeds, so that a crash, a leak or a hang ends there."""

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
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar, cast

from ...._config.reading import entry, put
from ...._run.folder import RunFolder
from ....errors import ScheduleError, explain, printable
from .runner import Outcome, caught_signals

if TYPE_CHECKING:
    from confection import Config

T = TypeVar("T")

# `multiprocessing` would run the user's script again, and `python -m` would import any file in the
# working folder that is named like a module.
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import main; main()"


class Child(Generic[T]):
    """What it prints is not shown, and its warnings become this process's. It dies with this one.

    Args:
        call: A function that can be pickled.
        environment: Variables to add to this process's.
    """

    def __init__(self, call: Callable[[], T], environment: Mapping[str, str] | None = None) -> None:
        paths = [path for path in sys.path if path not in ("", os.getcwd())]
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-c", _START, *paths, str(Path(__file__).parents[4])],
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
            self.process.stdin.write(call)
            self.process.stdin.flush()
            while True:
                self._messages.put(pickle.load(self.process.stdout))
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
        assert self.process.stdin
        if self._answer is not None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(1)  # a logger may have work to do on exit
        self.process.kill()
        self.process.wait()
        self._log.close()
        with contextlib.suppress(OSError):
            self.process.stdin.close()


def main() -> None:
    """The child's side. Training notes the first signal itself, and no other must cut it short."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever the user's code prints stays out of the channel

    def send(kind: str, content: object) -> None:
        pickle.dump((kind, content), channel)
        channel.flush()

    def end_with_parent() -> None:
        os.read(0, 1)
        os._exit(1)

    call = pickle.load(sys.stdin.buffer)
    threading.Thread(target=end_with_parent, daemon=True).start()
    warnings.showwarning = lambda message, *_, **__: send("warning", str(message))
    try:
        send("result", call())
    except ScheduleError as error:
        send("error", str(error))
    except Exception as error:
        send("error", f"crashed: {explain(error)}")


_ONE_THREAD = {
    f"{library}_THREADS": "1"
    for library in ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "VECLIB_MAXIMUM")
}


def seed_of(config: Config) -> int:
    values = config.interpolate()
    seed = entry(values, "training.seed", entry(values, "system.seed", 0))
    if type(seed) is not int:
        raise ScheduleError("--seeds counts up from seed, so set it to a number.", section="system")
    return seed


def with_seed(config: Config, seed: int) -> Config:
    """As with `--system.seed`, unless `[training]` has a seed of its own."""
    config, follows = config.copy(), entry(config, "training.seed", "") in ("", "${system.seed}")
    put(config, "system.seed" if follows else "training.seed", seed)
    return config


def run_all(calls: Mapping[Path, Callable[[], Outcome]], jobs: int) -> Outcome:
    """Train in each folder, `jobs` at a time. One that fails does not stop the others."""
    waiting, running = list(calls), dict[Path, Child[Outcome]]()
    outcomes: dict[Path, Outcome] = {}
    problems: dict[str, list[str]] = {}  # the folders that had each
    with _folders(list(calls)), caught_signals() as caught, _display(len(calls)) as show:
        try:
            while running or (waiting and not caught):
                while waiting and len(running) < jobs and not caught:
                    folder = waiting.pop(0)
                    running[folder] = Child(calls[folder], _ONE_THREAD)
                for folder, child in list(running.items()):
                    if caught:  # again and again, as it is not heard until training has begun
                        child.process.terminate()
                    if child.has_ended(wait=0.1):
                        try:
                            outcomes[folder] = child.result()
                            print(printable(_summary(outcomes[folder])), flush=True)
                        except ScheduleError as error:
                            problems.setdefault(str(error), []).append(folder.name)
                            print(f"{folder.name} failed.", flush=True)
                        running.pop(folder).close()
                show(len(calls) - len(waiting) - len(running), list(running))
        finally:
            for child in running.values():
                child.close()
    parent = next(iter(calls)).parent
    if problems and not caught:
        listed = " ".join(f"{', '.join(names)}: {problem}" for problem, names in problems.items())
        advice = " The other seeds have finished, and --resume completes the rest."
        raise ScheduleError(listed + advice if outcomes else listed, file=parent)
    runs = [outcomes[folder] for folder in calls if folder in outcomes]
    step, updates = max((run.step for run in runs), default=-1), sum(run.updates for run in runs)
    best = [run.best for run in runs if run.scores]
    return Outcome(parent, step, updates, best, caught[0] if caught else None, runs=runs)


def _summary(run: Outcome) -> str:
    if run.signal is not None:
        return f"{run.output.name} was stopped and saved after step {run.step:,}."
    return (
        f"{run.output.name} finished at step {run.step:,}, with a best score of {run.best[1]:.4f}."
    )


@contextlib.contextmanager
def _folders(folders: list[Path]) -> Iterator[None]:
    """An empty folder stands for a seed that is yet to run, if any run has been saved beside it."""
    made = [path for path in (*folders, folders[0].parent) if not path.exists()]
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        if not any(folders[0].parent.glob("seed-*/*")):
            for folder in made:
                with contextlib.suppress(OSError):
                    folder.rmdir()


@contextlib.contextmanager
def _display(total: int) -> Iterator[Callable[[int, list[Path]], None]]:
    """One line, on a terminal, with the runs that have ended and the steps of the others."""
    from rich.console import Console
    from rich.text import Text

    def show(done: int, running: list[Path]) -> None:
        steps = [f"{f.name} at step {RunFolder(f).read_status().get('step', 0):,}" for f in running]
        status.update(Text("; ".join([f"{done} of {total} seeds done", *steps])))

    console = Console(stderr=True)
    status = console.status("starting")
    with status if console.is_terminal else contextlib.nullcontext():
        yield show
