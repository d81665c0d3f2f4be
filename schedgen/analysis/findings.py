"""What `check` reports."""

from __future__ import annotations

from dataclasses import dataclass

RULES = {
    "unreadable": "error",
    "build": "error",
    "failure": "error",
    "negative-rate": "error",
    "out-of-range": "error",
    "batch-size": "error",
    "pretraining": "error",
    "plateau-unfed": "error",
    "plateau-hidden": "error",
    "zero-rate": "warning",
    "unfinished-decay": "warning",
    "long-warmup": "warning",
    "unreached-phase": "warning",
    "plateau-late": "warning",
    "plateau-mode": "warning",
    "unbounded": "warning",
    "unknown-length": "note",
    "early-stopping": "note",
    "jump": "note",
    "small-batches": "note",
    "coverage": "note",
}


@dataclass(frozen=True)
class Finding:
    """One thing to look at. The message gives the numbers and the fix."""

    file: str
    section: str
    rule: str
    severity: str
    message: str


Problem = tuple[str, str]
"""A rule and a message."""
