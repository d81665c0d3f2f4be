"""How a command fails: with one line and an exit status, and no traceback."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import ParamSpec

from ..errors import ScheduleError
from .terminal import complain, say

P = ParamSpec("P")


def prepare_output() -> None:
    """Make sure that output which is lost raises an error."""
    if sys.stdout is None:  # it is closed
        sys.stdout = open(os.open(os.devnull, os.O_RDONLY), "w")  # noqa: SIM115
    if isinstance(out := sys.stdout, io.TextIOWrapper):
        if isinstance(out.buffer, io.FileIO):  # unbuffered, it would overlook a partial write
            file = io.BufferedWriter(io.FileIO(out.fileno(), "w", closefd=False))
            sys.stdout = out = io.TextIOWrapper(file, out.encoding, line_buffering=True)
        out.reconfigure(errors="backslashreplace")  # for terminals that know only ASCII


@contextlib.contextmanager
def errors_as_lines() -> Iterator[None]:
    """Report bad input and the system's errors, among them output that cannot be written."""
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        _drop_unwritten()
        raise SystemExit(1) from None
    except (ScheduleError, OSError) as error:
        with contextlib.suppress(OSError):
            complain(_describe(error))
        _drop_unwritten()
        raise SystemExit(2) from None


def _describe(error: Exception) -> str:
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    return f"{error.filename or 'reading or writing failed'}: {error.strerror}."


def _drop_unwritten() -> None:
    """Python would try the output again on exit, and print a traceback."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def guarded(command: Callable[P, None]) -> Callable[P, None]:
    """Make a command's warnings one line each, and its errors one line and exit status 2."""

    def show(message: object, *args: object, **kwargs: object) -> None:
        say(("warning: ", "bold yellow"), str(message), stderr=True)

    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        with errors_as_lines(), warnings.catch_warnings():
            warnings.showwarning = show
            command(*args, **kwargs)

    return run
