"""A `Scheduler`'s run: its schedules fitted to a length, its limits, its folder and its metrics."""

from __future__ import annotations

import contextlib
import copy
import math
import time
import warnings
import weakref
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..._core.calls import curve_of
from ..._core.curves import Array
from ..._core.lengths import OPEN, Resized, RunLength, within
from ..._core.running import ScheduleSet, read_metric
from ..._run.control import Clock, Controller, read_control
from ..._run.folder import History, RunFolder, read_history
from ...analysis import judge_values
from ...errors import ScheduleError, locating, printable
from ...schedule import Schedule, as_schedule
from .checkpoint import Checkpoint
from .groups import Groups, base_rate
from .ranks import Ranks

_JUMP = 0.01  # a smaller relative change on resuming is not worth a warning
_SMALL = 0.01  # a multiplier that never passes this, on a base under ten times it, is a rate

_locks: weakref.WeakValueDictionary[str, object] = weakref.WeakValueDictionary()
"""By folder. The schedulers of one process share its lock."""


@dataclass(frozen=True)
class Options:
    """A scheduler's arguments. These fields are part of its pickle."""

    relative: bool = False
    steps: float | None = None
    steps_per_epoch: float | None = None
    budget: float | None = None
    control: str | None = None


class TorchRun:
    """All that lasts for one run. A trainer may give a scheduler another."""

    def __init__(self, written: dict[str, Schedule], groups: Groups, options: Options) -> None:
        self.written, self.groups, self.options = written, groups, options
        self.origins = {name: schedule.step for name, schedule in written.items()}
        self.offset = next(iter(self.origins.values()))  # of `last_epoch` from the position
        self.ranks, self.clock = Ranks(groups.groups[0]["params"]), Clock()
        self.folder = None if options.control is None else RunFolder(options.control)
        self._earlier = self.folder.request_names() if self.folder else []
        self._lock: object = None
        self.has_begun = self.is_resumed = self.is_closed = False
        self.checkpoint: Checkpoint | None = None  # kept until a trainer has told the run's length
        self.lacks: ScheduleError | None = None  # why the schedules have no values yet
        self.is_fed_by_user, self.has_metric = False, False
        self.reported_at: int | None = None  # the trainer's step at its last evaluation
        self.last_step = math.inf
        self.stepped_at = time.monotonic()

    def fit(self, length: RunLength, budget: float | None = None) -> None:
        """Start from the schedules as written. The options come before what `length` tells."""
        options, budget = self.options, self.options.budget or budget
        if options.steps_per_epoch is not None:
            length = RunLength(length.limit(), options.steps_per_epoch)
        self.steps = options.steps or length.limit()
        if self.steps or budget:
            length = Resized(self.steps or OPEN, length)
        try:
            with within(length):  # in one copy, so that a plateau which two have stays one
                schedules, self.lacks = copy.deepcopy(self.written), None
        except ScheduleError as error:
            schedules = {name: as_schedule(0.0) for name in self.written}
            self.lacks = ScheduleError(error, function="Scheduler")
        rates = [name for name in schedules if name.partition(".")[0] == "lr"]
        self.running = ScheduleSet(schedules, rates=rates)
        self.running.advance()
        limit = math.ceil(self.steps) + self.origins[rates[0]] if self.steps else None
        history = History(self.folder.path, self._rates_at) if self.folder else None
        self.controller = Controller(
            self.running, limit, budget, self.clock, self.folder, history, self.ranks
        )
        self.controller.mode = next((each.mode for each in self.running.trackers), None)
        self.is_timed = bool(budget or self.folder or self.running.trackers)

    def settle(self) -> None:
        """Put the values in the groups, after anything but a plain step."""
        self.groups.write(self.running.values())
        ends = (self.controller.last_step, self.running.zero_from)
        self.last_step = min((end for end in ends if end is not None), default=math.inf)

    @property
    def finished(self) -> bool:
        if self.controller.end_if_overdue():
            self.settle()
        return self.running.position >= self.last_step

    @property
    def ends_trainer(self) -> bool:
        """Whether it has finished for a reason that its trainer does not know of."""
        if not self.finished:
            return False
        stop = self.controller.stop
        is_steered = stop is not None and self.running.position >= stop
        return is_steered or self.options.steps is not None or self.steps is None

    def check(self, with_length: bool) -> None:
        """Refuse values that cannot be meant, and warn of a schedule that does not suit the run."""
        if self.lacks:
            return
        steps = int(self.steps) if self.steps and with_length else None
        for name, schedule in self.running.schedules.items():
            key, _, index = name.partition(".")
            with locating(function="Scheduler"):
                found = judge_values(schedule, key, self.origins[name], steps, may_wait=bool(index))
                for severity, message in found:
                    if severity == "error":
                        raise ScheduleError(f"{self.groups.title(name)}: {message}")
                    warnings.warn(printable(f"{self.groups.title(name)}: {message}"), stacklevel=2)
        if not self.groups.relative:
            return
        rates = [self.running.schedules[name] for name in self.running.rates]
        base, top = max(map(base_rate, self.groups.groups)), max(map(peak, rates))
        if 0 < top <= _SMALL and base < 10 * _SMALL and not any(curve_of(r).lazy for r in rates):
            raise ScheduleError(
                f"with relative=True the schedule multiplies the base rate of {base:g}, so its "
                f"peak of {top:g} gives a rate of {base * top:g}. Give it a peak of 1, or leave "
                "out relative=True.",
                function="Scheduler",
            )

    def adopt(self, length: RunLength, budget: float | None = None) -> None:
        """Take the length of a trainer's run, and begin."""
        if self.checkpoint is None and not self.lacks:
            own = self.running.state_dict()["schedules"]
            control = read_control(self.controller.state_dict() | {"limits": None, "used": 0})
            moved = self.running.position - self.offset
            self.checkpoint = Checkpoint(moved, own, control=control, reported_at=self.reported_at)
            self.is_resumed |= moved > 0
        self.groups.write(self.groups.values)
        self.fit(length, budget)
        self.check(with_length=True)
        self.begin()

    def load(self, saved: Checkpoint, adapts: bool = False) -> None:
        """With `adapts`, a state with other keys or plateaus is taken as far as it fits."""
        if self.lacks:
            raise self.lacks
        running, groups = self.running, self.groups
        groups.write(groups.values)
        if saved.schedules is None:
            running.seek(saved.last_epoch)
        else:
            own = saved.adapted(running.state_dict()["schedules"]) if adapts else saved.schedules
            running.load_state_dict({"version": 1, "schedules": own})
        self.offset, self.reported_at = running.position - saved.last_epoch, saved.reported_at
        saved.restore(groups)
        groups.write(running.values())
        self._warn_of_jumps(saved)
        self.controller.load_state_dict(saved.control)
        self.settle()

    def _warn_of_jumps(self, saved: Checkpoint) -> None:
        now = self.groups.values
        pairs = {name: (value, now[name]) for name, value in saved.values.items() if name in now}
        if saved.schedules is None and saved.groups:  # torch's own schedulers save only the rates
            pairs["lr"] = saved.groups[0].last, float(self.groups.groups[0]["lr"])
        for name, (old, new) in pairs.items():
            if not math.isclose(old, new, rel_tol=_JUMP):
                warnings.warn(
                    f"Scheduler: {printable(self.groups.title(name))} jumps from {old:g} in the "
                    f"saved run to {new:g} at step {saved.last_epoch}. If that is not meant, give "
                    'the saved run\'s schedule up to here: a length such as "10%" moves with the '
                    "run's.",
                    stacklevel=2,
                )

    def begin(self) -> None:
        """Before the first update: take the folder, and drop what it holds of another future."""
        if self.lacks:
            raise self.lacks
        if (saved := self.checkpoint) is not None:
            self.checkpoint = None
            self.load(saved, adapts=True)
        self.settle()
        self.has_begun, self.is_closed = True, False
        folder, history = self.folder, self.controller.history
        if folder is None or history is None or not self.controller.leads:
            return
        folder.create()
        self._lock = _locks[str(folder.path)] = _locks.get(str(folder.path)) or folder.lock()
        rows = read_history(folder.path)
        if not self.is_resumed:
            folder.retire(self._earlier)
        if not self.is_resumed and self.running.position == self.offset and rows:
            history.path.replace(folder.work / "previous-history.jsonl")
            rows = []
        history.keep(row for row in rows if row["step"] <= self.running.position)
        self._earlier = []
        self.controller.report()

    def tick(self) -> None:
        """After each step of a run that anything but its own schedule can change."""
        self.stepped_at = time.monotonic()
        if self.controller.tick():
            self.settle()
        if self.running.position >= self.last_step:
            self.close()

    def close(self, finished: bool = True) -> None:
        """Give the folder up. A run that has not finished keeps its requests."""
        if self.has_begun and not self.is_closed:
            if finished:
                self.controller.close()
            else:
                self.controller.report()
        self.is_closed, self._lock = True, None

    @property
    def wants_metrics(self) -> bool:
        """Whether a trainer must report a metric to the plateaus."""
        return bool(self.running.trackers) and not self.is_fed_by_user

    def agreed(self, metric: object) -> float:
        """A metric as a float. If it steers the run, it is the mean over the ranks."""
        if self.running.trackers:
            return self.ranks.mean(metric, time.monotonic() - self.stepped_at)
        return read_metric(metric)

    def observe(self, metric: float) -> None:
        """Take a metric from the user's own code, after which a trainer reports no more."""
        is_repeated = self.has_metric and not self.is_fed_by_user  # the trainer was first
        if not is_repeated:
            self.record(score=metric)
            self.running.observe(metric)
        self.is_fed_by_user = self.has_metric = True
        self.settle()

    def report(self, metric: object, scores: Mapping[str, object], to_plateaus: bool) -> None:
        """Take a trainer's evaluation."""
        if to_plateaus:
            metric = self.agreed(metric)
        if not self.is_fed_by_user:
            self.record(score=metric, scores=scores)
        if to_plateaus:
            self.running.observe(metric)
            self.has_metric = True
            self.settle()
            self.controller.announce()

    def stall_if_missed(self) -> None:
        """Begin the cooldown of a `cooldown_on_plateau` whose last metric was no gain."""
        for tracker in self.running.listening():
            if tracker.ending and tracker.progress.misses and not self.running.cooling:
                self.running.stall(tracker)
                self.settle()

    def record(self, **entries: object) -> None:
        """Add a row to the history, if there is one."""
        history, step = self.controller.history, self.running.position
        if history is not None and self.controller.leads:
            last = self._rates_at(np.array([max(step - 1, 0.0)]))
            values = {name: rates[0] for name, rates in last.items()}
            used, changes = self.clock.used, self.running.changes
            history.append(history.row(step, used, changes, None, values=values, **entries))

    def _rates_at(self, steps: Array) -> dict[str, Array]:
        """Each schedule's rate. One for all groups is given for the group that has the highest."""
        groups, rates = self.groups, {}
        for name in self.running.rates:
            index = name.partition(".")[2]
            factor = max(map(groups.factor, [int(index)] if index else range(len(groups.groups))))
            prefix = f"{groups.groups[int(index)].get('name', f'group{index}')}_" if index else ""
            rates[f"{prefix}learn_rate"] = self.running.schedules[name].at(steps) * factor
        return rates


def peak(schedule: Schedule) -> float:
    """The highest value, near enough. The user's own code is not run ahead."""
    return float(_ahead(schedule, 0).max())


def top_of_rise(schedule: Schedule, step: int) -> float:
    """The value that it rises to from `step`, before it first falls."""
    values = _ahead(schedule, step)
    falls = np.flatnonzero(np.diff(values) < 0)
    return float(values[falls[0] if len(falls) else -1])


def _ahead(schedule: Schedule, step: int) -> Array:
    curve, steps = curve_of(schedule), [float(step)]
    if not curve.lazy:
        turns = [point.step for point in curve.breaks() if step < point.t <= OPEN]
        last = min(max([*turns, curve.length or 0, step + 1]), OPEN)
        steps += [*turns, *np.rint(step + np.geomspace(1, last - step, 100))]
    with contextlib.suppress(ScheduleError):  # it overflows
        return schedule.at(np.unique(steps))
    return schedule.at(np.array([step]))
