"""The schedules of the spaCy run that is under way."""

from __future__ import annotations

import math
import numbers
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from ..._core import steering
from ..._core.running import ScheduleSet
from ...errors import ScheduleError, suggest
from ...schedule import Schedule, as_schedule
from ..thinc import ARGUMENTS, as_own
from .callbacks import Callback, Components, ComponentSettings
from .config import CALLBACK_SECTION, COMPONENTS, DROPOUT, LOGGER, SIZE_SECTION, callbacks

Reductions = dict[str, tuple[float, float]]
"""For each column that a plateau reduced, its next value before and after."""


def _our_callbacks(
    training: Mapping[str, Any], config: Mapping[str, Any]
) -> Iterator[tuple[str, Callback]]:
    section, callback = CALLBACK_SECTION, training.get("before_update")
    unreached = {
        s for s, block in callbacks(config) if block.get("@callbacks") in (DROPOUT, COMPONENTS)
    }
    while callback is not None:
        if isinstance(callback, Callback):
            unreached.discard(section)
            yield section, callback
        section, callback = f"{section}.before_update", getattr(callback, "before_update", None)
    for section in sorted(unreached):
        warnings.warn(
            f"[{section}] is inside your own callback, so its schedules are not shown, saved or "
            "given the score. Put it first, with yours as its before_update.",
            stacklevel=2,
        )


class LiveSchedules(ScheduleSet):
    """Each schedule by its section. thinc's own generators are wrapped, to know their position."""

    def __init__(self, training: Mapping[str, Any], config: Mapping[str, Any]) -> None:
        from thinc.api import Optimizer

        self._optimizer = optimizer = training["optimizer"]
        self._attributes: dict[str, str] = {}
        self._columns: dict[str, str] = {}  # the table's name for each section that it shows
        self.components: dict[str, ComponentSettings] = {}
        schedules: dict[str, Schedule] = {}
        scheduled = list(getattr(optimizer, "schedules", ()))
        # A rate that is a number becomes a schedule too, so that it can be steered.
        steerable = ["learn_rate"] * ("learn_rate" in scheduled or type(optimizer) is Optimizer)
        for attribute in dict.fromkeys([*steerable, *scheduled]):
            name = ARGUMENTS.get(attribute, attribute)
            section = f"training.optimizer.{name}"
            schedules[section], self._columns[section] = as_own(optimizer, attribute), name
            self._attributes[section] = attribute
        self.has_plain_rate = "learn_rate" not in scheduled
        keywords = getattr(training.get("batcher"), "keywords", {})  # spaCy's are partials
        if isinstance(keywords.get("size"), Iterator):
            keywords["size"] = schedules[SIZE_SECTION] = as_schedule(keywords["size"])
            self._columns[SIZE_SECTION] = "batch_size"
        for section, callback in _our_callbacks(training, config):
            schedules |= {f"{section}.{key}": s for key, s in callback.schedules.items()}
            if isinstance(callback, Components):
                self.components |= callback.settings
            else:
                self._columns[f"{section}.schedule"] = "dropout"
        rates = [section for section in schedules if section.endswith(".learn_rate")]
        super().__init__(schedules, ahead=self._attributes, rates=rates)
        self.scales = [section for section in schedules if section.endswith(".scale")]

    def _finish(
        self, steps: int, ends: Mapping[str, float] | float, shape: str, by: str | None
    ) -> dict[str, float]:
        """A component's `scale` holds its value, so that its rate falls with the optimizer's."""
        self.steer(self.scales, lambda s: steering.finish(s, steps, s.value, s.value, "linear", by))
        return super()._finish(steps, ends, shape, by)

    def columns(self, back: int = 0) -> dict[str, float]:
        """The values of the next update or, with `back=1`, the last, by the table's names."""

        def value(schedule: Schedule, section: str = "") -> float:
            return schedule.at(max(schedule.step - (section in self.ahead) - back, 0))

        values = {c: value(self.schedules[s], s) for s, c in self._columns.items()}
        values = {"learn_rate": self.optimizer_rate} | values
        rate = values["learn_rate"]
        for name, settings in self.components.items():
            own = {key: value(schedule) for key, schedule in settings.schedules.items()}
            own = {"learn_rate": rate * own.pop("scale", 1), **own}
            values |= {f"{name}_{key}": each for key, each in own.items()}
        return values

    @property
    def optimizer_rate(self) -> float:
        return float(getattr(self._optimizer, "learn_rate", math.nan))

    def put(self, values: Mapping[str, float]) -> None:
        """Hand the optimizer the values that were drawn anew."""
        for section, value in values.items():
            setattr(self._optimizer, self._attributes[section], value)

    def report(
        self, info: Mapping[str, Any], metric: str, first_step: int, every: int
    ) -> Reductions:
        """Pass an evaluation's `metric` to the plateaus. The run began at `first_step`."""
        scores = {"score": info["score"], **info["other_scores"]}
        offered = [key for key, value in scores.items() if isinstance(value, numbers.Real)]
        if metric not in offered and info["step"] == 0:
            raise ScheduleError(
                f"metric={metric!r} is not among the scores.{suggest(metric, offered)} "
                f"On offer: {', '.join(offered)}.",
                section="training.logger",
                function=LOGGER,
            )
        value = scores[metric] if metric in offered else math.nan
        # spaCy evaluates after a run's first update. After `schedgen resume` that is one update
        # past the checkpoint's own evaluation, and would count as a miss that never happened.
        if not self.reactive or (first_step and info["step"] == 0 and every > 1):
            return {}
        before = self.columns()
        self.put(self.observe(float(value)))
        after = self.columns()
        moved = [n for n in before if before[n] != after[n] and not math.isnan(after[n])]
        return {name: (before[name], after[name]) for name in moved}
