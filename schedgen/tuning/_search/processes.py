"""Each training run has a process of its own, so that a crash, a leak or a hang ends with it.

The parent writes one JSON request to the child, and reads JSON lines back: any number of
{"progress": [done, total]}, then {"result": ...} or {"problem": ...}.
"""

from __future__ import annotations

import contextlib
import json
import math
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..jobs import Job

# Not `python -m`, which would import any file in the working folder that is named like a module.
_START = (
    "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv.pop()]; "
    "from schedgen.tuning._search.worker import main; main()"
)


class RunFailed(Exception):
    """The run diverged, crashed or timed out. The message says which."""


def run(
    task: str,
    job: Job,
    progress: Callable[[int, int], None],
    timeout: float = math.inf,
    silence: float = math.inf,
    **options: Any,
) -> Any:
    """The result of a task of `worker`.

    The process is killed after `timeout` seconds, or after `silence` seconds with no progress.
    """
    began = heard = time.monotonic()
    request = {"task": task, "job": vars(job), "began": time.time(), "options": options}
    messages: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        child = subprocess.Popen(
            [sys.executable, "-c", _START, str(Path(__file__).parents[3])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        )
        try:
            threading.Thread(target=_talk, args=(child, request, messages), daemon=True).start()
            while (left := min(began + timeout, heard + silence) - time.monotonic()) > 0:
                try:
                    message = messages.get(timeout=min(left, 1))
                except queue.Empty:
                    continue
                heard = time.monotonic()
                if "result" in message:
                    return message["result"]
                if "problem" in message:
                    raise RunFailed(message["problem"])
                if "progress" in message:
                    progress(*message["progress"])
                if "status" in message:
                    log.seek(0)
                    last = log.read().strip().rpartition("\n")[2][:200]
                    raise RunFailed(f"crashed: exit status {message['status']}. {last}".strip())
            raise RunFailed(f"timed out after {time.monotonic() - began:.0f} s")
        finally:
            child.kill()
            child.wait()


def _talk(
    child: subprocess.Popen[str], request: Any, messages: queue.SimpleQueue[dict[str, Any]]
) -> None:
    """All that can block, in a thread that nobody waits for."""
    assert child.stdin and child.stdout
    with contextlib.suppress(OSError), child.stdin:  # the child may be dead already
        json.dump(request, child.stdin)
    with child.stdout:
        for line in child.stdout:
            with contextlib.suppress(ValueError):  # it may have been killed in mid-line
                if line.startswith('{"'):
                    messages.put(json.loads(line))
    messages.put({"status": child.wait()})
