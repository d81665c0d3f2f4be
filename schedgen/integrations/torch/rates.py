"""The part of a `Scheduler` that writes rates. A plain one has no other."""

from __future__ import annotations

import contextlib
import copy
import functools
import math
import warnings
from collections.abc import Mapping

import numpy as np

from ..._core import arguments as check
from ..._core.cursor import Cursor, call_of, curve_of, needs
from ..._core.curves import Array, Curve
from ..._core.lazy import Function
from ..._core.run_lengths import OPEN, OPEN_RUN, RunLength, within
from ..._core.running import ScheduleSet
from ..._rules.values import judge_values, out_of_range
from ...errors import ScheduleError, locating, printable
from ...schedule import Schedule
from .checkpoint import Checkpoint
from .groups import PART, Groups
from .optimizers import same

_JUMP = 0.01  # a smaller relative change on resuming is not worth a warning
_SMALL = 0.01  # a multiplier that never passes this, on a base under ten times it, is a rate
_LARGE = 0.1  # a function that passes this under Adam, and ten times the base, is a multiplier
# For the first value of a schedule that waits for its run. Lengths in steps, epochs and percent
# must come in order, which they do only for some lengths of an epoch.
_SOME_RUNS = [RunLength(10**6, 1000), *(RunLength(10**6, round(1.3**k)) for k in range(53))]


class Rates:
    """A scheduler's schedules, and the groups that they set.

    Attributes:
        written: The schedules by name, with their lengths as written.
        running: The same in numbers, one step ahead of the values in use.
        lacks: Why they cannot be fitted yet. Then only their first values are right.
        adds_at_current_rate: Whether a new group's own rate is meant at the step at which it is
            added, and not at the top of a warmup. Lightning's finetuning callbacks mean that.
        jumps: The warnings of the last load, for a caller that has silenced them.
    """

    def __init__(self, written: dict[str, Schedule], groups: Groups) -> None:
        self.written = written
        self.groups = groups
        self.origins = {name: schedule.step for name, schedule in written.items()}
        self.offset = next(iter(self.origins.values()))  # of the position from `last_epoch`
        self.lacks: ScheduleError | None = None
        self.adds_at_current_rate = False
        self.jumps: list[str] = []
        self._is_before_start = False  # `last_epoch` is -1, so the next step goes to step 0
        self._loaded: Checkpoint | None = None  # until the next step
        self._has_jumped = False  # by a load or a `seek`, since the last step
        groups.reference = self._reference

    @property
    def needs_run(self) -> bool:
        """Whether a length is a percentage of the run, or in epochs."""
        return any(map(needs, self.written.values()))

    @property
    def has_unit(self) -> bool:
        """Whether a length is that, or in steps."""
        return any(call_of(schedule).has_unit for schedule in self.written.values())

    @functools.cached_property
    def own_end(self) -> int | None:
        """Where the decay ends, for a scheduler that has no run and so is fitted only once."""
        return self.running.own_end

    def fit(self, length: RunLength) -> None:
        """Start again from the schedules as written. Nothing is written to the groups."""
        try:
            schedules = self._fitted(length)
            self.lacks = None
        except ScheduleError as error:
            self.lacks = ScheduleError(error, function="Scheduler")
            schedules = self._stand_ins(self.lacks)
        rates = [name for name in schedules if name.partition(".")[0] == "lr"]
        self.running = ScheduleSet(schedules, rates=rates)
        self.running.advance()
        self._rows = zip(*schedules.values(), strict=True)  # drawn with no call of Python's
        self._lazy = [name for name, each in schedules.items() if curve_of(each).lazy]
        self._functions = [name for name in rates if _has_function(curve_of(schedules[name]))]

    def _fitted(self, length: RunLength) -> dict[str, Schedule]:
        with within(length):  # in one copy, so that a plateau which two have stays one
            return copy.deepcopy(self.written)

    def _stand_ins(self, error: ScheduleError) -> dict[str, Schedule]:
        for length in (*_SOME_RUNS, OPEN_RUN):
            with contextlib.suppress(ScheduleError):
                return self._fitted(length)
        raise error

    def require_fit(self) -> None:
        if self.lacks:
            raise self.lacks

    def check(self, steps: float | None) -> None:
        """Refuse values that cannot be meant. Warn of a schedule that does not suit `steps`."""
        if self.lacks:
            return
        told = set()  # many groups may have one schedule
        for name, schedule in self.running.schedules.items():
            key, _, index = name.partition(".")
            title = self.groups.title(name)
            count = int(steps) if steps else None
            with locating(function="Scheduler"):
                found = judge_values(schedule, key, self.origins[name], count, bool(index))
                for severity, message in found:
                    if severity == "error":
                        raise ScheduleError(f"{title}: {message}")
                    if (key, message) not in told:
                        warnings.warn(printable(f"{title}: {message}"), stacklevel=3)
                    told.add((key, message))
        self._check_lazy(self.running.values())
        if self.groups.relative and not self._lazy:
            self._check_multiplier()

    def _check_multiplier(self) -> None:
        base = self.groups.top_base()
        top = max(peak(self.running.schedules[name]) for name in self.running.rates)
        if 0 < top <= _SMALL and base < 10 * _SMALL:
            raise ScheduleError(
                f"with relative=True the schedule multiplies the base rate of {base:g}, so its "
                f"peak of {top:g} gives a rate of {base * top:g}. Give it a peak of 1, or leave "
                "out relative=True.",
                function="Scheduler",
            )

    def _check_lazy(self, values: Mapping[str, float]) -> None:
        """The user's own code is not run ahead, so its values are judged as they come."""
        for name in self._lazy:
            value = values[name]
            advice = out_of_range(name.partition(".")[0], value)
            if advice is None and value > _LARGE and name in self._functions:
                advice = self._if_multiplier(value)
            if advice is not None:
                raise ScheduleError(
                    f"{self.groups.title(name)}: the value is {value:.4g} at step "
                    f"{self.running.step(name):,}. {advice}",
                    function="Scheduler",
                )

    def _if_multiplier(self, value: float) -> str | None:
        base = self.groups.top_base()
        is_adam = any("betas" in group for group in self.groups.groups)
        if self.groups.relative or not is_adam or value < 10 * base:
            return None
        return (
            f"That is far above the optimizer's lr of {base:g}. If the function gives a "
            "multiplier, as for LambdaLR, pass relative=True. If it gives the rate, set the "
            "optimizer's lr to its peak."
        )

    def advance(self, count: int = 1) -> None:
        """One step, which moves the schedules on by `count`."""
        if count == 1 and not self._lazy and not self._is_before_start:
            self.groups.write_next(self._rows)
        else:
            self.groups.catch_up()
            if self._is_before_start:  # the schedules are at step 0 already
                self._is_before_start = False
            else:
                self._move(count)
                self.offset += count - 1
            self.write()
        self._has_jumped = False

    def _move(self, steps: int) -> None:
        """After a failure, the schedules stand where they stood."""
        schedules = self.running.schedules.values()
        before = [schedule.step for schedule in schedules]
        try:
            for schedule in schedules:
                schedule.seek(schedule.step + steps)
            self._check_lazy(self.running.values())
        except BaseException:
            for schedule, step in zip(schedules, before, strict=True):
                schedule.seek(step)
            raise

    def write(self) -> None:
        """Put the values in the groups, after anything but a plain step."""
        self.groups.write(self.running.values())

    def write_changes(self) -> None:
        """The same, unless they are the ones that were written last."""
        if self.running.values() != self.groups.values:
            self.write()

    def scale(self, factor: float) -> None:
        check.positive("scale: factor", factor)
        self.groups.catch_up()
        self.running.scale(factor)
        self.write()

    def seek(self, step: int) -> None:
        self._refuse_decayed_bases(step)
        self.groups.catch_up()
        self._move(step - self.running.position)
        self.running.seek(step)
        self.offset = 0
        self._is_before_start = False
        self._loaded = None
        self._has_jumped = True
        self.write()

    def _refuse_decayed_bases(self, step: int) -> None:
        """An optimizer loaded without its `initial_lr` holds the saved run's last rates."""
        groups = self.groups
        default = self.groups.default((0, 0))
        is_first_jump = self.last_epoch == 0 and not self._has_jumped and "lr" in self.written
        if not (is_first_jump and groups.relative and default):
            return
        bases = [seen.base for seen in groups.seen if not seen.had_base]
        decayed = default * self.running.schedules["lr"].at(step)
        if default not in bases and any(same(base, decayed) for base in bases):
            raise ScheduleError(
                f"the groups' base rates look like the rates of step {step:,}, as when an "
                "optimizer is loaded without its initial_lr. Build the Scheduler before you load "
                "the optimizer, or load the scheduler's own state.",
                function="seek",
            )

    @property
    def last_epoch(self) -> int:
        step = self.running.position - self.offset
        return step - 1 if self._is_before_start else step

    @last_epoch.setter
    def last_epoch(self, step: int) -> None:
        """As in torch's own schedulers, it writes nothing."""
        self._is_before_start = False
        self._move(max(step, 0) - self.last_epoch)
        self._is_before_start = step < 0
        self.groups.forget_writes()

    def load(self, saved: Checkpoint, adapts: bool = False) -> None:
        """With `adapts`, a state with other keys or plateaus is taken as far as it fits."""
        self.require_fit()
        running = self.running
        steps = max(saved.last_epoch, 0)
        if saved.schedules is None:
            running.seek(steps)
        else:
            own = saved.adapted(running.state_dict()["schedules"]) if adapts else saved.schedules
            running.load_state_dict({"version": 1, "schedules": own})
        self.offset = running.position - steps
        self._is_before_start = saved.last_epoch < 0
        self._loaded = saved
        self._has_jumped = True
        self._write_again()
        self._warn_of_jumps(saved)

    def after_optimizer_load(self) -> None:
        """Loading an optimizer replaces its groups. After a load or a `seek`, our rates win."""
        self.groups.reread_added()
        if self._has_jumped:
            self._write_again()

    def _write_again(self) -> None:
        self.groups.forget_writes()
        if self._loaded is not None:
            self._loaded.restore(self.groups)
        self.write()
        if self._loaded is not None:
            self._loaded.put_back_others_rates(self.groups)

    def _warn_of_jumps(self, saved: Checkpoint) -> None:
        self.jumps = []
        now = self.groups.values
        pairs = {name: (value, now[name]) for name, value in saved.values.items() if name in now}
        if saved.schedules is None and saved.groups:  # torch's own schedulers save only the rates
            pairs["lr"] = saved.groups[0].last, self.groups.rates[0]
        told = set()  # many groups may have one schedule
        for name, (old, new) in pairs.items():
            jump = (name.partition(".")[0], old, new)
            if jump not in told and not math.isclose(old, new, rel_tol=_JUMP):
                told.add(jump)
                self.jumps.append(
                    f"Scheduler: {printable(self.groups.title(name))} jumps from {old:g} in the "
                    f"saved run to {new:g} at step {saved.last_epoch}. If that is not meant, give "
                    'the saved run\'s schedule up to here: a length such as "10%" moves with the '
                    "run's."
                )
                warnings.warn(self.jumps[-1], stacklevel=4)

    def _reference(self, in_force: float) -> float:
        """A rate that is given during a warmup is the one to warm up to."""
        if in_force and self.adds_at_current_rate:
            return in_force
        schedule = self.running.schedules["lr"]
        values = _ahead(schedule, self.running.step("lr"))
        falls = np.flatnonzero(np.diff(values) < 0)
        return max(in_force, float(values[falls[0] if len(falls) else -1]))

    def at(self, steps: Array) -> dict[str, Array]:
        """Each schedule's rate. One for all groups is given for each part's highest group."""
        groups = self.groups.groups
        rates = {}
        for name in self.running.rates:
            own = name.partition(".")[2]
            factors: dict[str, float] = {}
            for index in [int(own)] if own else range(len(groups)):
                group = groups[index]
                line = str(group.get("name", f"group{index}") if own else group.get(PART, ""))
                factors[line] = max(self.groups.factor(index), factors.get(line, -math.inf))
            values = self.running.schedules[name].at(steps)
            for line, factor in factors.items():
                rates[f"{line}_learn_rate" if line else "learn_rate"] = values * factor
        return rates


def peak(schedule: Cursor) -> float:
    """The highest value, near enough. The user's own code is not run ahead."""
    return float(_ahead(schedule, 0).max())


def _has_function(curve: Curve) -> bool:
    if isinstance(curve, Function):
        return True
    return curve.lazy and any(map(_has_function, curve.children))


def _ahead(schedule: Cursor, step: int) -> Array:
    curve = curve_of(schedule)
    steps = [float(step)]
    if not curve.lazy:
        turns = [point.step for point in curve.breaks() if step < point.t <= OPEN]
        last = min(max([*turns, curve.length or 0, step + 1]), OPEN)
        steps += [*turns, *np.rint(step + np.geomspace(1, last - step, 100))]
    with contextlib.suppress(ScheduleError):  # it overflows
        return schedule.at(np.unique(steps))
    return schedule.at(np.array([step]))
