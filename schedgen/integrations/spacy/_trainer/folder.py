"""A run's output folder: one writer at a time, and nothing in it is ever half written."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from ...._config.files import PathLike, failing
from ....errors import ScheduleError

STATE = "schedgen-state.npz"
BEST, LAST = "model-best", "model-last"


class RunFolder:
    """Things are written under `.schedgen/new`, and then renamed into place, the state last."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.state, self._work = self.path / STATE, self.path / ".schedgen"
        self._new, self._old = self._work / "new", self._work / "old"
        self._unsaved = self._work / "unsaved"  # marks a run of ours that has no state yet
        self._replaces = False  # whether the next save is a new run's first

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system releases the lock when its process ends, however that happens."""
        from filelock import FileLock, Timeout

        lock = FileLock(self._work / "lock")
        with failing(self.path, "written"):
            self._work.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(timeout=0)
            except Timeout:
                raise ScheduleError(
                    "another process is training in this folder. Stop it, or name another folder.",
                    file=self.path,
                ) from None
        try:
            with failing(self.path, "written"):
                self._tidy()
            yield
        finally:
            lock.release()

    def continues(self, resume: bool, force: bool) -> bool:
        """Whether to go on from a saved state. Only `force` replaces one, at the next save."""
        if self.state.exists() and resume:
            return True
        self._replaces = True
        if force:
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
        raise ScheduleError(problem, file=self.path)

    @contextlib.contextmanager
    def saving(self) -> Iterator[Path]:
        """A folder to write a state and models into. They replace the old ones when whole."""
        try:
            self._new.mkdir()
            yield self._new
            for file in filter(Path.is_file, self._new.rglob("*")):
                with file.open("r+b") as opened:
                    os.fsync(opened.fileno())
            self._old.mkdir()
            if self._replaces:
                self._discard()
            for name in (name for name in (BEST, LAST) if (self._new / name).exists()):
                if os.path.lexists(self.path / name):
                    (self.path / name).rename(self._old / name)
                (self._new / name).rename(self.path / name)
            (self._new / STATE).replace(self.state)
            self._unsaved.unlink(missing_ok=True)
        except OSError as error:
            raise ScheduleError(
                f"cannot be written: {error.strerror or error}. What was saved before is whole: "
                "make room, and continue with --resume.",
                file=self.path,
            ) from None
        finally:
            self._tidy()

    def _discard(self) -> None:
        """Remove an earlier run, its state first, so that the two are never mixed."""
        self._unsaved.touch()
        self.state.unlink(missing_ok=True)
        for name in (name for name in (BEST, LAST) if os.path.lexists(self.path / name)):
            (self.path / name).rename(self._old / f"discarded-{name}")
        self._replaces = False

    def _tidy(self) -> None:
        """Put back a model that was moved aside but not yet replaced, and drop the drafts."""
        for name in (BEST, LAST):
            if (self._old / name).exists() and not (self.path / name).exists():
                (self._old / name).rename(self.path / name)
        for folder in (self._new, self._old):
            shutil.rmtree(folder, ignore_errors=True)
