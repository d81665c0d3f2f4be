"""A `Scheduler`'s run: its limits, its clock, its folder and its ranks.

It has one only if that was asked for: by a percentage or epochs, `steps=`, `steps_per_epoch=`,
`budget=`, `control=`, a plateau, `step(count=)` or `finish`.
"""

from __future__ import annotations

import enum
import math
import time
import warnings
import weakref
from collections.abc import Mapping
from functools import partial

import numpy as np
import torch

from ..._core import arguments as check
from ..._core.cursor import needs
from ..._core.run_lengths import OPEN, GivenRun, Resized, RunLength
from ..._core.running import read_metric
from ..._core.state import State
from ..._run.clock import Clock
from ..._run.control import Controller
from ..._run.control_state import read_control
from ..._run.history import History
from ..._run.recording import Recorder
from ...errors import ScheduleError, brief
from .checkpoint import Checkpoint
from .metrics import Metrics
from .optimizers import takes_hooks
from .options import Options
from .ranks import Ranks
from .rates import Rates

_UNFED = 1000  # updates after which a plateau that has received no metric is reported


class Stage(enum.Enum):
    READY = enum.auto()  # built or loaded. The folder is not touched yet
    RUNNING = enum.auto()
    CLOSED = enum.auto()


class Run:
    """What a trainer's link calls, in order: `adopt` before training, `look` at each batch,
    `report` and `record` as it has something to tell, and `release` after training.

    Attributes:
        steps: The run's length, from the options or else from a trainer, which may only estimate.
        metrics: See `Metrics`.
        seeks_trainer: Whether its next step is to look for a trainer, as it is new or has lost one.
    """

    def __init__(self, rates: Rates, options: Options, ranks: Ranks) -> None:
        self.rates = rates
        self.options = options
        self.ranks = ranks
        self.clock = Clock()
        self._recorder = None if options.control is None else Recorder(options.control)
        self.folder = self._recorder.folder if self._recorder else None
        self.metrics = Metrics(rates, self.record)
        self.steps: float | None = None
        self.seeks_trainer = True
        self._stage = Stage.READY
        self._has_trainer = False  # between `adopt` and `release`
        self._is_resumed = False
        self._waiting: Checkpoint | None = None  # until a trainer has told the run's length
        self._last_step = math.inf
        self._stepped_at = time.monotonic()
        self._updates = 0  # of the optimizers, since the last step
        self._unfed = 0
        self._has_sought = False

    def count_updates(self) -> None:
        """The hook writes nothing, as a CUDA graph may capture it."""
        for optimizer in filter(takes_hooks, self.rates.groups.optimizers[:1]):
            optimizer.register_step_post_hook(partial(_after_update, weakref.ref(self)))

    def fit(self, length: RunLength, budget: float | None = None) -> None:
        """Start from the schedules as written. The options come before what `length` tells."""
        options = self.options
        budget = self.options.budget or budget
        if options.steps_per_epoch is not None:
            length = GivenRun(length.limit(), options.steps_per_epoch)
        self.steps = options.steps or length.limit()
        self.rates.fit(Resized(self.steps or OPEN, length) if self.steps or budget else length)
        self.control(budget)

    def control(self, budget: float | None = None) -> None:
        """Take charge of the schedules as they stand."""
        running = self.rates.running
        origin = self.rates.origins[running.rates[0]]
        limit = math.ceil(self.steps) + origin if self.steps else None
        history = History(self.folder, self.rates.at) if self.folder else None
        self.controller = Controller(
            running, limit, budget, self.clock, self.folder, history, self.ranks
        )
        self.controller.mode = next((each.mode for each in running.trackers), None)
        self._find_last_step()

    def adopt(self, length: RunLength, budget: float | None = None) -> None:
        """Take the length of a trainer's run, and a time limit that stands for one, and begin."""
        rates = self.rates
        saved = self._waiting
        if saved is None and not rates.lacks:
            own = rates.running.state_dict()["schedules"]
            control = read_control(self.controller.state_dict() | {"limits": None, "used": 0})
            reported_at = self.metrics.reported_at
            saved = Checkpoint(rates.last_epoch, own, control=control, reported_at=reported_at)
        first = rates.groups.values
        self.fit(length, budget)
        rates.require_fit()
        rates.check(self.steps)
        if saved is not None:
            self._load(saved, adapts=True)
        elif rates.running.values() != first:
            rates.write()
        self._waiting = None
        self._has_trainer = True
        self._stage = Stage.READY
        self._begin()

    def release(self, is_complete: bool = False) -> None:
        """A trainer has stopped. With `is_complete`, at the end of its own run."""
        self._close(is_complete or self.finished)
        if is_complete:  # it may have counted updates that mixed precision skipped
            self._last_step = min(self._last_step, self.rates.running.position)
        self._has_trainer = False
        self.metrics.trainer_step = None
        self.seeks_trainer = True

    def load(self, saved: Checkpoint, waits: bool = False) -> None:
        """With `waits`, a trainer has yet to tell the run's length."""
        if self._recorder:
            self._recorder.flush()
        if waits or self.rates.lacks:
            self._waiting = saved
        else:
            self._load(saved)
        self._is_resumed = True
        self._stage = Stage.READY
        if self._recorder:
            self._recorder.pause()

    def _load(self, saved: Checkpoint, adapts: bool = False) -> None:
        self.rates.load(saved, adapts)
        # A trainer's finder saves a state before the run has its limits, and none is raised since.
        self.resume(saved.control if saved.last_epoch > 0 else saved.control | {"limits": None})
        self.metrics.resume(saved.reported_at)

    def resume(self, control: State) -> None:
        self.controller.load_state_dict(control)
        self.settle()

    def state_dict(self) -> State:
        has_clock = bool(self.controller.limits.budget or self.folder)
        control = self.controller.state_dict(with_clock=has_clock)
        return {"control": control, "reported_at": self.metrics.reported_at}

    def settle(self) -> None:
        """After anything but a plain step."""
        self.rates.write_changes()
        self._find_last_step()

    def _find_last_step(self) -> None:
        ends = (self.controller.last_step, self.rates.running.zero_from)
        self._last_step = min((end for end in ends if end is not None), default=math.inf)

    @property
    def finished(self) -> bool:
        return self.rates.running.position >= self._last_step or self.controller.is_overdue

    @property
    def ends_trainer(self) -> bool:
        """Whether a budget, a `finish`, a stall or `steps=` has ended it. Nothing else does."""
        controller = self.controller
        ends = [controller.stop, controller.limits.steps if self.options.steps else None]
        position = self.rates.running.position
        return controller.is_overdue or any(end is not None and position >= end for end in ends)

    def _begin(self, sought: int | None = None) -> None:
        """Take the folder. A loop that calls `seek` in place of `step` tells where it is going."""
        self.rates.require_fit()
        if self._stage is not Stage.READY:
            return
        if self._recorder:
            step = None
            if self._is_resumed or self.rates.running.position > 0:
                step = self.rates.running.position
            elif sought is not None and self._recorder.has_passed(sought):
                step = sought - 1
            self._recorder.begin(self.controller, step)
        self._stage = Stage.RUNNING

    def _close(self, finished: bool) -> None:
        if self._recorder:
            self._recorder.close(finished)
        self._stage = Stage.CLOSED

    def step(self, metric: object, count: object) -> None:
        if self._stage is Stage.READY:
            self._begin()
        if self.options.steps_per_epoch is not None:
            self._refuse_steps_by_epoch(self.options.steps_per_epoch)
        value = None if metric is None else self.agreed(metric)
        running = self.rates.running
        if count is None:
            self.rates.advance()
            running.stride = 1
        else:
            total = sum(self.ranks.gathered(count, partial(_whole, "step: count"), "step(count=)"))
            running.unit = "token"
            self.rates.advance(total)
            running.stride = max(total, 1)
        if running.countdown is not None:
            self._count_update()
        if value is not None:
            self.metrics.observe(value)
            self.settle()
        self._after_step()

    def _refuse_steps_by_epoch(self, epoch: float) -> None:
        if self._updates < max(epoch / 2, 2) or epoch <= 1:
            return
        if any(needs(each).epochs for each in self.rates.written.values()):
            raise ScheduleError(
                f"the optimizer has made {self._updates:,} updates since the last step, and an "
                f"epoch counts as {epoch:g} steps. Call step() after each update. To call it once "
                "an epoch, pass steps_per_epoch=1.",
                function="step",
            )

    def _count_update(self) -> None:
        running = self.rates.running
        if (before := running.countdown) is not None:
            running.count_update()
            if running.countdown and running.countdown.steps != before.steps:
                self.settle()

    def _after_step(self) -> None:
        if self._unfed < _UNFED and self.rates.running.trackers:
            self._count_unfed()
        self._updates = 0
        self._stepped_at = time.monotonic()
        self.look()
        if self.rates.running.position >= self._last_step and not self._has_trainer:
            self._close(True)

    def _count_unfed(self) -> None:
        """Count the updates for which a plateau has waited. A trainer's link judges that itself."""
        listening = self.rates.running.listening()
        if self.metrics.has_any or self._has_trainer or any(each.has_metric for each in listening):
            self._unfed = _UNFED
            return
        if listening:
            self._unfed += max(self._updates, 1)
        if self._unfed >= _UNFED:
            warnings.warn(
                f"Scheduler: the plateau has received no metric in {self._unfed:,} updates. Call "
                "observe(metric) after each evaluation, or step(metric).",
                stacklevel=5,
            )

    def look(self) -> None:
        """Read the clock and the requests. Every rank must call this equally often."""
        if (self.controller.limits.budget or self.folder) and self.controller.tick():
            self.settle()

    def seek(self, step: object) -> None:
        """A loop may call this in place of `step`, so all but a first jump count as one."""
        self.rates.require_fit()
        read = partial(_whole, "seek: step")
        has_updated = self._updates > 0
        steps = self.ranks.gathered(step, read, "seek") if has_updated else [read(step)]
        if len(set(steps)) > 1:
            raise ScheduleError(
                f"the ranks gave different steps: {brief(steps)}. To schedule by the tokens of all "
                "ranks, call step(count=this batch's tokens) instead.",
                function="seek",
            )
        is_step = has_updated or self._has_sought
        if is_step:
            self._begin(steps[0])
        self.rates.seek(steps[0])
        self._has_sought = True
        if has_updated:
            self._count_update()
        else:
            self.rates.running.count_jump()
        if is_step:
            self._after_step()
        else:
            self.controller.pause()

    def agreed(self, metric: object) -> float:
        """A metric as a float. If it steers the run, it is the mean over the ranks."""
        if self.rates.running.trackers:
            return self.ranks.mean(metric, time.monotonic() - self._stepped_at)
        return read_metric(metric)

    def observe(self, metric: object) -> None:
        """Take a metric from the user's own code."""
        value = self.agreed(metric)
        self._begin()
        self.controller.time_evaluation()
        self.metrics.observe(value)
        self.settle()

    def report(self, metric: object, scores: Mapping[str, object], name: str | None = None) -> None:
        """Take a trainer's evaluation. With no `metric`, it is only a row of the history."""
        self.controller.time_evaluation()
        if self._recorder and name:
            self._recorder.metric = name
        if metric is None:
            self.record(scores=scores)
        elif not self.metrics.is_reported:
            self.metrics.report(self.agreed(metric), scores)
            self.settle()
            self.controller.announce()

    def stall_if_missed(self) -> None:
        """Begin the cooldown of a `cooldown_on_plateau` whose last metric was no gain."""
        running = self.rates.running
        for tracker in running.listening():
            if tracker.ending and tracker.progress.misses and not running.cooling:
                running.stall(tracker)
                self.settle()

    def record(self, **entries: object) -> None:
        """Add a row to the history, if there is one. `History.row` lists the entries."""
        if self._recorder and self.controller.leads:
            last = self.rates.at(np.array([max(self.rates.running.position - 1, 0.0)]))
            values = {name: rates[0] for name, rates in last.items()}
            self._recorder.record(self.controller, values=values, **entries)


def _after_update(owner: weakref.ref[Run], *hook_arguments: object) -> None:
    if not torch.compiler.is_compiling() and (run := owner()) is not None:
        run._updates += 1


def _whole(name: str, value: object) -> int:
    return check.whole(name, read_scalar(value))


def read_scalar(value: object) -> object:
    return value.item() if getattr(value, "ndim", None) == 0 else value  # type: ignore[attr-defined]
