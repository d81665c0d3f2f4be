"""Overrides of a config's values, from the command line and the environment."""

from __future__ import annotations

import os
import shlex
from typing import Any

from ..errors import ScheduleError

_VARIABLE = "SPACY_CONFIG_OVERRIDES"


def read_overrides(words: list[str]) -> tuple[list[str], dict[str, Any]]:
    """The plain arguments, and the overrides among them. Those in the environment win."""
    plain, overrides = _split(words)
    try:
        stray, from_environment = _split(shlex.split(os.environ.get(_VARIABLE, "")))
        if stray:
            raise ScheduleError(f"{stray[0]!r} does not start with --.")
    except ValueError as error:
        raise ScheduleError(error, function=_VARIABLE) from None
    return plain, overrides | from_environment


def _split(words: list[str]) -> tuple[list[str], dict[str, Any]]:
    plain = []
    overrides = {}
    rest = words[::-1]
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
