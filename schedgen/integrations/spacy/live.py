"""The schedules of the spaCy run that is under way."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Mapping

import numpy as np

from ..._config.sections import RATE_SECTION, Section
from ..._core.cursor import Cursor, curve_of
from ..._core.curves import Array
from ..._core.running import ScheduleSet
from ...errors import ScheduleError, suggest
from ...schedule import Schedule, as_schedule
from ..thinc import ARGUMENTS, as_own
from .callbacks import Callback
from .config import LOGGER, SIZE_SECTION
from .settings import ComponentSettings

Reductions = dict[str, tuple[float, float]]
"""For each column that a plateau reduced, its next value before and after."""


_COOLDOWN = 0.2  # of the steps made, before early stopping ends a decay
_FALLEN = 0.1  # of a decay's height


def best_step(results: list[tuple[float, int]]) -> int:
    """The first step with the highest score, from which spaCy counts its patience."""
    return -max((score, -step) for score, step in results)[1]


class LiveSchedules(ScheduleSet):
    """Each schedule by its section. thinc's own generators are wrapped, to know their position."""

    def __init__(self, training: Section, callbacks: Mapping[str, Callback]) -> None:
        from thinc.api import Optimizer

        optimizer = training["optimizer"]
        self._optimizer = optimizer
        self._attributes: dict[str, str] = {}
        self._columns: dict[str, str] = {}  # the table's name for each section that it shows
        self.components: dict[str, ComponentSettings] = {}
        schedules: dict[str, Schedule] = {}
        scheduled = list(getattr(optimizer, "schedules", ()))
        self.has_plain_rate = "learn_rate" not in scheduled
        # A rate that is a number becomes a schedule too, so that it can be steered.
        if not self.has_plain_rate or type(optimizer) is Optimizer:
            scheduled = ["learn_rate", *(name for name in scheduled if name != "learn_rate")]
        for attribute in scheduled:
            name = ARGUMENTS.get(attribute, attribute)
            section = f"training.optimizer.{name}"
            schedules[section] = as_own(optimizer, attribute)
            self._columns[section] = name
            self._attributes[section] = attribute
        keywords = getattr(training.get("batcher"), "keywords", {})  # spaCy's are partials
        if isinstance(keywords.get("size"), Iterator):
            keywords["size"] = as_schedule(keywords["size"])
            schedules[SIZE_SECTION] = keywords["size"]
            self._columns[SIZE_SECTION] = "batch_size"
        for section, callback in sorted(callbacks.items()):
            schedules |= {f"{section}.{key}": s for key, s in callback.schedules.items()}
            self.components |= callback.settings
            if "schedule" in callback.schedules:
                self._columns[f"{section}.schedule"] = "dropout"
        rates = [section for section in schedules if section.endswith(".learn_rate")]
        super().__init__(schedules, ahead=self._attributes, rates=rates)
        self.scales = [section for section in schedules if section.endswith(".scale")]

    def cool(self, steps: int, ends: Mapping[str, float], shape: str, by: str | None) -> None:
        """A component's `scale` holds its value, so that its rate falls with the optimizer's."""
        if self.rates[0] in ends:
            held = {name: self.schedules[name].at(self.step(name)) for name in self.scales}
            ends = {**ends, **held}
        super().cool(steps, ends, shape, by)

    def unfinished_decay(self) -> float | None:
        """What is left of the rate at the end of its decay, as a share, if that is one of ours and
        has yet to fall. Early stopping would throw the best part of such a run away."""
        if not self.rates:
            return None
        rate = self.schedules[self.rates[0]]
        step = self.position
        curve = curve_of(rate)
        if curve.lazy or curve.length is None or curve.length <= step:
            return None
        last = rate.at(curve.length)
        now = rate.at(step)
        top = max(now, rate.at(np.linspace(0, curve.length, 1000)).max())
        has_far_to_fall = last < top / 2 and now - last > _FALLEN * (top - last)
        return last / now if has_far_to_fall else None

    def cools_before_stopping(self) -> bool:
        has_ending = any(tracker.ending for tracker in self.listening())
        return has_ending or self.unfinished_decay() is not None

    def cool_before_stopping(self) -> None:
        """Begin the cooldown that early stopping would have cut off."""
        if waiting := [tracker for tracker in self.listening() if tracker.ending]:
            self.stall(waiting[0], "patience")
        elif (share := self.unfinished_decay()) is not None:
            ends = {name: share * self.values()[name] for name in self.rates}
            self.cool(max(round(_COOLDOWN * self.position), 1), ends, "linear", "patience")
        self.put()

    def rates_at(self, steps: Array) -> dict[str, Array]:
        """The optimizer's rate and each component's, by the table's names."""
        if RATE_SECTION not in self.schedules:
            return {}
        base = self.schedules[RATE_SECTION].at(steps)
        rates = {"learn_rate": base}
        for name, settings in self.components.items():
            own = {key: schedule.at(steps) for key, schedule in settings.schedules.items()}
            rates[f"{name}_learn_rate"] = own.get("learn_rate", base * own.get("scale", 1))
        return rates

    def columns(self, back: int = 0) -> dict[str, float]:
        """The values of the next update or, with `back=1`, the last, by the table's names."""

        def value(schedule: Cursor, is_ahead: bool = False) -> float:
            upcoming = schedule.step - 1 if is_ahead else schedule.step
            return schedule.at(max(upcoming - back, 0))

        values = {"learn_rate": self.optimizer_rate}
        for section, column in self._columns.items():
            values[column] = value(self.schedules[section], section in self.ahead)
        rate = values["learn_rate"]
        for name, settings in self.components.items():
            own = {key: value(schedule) for key, schedule in settings.schedules.items()}
            own = {"learn_rate": rate * own.pop("scale", 1), **own}
            values |= {f"{name}_{key}": each for key, each in own.items()}
        return values

    @property
    def optimizer_rate(self) -> float:
        return float(getattr(self._optimizer, "learn_rate", math.nan))

    def put(self) -> None:
        """Hand the optimizer its values anew, after anything but a plain step."""
        for section, attribute in self._attributes.items():
            setattr(self._optimizer, attribute, self.schedules[section].at(self.step(section)))

    def report(self, info: Section, metric: str, first_step: int, every: int) -> Reductions:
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
        # spaCy evaluates after a run's first update. In a config that continues a checkpoint,
        # that comes right after the checkpoint's own evaluation, and would count as a miss.
        if not self.trackers or (first_step and info["step"] == 0 and every > 1):
            return {}
        before = self.columns()
        self.observe(float(value))
        self.put()
        after = self.columns()
        moved = [n for n in before if before[n] != after[n] and not math.isnan(after[n])]
        return {name: (before[name], after[name]) for name in moved}
