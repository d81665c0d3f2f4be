"""Finding, setting and comparing a config's values by their dotted names."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ..errors import ScheduleError, brief, suggest

Section = Mapping[str, Any]
"""A config, or one section of it."""

RATE_KEYS = ("learn_rate", "learning_rate", "lr")
RATE_SECTION = "training.optimizer.learn_rate"
REFERENCE = re.compile(r"\$\{([\w.:]+)\}")


def is_block(value: object) -> bool:
    return isinstance(value, Mapping) and "@schedules" in value


def is_within(name: str, section: str) -> bool:
    """Whether a dotted name is `section`, or lies under it."""
    return f"{name}.".startswith(f"{section}.")


def walk(node: Section, section: str = "") -> Iterator[tuple[str, Any]]:
    """Every section, each before its children, with its dotted name."""
    yield section, node
    for key, value in node.items():
        if isinstance(value, Mapping):
            yield from walk(value, f"{section}.{key}" if section else key)


def find_blocks(node: Section, section: str = "") -> Iterator[tuple[str, Any]]:
    """The outermost `@schedules` blocks, each with its section's name."""
    if is_block(node):
        yield section, node
        return
    for key, value in node.items():
        if isinstance(value, Mapping):
            yield from find_blocks(value, f"{section}.{key}" if section else key)


def entry(config: Any, section: str, default: Any = None) -> Any:
    """The value at a dotted name, or `default`."""
    for key in section.split("."):
        if not isinstance(config, Mapping) or key not in config:
            return default
        config = config[key]
    return config


def put(config: Any, section: str, value: Any) -> None:
    """Set the value at a dotted name, making the sections on the way."""
    *parents, last = section.split(".")
    for key in parents:
        config = config.setdefault(key, {})
    config[last] = value


def require(config: Section, section: str) -> Any:
    """The value at a dotted name, which must be there."""
    if (value := entry(config, section)) is None:
        known = [name for name, _ in find_blocks(config)]
        offer = suggest(section, known) or f" Its schedules are in {brief(known)}."
        raise ScheduleError(f"the config has no section [{section}].{offer}")
    return value


def by_dotted_name(config: Section) -> dict[str, Any]:
    """Every value that is not a section."""
    return {
        f"{section}.{key}".lstrip("."): value
        for section, values in walk(config)
        for key, value in values.items()
        if not isinstance(value, Mapping)
    }


def differences(old: Section, new: Section) -> dict[str, tuple[object, object]]:
    """The values that differ between two configs, by dotted name."""
    before = by_dotted_name(old)
    now = by_dotted_name(new)
    pairs = {name: (before.get(name), now.get(name)) for name in before | now}
    return {name: pair for name, pair in pairs.items() if not _is_same(*pair)}


def _is_same(old: object, new: object) -> bool:
    return old == new or repr(old) == repr(new)  # NaN is not equal to itself


ConfigSource = Section | str | os.PathLike[str]
