"""A change to a config that `check` may advise."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from .._rules.runs import Run


class Expression(NamedTuple):
    """A whole block, as `schedgen config` takes it."""

    text: str


Fix = dict[str, Any]
"""New values by dotted name."""


def in_training(limits: Mapping[str, int]) -> Fix:
    return {f"training.{key}": value for key, value in limits.items()}


def usual_rate(peak: float, run: Run) -> Expression:
    if run.has_end:
        return Expression(f'warmup_linear({peak:.3g}, "10%", "100%")')
    return Expression(f"warmup({peak:.3g}, 250)")
