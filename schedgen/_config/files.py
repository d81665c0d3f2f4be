"""Reading files, and writing them whole or not at all."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import ScheduleError

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def failing(path: PathLike, action: str) -> Iterator[None]:
    """Turn the system's error into "PATH: cannot be ACTION: cause"."""
    try:
        yield
    except ScheduleError:
        raise
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ScheduleError(f"cannot be {action}: {cause}.", file=path) from None


def read_text(path: PathLike, limit: int = -1, *, verbatim: bool = False) -> str:
    """A UTF-8 file's text, up to `limit` characters. Other bytes survive `write_text`.

    With `verbatim`, a byte-order mark and the line endings are kept too. "-" is standard input.
    """
    with (
        failing(path, "read"),
        open(
            os.dup(0) if path == "-" else path,
            encoding="utf-8" if verbatim else "utf-8-sig",
            errors="surrogateescape",
            newline="" if verbatim else None,
        ) as file,
    ):
        return file.read(limit)


def read_json(path: PathLike) -> Any:
    text = read_text(path)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ScheduleError(f"is truncated or damaged ({error}).", file=path) from None


def write_text(path: PathLike, text: str, *, force: bool) -> None:
    write_bytes(path, text.encode("utf-8", "surrogateescape"), force=force)


def write_bytes(path: PathLike, data: bytes, *, force: bool) -> None:
    """Write by way of a rename. A file is replaced only with `force`, and keeps link and mode."""
    given = check_output(path, force=force)
    with failing(path, "written"):
        if given.exists() and not given.is_file():  # a pipe or a device cannot be replaced
            given.write_bytes(data)
            return
        target = Path(os.path.realpath(given))
        draft = target.with_name(f".schedgen-{os.urandom(6).hex()}.tmp")
        try:
            with draft.open("xb") as file:
                if target.exists():
                    draft.chmod(target.stat().st_mode)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def check_output(path: PathLike, *, force: bool) -> Path:
    """Reject a path that could not be written, before any work goes into it."""
    target = Path(path)
    with failing(path, "written"):
        if target.is_dir() or not target.parent.is_dir():
            raise ScheduleError(
                "cannot be written. Name a file in a folder that exists.", file=path
            )
        if target.exists() and not force:
            raise ScheduleError("already exists. Name another file, or pass --force.", file=path)
    return target
