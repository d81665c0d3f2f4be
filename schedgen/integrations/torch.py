"""`Scheduler`: schedules as a PyTorch `LRScheduler`."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from functools import partial
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from .._core import arguments as check
from .._core.calls import call_of
from .._core.lengths import RunLength
from .._core.running import ScheduleSet
from ..configs import Source, read_schedule
from ..errors import ScheduleError, UnsupportedError
from ..schedule import Schedule
from ._torch import callers, original, pickling, resuming, saved
from ._torch.layout import Layout
from ._torch.pickling import allow_loading
from ._torch.ranks import agreed
from ._torch.watch import Watch
from ._torch.writer import Writer

__all__ = ["Scheduler"]

PerGroup = Source | Mapping[int | str, Source]

allow_loading()


class Scheduler(LRScheduler):
    """Set an optimizer's rate, and any of its other numbers, from schedules.

    Call `step()` once after each update. The schedules start from where they stand, and are never
    moved. Each may also be an expression or an `@schedules` dict, or a dict of any of these by
    group index or group "name".

    Args:
        optimizer: A torch optimizer.
        schedule: The rate. One schedule for all groups is multiplied by each one's `lr_scale`.
        relative: Whether `schedule` multiplies each group's own base rate.
        **others: Schedules for keys such as `momentum`, `weight_decay`, `beta1` and `beta2`.
            Where only some groups have 0, as those without weight decay do, they keep it.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        schedule: PerGroup,
        *,
        relative: bool = False,
        **others: PerGroup,
    ) -> None:
        # The base class's constructor would step once, and patch the optimizer to count calls.
        if not isinstance(optimizer, Optimizer):
            raise check.refuse("Scheduler: optimizer", optimizer, "is not a torch Optimizer.")
        if "lr" in others:
            raise ScheduleError("the rate is `schedule`. Leave out lr=.", function="Scheduler")
        relative = check.flag("Scheduler: relative", relative)
        groups, run = optimizer.param_groups, callers.lightning_run() or RunLength()
        self.optimizer = optimizer
        self._schedules: dict[str, Schedule] = {}
        for key, given in {"lr": schedule, **others}.items():
            label = f"Scheduler: {'schedule' if key == 'lr' else key}"
            for name, source in original.by_name(groups, key, label, given).items():
                theirs = read_schedule(label, source, run)
                self._schedules[name] = Schedule(call_of(theirs)).seek(theirs.step)
        self._origins = {name: each.step for name, each in self._schedules.items()}
        self._offset = next(iter(self._origins.values()), 0)  # of `last_epoch` from the position
        self._step_count = 0  # Accelerate's wrapper writes to it
        names, count = list(self._schedules), len(groups)
        layout = Layout(optimizer, names, ["lr", *others], relative, original=count, known=count)
        guessed = all("initial_lr" not in group for group in groups)
        original.take_in(layout)
        self._connect(layout)
        self._guessed_bases = guessed
        self._writer.write(self._running.advance())

    def _connect(self, layout: Layout) -> None:
        """Set up all that a pickle leaves out."""
        self._running, self._writer = ScheduleSet(self._schedules), Writer(layout)
        self._watch = Watch(self, layout.optimizer, self._running)
        self._loaded, self._guessed_bases = saved.Saved(), False
        # Loading the optimizer's state brings back the checkpoint's rates; the code's must win.
        if "_optimizer_load_state_dict_post_hooks" in vars(layout.optimizer):
            hook = partial(_after_loading, weakref.ref(self))
            layout.optimizer.register_load_state_dict_post_hook(hook)

    def step(self, metric: Any = None) -> None:
        """Set the next update's values.

        Args:
            metric: A number to report to the plateaus first, as `observe` does.
        """
        watch = self._watch
        if metric is not None:
            self._observe_ahead(metric)
        watch.steps += 1
        if watch.steps >= watch.due:
            watch.check()
        self._writer.write(self._running.advance())

    def _observe_ahead(self, metric: Any) -> None:
        """Report a metric to the plateaus that are active at the step which is about to begin."""
        if self._running.reactive:
            self._watch.expects_metric = False
            ScheduleSet(self._schedules, ahead=()).observe(agreed(metric))
        else:
            self._watch.say(
                "step() takes a metric, and the schedule has no plateau, so the argument is "
                "ignored. To set the position, as in tokens or epochs, use seek(step)."
            )

    def seek(self, step: int) -> None:
        """Make the next update use the values of `step`. Plateaus keep their reductions.

        Args:
            step: A position on the schedules, in whatever they count: updates, or tokens.
        """
        values = self._running.seek(check.whole("seek: step", step))
        self._offset = 0
        self._writer.write(values)
        self._check_bases()

    def observe(self, metric: Any) -> None:
        """Report a metric without advancing. A reduction affects the very next update.

        In a distributed run every rank must call this: they all observe the ranks' mean.

        Args:
            metric: A number or a tensor. One that is not finite counts as no improvement.
        """
        if self._running.reactive:
            self._watch.expects_metric = False
            self._running.observe(agreed(metric))
            self._writer.write(self._running.values())

    def state_dict(self) -> dict[str, Any]:
        """The positions, plateaus and base rates, as plain types. The shapes stay in your code."""
        return saved.dump(self._running, self._writer.layout, self._writer.values, self.last_epoch)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from a saved state, before or after the optimizer's is loaded.

        It warns if the schedules now give other values at that step than the saved run's did.

        Args:
            state_dict: What `state_dict` returned, here or on one of torch's own schedulers.
        """
        state, layout = saved.read(state_dict), self._writer.layout
        values = self._move_to(state)
        self._loaded = state
        state.restore_fixed(layout)
        self._rewrite(values)
        self._check_bases()
        for problem in resuming.jumps(state, layout, values, self.last_epoch):
            self._watch.say_on_loading(problem)
        if "num_bad_epochs" in state_dict:
            self._watch.say_on_loading(
                "this state is of a scheduler that counts evaluations, not updates. "
                "Call seek(step) with the number of updates made."
            )

    def _move_to(self, state: saved.Saved) -> dict[str, float]:
        if state.schedules is None:
            self._running.seek(state.last_epoch or 0)
        else:
            self._running.load_state_dict(state.schedules)
        if state.last_epoch is None:  # version 1 counts from where the schedules stood
            for name, schedule in self._schedules.items():
                schedule.seek(schedule.step + self._origins[name])
            self._offset = next(iter(self._origins.values()))
        else:
            self._offset += self.last_epoch - state.last_epoch
        return self._running.values()

    def _rewrite(self, values: Mapping[str, float]) -> None:
        """Write to groups that a checkpoint has changed."""
        self._loaded.restore_bases(self._writer.layout)
        self._writer.refresh(loaded=True)
        self._writer.write(values)

    def _check_bases(self) -> None:
        """At the first jump from the start: were the base rates read from a loaded optimizer?"""
        guessed, self._guessed_bases = self._guessed_bases, False
        layout, value = self._writer.layout, self._writer.values.get("lr")
        if guessed and layout.relative and value is not None and not self._loaded.base_lrs:
            for problem in resuming.decayed_bases(layout, value):
                self._watch.say_on_loading(problem)

    def get_last_lr(self) -> list[Any]:
        """Each group's rate for the next update, as floats."""
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    get_lr = get_last_lr

    @property
    def last_epoch(self) -> int:
        """How many times it has been stepped, counting on from any `seek`."""
        return next(iter(self._schedules.values())).step - 1 - self._offset

    @last_epoch.setter
    def last_epoch(self, step: int) -> None:
        raise UnsupportedError(
            "last_epoch cannot be set. Use seek(step), and chain in place of SequentialLR.",
            function="Scheduler",
        )

    @property
    def base_lrs(self) -> list[Any]:  # type: ignore[override]
        return [group.get("initial_lr", group["lr"]) for group in self.optimizer.param_groups]

    def __getstate__(self) -> dict[str, Any]:
        return pickling.pack(vars(self), self._writer.layout)

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes, layout = pickling.unpack(state)
        vars(self).update(attributes)
        self._connect(layout)
        self._writer.values = self._running.values()


def _after_loading(reference: weakref.ref[Scheduler], optimizer: Optimizer) -> None:
    if (scheduler := reference()) is not None:
        if any("initial_lr" in group for group in optimizer.param_groups):
            scheduler._loaded, scheduler._guessed_bases = saved.Saved(), False
        scheduler._rewrite(scheduler._writer.values)
