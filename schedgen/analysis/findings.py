"""What `check` reports."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

RULES = {
    "unreadable": "error",
    "build": "error",
    "failure": "error",
    "negative-rate": "error",
    "out-of-range": "error",
    "batch-size": "error",
    "plateau-unfed": "error",
    "plateau-hidden": "error",
    "plateau-mode": "error",
    "component": "error",
    "untrained": "error",
    "zero-rate": "warning",
    "short-decay": "warning",
    "unfinished-decay": "warning",
    "stopped-decay": "warning",
    "long-warmup": "warning",
    "unreached-phase": "warning",
    "plateau-late": "warning",
    "unbounded": "warning",
    "transformer-rate": "warning",
    "unknown-length": "note",
    "early-stopping": "note",
    "no-effect": "note",
    "jump": "note",
    "small-batches": "note",
    "coverage": "note",
    "encoding": "note",
    "unportable": "note",
}


@dataclass(frozen=True)
class Finding:
    """One thing to look at.

    Args:
        file: The config's path, if it came from a file.
        section: The dotted name of the place in the config.
        rule: The rule's name, as `ignore` takes it.
        severity: "error", "warning" or "note".
        message: What is wrong, with the numbers, and how to fix it.
    """

    file: str
    section: str
    rule: str
    severity: str
    message: str


class Problem(NamedTuple):
    """What a rule has found. `advice` is used where no exact change is known to fix it."""

    rule: str
    message: str
    advice: str = ""


class Expression(NamedTuple):
    """A whole block, as `schedgen config` takes it."""

    text: str


Fix = dict[str, Any]
"""New values by dotted name."""
