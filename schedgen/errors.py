"""The library's one error, and how values are quoted in it."""

from __future__ import annotations

import difflib
import reprlib
from collections.abc import Iterable


class ScheduleError(ValueError):
    """A refusal. It names the function, the argument, the value and the way out."""

    cause: str | None = None  # the message without the function's name


class UnsupportedError(ScheduleError, TypeError):
    """A refusal that Python itself would report as a `TypeError`."""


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
    problems = [
        f"{'.'.join(map(str, problem.get('loc', ())))}: {problem.get('msg')}"
        for problem in (listed if isinstance(listed, list) else ())
    ]
    text = "; ".join(problems) or getattr(error, "desc", None) or describe_error(error)
    return " ".join(text.split())[:400]


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choices nearest to `word`, or nothing."""
    near = difflib.get_close_matches(word[:100], list(choices), n=3, cutoff=0.7)
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""


def printable(text: str) -> str:
    """The user's text with its control characters spelled out, so that none can act."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
