"""`Controller`: ends a run at its limits, and steers it by its budget and its requests."""

from __future__ import annotations

import math
import time
from typing import Protocol, TypeVar

from .._core import steering
from .._core.changes import Change, shown
from .._core.cursor import call_of, curve_of
from .._core.run_lengths import OPEN
from .._core.running import Countdown, ScheduleSet
from .._core.state import State
from ..errors import ScheduleError
from . import control_state
from .clock import Clock, clock_time
from .estimate import MARGIN, Pace
from .folder import RunFolder
from .history import History
from .limits import Limits
from .timekeeper import Deadline, Timekeeper

T = TypeVar("T")

_POLL = 0.1  # seconds between looks at the clock and the folder
_FEWEST_STEPS = 10  # between two messages among the ranks, until the end is near
_HEARTBEAT = 1.0  # seconds between two reports of the status

_CAUSES = {
    "request": "On request",
    "clock": "To end in time",
    "stall": "The score has stalled",
    "patience": "Before stopping early",
}


class Ranks(Protocol):
    """The processes of a distributed run. Only the first reads the clock and the folder."""

    def several(self) -> bool: ...
    def is_first(self) -> bool: ...
    def from_first(self, value: T) -> T: ...


class Controller:
    """Call `tick` after each step. If it returns true, put the schedules' values in place again.

    Args:
        running: The run's schedules.
        steps: The step at which its own limit ends it.
        budget: The seconds that it may take.
        clock: Its clock.
        folder: Where it takes requests and reports its status.
        history: Its history, if it has a folder.
        ranks: Its processes, if it may have several.
    """

    def __init__(
        self,
        running: ScheduleSet,
        steps: int | None,
        budget: float | None,
        clock: Clock,
        folder: RunFolder | None = None,
        history: History | None = None,
        ranks: Ranks | None = None,
    ) -> None:
        self.running = running
        self.clock = clock
        self.folder = folder
        self.history = history
        self._ranks = ranks
        calls = [call_of(running.schedules[name]) for name in running.rates]
        follows = any(call.follows_run and (steps or call.fitted_to >= OPEN) for call in calls)
        self.limits = Limits(steps, None if follows else running.own_end, budget)
        running.limit = self.limits.last_step
        self.timekeeper = Timekeeper(running, self.limits)
        self.taken: set[str] = set()
        self.mode: str | None = None  # whether a "min" or a "max" of its score is the best
        self._built = clock.began
        self._stepped = 0.0  # the time used at the last step
        self._step = running.position
        self._ticks = 0
        self._beat = 0.0
        self._said = len(running.changes)
        self._is_paused = False
        self._has_told_estimate = False
        self._look_next()

    def pause(self) -> None:
        """The time up to the next step says nothing about the run's speed."""
        self._step = self.running.position
        self._is_paused = True
        self._look_next()

    def time_evaluation(self) -> None:
        """A metric has come, so the time since the last step was an evaluation's."""
        pace = self.timekeeper.pace
        if pace.seconds.count and not self._is_paused:
            pace.add_evaluation(max(self.clock.used - self._stepped, 0.0), self._step)

    def _look_next(self) -> None:
        self._due = 0.0  # a time or, among ranks, a count of ticks
        self._polled = (0.0, 0)
        self._is_shared = False

    @property
    def leads(self) -> bool:
        return self._ranks is None or self._ranks.is_first()

    @property
    def stop(self) -> int | None:
        """The step at which a cooldown or the clock ends the run, if one does."""
        return self.running.stop if self.running.cooling else self.timekeeper.estimate

    @property
    def last_step(self) -> int | None:
        """The step at which the run ends, for whatever reason."""
        ends = (self.stop, self.limits.last_step)
        return min((end for end in ends if end is not None), default=None)

    @property
    def is_overdue(self) -> bool:
        """Whether its time has run out since the last tick. Ranks would not agree on that."""
        if self.limits.budget is None and self.timekeeper.within is None:
            return False
        is_late = self.timekeeper.is_overdue(self._stepped, self.clock.used)
        return is_late and not (self._ranks is not None and self._ranks.several())

    def has_time_for(self, seconds: float) -> bool:
        budget = self.limits.budget
        return budget is None or self.clock.used + seconds <= budget * (1 - MARGIN)

    def status(self) -> str:
        """The time left, and whether it is cooling down."""
        left = self.timekeeper.deadline - self.clock.used
        words = [f"{clock_time(left)} left"] if left < math.inf else []
        if self.running.cooling:
            words.append("cooling down")
        return ", ".join(words)

    def tick(self) -> bool:
        """It may also be called between two steps, to look at the clock and the requests."""
        now = time.monotonic()
        step = self.running.position
        keeper = self.timekeeper
        if step != self._step:
            used = now - self.clock.began
            if step > self._step and not self._is_paused:
                seconds = used - self._stepped
                keeper.pace.add(seconds if seconds > 0 else 0.0, step - self._step)
            self._stepped = used
            self._step = step
            self._is_paused = False
        self._ticks += 1
        is_due = (self._ticks if self._is_shared else now) >= self._due
        if not is_due and (keeper.estimate is None or step < keeper.estimate):
            return False
        schedules = self.running.schedules.values()
        before = [keeper.estimate, *map(curve_of, schedules)]
        self._poll(now)
        return before != [keeper.estimate, *map(curve_of, schedules)]

    def _poll(self, now: float) -> None:
        requests = self.folder.requests(self.taken) if self.folder and self.leads else {}
        keeper = self.timekeeper
        stepped = self._stepped
        used = now - self.clock.began
        self._is_shared = self._ranks is not None and self._ranks.several()
        if self._ranks and self._is_shared:
            shared = self._ranks.from_first((requests, stepped, used, keeper.pace))
            requests, stepped, used, keeper.pace = shared
        for name, request in requests.items():
            self.taken.add(name)
            try:
                self._take(request, used)
            except ScheduleError as error:
                self.say(f"A request was refused: {error.problem}")
        self._keep_time(stepped, used)
        wait = max(min(_POLL, (keeper.deadline - used) / 8), 0)
        self._due = self._next_meeting(used, wait) if self._is_shared else now + wait
        self._polled = used, self._ticks
        self.announce()
        if used >= self._beat or requests:
            self.report()

    def _keep_time(self, stepped: float, used: float) -> None:
        keeper = self.timekeeper
        keeper.keep_time(stepped, used)
        if keeper.estimate is not None and keeper.within is None and not self._has_told_estimate:
            self._has_told_estimate = True
            length = f"about {keeper.estimate:,} {self.running.unit}s"
            planned = self.limits.last_step
            instead = f", in place of {planned:,}" if planned else ""
            self.say(f"At this speed, there is time for {length}{instead}.")

    def _next_meeting(self, used: float, wait: float) -> int:
        """The tick at which the ranks next meet. All work it out from the same numbers."""
        then, ticks = self._polled
        rate = (self._ticks - ticks) / max(used - then, 1e-6) if ticks else 0
        wanted = min(max(rate * wait, _FEWEST_STEPS), 2 * self._ticks)
        left = (self.timekeeper.deadline - used) * max(rate, 1e-6)
        return self._ticks + max(int(wanted if self.running.finished else min(wanted, left / 8)), 1)

    def _take(self, request: State, used: float) -> None:
        stop = self.running.stop
        if request["kind"] == "scale":
            self.running.scale(request["factor"], "request")
        elif "within" in request:
            if self.running.check_end is not None:
                self.running.check_end(0)  # the clock may end it at any step
            self.timekeeper.finish_within(request["within"], used)
        else:
            self.running.finish(request["steps"], by="request")
            if self.running.stop == stop:
                self.say("A request to finish came, but the cooldown under way ends no later.")

    def say(self, line: str) -> None:
        if self.leads:
            print(line, flush=True)

    def announce(self) -> None:
        """Say what has changed since the last time, unless the user's own code did it."""
        changes = curve_of(self.running.schedules[self.running.rates[0]]).changes
        for index in range(self._said, len(changes)):
            change = changes[index]
            is_moved = change.get("by") == "clock" and any(
                earlier["kind"] == "finish" for earlier in changes[:index]
            )
            if "by" in change and change["kind"] != "fit" and not is_moved:
                self.say(describe(change, self.running.unit))
        self._said = len(changes)

    def report(self, finished: bool = False) -> None:
        """Write the status, which `schedgen show` reads, and a resume after a kill."""
        self._beat = self.clock.used + _HEARTBEAT
        if self.folder and self.history and self.leads:
            step = self.running.position
            changes = shown(self.running.changes)
            status = {"step": step, "seconds": round(self.clock.used, 3), "finished": finished}
            more = {"mode": self.mode, "last_step": self.last_step, "changes": changes}
            more["unit"] = self.running.unit
            rates = {"rates": self.history.rates(step), "taken": sorted(self.taken)}
            self.folder.write_status(status | more | rates)

    def close(self) -> None:
        """Say that the run has finished, and retire the requests that were sent to it."""
        self.report(finished=True)
        if self.folder and self.leads:
            self.folder.retire(self.folder.request_names())

    def state_dict(self, with_clock: bool = True) -> State:
        """Without the clock, two equal runs have equal states."""
        running = self.running
        keeper = self.timekeeper
        state: State = {
            "version": control_state.VERSION,
            "limits": list(self.limits),
            "stride": running.stride,
            "unit": running.unit,
            "countdown": running.countdown and list(running.countdown),
        }
        if with_clock:
            state["used"] = self.clock.used
            state["pace"] = control_state.dump_pace(keeper.pace)
            state["estimate"] = keeper.estimate
            state["within"] = keeper.within and list(keeper.within)
            state["taken"] = sorted(self.taken)
        return state

    def load_state_dict(self, state: State, is_extended: bool | None = None) -> None:
        """Go on from a state of `read_control`, once the schedules have been loaded.

        Args:
            state: An ending belongs to the limits that it was made under.
            is_extended: The answer of a trainer that has limits of its own, such as patience.
        """
        running = self.running
        keeper = self.timekeeper
        fits = [change["steps"] for change in running.changes if change["kind"] == "fit"]
        last_fit = fits[-1] if fits else None
        state = control_state.upgrade(state, running.position, last_fit, self.limits)
        self._restore(state)
        old = Limits(*state["limits"]) if state["limits"] else self.limits
        if is_extended is None:
            is_extended = self.limits.extends(old, self.stop)
        if is_extended:
            self._extend()
        if is_extended or old != self.limits or not keeper.deadlines():
            keeper.forget()
            self._keep_time(state["used"], state["used"])
        if running.cooling and running.limit and (running.stop or 0) > running.limit:
            keeper.cool_until(max(running.limit, running.position))
        self._said = len(running.changes)
        self.pause()

    def _restore(self, state: State) -> None:
        running = self.running
        keeper = self.timekeeper
        setting_up = 0.0 if self._ticks else time.monotonic() - self._built
        self.clock.began = time.monotonic() - state["used"] - setting_up
        self._stepped = self.clock.used
        self.taken = set(state["taken"])
        running.stride = state["stride"]
        running.unit = state["unit"]
        running.countdown = Countdown(*state["countdown"]) if state["countdown"] else None
        keeper.pace = control_state.read_pace(state["pace"]) if state["pace"] else Pace()
        keeper.estimate = state["estimate"]
        keeper.within = Deadline(*state["within"]) if state["within"] else None
        self._has_told_estimate = keeper.estimate is not None

    def _extend(self) -> None:
        running = self.running
        had_ending = self.stop is not None
        self.timekeeper.within = running.countdown = None
        for schedule in running.schedules.values():
            steering.undo(schedule, lambda change: change["kind"] == "finish")
        if self.folder and self.leads:
            requests = self.folder.requests()
            self.folder.retire(name for name in requests if requests[name]["kind"] == "finish")
        dropped = ", without the ending that it had" if had_ending else ""
        place = f"{running.unit} {running.position:,}"
        self.say(f"The run is extended: it goes on from {place}{dropped}.")


def describe(change: Change, unit: str = "step") -> str:
    """A line about a `scale` or a `finish`. `unit` is what the schedule counts."""
    place = f"{unit} {change['step']:,}"
    if change["kind"] == "scale":
        what = f"from {place} on, the rate is multiplied by {change['factor']:g}."
    elif not change["steps"]:
        what = f"the run ends at {place}."
    else:
        what = (
            f"cooling down from {place}. The rate goes from {change['start']:.4g} "
            f"to {change['end']:.4g} in {change['steps']:,} {unit}s."
        )
    cause = _CAUSES.get(change.get("by", ""))
    return f"{cause}: {what}" if cause else what[0].upper() + what[1:]
