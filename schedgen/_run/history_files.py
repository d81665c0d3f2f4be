"""The files of a run's history. A line that leaves one is first put into another."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from .._config.files import failing, read_text, write_text
from ..errors import NewerFormatError, ScheduleError, printable
from .rows import Row, read_row

HISTORY = "history.jsonl"
BESIDE = "schedgen-history.jsonl"
"""The history's name in a folder where the user writes a `history.jsonl` of their own."""

_OUR_LINE = re.compile(r'^{"version": \d+, "step": \d+, "epoch": ', re.MULTILINE)
_LOOKED_AT = 2**16  # characters, in which a file of ours has a line of ours


def history_file(folder: Path) -> Path:
    return folder / BESIDE if os.path.exists(folder / BESIDE) else folder / HISTORY


def is_foreign(path: Path) -> bool:
    start = read_text(path, _LOOKED_AT) if os.path.exists(path) else ""
    return bool(start) and not _OUR_LINE.search(start)


def check_is_ours(folder: Path, advice: str) -> None:
    """Refuse a history that something else has written."""
    if is_foreign(path := history_file(folder)):
        raise ScheduleError(f"was not written by schedgen. {advice}", file=path)


def read_history(folder: Path) -> list[Row]:
    """A run's rows. A damaged one is left out, with a warning."""
    path = history_file(folder)
    lines = list(read_lines(path))
    for number, (line, row) in enumerate(lines[:-1], 1):  # the last may be being written
        if row is None and line.strip():
            problem = f"{path}: line {number} is damaged, and is left out."
            warnings.warn(printable(problem), stacklevel=2)
    return [row for _, row in lines if row is not None]


def read_lines(path: Path) -> Iterator[tuple[str, Row | None]]:
    """Each line, with its row if it is one."""
    if not os.path.exists(path):
        return
    step = -1
    for line in read_text(path).split("\n"):
        try:
            row = read_row(line, step)
        except NewerFormatError as error:
            raise error.located(file=path) from None
        except (ValueError, TypeError, AttributeError, KeyError, RecursionError):
            yield line, None
        else:
            step = row["step"]
            yield line, row


def replace_rows(path: Path, rows: list[Row]) -> None:
    """Make the file hold these rows. Its other lines go into a new file beside it."""
    lines = [(line, row) for line, row in read_lines(path) if line.strip()]
    if [row for _, row in lines] == rows:
        return
    if not rows:
        set_aside(path)
        return
    kept = {_key(row) for row in rows}
    replaced = [f"{line}\n" for line, row in lines if _key(row) not in kept]
    copy = _unused_name(path.parent)
    if replaced:
        write_text(copy, "".join(replaced), force=False)
    try:
        write_text(path, _text(rows), force=True)
    except ScheduleError:
        with contextlib.suppress(OSError):  # they have not left
            copy.unlink()
        raise


def set_aside(path: Path) -> None:
    """Give a whole history another name, if there is one."""
    with failing(path, "renamed"):
        if os.path.lexists(path):
            path.rename(_unused_name(path.parent))


def append_rows(path: Path, rows: list[Row]) -> None:
    """All of them or none, and on a line of their own."""
    data = _text(rows).encode()
    with failing(path, "written"), path.open("a+b", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - 1, 0))
        if size and file.read(1) != b"\n":
            data = b"\n" + data
        try:
            while data:
                data = data[file.write(data) :]
        except OSError:
            file.truncate(size)
            raise


def _unused_name(folder: Path) -> Path:
    paths = (folder / f"history-{number}.jsonl" for number in itertools.count(1))
    return next(path for path in paths if not os.path.lexists(path))


def _key(row: Row | None) -> str:
    return json.dumps(row, sort_keys=True)


def _text(rows: list[Row]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)
