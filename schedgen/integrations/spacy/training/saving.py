"""A run's output folder: one writer at a time, and nothing in it is ever half written."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ...._config.files import PathLike, failing
from ...._core.state import State
from ...._run.folder import RunFolder
from ...._run.history_files import BESIDE, HISTORY, set_aside
from ...._run.seed_folders import STATE
from ....errors import ScheduleError

BEST = "model-best"
LAST = "model-last"
BEFORE = "before-cooldown"
RAW = ".pipeline"
"""The pipeline as it is trained, where `before_to_disk` saves another and a resume needs it."""
TEXTS = ".schedgen/trained-on.npy"
"""What a run, and the one that it began from, was trained on: four arrays, one after another.

They are the hashes of the texts, of their sentences and of their windows, and then what is not
known. One that has fewer is derived again.
"""

FOLDERS = (BEST, LAST, BEFORE, RAW)
_WHOLE = "whole"  # marks a draft that only has to be renamed
_WAITS = (0.05, 0.2, 0.8, 3.0)  # seconds, before a rename is tried again


class OutputFolder(RunFolder):
    """Things are written under `.schedgen/new`, and then renamed into place, the state last."""

    def __init__(self, path: PathLike) -> None:
        super().__init__(path)
        self.state = self.path / STATE
        self._new = self.work / "new"
        self._old = self.work / "old"
        self._unsaved = self.work / "unsaved"  # marks a run of ours that has no state yet
        self._successor: Path | None = None  # marks a new run that has yet to replace the old
        self._held: os.stat_result | None = None  # of the `.schedgen` that it has locked
        self.stale: list[str] = []  # requests to the run that is being replaced

    def refuse_to_hold(self, inputs: Iterable[PathLike]) -> None:
        """Nothing that a run reads may be among what it replaces, nor it among another run's."""
        here = self.path.resolve()
        for given in inputs:
            path = Path(given).resolve()
            if path == here and self.state.exists():
                problem = "is the run to go on from, which is never changed."
            elif any(path.is_relative_to(here / name) for name in (*FOLDERS, HISTORY)):
                problem = f"holds {given}, which the run reads and would then replace."
            elif here.is_relative_to(path) and (path / "meta.json").is_file():
                problem = f"is inside {given}, which is never changed."
            else:
                continue
            raise ScheduleError(f"{problem} Name a new folder.", file=self.name)
        for inside in (here, *here.parents):
            is_managed = inside.name in FOLDERS and inside.with_name(LAST).is_dir()
            if is_managed and not self.state.exists():
                raise ScheduleError(
                    f"is inside {inside}, which its run replaces. Name a new folder.",
                    file=self.name,
                )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out. If nothing is saved meanwhile, nothing is left behind."""
        made = [path for path in (self.work, self.path) if not path.exists()]
        self.create()
        lock = self.lock()
        try:
            with failing(self.name, "written"):
                self._held = self.work.stat()  # the open lock keeps its number from being reused
                self._tidy()
            yield
        finally:
            is_ours = self._is_ours()
            lock.release()
            if is_ours and made and not self.state.exists() and not self._unsaved.exists():
                shutil.rmtree(self.work, ignore_errors=True)
                with contextlib.suppress(OSError):
                    made[-1].rmdir()

    def _is_ours(self) -> bool:
        try:
            return self._held is None or os.path.samestat(self._held, self.work.stat())
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError:  # as on a network file system, where it shows nothing
            return True

    def require_ours(self) -> None:
        if not self._is_ours():
            raise ScheduleError(
                "was deleted, moved or replaced while this run trained in it, so the run stops. "
                "What is there now was left alone.",
                file=self.name,
            )

    def request_names(self) -> list[str]:
        self.require_ours()
        return super().request_names()

    def write_status(self, status: State) -> None:
        self.require_ours()
        super().write_status(status)

    def _mark(self, command: object) -> Path:
        return self.work / f"next-{hashlib.sha256(ascii(command).encode()).hexdigest()[:16]}"

    def promise(self, command: object) -> None:
        """Note that `command` was forced, so that it replaces the saved run when it is resumed."""
        with failing(self.name, "written"):
            self.create()
            self._mark(command).touch()

    def withdraw(self, command: object) -> None:
        with contextlib.suppress(OSError):
            self._mark(command).unlink()

    def is_promised(self, command: object) -> bool:
        return self._mark(command).exists()

    def first_to_lose(self) -> str | None:
        """The name of something that a new run would replace."""
        if self.state.exists():
            return STATE
        if self._unsaved.exists():
            return None
        return next((n for n in (*FOLDERS, HISTORY) if os.path.lexists(self.path / n)), None)

    def claim(self, command: object) -> None:
        """Take the folder for a new run. What it holds is replaced at the first save.

        With nothing to replace, a `scale` is for this run, which may have been killed unsaved.
        """
        self._successor = self._mark(command)
        self.stale = self.request_names()
        if self.first_to_lose() is None:
            self.stale = [name for name, each in self.requests().items() if each["kind"] != "scale"]

    @contextlib.contextmanager
    def saving(self, write_history: Callable[[], None]) -> Iterator[Path]:
        """A folder to write a state and models into. They replace the old ones when whole."""
        self.require_ours()
        try:
            if self._successor:
                self._successor.touch()
            self._new.mkdir()
            yield self._new
            for file in filter(Path.is_file, self._new.rglob("*")):
                with file.open("r+b") as opened:
                    os.fsync(opened.fileno())
            self.require_ours()
            self._old.mkdir()
            if self._successor:
                self._discard()
            write_history()
            (self._new / _WHOLE).touch()
            self._put_in_place()
        except OSError as error:
            self.require_ours()
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, None)
            remedy = "make room" if is_full else f"see to {error.filename}"
            raise ScheduleError(
                f"cannot be written: {error.strerror or error}. What was saved before is whole: "
                f"{remedy}, and continue with --resume.",
                file=self.name,
            ) from None
        finally:
            if self._is_ours() and not _is_whole(self._new):
                self._tidy()

    def _put_in_place(self) -> None:
        """After a kill this is taken up again, so a model never stays ahead of its state."""
        try:
            for name in [name for name in FOLDERS if (self._new / name).exists()]:
                if os.path.lexists(self.path / name):
                    _rename(self.path / name, self._old / name)
                _rename(self._new / name, self.path / name)
        finally:
            self._put_back()
        _rename(self._new / STATE, self.state)
        for mark in self.work.glob("next-*"):
            mark.unlink(missing_ok=True)

    def _put_back(self) -> None:
        """A model that was moved aside, but not replaced."""
        for name in FOLDERS:
            if (self._old / name).exists() and not (self.path / name).exists():
                _rename(self._old / name, self.path / name)

    def _discard(self) -> None:
        """Remove an earlier run, its state first, so that the two are never mixed."""
        self._unsaved.touch()
        for file in (self.state, self.path / TEXTS, *self.work.glob("next-*")):
            file.unlink(missing_ok=True)
        for name in (HISTORY, BESIDE):
            set_aside(self.path / name)
        self.retire(self.stale)
        for name in FOLDERS:
            if os.path.lexists(self.path / name):
                _rename(self.path / name, self._old / f"discarded-{name}")
        self._successor = None

    def _tidy(self) -> None:
        """Complete a save whose draft is whole, and drop the drafts.

        What cannot be removed yet, such as an open file on NFS, is moved out of the way.
        """
        if _is_whole(self._new):
            self._put_in_place()
        self._put_back()
        if self.state.exists():
            self._unsaved.unlink(missing_ok=True)
        for file in self.work.glob(".schedgen-*.tmp"):  # that a kill has cut short
            with contextlib.suppress(OSError):
                file.unlink()
        for folder in filter(Path.exists, (self._new, self._old)):
            with contextlib.suppress(OSError):
                _rename(folder, self.work / f"trash-{os.urandom(4).hex()}")
        for folder in (self._new, self._old, *self.work.glob("trash-*")):
            shutil.rmtree(folder, ignore_errors=True)


def _is_whole(draft: Path) -> bool:
    return (draft / _WHOLE).exists() and (draft / STATE).exists()


def newest(run: Path, name: str) -> Path:
    """Where a part of a run's last save is, also while that is being put in place."""
    draft = run / ".schedgen" / "new"
    return draft / name if _is_whole(draft) and (draft / name).exists() else run / name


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
