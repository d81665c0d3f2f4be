"""Finding values in a config by their dotted names."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ..errors import ScheduleError, brief, suggest

RATE_KEYS = ("learn_rate", "learning_rate", "lr")
RATE_SECTION = "training.optimizer.learn_rate"
REFERENCE = re.compile(r"\$\{([\w.:]+)\}")


def is_block(value: object) -> bool:
    return isinstance(value, Mapping) and "@schedules" in value


def walk(node: Mapping[str, Any], section: str = "") -> Iterator[tuple[str, Any]]:
    """Every section, each before its children, with its dotted name."""
    yield section, node
    for key, value in node.items():
        if isinstance(value, Mapping):
            yield from walk(value, f"{section}.{key}" if section else key)


def find_blocks(node: Mapping[str, Any], section: str = "") -> Iterator[tuple[str, Any]]:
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


def require(config: Mapping[str, Any], section: str) -> Any:
    """The value at a dotted name, which must be there."""
    if (value := entry(config, section)) is None:
        known = [name for name, _ in find_blocks(config)]
        offer = suggest(section, known) or f" Its schedules are in {brief(known)}."
        raise ScheduleError(f"the config has no section [{section}].{offer}")
    return value
