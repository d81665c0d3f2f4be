"""A fix is a change to a config that might remove a problem. `advice` tries each."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..._config.sections import is_block, walk
from .._model.parts import Part
from .._model.runs import Run


class Expression(NamedTuple):
    """A whole block, as `schedgen config` takes it."""

    text: str


Fix = dict[str, Any]
"""New values by dotted name."""


def blocks_in(part: Part) -> list[tuple[str, Any]]:
    found = walk(part.value, part.section) if isinstance(part.value, Mapping) else ()
    return [(section, block) for section, block in found if is_block(block)]


def in_training(limits: Mapping[str, int]) -> Fix:
    return {f"training.{key}": value for key, value in limits.items()}


def usual_rate(peak: float, run: Run) -> Expression:
    if run.has_end:
        return Expression(f'warmup_linear({peak:.3g}, "10%", "100%")')
    return Expression(f"warmup({peak:.3g}, 250)")
