"""One component's section of `schedgen.components.v1`."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...._config.sections import is_block
from ...._core import arguments as check
from ...._core.calls import fitted, needs
from ...._core.lengths import Needs, RunLength, needs_of, steps_of, within
from ....combinators import chain
from ....configs import build
from ....errors import ScheduleError, brief, suggest
from ....schedule import Schedule, coerce
from ....shapes import constant
from .._config.layout import COMPONENT_KEYS

KEYS = (*COMPONENT_KEYS, "frozen_steps", "layer_decay")


@dataclass(frozen=True)
class ComponentSettings:
    """As they were written, or else fitted: then the schedules count in the run's steps."""

    section: str
    schedules: dict[str, Schedule]  # by key
    frozen_steps: Any = 0
    layer_decay: float | None = None

    @property
    def needs(self) -> Needs:
        frozen = needs_of({"frozen_steps": self.frozen_steps})
        return functools.reduce(operator.or_, map(needs, self.schedules.values()), frozen)

    def fit(self, run: RunLength) -> ComponentSettings:
        """In numbers, and with schedules that wait while the component is frozen."""
        with _located(self.section):
            frozen = steps_of("frozen_steps", self.frozen_steps, run)
            schedules = {key: fitted(own, run) for key, own in self.schedules.items()}
        if frozen:
            if not {"scale", "learn_rate"} & set(schedules):
                schedules["scale"] = constant(1)
            for key, own in schedules.items():
                waiting = 0.0 if key in ("scale", "learn_rate") else own.value
                with within(run):  # a percentage stays one, for a budget to set its pace
                    schedules[key] = chain(waiting, own, milestones=[self.frozen_steps])
        return replace(self, schedules=schedules, frozen_steps=frozen)

    def rate(self, base: Schedule) -> Schedule:
        """The component's rate, or its top layer's, where the optimizer's is `base`."""
        if "learn_rate" in self.schedules:
            return self.schedules["learn_rate"]
        return base * self.schedules["scale"] if "scale" in self.schedules else base


@contextlib.contextmanager
def _located(section: str) -> Iterator[None]:
    try:
        yield
    except ScheduleError as error:
        raise error.located(section=error.section or section) from error.__cause__


def read_settings(values: Any, section: str) -> ComponentSettings:
    """Check a section, whose schedules may be blocks or built."""
    with _located(section):
        return _read(values, section)


def _read(values: Any, section: str) -> ComponentSettings:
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
    frozen = given.get("frozen_steps", 0)
    frozen = check.from_text(frozen) if isinstance(frozen, str) else frozen
    if not needs_of({"frozen_steps": frozen}):
        frozen = check.whole("frozen_steps", frozen)
    decay = check.positive("layer_decay", given["layer_decay"]) if "layer_decay" in given else None
    if decay is not None and decay > 1:
        raise check.refuse("layer_decay", decay, "must be at most 1. A usual value is 0.8.")
    schedules = {
        key: build(value, f"{section}.{key}") if is_block(value) else coerce(key, value)
        for key in COMPONENT_KEYS
        if (value := given.get(key)) is not None
    }
    return ComponentSettings(section, schedules, frozen, decay)
