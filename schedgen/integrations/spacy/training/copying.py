"""Copies of a run or a model that may be read-only, or may be saved again at any moment."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from ...._config.files import failing
from ...._run.history_files import HISTORY, history_file
from ...._run.seed_folders import STATE
from ....errors import ScheduleError
from .saving import BEST, LAST, RAW, newest

_TRIES = 100


def copy_files(source: Path, target: Path) -> None:
    """Copy a folder without its permissions."""
    for path in _tree(source):
        if path.is_dir():
            (target / path.relative_to(source)).mkdir(parents=True)
        else:
            shutil.copyfile(path, target / path.relative_to(source))


@contextlib.contextmanager
def held_still(source: Path, place: Path) -> Iterator[Path]:
    """A copy in `place` of a run, or of one of its models with its neighbours, all of one moment.

    Errors name the source, and not the copy. A model that no training replaces is its own copy.
    """
    if (source / STATE).exists():
        run = source
    elif source.name in (BEST, LAST) and source.exists():
        run = source.parent
    else:
        yield source
        return
    try:
        with failing(source, "copied"):
            _copy_run(run, place)
        yield place / source.relative_to(run)
    except ScheduleError as error:
        raise _renamed(error, str(place), str(run)) from error.__cause__
    finally:
        shutil.rmtree(place, ignore_errors=True)


def _renamed(error: ScheduleError, copy: str, run: str) -> ScheduleError:
    """The same error about `run`. spaCy's own messages have the copy's path in their text."""
    file = None if error.file is None else str(error.file).replace(copy, run)
    problem = error.problem.replace(copy, run)
    return type(error)(problem, function=error.function, section=error.section, file=file)


def _copy_run(run: Path, place: Path) -> None:
    is_ours = (run / STATE).exists()  # spaCy overwrites its files, where we only ever rename
    for _ in range(_TRIES):
        shutil.rmtree(place, ignore_errors=True)
        place.mkdir()
        with contextlib.suppress(FileNotFoundError):
            before = _listing(run)
            for name, (path, *_) in before.items():
                _copy(path, place / name, may_link=is_ours)
            if history_file(run).is_file():  # its rows are written before their state
                shutil.copyfile(history_file(run), place / HISTORY)
            if _listing(run) == before:
                return
    raise ScheduleError("is saved again faster than it can be copied. Stop it first.", file=run)


def _listing(run: Path) -> dict[Path, tuple[Path, int, int, int]]:
    found = {}
    for name in (STATE, BEST, LAST, RAW):
        top = newest(run, name)
        for path in _tree(top):
            about = path.stat()
            signature = about.st_ino, about.st_size, about.st_mtime_ns
            found[name / path.relative_to(top)] = (path, *signature)
    return found


def _tree(top: Path) -> list[Path]:
    """Each folder comes before what it holds."""
    if top.is_dir():
        return [top, *(path for child in sorted(top.iterdir()) for path in _tree(child))]
    return [top] if top.exists() else []


def _copy(source: Path, target: Path, may_link: bool) -> None:
    if source.is_dir():
        target.mkdir()
        return
    if may_link:
        with contextlib.suppress(OSError):
            os.link(source.resolve(), target)
            return
    shutil.copyfile(source, target)
