"""A run's output folder: one writer at a time, and nothing in it is ever half written."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from ...._config.files import PathLike, failing
from ...._run.folder import Inbox
from ....errors import ScheduleError

STATE, HISTORY = "schedgen-state.npz", "history.jsonl"
BEST, LAST, BEFORE = "model-best", "model-last", "before-cooldown"

_FOLDERS = (BEST, LAST, BEFORE)
_WAITS = (0.05, 0.2, 0.8, 3.0)  # seconds, before a rename is tried again


class RunFolder:
    """Things are written under `.schedgen/new`, and then renamed into place, the state last."""

    def __init__(self, path: PathLike) -> None:
        self.name, self.path, self.inbox = Path(path), Path(path).absolute(), Inbox(path)
        self.state, self._work = self.path / STATE, self.inbox.work
        self.clock = self._work / "clock"  # the time used, while a run with a budget is going
        self._new, self._old = self._work / "new", self._work / "old"
        self._unsaved = self._work / "unsaved"  # marks a run of ours that has no state yet
        self._successor: Path | None = None  # marks a new run that has yet to replace the old
        self.stale: list[str] = []  # requests to the run that is being replaced

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        lock = self.inbox.lock()
        with failing(self.name, "written"):
            self._work.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(timeout=0.5)  # `show` takes it for a moment, to see if it is held
            except TimeoutError:
                raise ScheduleError(
                    "another process is training in this folder. Stop it, or name another folder.",
                    file=self.name,
                ) from None
        try:
            with failing(self.name, "written"):
                self._tidy()
            yield
        finally:
            lock.release()

    def continues(self, resume: bool, force: bool, command: object = None) -> bool:
        """Whether to go on from a saved state. Only `force` replaces one, at the next save.

        If that save failed, `resume` with the same `command` starts the new run again.
        """
        mark = self._work / f"next-{hashlib.sha256(ascii(command).encode()).hexdigest()[:16]}"
        if self.state.exists() and resume and not mark.exists():
            return True
        self._successor, self.stale = mark, self.inbox.names() if self.state.exists() else []
        if force or (resume and mark.exists()):
            return False
        if self.state.exists():
            problem = "holds a saved run. Pass --resume to continue it, or --force to start again."
        elif not self._unsaved.exists() and any((self.path / m).exists() for m in (BEST, LAST)):
            problem = (
                "holds models but no state to continue from. For a run of spacy train, use "
                "schedgen resume. Otherwise name another folder, or pass --force to replace them."
            )
        else:
            return False
        raise ScheduleError(problem, file=self.name)

    @contextlib.contextmanager
    def saving(self) -> Iterator[Path]:
        """A folder to write a state and models into. They replace the old ones when whole."""
        try:
            if self._successor:
                self._successor.touch()
            self._new.mkdir()
            yield self._new
            for file in filter(Path.is_file, self._new.rglob("*")):
                with file.open("r+b") as opened:
                    os.fsync(opened.fileno())
            self._old.mkdir()
            if self._successor:
                self._discard()
            for name in (name for name in _FOLDERS if (self._new / name).exists()):
                if os.path.lexists(self.path / name):
                    _rename(self.path / name, self._old / name)
                _rename(self._new / name, self.path / name)
            _rename(self._new / HISTORY, self.path / HISTORY)
            _rename(self._new / STATE, self.state)
            for mark in (self._unsaved, *self._work.glob("next-*")):
                mark.unlink(missing_ok=True)
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, None)
            raise ScheduleError(
                f"cannot be written: {error.strerror or error}. What was saved before is whole: "
                f"{'make room' if is_full else f'see to {error.filename}'}, and continue with "
                "--resume.",
                file=self.name,
            ) from None
        finally:
            self._tidy()

    def _discard(self) -> None:
        """Remove an earlier run, its state first, so that the two are never mixed."""
        self._unsaved.touch()
        requests = (Path(self.inbox.path, name) for name in self.stale)
        for file in (self.state, self.path / HISTORY, *requests, *self._work.glob("next-*")):
            file.unlink(missing_ok=True)
        for name in (name for name in _FOLDERS if os.path.lexists(self.path / name)):
            _rename(self.path / name, self._old / f"discarded-{name}")
        self._successor = None

    def _tidy(self) -> None:
        """Put back a model that was moved aside but not yet replaced, and drop the drafts.

        What cannot be removed yet, such as an open file on NFS, is moved out of the way.
        """
        for name in _FOLDERS:
            if (self._old / name).exists() and not (self.path / name).exists():
                _rename(self._old / name, self.path / name)
        for folder in filter(Path.exists, (self._new, self._old)):
            with contextlib.suppress(OSError):
                _rename(folder, self._work / f"trash-{os.urandom(4).hex()}")
        for folder in (self._new, self._old, *self._work.glob("trash-*")):
            shutil.rmtree(folder, ignore_errors=True)


def _rename(source: Path, target: Path) -> None:
    """On Windows a virus scanner, or a reader, can hold a file for a moment."""
    for wait in _WAITS:
        try:
            source.replace(target)
            return
        except OSError as error:
            if not isinstance(error, PermissionError) and error.errno != errno.EBUSY:
                raise
            time.sleep(wait)
    source.replace(target)
