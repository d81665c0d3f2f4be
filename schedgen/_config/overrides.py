"""Command lines: reading overrides as `spacy train` does, and printing commands."""

from __future__ import annotations

import os
import re
import shlex
import sys
import unicodedata
from collections.abc import Iterable
from typing import Any

from ..errors import ScheduleError, printable

VARIABLE = "SPACY_CONFIG_OVERRIDES"


def read_overrides(words: list[str]) -> tuple[list[str], dict[str, Any]]:
    """The plain arguments, and the overrides among them. Those in the environment win."""
    plain, overrides = _split(words)
    try:
        stray, from_environment = _split(shlex.split(os.environ.get(VARIABLE, "")))
        if stray:
            raise ScheduleError(f"{stray[0]!r} does not start with --.")
    except ValueError as error:
        raise ScheduleError(error, function=VARIABLE) from None
    return plain, overrides | from_environment


def _split(words: list[str]) -> tuple[list[str], dict[str, Any]]:
    plain, overrides, rest = [], {}, words[::-1]
    while rest:
        word = rest.pop()
        if not word.startswith("--"):
            plain.append(word)
            continue
        key, equals, text = word[2:].partition("=")
        if "." not in key:
            raise ScheduleError(
                f"no such option: --{key}. An override has a dot, as in --training.max_steps 5000."
            )
        if equals:
            key = key.replace("-", "_")  # spaCy does so only in this form
        else:
            text = rest.pop() if rest and not rest[-1].startswith("--") else "true"
        overrides[key] = _value(text)
    return plain, overrides


def _value(text: str) -> Any:
    import srsly  # spaCy's parser. Python's differs on "01", and in the last bit of 0.3

    try:
        return srsly.json_loads(text)
    except (ValueError, RecursionError):
        return text


def command_line(words: Iterable[object]) -> str:
    """Words as this system's shell reads them back, with no control character in the text."""

    def quoted(word: str) -> str:
        if all(c.isprintable() or c == "\t" or unicodedata.category(c) == "Zs" for c in word):
            return shlex.quote(word)
        escaped = (
            chr(b) if chr(b).isalnum() and b < 128 else f"\\x{b:02x}" for b in os.fsencode(word)
        )
        return f"$'{''.join(escaped)}'"

    if sys.platform == "win32":
        return " ".join(
            w if re.fullmatch(r"[\w.:/\\-]+", w) else _in_quotes(w) for w in map(str, words)
        )
    return " ".join(map(quoted, map(str, words)))


def _in_quotes(word: str) -> str:
    """For cmd.exe, where `&` and its like need quotes as much as a space does."""
    return '"' + re.sub(r'(\\*)("|$)', lambda m: m[1] * 2 + m[2] * 2, printable(word)) + '"'
