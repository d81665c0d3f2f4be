"""Schedules and other values as config blocks, and blocks as text."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from .sections import REFERENCE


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
