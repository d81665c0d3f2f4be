"""The schedules of a running optimizer, and the metrics that they receive."""

from __future__ import annotations

import itertools
import math
import numbers
import warnings
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from ..errors import ScheduleError, brief, locating
from . import arguments as check
from . import state as states
from . import steering
from .changes import Change, named_shape
from .cursor import C, Cursor, call_of, curve_of
from .curves import value_at
from .easings import easing
from .ends import own_end, zero_from
from .lengths import needs_of
from .state import State
from .trackers import Tracker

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


def own_copies(schedules: Mapping[str, C], owner: object) -> dict[str, C]:
    """Copies whose plateaus and changes are `owner`'s alone. A plateau used twice is still one."""
    memo: dict[int, object] = {}
    copies = {name: schedule.__deepcopy__(memo) for name, schedule in schedules.items()}
    for schedule in schedules.values():
        schedule._copied_by = weakref.ref(owner)
        for tracker in curve_of(schedule).trackers:
            tracker.copied_by = schedule._copied_by
    return copies


class Countdown(NamedTuple):
    """A `finish` that takes so many updates, however far each moves the schedules."""

    step: float  # at which it began
    steps: float  # that it is now expected to take
    most_steps: float  # before the run or its own decay ends
    updates: float
    made: float = 0


class ScheduleSet:
    """Named schedules that advance, receive metrics, are steered and are saved together.

    After any of that but `advance`, the owner puts `values()` in place.

    Args:
        schedules: By name.
        ahead: Those whose value for the next update an optimizer has drawn. By default, all.
        rates: Those that steering acts on. By default, all.
    """

    limit: int | None = None  # the step at which the run ends. No cooldown goes past it
    unit = "step"  # what the schedules count: "token", once an update has moved them by a count
    stride = 1.0  # the steps that the last update advanced
    countdown: Countdown | None = None
    check_end: Callable[[float], None] | None = None  # raises if it cannot end in so many updates

    def __init__(
        self,
        schedules: Mapping[str, Cursor],
        ahead: Collection[str] | None = None,
        rates: Iterable[str] | None = None,
    ) -> None:
        self.schedules = dict(schedules)
        self.ahead = frozenset(schedules if ahead is None else ahead)
        self._leads = {name: 1 if name in self.ahead else 0 for name in schedules}
        self.rates = list(schedules if rates is None else rates)
        self.trackers = [t for each in schedules.values() for t in curve_of(each).trackers]
        self._holders: dict[Tracker, list[Cursor]] = {}
        for schedule in schedules.values():
            for tracker in curve_of(schedule).trackers:
                self._holders.setdefault(tracker, []).append(schedule)

    def step(self, name: str) -> int:
        """The step whose value the next update uses."""
        return self.schedules[name].step - self._leads[name]

    @property
    def position(self) -> int:
        """The step of the rate. A run reads it at every update, so it asks the stream itself."""
        name = self.rates[0]
        return self.schedules[name]._stream.step - self._leads[name]

    def values(self) -> dict[str, float]:
        """The values for the next update."""
        return {name: each.at(self.step(name)) for name, each in self.schedules.items()}

    def advance(self) -> dict[str, float]:
        """Draw a value from each."""
        values = {}
        for name, schedule in self.schedules.items():  # a comprehension is a call, before 3.12
            values[name] = next(schedule)
        return values

    def seek(self, step: int) -> None:
        """Make the next update use `step`."""
        for schedule in self.schedules.values():
            schedule.at(step)  # so that a failure moves none
        for name, schedule in self.schedules.items():
            schedule.seek(step + self._leads[name])

    def listening(self) -> list[Tracker]:
        """The plateaus that a metric would reach now."""
        found = [curve_of(s).listening(float(self.step(n))) for n, s in self.schedules.items()]
        return list(dict.fromkeys(itertools.chain(*found)))

    def observe(self, metric: object) -> None:
        """Report a metric once to each active plateau. A reduction affects the next update."""
        if not self.trackers:
            return
        value = read_metric(metric)
        self._refuse_second_source()
        if math.isnan(value):
            warnings.warn("the metric is not finite. It counts as no improvement.", stacklevel=3)
        for tracker in self.listening():
            is_stall = tracker.observe(value)
            tracker.heard += 1
            for schedule in self._holders[tracker]:
                schedule._heard[tracker] = tracker.heard
            if is_stall and tracker.ending:
                self.stall(tracker)

    def _refuse_second_source(self) -> None:
        """A plateau that hears from two schedules would count each metric twice."""
        for tracker, holders in self._holders.items():
            if all(each._heard.get(tracker) != tracker.heard for each in holders):
                raise ScheduleError(
                    "this schedule shares a plateau with another, which is given metrics too, so "
                    "each would count twice. Build one of them from copy.copy(the plateau), or "
                    "report to only one.",
                    function="observe",
                )

    def stall(self, tracker: Tracker, by: str = "stall") -> None:
        """Make the cooldown of a `cooldown_on_plateau`. In a rate, it is for all the rates."""
        assert tracker.ending is not None
        fraction, _, shape = tracker.ending
        ends = {}
        values = self.values()
        for name, schedule in self.schedules.items():
            if tracker in curve_of(schedule).trackers:
                with tracker.showing_end():
                    ends[name] = value_at(curve_of(schedule), self.step(name))
        if rate := next((name for name in self.rates if name in ends), None):
            share = ends[rate] / values[rate] if values[rate] else 0.0
            ends = {name: share * values[name] for name in self.rates} | ends
        steps = max(round(fraction * self.step(next(iter(ends)))), 1)
        self.cool(steps, ends, shape, by)

    def scale(self, factor: object, by: str | None = None) -> None:
        """Multiply every later value of the rates."""
        checked = check.positive("scale: factor", factor)
        for name in self.rates:
            steering.steer(self.schedules[name], self.step(name), "scale", by, factor=checked)

    def finish(
        self, steps: object, end: object = 0.0, shape: object = "linear", by: str | None = None
    ) -> None:
        """Take the highest rate to `end`, and the others down in proportion.

        `steps` is a number of updates, or a percentage of the steps made.
        """
        values = {name: value for name, value in self.values().items() if name in self.rates}
        top = max(values.values(), key=abs)
        with locating(function="finish"):
            count = steering.steps_to_finish(steps, self.position, self.stride)
            last = check.number("end", end)
            kind = named_shape("shape", shape)
            easing(kind, top, last, names="the value and end")
            most = self._steps_left(self.position, (self.limit, self.own_end))
            if self.check_end is not None:
                self.check_end(min(count, most) / self.stride)
        ends = {name: last * (value / top) if top else last for name, value in values.items()}
        stop = self.stop
        self.cool(count, ends, kind, by)
        if self.stop != stop and not needs_of({"steps": steps}):
            updates = steering.steps_to_finish(steps, self.position)
            self.countdown = Countdown(self.position, min(count, most), most, updates)

    @staticmethod
    def _steps_left(step: int, ends: Iterable[int | None]) -> int:
        return min((end - step for end in ends if end and end > step), default=check.MAX_STEP)

    def count_update(self) -> None:
        """After an update has moved the schedules on. A `finish` is stretched to fit its count."""
        if (before := self.countdown) is None or before.made >= before.updates:
            return
        made = before.made + 1
        moved = self.position - before.step
        steps = round(moved * before.updates / made)
        if made < before.updates:
            steps = max(steps, round(moved) + 1)
        steps = min(steps if made <= before.updates else round(moved), round(before.most_steps))
        self.countdown = before._replace(steps=steps, made=made)
        if steps != before.steps:
            for name in self.rates:
                steering.resize_finish(self.schedules[name], steps)

    def count_jump(self) -> None:
        """After the schedules have moved with no update. A `finish` keeps its length."""
        if (before := self.countdown) is not None and before.steps:
            made = (self.position - before.step) / before.steps * before.updates
            self.countdown = before._replace(made=made) if made >= 0 else None

    def cool(self, steps: int, ends: Mapping[str, float], shape: str, by: str | None) -> None:
        """Take schedules from their values to `ends`, and no later than they would have ended.

        Only the clock may put off an end, and only one that it has set itself.
        """
        latest = (self.limit, self.own_end)
        for name, end in ends.items():
            schedule = self.schedules[name]
            step = self.step(name)
            count = min(steps, self._steps_left(step, latest))
            stop = curve_of(schedule).stop
            if stop is None or step + count < stop or (by == "clock" and step + count != stop):
                start = float(schedule.at(step))
                own = "linear" if shape == "geometric" and start * end <= 0 else shape
                details = {"steps": count, "start": start, "end": float(end), "shape": own}
                steering.steer(schedule, step, "finish", by, **details)
                self.countdown = None

    @property
    def own_end(self) -> int | None:
        """The step at which the rates' own decays are over, if all have one."""
        return _latest(own_end(self.schedules[name]) for name in self.rates)

    @property
    def zero_from(self) -> int | None:
        """The step from which all the rates are zero for good, if they come to that."""
        return _latest(zero_from(self.schedules[name]) for name in self.rates)

    @property
    def stop(self) -> int | None:
        """The step at which a cooldown ends, if one has begun."""
        stops = (curve_of(self.schedules[name]).stop for name in self.rates)
        return max((math.ceil(stop) for stop in stops if stop is not None), default=None)

    @property
    def cooling(self) -> bool:
        return self.stop is not None

    @property
    def finished(self) -> bool:
        return (stop := self.stop) is not None and self.position >= stop

    @property
    def changes(self) -> list[Change]:
        """Those of the rate that has had the most."""
        return max((self.schedules[name].changes for name in self.rates), key=len, default=[])

    def state_dict(self) -> State:
        saved = {n: s.state_dict() | {"step": self.step(n)} for n, s in self.schedules.items()}
        return {"version": VERSION, "schedules": saved}

    def load_state_dict(self, state: object) -> None:
        """Load every schedule's state, or none."""
        with locating(function="load_state_dict"):
            (saved,) = states.fields(state, VERSION, "schedules")
            if not isinstance(saved, Mapping) or set(saved) != set(self.schedules):
                held = list(saved) if isinstance(saved, Mapping) else saved
                raise ScheduleError(
                    f"the state is for {brief(held)}, but the schedules here are "
                    f"{list(self.schedules)}. Schedule the same keys as when it was saved."
                )
            for name, schedule in self.schedules.items():
                schedule.at(states.read(saved[name], call_of(schedule))[0])
        for name, schedule in self.schedules.items():
            schedule.load_state_dict(saved[name])
            schedule.seek(schedule.step + self._leads[name])


def _latest(steps: Iterable[int | None]) -> int | None:
    found = list(steps)
    return None if None in found else max(filter(None, found), default=None)
