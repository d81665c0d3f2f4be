"""Requests to a run: files of plain data in its folder. docs/formats.md gives the format.

A file is never changed or removed by the run that takes it. The run saves its name instead, so
that a run which is resumed from an earlier state takes it again, and no other does.
"""

from __future__ import annotations

import contextlib
import json
import os
import time
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

from .._config.files import PathLike, failing, read_text, write_text
from .._core import arguments as check
from .._core import state as states
from .._core.steering import steps_to_finish
from ..errors import ScheduleError, printable

VERSION = 1
WORK = ".schedgen"
"""The folder inside a run's own that holds its lock, its requests and its drafts."""

Request = dict[str, Any]

_LARGEST = 4096  # characters


def checked(request: Any) -> Request:
    (kind,) = states.fields(request, VERSION, "kind")
    if check.choice("kind", kind, ("scale", "finish")) == "scale":
        return {"kind": kind, "factor": check.positive("factor", request.get("factor"))}
    if "within" in request:
        return {"kind": kind, "within": check.duration("within", request["within"])}
    check.whole("steps", steps_to_finish(request.get("steps"), 1), least=1)
    return {"kind": kind, "steps": request["steps"]}


class Inbox:
    def __init__(self, folder: PathLike) -> None:
        self.work = Path(folder).absolute() / WORK
        self.path = str(self.work / "requests")
        self._damaged: set[str] = set()

    def lock(self) -> Any:
        """Held while the run is going. The system releases it however the process ends."""
        from filelock import FileLock

        return FileLock(self.work / "lock", thread_local=False)

    def is_going(self) -> bool:
        try:
            if self.work.is_dir():
                with self.lock().acquire(timeout=0):
                    pass
        except OSError as error:  # or else the folder is not ours to write in
            return isinstance(error, TimeoutError)
        return False

    def post(self, request: Request) -> None:
        text = json.dumps({"version": VERSION, **checked({"version": VERSION, **request})})
        with failing(self.path, "written"):
            os.makedirs(self.path, exist_ok=True)
        name = f"{time.time_ns():020}-{os.urandom(4).hex()}.json"
        write_text(Path(self.path, name), text + "\n", force=False)

    def names(self) -> list[str]:
        """Oldest first."""
        try:
            return sorted(name for name in os.listdir(self.path) if name.endswith(".json"))
        except OSError:
            return []

    def waiting(self, taken: Collection[str]) -> dict[str, Request]:
        """The requests that are not `taken`, by name. A damaged one is set aside."""
        found = {}
        for name in (n for n in self.names() if n not in taken and n not in self._damaged):
            path = Path(self.path, name)
            try:
                found[name] = checked(
                    json.loads(read_text(path, _LARGEST) if path.is_file() else "")
                )
            except (ValueError, RecursionError, OSError) as error:
                self._damaged.add(name)
                with contextlib.suppress(OSError):
                    path.replace(path.with_suffix(".damaged"))
                problem = error.problem if isinstance(error, ScheduleError) else "it is not JSON."
                warnings.warn(
                    printable(f"the request {path} is set aside: {problem}"), stacklevel=2
                )
        return found
