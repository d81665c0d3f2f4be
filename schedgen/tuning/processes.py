"""Each training run in a process of its own, so that a crash or a leak ends with it.

The parent writes one JSON request to the child, and reads JSON lines back: any number of
{"progress": [done, total]}, then {"result": ...} or {"problem": ...}.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from .jobs import Job


class RunFailed(Exception):
    """The run diverged or crashed. The message says which."""


def run(task: str, job: Job, progress: Callable[[int, int], None]) -> Any:
    """The result of a task of `worker`."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        child = subprocess.Popen(
            [sys.executable, "-m", "schedgen.tuning.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        )
        with child:
            try:
                assert child.stdin and child.stdout
                child.stdin.write(json.dumps({"task": task, "job": asdict(job)}))
                child.stdin.close()
                for line in child.stdout:
                    message = json.loads(line) if line.startswith('{"') else {}
                    if "result" in message:
                        return message["result"]
                    if "problem" in message:
                        raise RunFailed(message["problem"])
                    if "progress" in message:
                        progress(*message["progress"])
                status = child.wait()
            finally:
                child.kill()
        log.seek(0)
        last = log.read().strip().rpartition("\n")[2][:200]
    raise RunFailed(f"crashed: exit status {status}. {last}".strip())
