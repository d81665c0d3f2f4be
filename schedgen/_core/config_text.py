"""Loading a config, finding values in it, and formatting blocks."""

from __future__ import annotations

import itertools
import json
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from ..errors import ScheduleError, brief, explain, suggest
from .config_limits import MAX_SECTIONS, check_size, read_config

REFERENCE = re.compile(r"\$\{([\w.:]+)\}")

ConfigSource = Mapping[str, Any] | str | os.PathLike[str]


def load(
    source: ConfigSource, overrides: Mapping[str, Any] | None = None, *, interpolate: bool = True
) -> Any:
    """A `Config` from a path, a dict or a `Config`. The source is never changed."""
    from confection import Config

    if not isinstance(source, (Mapping, str, os.PathLike)):
        raise ScheduleError(f"config={brief(source)} is not a dict, a Config or a path.")
    is_file = not isinstance(source, Mapping)
    if not is_file and not overrides and getattr(source, "is_interpolated", True):
        return source
    where = source if is_file else "config"
    text = None if isinstance(source, Mapping) else read_config(source)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*single-quoted")
            text = Config(source).to_str(interpolate=False) if text is None else text  # type: ignore[arg-type]
            check_size(text)
            if "${" in str(overrides):
                raw = Config().from_str(text, interpolate=False, overrides=dict(overrides or {}))
                check_size(raw.to_str(interpolate=False))
            config = Config().from_str(
                text, interpolate=interpolate, overrides=dict(overrides or {})
            )
        sections = sum(1 for _ in itertools.islice(walk(config), 10 * MAX_SECTIONS))
    except ScheduleError as error:
        raise error.located(file=where) from None
    except RecursionError:
        raise ScheduleError("a section refers to itself, or nests too deep.", file=where) from None
    except Exception as error:  # confection lets through whatever configparser raises
        raise ScheduleError(f"is not a valid config: {explain(error)}", file=where) from None
    if sections == 10 * MAX_SECTIONS:
        raise ScheduleError("its references multiply it past the limit of sections.", file=where)
    if not config:
        raise ScheduleError("is empty: it has no [section].", file=where)
    return config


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


def format_block(section: str, block: Mapping[str, Any]) -> str:
    """A block as text to paste: each section before its children, and no parent headers."""
    lines = [
        f"{key} = {format_value(value)}"
        for key, value in block.items()
        if not isinstance(value, Mapping)
    ]
    parts = [] if section.endswith(".*") and not lines else ["\n".join([f"[{section}]", *lines])]
    for key, value in block.items():
        if isinstance(value, Mapping):
            parts.append(format_block(f"{section}.{key}", value))
    return "\n\n".join(parts)


def format_value(value: Any) -> str:
    if isinstance(value, str) and REFERENCE.search(value):
        return value
    # spaCy reads "$$" as two signs and confection alone rejects one; both read this escape.
    return json.dumps(value).replace("$", "\\u0024")
