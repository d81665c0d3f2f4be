"""`Timekeeper`: makes a run's schedules end where the estimate says that the run must."""

from __future__ import annotations

import math
from typing import NamedTuple

from .._core import steering
from .._core.cursor import call_of, curve_of
from .._core.ends import own_curve, own_end
from .._core.run_lengths import OPEN
from .._core.running import ScheduleSet
from .estimate import MARGIN, Pace, Sample, last_step
from .limits import Limits

_COOLDOWN = 0.2  # of the budget, for a rate that does not end with the run


class Deadline(NamedTuple):
    """In seconds of the run's clock."""

    end: float
    limit: float  # the time that was allowed, up to `end`


class Timekeeper:
    """Keeps the budget, and a request to finish within a time.

    Attributes:
        estimate: The run's last step, while the clock has made it sooner than was planned.
        within: The deadline of such a request.
    """

    def __init__(self, running: ScheduleSet, limits: Limits) -> None:
        self._running = running
        self._limits = limits
        self.pace = Pace()
        self.estimate: int | None = None
        self.within: Deadline | None = None

    def deadlines(self) -> list[Deadline]:
        found = [] if self.within is None else [self.within]
        if budget := self._limits.budget:
            found.append(Deadline(budget, budget))
        return found

    @property
    def deadline(self) -> float:
        """The time by which the run must be over."""
        return min((deadline.end for deadline in self.deadlines()), default=math.inf)

    def is_overdue(self, stepped: float, used: float) -> bool:
        """Whether the time is over, or nearly so while the next step is long in coming."""
        usual = self.pace.seconds.mean
        for end, limit in self.deadlines():
            margin = MARGIN * limit
            if used >= end or (used >= end - margin and used - stepped > usual + margin):
                return True
        return False

    def finish_within(self, seconds: float, used: float) -> None:
        if self.within is None or used + seconds < self.within.end:
            self.within = Deadline(used + seconds, seconds)

    def keep_time(self, stepped: float, used: float) -> None:
        """`stepped` is the time of the last step, and `used` the time now."""
        running = self._running
        deadlines = self.deadlines()
        if not deadlines or running.finished:
            return
        step = running.position
        planned = self._planned()
        current = min(running.stop or self.estimate or planned, planned)
        steps = min(
            last_step(self.pace, step, planned, current, end - stepped, limit)
            for end, limit in deadlines
        )
        steps = step if self.is_overdue(stepped, used) else max(steps, step)
        if steps != current:
            if not self._fit(steps) and not running.cooling:  # a milestone would be passed again
                return
            self.estimate = steps if steps < planned else None
            if running.cooling:
                self.cool_until(steps)
        if not running.cooling and steps < OPEN and self._must_cool(steps, used):
            self.pace.cooling = Sample()
            self.cool_until(steps)

    def _planned(self) -> int:
        """The step limit, or the end of a cooldown that is not the clock's to move."""
        running = self._running
        last = self._limits.last_step
        is_ahead = last is not None and running.position <= last  # a trainer may go on past it
        ends = [last if last is not None and is_ahead else OPEN]
        for rate in (running.schedules[name] for name in running.rates):
            asked = (c for c in curve_of(rate).changes if c["kind"] == "finish")
            ends += [c["step"] + c["steps"] for c in asked if c.get("by") != "clock"]
            ends.append(math.ceil(call_of(rate).curve.stop or OPEN))
        if running.cooling and (end := running.own_end) is not None and end >= running.position:
            ends.append(end)
        return min(ends)

    def _fit(self, steps: int) -> bool:
        """Under a budget, percentages follow the clock. The others follow only if the rates do."""
        running = self._running
        if not self._limits.budget:
            return True
        for name in sorted(running.schedules, key=lambda name: name not in running.rates):
            if not steering.fit(running.schedules[name], running.step(name), steps):
                return False
        return True

    def _must_cool(self, steps: int, used: float) -> bool:
        running = self._running
        budget = self._limits.budget
        if self.within is not None:
            return True
        if self.estimate is None or budget is None:
            return False
        is_next = steps <= running.position + self.pace.strides.mean
        if used < budget * (1 - MARGIN) * (1 - _COOLDOWN) and not is_next:
            return False
        if (end := running.zero_from) is not None and end <= steps:
            return False
        rates = [running.schedules[name] for name in running.rates]
        lengths = [own_end(rate) or own_curve(rate).length for rate in rates]
        return not all(length is not None and 0 <= steps - length <= 1 for length in lengths)

    def cool_until(self, step: int) -> None:
        """Begin a cooldown to zero, or move the end of the one that is under way."""
        running = self._running
        ends = {}
        for name in running.rates:
            stop = curve_of(running.schedules[name]).stop
            ends[name] = 0.0 if stop is None else running.schedules[name].at(stop)
        running.cool(step - running.position, ends, "linear", "clock")

    def forget(self) -> None:
        """Undo what the clock has decided."""
        for schedule in self._running.schedules.values():
            steering.undo(schedule, lambda change: change.get("by") == "clock")
        self.estimate = self.pace.cooling = None
