"""A run's folder: its lock, its status and the requests to it. docs/formats.md has the formats.

A run saves the names of the requests that it has taken, so that one which is resumed from an
earlier state takes them again. They are deleted when the run finishes, or is replaced.
"""

from __future__ import annotations

import contextlib
import json
import os
import stat
import time
import warnings
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from .._config.files import PathLike, failing, read_json, write_text
from .._core import arguments as check
from .._core.state import State, fields
from .._core.steering import read_change, steps_to_finish
from ..errors import ScheduleError, locating, printable

if TYPE_CHECKING:
    from filelock import BaseFileLock

VERSION = 1
"""Of a request, and of the status."""

_LARGEST = 4096  # bytes in a request


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.name, self.path = Path(path), Path(path).absolute()
        self.work = self.path / ".schedgen"  # holds all that is not for the user to look at
        self._requests, self._status = self.work / "requests", self.work / "status.json"
        self._damaged: set[str] = set()

    def create(self) -> None:
        with failing(self.name, "written"):
            self.work.mkdir(parents=True, exist_ok=True)

    def lock(self, wait: float = 0.5) -> BaseFileLock:
        """Mark the run as running for as long as the result is kept, or until the process ends.

        `is_running` holds the lock for a moment, which is why this waits.
        """
        from filelock import FileLock, SoftFileLock

        kind = FileLock if self._has_locks() else SoftFileLock
        lock = kind(self.work / ("lock" if kind is FileLock else "in-use"), thread_local=False)
        with failing(self.name, "written"):
            try:
                lock.acquire(timeout=wait)
            except TimeoutError:
                raise ScheduleError(
                    "another process is training in this folder. Stop it, or name another "
                    f"folder. If none is, delete {lock.lock_file}.",
                    file=self.name,
                ) from None
        return lock

    def _has_locks(self) -> bool:
        """Some cluster file systems have none. There a file's existence stands for the lock."""
        from filelock import FileLock

        probe = self.work / f"probe-{os.urandom(6).hex()}"
        try:
            with FileLock(probe).acquire(timeout=0):
                return True
        except (OSError, NotImplementedError):
            return False
        finally:
            with contextlib.suppress(OSError):
                probe.unlink()

    def is_running(self) -> bool:
        if not self.work.is_dir() or not os.access(self.work, os.W_OK):
            return False
        try:
            self.lock(wait=0).release()
        except ScheduleError:
            return True
        return False

    def write_status(self, status: State) -> None:
        """It is only for those who look on, so a failure to write it does not stop the run."""
        draft = self._status.with_suffix(f".{os.getpid()}")
        with contextlib.suppress(OSError):
            draft.write_text(json.dumps({"version": VERSION, **status}), encoding="utf-8")
            draft.replace(self._status)

    def read_status(self) -> State:
        """What the run last said of itself. It is empty before the first update."""
        if not self._status.is_file() or not self._status.stat().st_size:
            return {}
        with locating(file=self._status):
            status: State = read_json(self._status)
            step, seconds, *_ = fields(status, VERSION, "step", "seconds", "finished", "taken")
            check.whole("step", step), check.non_negative("seconds", seconds)
            check.choice("mode", status.get("mode") or "max", ("min", "max"))
            check.each("changes", status.get("changes", []), read_change, empty=True)
        return status

    def post(self, request: State) -> str:
        """Leave a request, and return its name."""
        text = json.dumps({"version": VERSION, **_checked({"version": VERSION, **request})})
        with failing(self._requests, "written"):
            self._requests.mkdir(parents=True, exist_ok=True)
        name = f"{time.time_ns():020}-{os.urandom(4).hex()}.json"
        write_text(self._requests / name, text + "\n", force=False)
        return name

    def request_names(self) -> list[str]:
        """Oldest first."""
        try:
            return sorted(name for name in os.listdir(self._requests) if name.endswith(".json"))
        except OSError:
            return []

    def requests(self, but: Collection[str] = ()) -> dict[str, State]:
        """The requests by name, oldest first. A damaged one is set aside."""
        found = {}
        for name in self.request_names():
            if name in but or name in self._damaged:
                continue
            path = self._requests / name
            try:
                about = path.stat()
                is_plain = stat.S_ISREG(about.st_mode) and about.st_size <= _LARGEST
                found[name] = _checked(json.loads(path.read_bytes() if is_plain else b""))
            except OSError:  # as on a network file system. It is read again at the next look
                continue
            except (ValueError, RecursionError) as error:
                self._set_aside(path, error)
        return found

    def _set_aside(self, path: Path, error: Exception) -> None:
        self._damaged.add(path.name)
        with contextlib.suppress(OSError):
            path.replace(path.with_suffix(".damaged"))
        problem = error.problem if isinstance(error, ScheduleError) else "it is not JSON."
        warnings.warn(printable(f"the request {path} is set aside: {problem}"), stacklevel=2)

    def retire(self, names: Iterable[str]) -> None:
        for name in names:
            with failing(self._requests / name, "deleted"):
                (self._requests / name).unlink(missing_ok=True)


def _checked(request: State) -> State:
    (kind,) = fields(request, VERSION, "kind")
    if check.choice("kind", kind, ("scale", "finish")) == "scale":
        return {"kind": kind, "factor": check.positive("factor", request.get("factor"))}
    if "within" in request:
        return {"kind": kind, "within": check.duration("within", request["within"])}
    check.whole("steps", steps_to_finish(request.get("steps"), 1), least=1)
    return {"kind": kind, "steps": request["steps"]}
