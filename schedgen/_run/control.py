"""`Controller`: steers a run by its budget and its requests."""

from __future__ import annotations

import collections
import functools
import math
import time
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .._core import arguments as check
from .._core import steering
from .._core.calls import call_of, curve_of
from .._core.curves import Curve
from .._core.running import ScheduleSet
from ..errors import ScheduleError
from .folder import Inbox, Request

MARGIN = 0.03
"""Of a time limit: left over for what has not been timed, such as a last, slow save."""

_LONGEST_LOOK_BACK = 600.0  # seconds


class Reading(NamedTuple):
    """The clock at one moment. All ranks act on the first one's."""

    used: float  # seconds
    speed: float | None  # recent steps a second, evaluations included
    reserve: float  # seconds kept back for evaluating and saving


class Clock:
    """It starts at `began` on `time.monotonic`, which is moved back when a run is resumed."""

    outside = 0.0  # seconds that the process takes to start and to end, if they count

    def __init__(self) -> None:
        self.began = time.monotonic() - self.outside
        self.longest = 0.0  # pause between two steps
        self._samples: collections.deque[tuple[float, int]] = collections.deque()

    @property
    def used(self) -> float:
        return time.monotonic() - self.began

    @property
    def reserve(self) -> float:
        """A regular evaluation can come just before the last."""
        return 2 * self.longest

    def read(self, step: int, deadline: float) -> Reading:
        """Steps change in length, so the nearer the deadline, the less far it looks back."""
        used, samples = self.used, self._samples
        if samples and step < samples[-1][1]:
            samples.clear()
        samples.append((used, step))
        since = used - min((deadline - used) / 4, _LONGEST_LOOK_BACK)
        while len(samples) > 3 and samples[1][0] < since:
            samples.popleft()
        seconds, steps = used - samples[0][0], step - samples[0][1]
        return Reading(used, steps / seconds if steps and seconds else None, self.reserve)

    def forget_speed(self) -> None:
        self._samples.clear()


def clock_time(seconds: float) -> str:
    """Such as "4:05" or "1:02:03"."""
    minutes, rest = divmod(max(math.ceil(seconds), 0), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}".removeprefix("0:").removeprefix("0")


NO_LIMIT = 10**12
"""The steps that "100%" stands for when only a budget ends the run. The clock sets their pace."""

_POLL = 0.1  # seconds between looks at the clock and the folder
_FEWEST_STEPS = 10  # between two messages among the ranks, until the end is near
_COOLDOWN = 0.2  # of the budget
_AHEAD = 0.02  # of the run. A clock that is ahead of the steps by less may be a slow start
_DRIFT = 0.1  # of the steps left. A smaller change in the estimate is not acted on
_SHORT = NO_LIMIT / 10**4  # a phase that is shorter was written in steps, not as a percentage

_CAUSES = {
    "request": "On request",
    "clock": "To end in time",
    "stall": "The score has stalled",
}

Values = dict[str, float]


class Controller:
    """Call `tick` after each step, and put the values that it returns in place.

    Args:
        running: The run's schedules.
        clock: The run's clock.
        budget: The seconds that it may take, if they are limited.
        inbox: Where its requests are, if it takes any.
        total: Gives the step at which its own limit ends it, or `None`.
        share: With several ranks, gives each what the first passed. Only that one has `leads`.
    """

    def __init__(
        self,
        running: ScheduleSet,
        clock: Clock,
        budget: float | None,
        inbox: Inbox | None,
        total: Callable[[], float | None],
        share: Callable[[Any], Any] | None = None,
        leads: bool = True,
    ) -> None:
        self.running, self.clock, self.budget, self.inbox = running, clock, budget, inbox
        self._total, self._share, self._leads = total, share, leads
        self.taken: list[str] = []
        self.earlier: list[str] = []  # requests from before it was built, for a run that is resumed
        self._built = clock.began
        self.within: float | None = None  # the time used by which a request wants it finished
        self.say: Callable[[str], None] = functools.partial(print, flush=True)
        self.start()

    def start(self) -> None:
        """Time the steps from the next `tick` on."""
        self._last, self._due, self._ticks = math.inf, 0.0, 0
        self._first: tuple[float, int] | None = None  # the time used and the step, at that tick
        self._polled = 0.0, 0  # the time used and the ticks, at the last look
        self.clock.forget_speed()
        rates = [curve_of(self.running.schedules[name]) for name in self.running.rates]
        self._said = rates[0] if rates else Curve()

    @functools.cached_property
    def total(self) -> int:
        return math.ceil(self._total() or NO_LIMIT)

    @property
    def step(self) -> int:
        return self.running.step(self.running.rates[0])

    @property
    def deadline(self) -> float:
        limits = (self.budget and self.budget * (1 - MARGIN), self.within)
        return min((limit for limit in limits if limit is not None), default=math.inf)

    def status(self) -> str:
        """The time left, and whether it is cooling down."""
        left = min(self.budget or math.inf, self.within or math.inf) - self.clock.used
        words = [f"{clock_time(left)} left"] if left < math.inf else []
        return ", ".join(words + ["cooling down"] * self.running.cooling)

    def tick(self) -> Values | None:
        now = time.monotonic()
        if now - self._last > self.clock.longest:
            self.clock.longest = now - self._last
        self._last = now
        self._ticks += 1
        if (self._ticks if self._share else now) < self._due or not self.running.rates:
            return None
        self._due = now + _POLL
        if self.earlier and self._leads:
            warnings.warn(
                f"this run was not resumed, so it ignores the requests ({len(self.earlier)}) that "
                "an earlier one had in its control folder.",
                stacklevel=2,
            )
        self.taken, self.earlier = self.taken + self.earlier, []
        waiting = self.inbox.waiting(self.taken) if self.inbox and self._leads else {}
        reading = self.clock.read(self.step, self.deadline)
        if self._share:
            waiting, reading = self._share((waiting, reading))
        values: Values = {}
        for name, request in waiting.items():
            if "within" in request and reading.speed is None:
                break  # until the speed is known
            self.taken.append(name)
            values |= self._take(request, reading)
        values |= self._keep_time(reading)
        if self._share:
            self._due = self._ticks + self._ticks_to_wait(reading)
        self.announce()
        return values

    def announce(self) -> None:
        """Say what has changed since the last time, unless the user's own code did it."""
        for curve in (curve_of(self.running.schedules[name]) for name in self.running.rates[:1]):
            new, self._said = curve.changes[len(self._said.changes) :], curve
            for line in filter(None, (describe(c) for c in new if "by" in c and self._leads)):
                self.say(line)

    def _ticks_to_wait(self, reading: Reading) -> int:
        """Every rank works this out from the same numbers, so they next meet at the same step."""
        (used, ticks), self._polled = self._polled, (reading.used, self._ticks)
        rate = (self._ticks - ticks) / max(reading.used - used, 1e-6) if ticks else 0
        wanted = min(max(rate * _POLL, _FEWEST_STEPS), 2 * self._ticks)
        left = (self.deadline - reading.used - reading.reserve) * max(rate, 1e-6)
        return max(int(min(wanted, left / 8) if not self.running.finished else wanted), 1)

    def _take(self, request: Request, reading: Reading) -> Values:
        known, running = len(self.running.changes), self.running
        if request["kind"] == "scale":
            values = running.scale(request["factor"], "request")
        elif "within" in request:
            self.within = min(
                reading.used + request["within"] * (1 - MARGIN), self.within or math.inf
            )
            values = running.finish(self._steps_that_fit(reading), by="clock")
        else:
            steps = steering.steps_to_finish(request["steps"], self.step)
            values = running.finish(max(min(steps, self.total - self.step), 1), by="request")
        if len(running.changes) == known and self._leads:
            self.say("A request to finish came, but the cooldown under way ends no later.")
        return values

    def _steps_that_fit(self, reading: Reading) -> int:
        """Before the deadline and the run's own limit, and no later than an end that is not the
        clock's to move."""
        running, ends = self.running, [self.total]
        finishes = (c for c in running.changes if c["kind"] == "finish" and c.get("by") != "clock")
        ends += [change["step"] + change["steps"] for change in finishes]
        for rate in (running.schedules[name] for name in running.rates):
            fixed = curve_of(rate) if self.deadline == math.inf else call_of(rate).curve
            ends += [] if fixed.stop is None else [math.ceil(fixed.stop)]
        seconds = self.deadline - reading.used - reading.reserve
        timed = seconds * reading.speed if reading.speed else math.inf if seconds > 0 else 0
        return max(int(min(max(timed, 0), min(ends) - self.step)), 1)

    def _keep_time(self, reading: Reading) -> Values:
        running, left = self.running, self.running.steps_left
        self._first = self._first or (reading.used, self.step)
        if running.finished or (left is None and self.budget is None):
            return {}
        fit, values = self._steps_that_fit(reading), {}
        if left is None and fit >= self.total - self.step:  # it ends in time by itself
            return {}
        usable = self.deadline - reading.reserve
        is_late = self.budget is not None and reading.used >= usable * (1 - _COOLDOWN)
        if left is None:
            (began, first), span = self._first, max(usable - self._first[0], 1e-9)
            ahead = (reading.used - began) / span - (self.step - first) / (self.total - first)
            is_due = is_late or ahead > _AHEAD or self.total >= NO_LIMIT
        else:
            is_due = abs(fit - left) > _DRIFT * left or self.step + left > self.total
        if is_due and (reading.speed or is_late or left is not None):
            moved = [name for name, s in running.schedules.items() if self._keeps_pace(name, s)]
            values = running.steer(moved, functools.partial(self._pace, steps=fit))
        if is_late and not running.cooling and not all(map(self._ends_by_itself, running.rates)):
            values |= running.finish(fit, by="clock")
        return values

    def _ends_with_the_run(self, name: str) -> bool:
        length = call_of(self.running.schedules[name]).curve.length
        return length is not None and abs(length - self.total) <= 1

    def _ends_by_itself(self, name: str) -> bool:
        is_paced = curve_of(self.running.schedules[name]).stop is not None
        return is_paced and self._ends_with_the_run(name)

    def _keeps_pace(self, name: str, schedule: Any) -> bool:
        """Whether the clock moves its end. With no limit, a warmup in steps is played first."""
        curve, call = curve_of(schedule), call_of(schedule)
        if curve.stop is not None:
            return curve.stop > self.running.step(name)
        if self.deadline == math.inf or not (call.follows_run or self._ends_with_the_run(name)):
            return False
        head = [point.t for point in call.curve.breaks() if point.t < _SHORT]
        return self.total < NO_LIMIT or self.running.step(name) >= max(head, default=0)

    def _pace(self, schedule: Any, steps: int) -> None:
        """Reach its end in `steps`. With no limit, a last phase in steps keeps its length."""
        curve, step = curve_of(schedule), schedule.step
        left, tail = max(math.ceil(curve.stop or self.total) - step, 1), 0
        if self.total >= NO_LIMIT and not steering.is_cooling(curve):
            spans = [self.total - point.t for point in call_of(schedule).curve.breaks()]
            tail = math.ceil(max((span for span in spans if 0 <= span < _SHORT), default=0))
        if left > tail > 0:
            body = max(steps - tail, 0)
            steering.steer(
                schedule, "pace", "clock", of=left - tail, steps=body, stop=step + body + tail
            )
            left = body + tail
        if left != steps or curve_of(schedule).stop is None:
            steering.steer(schedule, "pace", "clock", of=left, steps=steps, stop=step + steps)

    def state_dict(self) -> dict[str, Any]:
        times = {"used": self.clock.used, "longest": self.clock.longest, "within": self.within}
        return times | {"taken": list(self.taken)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """`state` comes from `read_state`. The time spent on setting up is added to its own."""
        setting_up = 0.0 if self._ticks else time.monotonic() - self._built
        self.clock.began = time.monotonic() - state["used"] - setting_up
        self.clock.longest, self.within = state["longest"], state["within"]
        self.taken, self.earlier = list(state["taken"]), []
        self.start()


def read_state(state: Any) -> dict[str, Any]:
    """A controller's saved state, checked. What it lacks is as for a new run."""
    if not isinstance(state, Mapping):
        raise ScheduleError("the clock and the requests in the state are damaged.")
    within = state.get("within")
    return {
        "used": check.non_negative("used", state.get("used", 0)),
        "longest": check.non_negative("longest", state.get("longest", 0)),
        "within": None if within is None else check.positive("within", within),
        "taken": check.each("taken", state.get("taken", []), lambda _, n: str(n), empty=True),
    }


def describe(change: Mapping[str, Any]) -> str | None:
    """A line about a change. There is none for the clock's many changes of pace."""
    cause = _CAUSES.get(change.get("by", ""), "")
    if change["kind"] == "scale":
        what = f"from step {change['step']:,} on, the rate is multiplied by {change['factor']:g}."
    elif change["kind"] == "finish" and not change["steps"]:
        what = f"the run ends at step {change['step']:,}."
    elif change["kind"] == "finish":
        what = (
            f"cooling down from step {change['step']:,}. The rate goes from {change['start']:.4g} "
            f"to {change['end']:.4g} in {change['steps']:,} steps."
        )
    else:
        return None
    return f"{cause}: {what}" if cause else what[0].upper() + what[1:]
