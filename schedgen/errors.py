"""`ScheduleError`, and helpers for its messages."""

from __future__ import annotations

import contextlib
import reprlib
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from typing import Any


class ScheduleError(ValueError):
    """Bad input. The message reads "file: [section] function: problem".

    Args:
        problem: What is wrong, and how to fix it.
        function: The function that the user called, if known.
        section: The config section at fault, if any.
        file: The file at fault, if any.
    """

    def __init__(
        self,
        problem: object = "",
        *,
        function: str | None = None,
        section: str | None = None,
        file: object = None,
    ) -> None:
        self.problem = str(problem)
        self.function = function
        self.section = section
        self.file = file
        places = (file and f"{file}: ", section and f"[{section}] ", function and f"{function}: ")
        super().__init__("".join(str(place) for place in places if place) + self.problem)

    def located(self, **places: Any) -> ScheduleError:
        """The same problem with another `function`, `section` or `file`."""
        known = {name: getattr(self, name) for name in ("function", "section", "file")}
        return type(self)(self.problem, **known | places)


class UnsupportedError(ScheduleError, TypeError):
    """An error that Python itself would report as a `TypeError`."""


class NewerFormatError(ScheduleError):
    """Something was stored by a later release."""


_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 70
_brief.maxlist = _brief.maxtuple = 10


def brief(value: object) -> str:
    """A `repr` short enough for a message."""
    try:
        return _brief.repr(value)
    except ValueError:  # Python will not print an int of thousands of digits
        return "<a huge number>"


def describe_error(error: BaseException) -> str:
    """Any exception as one line."""
    text = " ".join(str(error).split())[:1000]
    return text if isinstance(error, ScheduleError) else f"{type(error).__name__}: {text}"


def explain(error: Exception) -> str:
    """`describe_error`, but brief about confection's errors, which quote the whole config."""
    listed = getattr(error, "errors", None)
    if not isinstance(listed, list):
        listed = []
    problems = [
        f"{'.'.join(map(str, problem.get('loc', ())))}: {problem.get('msg')}"
        for problem in listed
        if isinstance(problem, dict)
    ]
    text = "; ".join(problems) or getattr(error, "desc", None) or describe_error(error)
    return " ".join(text.split())[:400]


@contextlib.contextmanager
def explained(doing: str) -> Iterator[None]:
    """Turn whatever another library raises into one line."""
    try:
        yield
    except ScheduleError:
        raise
    except Exception as error:
        raise ScheduleError(f"{doing}: {explain(error)}") from error


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choices nearest to `word`, or nothing."""
    import difflib  # only an error pays for it

    near = difflib.get_close_matches(word[:100], list(choices), n=3, cutoff=0.7)
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""


def printable(text: str) -> str:
    """The user's text with its control characters spelled out, so that none can act."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def need(module: str, extra: str) -> None:
    """Raise an error that names the extra to install, if `module` is missing."""
    if find_spec(module) is None:
        raise ScheduleError(f"this needs {module}. Install schedgen with its extra `{extra}`.")


@contextlib.contextmanager
def locating(**places: object) -> Iterator[None]:
    """Give an error from this block the `function`, `section` or `file` that it lacks."""
    try:
        yield
    except ScheduleError as error:
        lacking = {key: place for key, place in places.items() if not getattr(error, key)}
        raise error.located(**lacking) from error.__cause__
