"""From what the user names (a config, an expression, a schedule) to the series to show."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._core import arguments
from .._core.config_text import ConfigSource, load, require
from ..configs import build
from ..errors import ScheduleError
from ..expressions import parse
from ..schedule import Schedule, ScheduleLike, as_schedule
from .runs import blocks, read_run, role
from .traces import Trace, natural_steps, trace

Source = ConfigSource | ScheduleLike

_LAZY_STEPS = 10**7 + 1


@dataclass(frozen=True)
class Series:
    source: str
    section: str  # empty for an expression
    schedule: Schedule
    role: str = "other"
    updates: int | None = None  # the run's length

    @property
    def unit(self) -> str:
        """A batcher draws sizes at a pace of its own."""
        return "draw" if self.role == "batch" else "step"

    @property
    def quantity(self) -> str:
        """Series of one quantity share a panel."""
        named = {"batch": "batch size", "dropout": "dropout", "rate": "learn_rate"}
        return named.get(self.role, self.section.rpartition(".")[2])

    def trace(self, steps: int | None = None) -> Trace:
        """Its first `steps` values: by default the run's, or else as many as it takes."""
        total = self.updates if steps is None else arguments.whole("steps", steps, least=1)
        found = trace(self.schedule, total or natural_steps(self.schedule), lazy_limit=_LAZY_STEPS)
        if found.failure:
            where = f" [{self.section}]" if self.section else ""
            raise ScheduleError(f"{self.source}{where}: {found.failure}")
        return found


def read_series(
    source: Source, section: str | None = None, overrides: Mapping[str, Any] | None = None
) -> list[Series]:
    if isinstance(source, str) and _is_expression(source):
        return [Series(source, "", parse(source))]
    if not isinstance(source, (str, os.PathLike, Mapping)):
        schedule = as_schedule(source)
        return [Series(repr(schedule), "", schedule)]
    config = load(source, overrides)
    name = "config" if isinstance(source, Mapping) else str(source)
    updates = read_run(config).updates
    try:
        found = blocks(config) if section is None else _under(config, section)
        if not found:
            raise ScheduleError("has no @schedules block. To see a plain value, pass --section.")
        return [
            Series(
                name,
                key,
                build(block, key),
                role(config, key),
                None if key.startswith("pretraining.") else updates,
            )
            for key, block in sorted(
                found.items(), key=lambda item: role(config, item[0]) != "rate"
            )
        ]
    except ScheduleError as error:
        raise ScheduleError(f"{name}: {error}") from None


def _under(config: Mapping[str, Any], section: str) -> dict[str, Any]:
    inside = {key: block for key, block in blocks(config).items() if key.startswith(f"{section}.")}
    return inside or {section: require(config, section)}


def _is_expression(text: str) -> bool:
    """A file wins. What is missing but looks like a path is reported as a missing file."""
    if os.path.exists(text) or text.endswith(".cfg"):
        return False
    return bool(re.search(r"[(\[]|^[-+.\d\s]+(e[-+]?\d+)?$", text))
