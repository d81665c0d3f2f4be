"""The schedules of a running optimizer, and the metrics that they receive."""

from __future__ import annotations

import itertools
import math
import numbers
import warnings
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ..errors import ScheduleError, brief
from . import arguments as check
from . import state as states
from . import steering
from .calls import curve_of
from .easings import easing
from .trackers import Tracker

if TYPE_CHECKING:
    from ..schedule import Schedule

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
    reached = [(t, s) for s in schedules for t in curve_of(s).listening(float(s.step))]
    for tracker in dict(reached):
        if tracker.observe(metric) and tracker.ending:
            for schedule in (schedule for each, schedule in reached if each is tracker):
                steering.finish_at_stall(schedule, tracker)


def own_copies(schedules: Mapping[str, Schedule], owner: object) -> dict[str, Schedule]:
    """Copies whose plateaus and changes are `owner`'s alone. A plateau used twice is still one."""
    memo: dict[int, Any] = {}
    copies = {name: schedule.__deepcopy__(memo) for name, schedule in schedules.items()}
    for schedule in schedules.values():
        schedule._copied_by = weakref.ref(owner)
        for tracker in curve_of(schedule).trackers:
            tracker.copied_by = schedule._copied_by
    return copies


class ScheduleSet:
    """Named schedules that advance, receive metrics and are saved together.

    An optimizer holds the value for its next update, so its schedules stand one step ahead of it.
    `ahead` names those; by default, all. Methods that change their values return the new ones,
    for the caller to put in place. Steering acts on those in `rates`; by default, on all.
    """

    def __init__(
        self,
        schedules: Mapping[str, Schedule],
        ahead: Collection[str] | None = None,
        rates: Iterable[str] | None = None,
    ) -> None:
        self.schedules = dict(schedules)
        self.ahead = frozenset(schedules if ahead is None else ahead)
        self.rates = list(schedules if rates is None else rates)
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
        if not self.reactive:
            return {}
        value, known = read_metric(metric), {n: curve_of(s) for n, s in self.reactive.items()}
        drawn = self._in_place(self.reactive, lambda: observe_all(self.reactive.values(), value))
        for name in (name for name in self.rates if name in known):
            if (curve := curve_of(self.schedules[name])) is not known[name]:  # it has stalled
                stall = curve.changes[-1]
                share = stall["end"] / stall["start"] if stall["start"] else 0.0
                return drawn | self._finish(stall["steps"], share, stall["shape"], "stall")
        return drawn

    def scale(self, factor: Any, by: str | None = None) -> dict[str, float]:
        """Multiply every later value of the rates."""
        checked = check.positive("scale: factor", factor)
        return self.steer(self.rates, lambda s: steering.steer(s, "scale", by, factor=checked))

    def finish(
        self, steps: Any, end: Any = 0.0, shape: Any = "linear", by: str | None = None
    ) -> dict[str, float]:
        """Take the highest rate to `end` over `steps`, and the others down in proportion."""
        values = {name: self.schedules[name].at(self.step(name)) for name in self.rates}
        made, top = self.step(self.rates[0]), max(values.values(), key=abs)
        try:
            count, end = steering.steps_to_finish(steps, made), check.number("end", end)
            easing(steering.named_shape("shape", shape), top, end, names="the value and end")
        except ScheduleError as error:
            raise error.located(function="finish") from None
        ends = {name: end * (value / top) if top else end for name, value in values.items()}
        return self._finish(count, ends, shape, by)

    def _finish(
        self, steps: int, ends: Mapping[str, float] | float, shape: str, by: str | None
    ) -> dict[str, float]:
        """`ends` has each rate's end, or is the share of its value that each ends at."""

        def begin() -> None:
            for name in self.rates:
                start = (schedule := self.schedules[name]).value
                end = ends[name] if isinstance(ends, Mapping) else ends * start
                steering.finish(schedule, steps, start, end, shape, by)

        return self._in_place(self.rates, begin)

    def steer(self, names: Collection[str], change: Callable[[Schedule], Any]) -> dict[str, float]:
        """Call `change` on these schedules, each standing at the step of the next update."""
        return self._in_place(names, lambda: [change(self.schedules[name]) for name in names])

    def _in_place(self, names: Collection[str], act: Callable[[], Any]) -> dict[str, float]:
        drawn = {name: self.schedules[name] for name in names if name in self.ahead}
        for schedule in drawn.values():
            schedule.seek(schedule.step - 1)
        act()
        return self._draw(drawn)

    @property
    def steps_left(self) -> int | None:
        """The updates until a rate is at the end that steering gave it; less than 0 past it."""
        left = None
        for name in self.rates:
            if (stop := curve_of(self.schedules[name]).stop) is not None:
                own = math.ceil(stop) - self.step(name)
                left = own if left is None else min(left, own)
        return left

    @property
    def finished(self) -> bool:
        return (left := self.steps_left) is not None and left <= 0

    @property
    def cooling(self) -> bool:
        return any(steering.is_cooling(curve_of(self.schedules[name])) for name in self.rates)

    @property
    def changes(self) -> list[steering.Change]:
        """Those of the rate that has had the most."""
        return max((self.schedules[name].changes for name in self.rates), key=len, default=[])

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
