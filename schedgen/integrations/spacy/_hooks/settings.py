"""One component's section of `schedgen.components.v1`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...._config.sections import is_block
from ...._core import arguments as check
from ...._core.lengths import steps_of
from ....combinators import chain
from ....configs import build
from ....errors import ScheduleError, brief, suggest
from ....schedule import Schedule, coerce
from .._config.layout import COMPONENT_KEYS

KEYS = (*COMPONENT_KEYS, "frozen_steps", "layer_decay")


@dataclass(frozen=True)
class Settings:
    schedules: dict[str, Schedule]  # by key, counted in the run's steps: they wait while frozen
    frozen_steps: int = 0
    layer_decay: float | None = None

    def rate(self, base: Schedule) -> Schedule:
        """The component's rate, or its top layer's, where the optimizer's is `base`."""
        if "learn_rate" in self.schedules:
            return self.schedules["learn_rate"]
        return base * self.schedules["scale"] if "scale" in self.schedules else base


def read_settings(values: Any, section: str) -> Settings:
    """Check a section, whose schedules may be blocks or built. Lengths refer to the current run."""
    try:
        return _read(values, section)
    except ScheduleError as error:
        raise error.located(section=error.section or section) from error.__cause__


def _read(values: Any, section: str) -> Settings:
    if not isinstance(values, Mapping):
        raise ScheduleError(f"must be a section with keys such as scale, not {brief(values)}.")
    for key in values:
        if key not in KEYS:
            raise ScheduleError(
                f"has no key {key!r}.{suggest(key, KEYS)} It takes {', '.join(KEYS)}."
            )
    given = {key: value for key, value in values.items() if value is not None}
    if "scale" in given and "learn_rate" in given:
        raise ScheduleError(
            "has both scale and learn_rate. Keep scale to multiply the optimizer's rate, or "
            "learn_rate to replace it."
        )
    frozen = steps_of("frozen_steps", given.get("frozen_steps", 0))
    decay = check.positive("layer_decay", given["layer_decay"]) if "layer_decay" in given else None
    if decay is not None and decay > 1:
        raise check.refuse("layer_decay", decay, "must be at most 1. A usual value is 0.8.")
    schedules = {}
    for key in (key for key in COMPONENT_KEYS if key in given):
        value = given[key]
        own = build(value, f"{section}.{key}") if is_block(value) else coerce(key, value)
        waiting = 0.0 if key in ("scale", "learn_rate") else own.value
        schedules[key] = chain(waiting, own, milestones=[frozen]) if frozen else own
    if frozen and not {"scale", "learn_rate"} & set(given):
        schedules["scale"] = chain(0, 1, milestones=[frozen])
    return Settings(schedules, frozen, decay)
