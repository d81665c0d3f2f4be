"""The step at which a run must end to keep a time limit: a pure function of its step times.

Start-up, compilation and a suspended process cost their time, and say nothing about the speed. So
the three longest steps are left out of it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from .._core.run_lengths import OPEN

PAUSES = 3
MARGIN = 0.03  # of the time limit: for the last evaluation and save, once a run does not fit
_ENOUGH = 20  # steps, for their mean to be steadier than the shortest
_LONGEST_WAIT = 0.2  # of the time limit, for that many
_MOST_KEPT_BACK = 0.1  # of the time limit
_LONGEST_EVALUATION = 0.2  # of the time limit, as far as a single one is believed
_LATEST = 10  # evaluations, from which the steps between two are averaged
_DRIFT = 0.01  # of the length. A smaller error is left alone
_COOLING_DRIFT = 0.005  # a cooldown is short, so the same error would bend it more


@dataclass
class Sample:
    """All that is needed of some numbers, in constant room. These fields are part of the state."""

    count: int = 0
    rest: float = 0.0  # the sum of all but the three largest
    largest: list[float] = field(default_factory=list)  # up to four, in falling order
    least: float | None = None

    def add(self, number: float) -> None:
        self.count += 1
        if self.least is None or number < self.least:
            self.least = number
        if len(self.largest) > PAUSES and number <= self.largest[PAUSES]:
            self.rest += number
            return
        self.largest = sorted([*self.largest, number], reverse=True)[: PAUSES + 1]
        if self.count > PAUSES:
            self.rest += self.largest[PAUSES]

    @property
    def mean(self) -> float:
        """Without the three largest or, of no more than those, the least."""
        return self.rest / (self.count - PAUSES) if self.count > PAUSES else self.least or 0.0

    @classmethod
    def steady(cls, number: float, count: int) -> Sample:
        count = max(count, _ENOUGH)
        return cls(count, number * (count - PAUSES), [number] * (PAUSES + 1), number)


@dataclass
class Pace:
    """How a run has gone so far."""

    seconds: Sample = field(default_factory=Sample)  # that each step took
    strides: Sample = field(default_factory=Sample)  # that each moved on by: 1, or its tokens
    closing: float = 0.0  # the seconds that its end is known to take
    cooling: Sample | None = None  # the seconds of the steps since the clock began a cooldown
    evaluations: Sample = field(default_factory=Sample)  # the seconds from a step to its metric
    evaluated: list[int] = field(default_factory=list)  # the steps of the latest

    def add(self, seconds: float, stride: float) -> None:
        self.seconds.add(seconds)
        self.strides.add(stride)
        if self.cooling is not None:
            self.cooling.add(seconds)

    def add_evaluation(self, seconds: float, step: int) -> None:
        """Only the first at a step counts."""
        if step not in self.evaluated:
            self.evaluations.add(seconds)
            earlier = [each for each in self.evaluated if each < step]  # it may have gone back
            self.evaluated = [*earlier, step][-_LATEST:]


def last_step(pace: Pace, step: int, planned: int, current: int, left: float, limit: float) -> int:
    """Where the run is to end. That is `planned`, as long as it fits.

    Args:
        pace: Its steps so far.
        step: Its position.
        planned: Where it would end with no time limit.
        current: The last answer, or `planned`.
        left: The seconds that it had left after its last step.
        limit: The seconds that it had in all.
    """
    seconds = pace.seconds
    shortest = seconds.least or 0.0
    if left <= 0 or shortest > left:
        return step
    is_steady = seconds.count >= _ENOUGH
    # With no other end, there is no run to leave alone, and a warmup stays at 0 until this speaks.
    may_wait = planned < OPEN and limit - left < _LONGEST_WAIT * limit
    has_waited = seconds.count > PAUSES and not may_wait
    usual = seconds.mean if is_steady else shortest
    if not (is_steady or has_waited) or not usual:
        return current
    if pace.cooling is not None and pace.cooling.count >= _ENOUGH:
        usual = max(usual, pace.cooling.mean)  # or a run that has slowed would fall only at the end

    rest = left - _closing(pace, usual, limit)
    speed = pace.strides.mean / usual
    if current == planned and planned - step <= rest * speed:
        return planned

    spare = min(MARGIN * limit, max(rest, 0)) / 2
    fits = current != planned and current - step <= _steps_in(rest - spare, pace, step, usual)
    # A single evaluation may have held a pause, so it counts only for a run that does not fit.
    single = 0.0
    if pace.evaluations.count == 1:
        single = min(_evaluation(pace, usual), _LONGEST_EVALUATION * limit)
    usable = rest - MARGIN * limit - 2 * single
    if usable * speed < pace.strides.mean:
        if fits:
            return current
        # After a long pause, a cooldown is worth more than the margin.
        room = rest - single if rest > single else max(rest, 0)
        usable = room / 2 if current - step > MARGIN * limit * speed else 0
    steps = min(step + math.floor(_steps_in(usable, pace, step, usual)), planned)
    drift = _DRIFT if pace.cooling is None else _COOLING_DRIFT
    is_near = abs(steps - current) <= drift * current and steps != planned
    return current if fits and is_near else steps


def _evaluation(pace: Pace, usual: float) -> float:
    """The seconds of the shortest. A metric may come before its step is counted."""
    return max((pace.evaluations.least or 0.0) - usual, 0.0)


def _closing(pace: Pace, usual: float, limit: float) -> float:
    """The seconds to keep back for the last evaluation."""
    needed = [pace.closing]
    if pace.seconds.count >= _ENOUGH:
        needed.append(min(pace.seconds.largest[PAUSES] - usual, _MOST_KEPT_BACK * limit))
    if pace.evaluations.count > 1:
        needed.append(_evaluation(pace, usual))
    return max(needed)


def _steps_in(seconds: float, pace: Pace, step: int, usual: float) -> float:
    """How far it gets from `step` in that time, if its evaluations go on as the latest were."""
    stride = pace.strides.mean
    evaluation = _evaluation(pace, usual)
    if len(pace.evaluated) < 2 or not evaluation:
        return seconds * stride / usual
    in_usual = max(pace.evaluations.count - PAUSES, 0) * evaluation / pace.seconds.count
    speed = stride / max(usual - in_usual, pace.seconds.least or usual)
    last = pace.evaluated[-1]
    period = max((last - pace.evaluated[0]) / (len(pace.evaluated) - 1), step - last)
    ahead = (last - step) % period  # one at this very step is still within `seconds`
    if seconds * speed <= ahead:
        return seconds * speed
    rounds, over = divmod(seconds - ahead / speed, evaluation + period / speed)
    return ahead + rounds * period + max(over - evaluation, 0) * speed
