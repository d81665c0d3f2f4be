"""The schedules of a running optimizer, and the metrics that they receive."""

from __future__ import annotations

import itertools
import math
import numbers
import warnings
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from ..errors import ScheduleError, brief
from . import arguments as check
from . import state as states
from .calls import curve_of
from .trackers import Tracker

Schedule = Any
"""A `schedgen.Schedule`, which stands above this module."""

VERSION = 1
"""Of `ScheduleSet.state_dict`."""


def read_metric(metric: Any, *, strict: bool = False) -> float:
    """A float, from a number or from an array or tensor that holds one.

    One that is not finite is an error if `strict`. A run under way survives it, as NaN.
    """
    if type(metric) is float and math.isfinite(metric):
        return metric
    if hasattr(metric, "shape") and math.prod(metric.shape) == 1:
        metric = metric.item()
    if not strict and isinstance(metric, numbers.Real) and not math.isfinite(metric):
        return math.nan
    return check.number("observe: metric", metric)


def observe_all(schedules: Iterable[Schedule], metric: float) -> None:
    """Report a metric once to each plateau that is active in any of `schedules`."""
    if math.isnan(metric):
        warnings.warn("the metric is not finite. It counts as no improvement.", stacklevel=4)
    trackers = [t for s in schedules for t in curve_of(s).listening(float(s.step))]
    for tracker in dict.fromkeys(trackers):
        tracker.observe(metric)


class ScheduleSet:
    """Named schedules that advance, receive metrics and are saved together.

    An optimizer holds the value for its next update, so its schedules stand one step ahead of it.
    `ahead` names those; by default, all. Methods that change their values return the new ones,
    for the caller to put in place.
    """

    def __init__(
        self, schedules: Mapping[str, Schedule], ahead: Collection[str] | None = None
    ) -> None:
        self.schedules = dict(schedules)
        self.ahead = frozenset(schedules if ahead is None else ahead)
        self.reactive = {name: s for name, s in schedules.items() if curve_of(s).trackers}

    def step(self, name: str) -> int:
        """The step whose value the next update uses."""
        return int(self.schedules[name].step) - (name in self.ahead)

    def values(self) -> dict[str, float]:
        """The values for the next update."""
        return {name: s.at(self.step(name)) for name, s in self.schedules.items()}

    def advance(self) -> dict[str, float]:
        """Draw a value from each."""
        return {name: next(schedule) for name, schedule in self.schedules.items()}

    def seek(self, step: int) -> dict[str, float]:
        """Make the next update use `step`."""
        for schedule in self.schedules.values():
            schedule.at(step)  # so that a failure moves none
        for schedule in self.schedules.values():
            schedule.seek(step)
        return self._draw(self.schedules)

    def listening(self) -> list[Tracker]:
        """The plateaus that a metric would reach now."""
        found = [curve_of(s).listening(float(self.step(name))) for name, s in self.reactive.items()]
        return list(dict.fromkeys(itertools.chain(*found)))

    def observe(self, metric: Any) -> dict[str, float]:
        """Report a metric, so that a reduction affects the very next update."""
        if self.reactive:
            value = read_metric(metric)
            observe_all([s.seek(self.step(name)) for name, s in self.reactive.items()], value)
        return self._draw(self.reactive)

    def state_dict(self) -> dict[str, Any]:
        saved = {n: s.state_dict() | {"step": self.step(n)} for n, s in self.schedules.items()}
        return {"version": VERSION, "schedules": saved}

    def load_state_dict(self, state: Any) -> dict[str, float]:
        """Load every schedule's state, or none."""
        try:
            (saved,) = states.fields(state, VERSION, "schedules")
            if not isinstance(saved, Mapping) or set(saved) != set(self.schedules):
                held = list(saved) if isinstance(saved, Mapping) else saved
                raise ScheduleError(
                    f"the state is for {brief(held)}, but the schedules here are "
                    f"{list(self.schedules)}. Schedule the same keys as when it was saved."
                )
            for name, schedule in self.schedules.items():
                schedule.at(states.read(saved[name], curve_of(schedule).trackers)[0])
        except ScheduleError as error:
            raise error.located(function="load_state_dict") from None
        for name, schedule in self.schedules.items():
            schedule.load_state_dict(saved[name])
        return self._draw(self.schedules)

    def _draw(self, schedules: Mapping[str, Schedule]) -> dict[str, float]:
        return {name: next(s) for name, s in schedules.items() if name in self.ahead}
