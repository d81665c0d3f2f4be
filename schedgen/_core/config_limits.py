"""Limits on configs, checked in linear time before confection sees the text."""

from __future__ import annotations

import functools
import re

from ..errors import ScheduleError
from .files import PathLike, read_text

MAX_CHARACTERS = 2 * 10**6
MAX_SECTIONS = 5000  # confection's time grows with their square
_REFERENCE_COST = 100  # in characters: following a reference is far slower than copying one

_TOO_LARGE = f"is past the limit for a config of 2 MB and {MAX_SECTIONS} sections."


def read_config(path: PathLike, *, verbatim: bool = False) -> str:
    """A config file's text."""
    text = read_text(path, MAX_CHARACTERS + 1, verbatim=verbatim)
    if "\0" in text:
        raise ScheduleError("is binary or UTF-16. Save the config as UTF-8 text.", file=path)
    if len(text) > MAX_CHARACTERS:
        raise ScheduleError(_TOO_LARGE, file=path)
    return text


def check_size(text: str) -> None:
    """Reject a config with too many sections, or one that its references would blow up."""
    import configparser

    parser = configparser.RawConfigParser()
    parser.optionxform = str  # type: ignore[method-assign,assignment]
    parser.read_string(text)
    if len(parser.sections()) > MAX_SECTIONS:
        raise ScheduleError(_TOO_LARGE)

    @functools.cache
    def expanded(section: str, key: str) -> int:
        value = parser.get(section, key, fallback="")
        size = len(value)
        for name in re.findall(r"\$\{([^${}]+)\}", value):
            parent, _, last = name.replace(":", ".").rpartition(".")
            size += _REFERENCE_COST + expanded(parent or section, last)
        return size

    total = 0
    for section in parser.sections():
        total += sum(expanded(section, key) for key in parser[section])
        if total > 2 * MAX_CHARACTERS:
            raise ScheduleError("its references multiply it past the limit for a config.")
