"""`Scheduler`: schedules as a PyTorch `LRScheduler`."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ..._config.files import PathLike, failing
from ..._core import arguments as check
from ..._core.arguments import Steps
from ..._core.calls import curve_of
from ..._core.lengths import RunLength, current_run
from ..._core.running import ScheduleSet, own_copies
from ..._run.control import NO_LIMIT, Clock, Controller, read_state
from ..._run.folder import Inbox
from ...configs import Source, read_schedule
from ...errors import ScheduleError, UnsupportedError
from ...schedule import Schedule
from . import checkpoint, pickling, ranks
from . import groups as group_rules
from . import trainers as callers
from .groups import Layout, Writer, same
from .pickling import allow_loading
from .watch import Watch, rate_as_multiplier

__all__ = ["Scheduler"]

PerGroup = Source | Mapping[int | str, Source]

allow_loading()


class Scheduler(LRScheduler):
    """Set an optimizer's rate, and any of its other numbers, from schedules.

    Call `step()` once after each update. It works on copies of the schedules, from where they
    stand. Each may also be an expression or an `@schedules` dict, or a dict of any of these by
    group index or group "name".

    Args:
        optimizer: A torch optimizer, or a list of them, whose groups are numbered through.
        schedule: The rate. One schedule for all groups is multiplied by each one's `lr_scale`.
        relative: Whether `schedule` multiplies each group's own base rate.
        budget: A time, such as "4h", within which it is to be `finished`. It starts now.
        control: A folder in which `schedgen scale` and `schedgen finish` leave requests.
        last_epoch: The last step made, as for torch's own schedulers.
        **others: Schedules for keys such as `momentum`, `weight_decay`, `beta1` and `beta2`.
            Where only some groups have 0, as those without weight decay do, they keep it.
    """

    # What pickles of earlier releases lack.
    _budget: float | None = None
    _control: str | None = None
    _total: float | None = None  # the step at which the trainer ends the run
    _own_bases: list[float] | None = None  # as the code gave them, before any checkpoint
    _adapts = False  # to a state of other keys or plateaus, where the user cannot step in

    def __init__(
        self,
        optimizer: Optimizer | Sequence[Optimizer],
        schedule: PerGroup,
        *,
        relative: bool = False,
        budget: float | str | timedelta | None = None,
        control: PathLike | None = None,
        last_epoch: int = -1,
        **others: PerGroup,
    ) -> None:
        # The base class's constructor would step once, and patch the optimizer to count calls.
        self._optimizers, self._order = group_rules.listed(optimizer), list[tuple[int, int]]()
        self.optimizer, whole = (
            self._optimizers[0],
            group_rules.as_one(self._optimizers, self._order),
        )
        if "lr" in others:
            raise ScheduleError("the rate is `schedule`. Leave out lr=.", function="Scheduler")
        relative = check.flag("Scheduler: relative", relative)
        self._budget = None if budget is None else check.duration("Scheduler: budget", budget)
        self._control = None if control is None else prepare(control)
        run = current_run() or callers.lightning_run(bool(self._budget))
        run = run or RunLength(NO_LIMIT if self._budget else None)
        groups, given = whole.param_groups, {}
        for key, sources in {"lr": schedule, **others}.items():
            label = f"Scheduler: {'schedule' if key == 'lr' else key}"
            for name, source in group_rules.by_name(groups, key, label, sources).items():
                given[name] = read_schedule(label, source, run)
        self._schedules: dict[str, Schedule] = own_copies(given, self)
        self._origins = {name: each.step for name, each in self._schedules.items()}
        self._offset = next(iter(self._origins.values()), 0)  # of `last_epoch` from the position
        self._step_count = 0  # Accelerate's wrapper writes to it
        if self._may_finish():
            with contextlib.suppress(ScheduleError):  # nothing tells the run's length
                self._total = run.total() + self._offset
        names, count = list(self._schedules), len(groups)
        layout = Layout(whole, names, ["lr", *others], relative, original=count, known=count)
        guessed = all("initial_lr" not in group for group in groups)
        group_rules.take_in(layout)
        self._connect(layout)
        self._guessed_bases, self._own_bases = guessed, self.base_lrs if guessed else None
        self._writer.write(self._running.advance())
        if last_epoch != -1:
            self.seek(check.whole("Scheduler: last_epoch", last_epoch) + 1)
        self._watch.check_values(run.steps if current_run() else None)
        for problem in rate_as_multiplier(self._schedules, layout):
            self._watch.say(problem, "lr")

    def _may_finish(self) -> bool:
        """Whether anything but the user's own code can end the schedule."""
        stalls = (t.ending for each in self._schedules.values() for t in curve_of(each).trackers)
        return bool(self._budget or self._control or any(stalls))

    def _connect(self, layout: Layout) -> None:
        """Set up all that a pickle leaves out."""
        rates = [name for name in self._schedules if name.partition(".")[0] == "lr"]
        self._running, self._writer = ScheduleSet(self._schedules, rates=rates), Writer(layout)
        inner = list(map(group_rules.innermost, self._optimizers))
        self._watch = Watch(self, inner[0], self._running)
        self._loaded, self._guessed_bases = checkpoint.Saved(), False
        self._updated_at: int | None = None  # `watch.steps` at the optimizer's last update
        self._controller = self._lock = None
        if self._may_finish():
            self._controller, self._lock = start(
                self._running, self._budget, self._control, self._total
            )
        for each in filter(group_rules.takes_hooks, inner):
            # Loading the optimizer's state brings back the checkpoint's rates; the code's must win.
            each.register_load_state_dict_post_hook(partial(_after_loading, weakref.ref(self)))
            if self._controller or ranks.several():
                each.register_step_post_hook(partial(_after_update, weakref.ref(self)))

    def step(self, metric: Any = None, *, count: Any = None) -> None:
        """Set the next update's values.

        Args:
            metric: A number to report to the plateaus first, as `observe` does.
            count: Advance by this many, such as the batch's tokens, summed over the ranks.
        """
        watch = self._watch
        if count is not None:
            total = sum(ranks.gathered(count, partial(_whole, "step: count")))
            for schedule in self._schedules.values():
                schedule.seek(schedule.step + total - 1)
        if metric is not None:
            self._observe_ahead(metric)
        watch.steps += 1
        if watch.steps >= watch.due:
            watch.check()
        self._writer.write(self._running.advance())
        if self._controller is not None and self._controller.tick():
            self._writer.write(self._running.values())

    def _observe_ahead(self, metric: Any) -> None:
        """Report a metric to the plateaus that are active at the step which is about to begin."""
        if self._running.reactive:
            self._watch.expects_metric = False
            ScheduleSet(self._schedules, (), self._running.rates).observe(ranks.agreed(metric))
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
        follows_update, self._updated_at = self._updated_at == self._watch.steps, None
        read = partial(_whole, "seek: step")
        steps = ranks.gathered(step, read) if follows_update else [read(step)]
        if len(set(steps)) > 1:
            self._watch.say(
                "the ranks gave seek() different steps, so all use their mean. To schedule by the "
                "tokens of all ranks, call step(count=this batch's tokens) instead."
            )
        values = self._running.seek(sum(steps) // len(steps))
        self._offset = 0
        self._writer.write(values)
        self._check_bases()
        self._watch.sought()
        if self._controller is not None and not follows_update:
            self._controller.start()
        elif self._controller is not None and self._controller.tick():
            self._writer.write(self._running.values())

    def observe(self, metric: Any) -> None:
        """Report a metric without advancing. A reduction affects the very next update.

        In a distributed run every rank must call this: they all observe the ranks' mean.

        Args:
            metric: A number or a tensor. One that is not finite counts as no improvement.
        """
        if self._running.reactive:
            self._watch.expects_metric = False
            self._running.observe(ranks.agreed(metric))
            self._writer.write(self._running.values())

    def scale(self, factor: float) -> None:
        """Multiply every group's rate, from the next update on. Every rank must call this.

        Args:
            factor: A number above zero.
        """
        self._running.scale(factor)
        self._writer.write(self._running.values())

    def finish(self, steps: Steps, *, end: float = 0.0, shape: str = "linear") -> None:
        """Take every group's rate down in proportion. A second call can only bring the end nearer.

        Args:
            steps: How long it takes: a number, or a percentage of the steps made.
            end: The schedule's final value. With one for each group, that of the highest.
            shape: "linear", "cosine", "geometric", "sqrt" or "constant".
        """
        self._running.finish(steps, end, shape)
        self._writer.write(self._running.values())

    @property
    def finished(self) -> bool:
        """Whether the rate has got to the end that `finish`, a stall or the budget gave it."""
        return self._running.finished

    @property
    def changes(self) -> list[dict[str, Any]]:
        """Each change to the rate, with its step."""
        return self._running.changes

    def _status(self) -> str:
        """For a trainer's progress bar."""
        return (
            self._controller.status()
            if self._controller
            else "cooling down" * self._running.cooling
        )

    def state_dict(self) -> dict[str, Any]:
        """All its progress and the base rates, as plain types. The shapes stay in your code."""
        control = (
            self._controller.state_dict()
            if self._controller and (self._budget or self._control)
            else None
        )
        return checkpoint.dump(
            self._running, self._writer.layout, self._writer.values, self.last_epoch, control
        )

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from a saved state, before or after the optimizer's is loaded.

        It warns if the schedules now give other values at that step than the saved run's did.

        Args:
            state_dict: What `state_dict` returned, here or on one of torch's own schedulers.
        """
        state, layout = checkpoint.read(state_dict), self._writer.layout
        values = self._move_to(state)
        self._loaded = state
        state.restore_fixed(layout)
        self._rewrite(values)
        self._check_bases()
        if self._controller is not None:
            self._controller.load_state_dict(state.control)
        for problem in checkpoint.jumps(state, layout, values, self.last_epoch):
            self._watch.say_on_loading(problem)
        self._check_own_bases()
        if "num_bad_epochs" in state_dict:
            self._watch.say_on_loading(
                "this state is of a scheduler that counts evaluations, not updates. "
                "Call seek(step) with the number of updates made."
            )

    def _move_to(self, state: checkpoint.Saved) -> dict[str, float]:
        if state.schedules is None:
            self._running.seek(state.last_epoch or 0)
        else:
            own = (
                checkpoint.adapted(state.schedules, self._running.state_dict())
                if self._adapts
                else None
            )
            self._running.load_state_dict(own or state.schedules)
            if own and own != state.schedules:
                self._watch.say_on_loading(
                    "the checkpoint has other plateaus or scheduled keys than the code. They go on "
                    "from its position, and a new plateau starts with no reductions."
                )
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
            for problem in checkpoint.decayed_bases(layout, value):
                self._watch.say_on_loading(problem)

    def _check_own_bases(self) -> None:
        layout = self._writer.layout
        if layout.relative and not (self._own_bases and self._built_on_loaded()):
            for problem in checkpoint.other_bases(layout, self._own_bases):
                self._watch.say_on_loading(problem, "lr")
                self._own_bases = self.base_lrs  # it has been said

    def _built_on_loaded(self) -> bool:
        """Whether the rates that it took for the code's were those of the checkpoint."""
        pairs = zip(self._own_bases or (), self._loaded.last_lrs, strict=False)
        return any(same(base, last) for base, last in pairs)

    def get_last_lr(self) -> list[Any]:
        """Each group's rate for the next update, as floats."""
        return [float(group["lr"]) for group in self._writer.layout.groups]

    def get_lr(self) -> list[Any]:
        """The same, after setting the values of `last_epoch`, which ignite moves by itself."""
        self._writer.write(self._running.values())
        return self.get_last_lr()

    @property
    def last_epoch(self) -> int:
        """How many times it has been stepped, counting on from any `seek`."""
        return next(iter(self._schedules.values())).step - 1 - self._offset

    @last_epoch.setter
    def last_epoch(self, step: int) -> None:
        if step < 0:
            raise UnsupportedError(
                "last_epoch cannot be below 0. Use seek(step), and chain in place of SequentialLR.",
                function="Scheduler",
            )
        moved = step - self.last_epoch
        for schedule in self._schedules.values():
            schedule.seek(schedule.step + moved)

    @property
    def base_lrs(self) -> list[Any]:  # type: ignore[override]
        return [group.get("initial_lr", group["lr"]) for group in self._writer.layout.groups]

    def __getstate__(self) -> dict[str, Any]:
        control = {"_saved_control": self._controller.state_dict()} if self._controller else {}
        return pickling.pack(vars(self) | control, self._writer.layout)

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes, layout = pickling.unpack(state)
        control = attributes.pop("_saved_control", None)
        vars(self).update(attributes)
        self._connect(layout)
        if self._controller is not None:
            self._controller.load_state_dict(read_state(control or {}))
        self._writer.values = self._running.values()


def _after_loading(reference: weakref.ref[Scheduler], optimizer: Optimizer) -> None:
    if (scheduler := reference()) is not None:
        if brings_bases := any("initial_lr" in group for group in optimizer.param_groups):
            scheduler._loaded, scheduler._guessed_bases = checkpoint.Saved(), False
        scheduler._rewrite(scheduler._writer.values)
        if brings_bases:
            scheduler._check_own_bases()


def _after_update(reference: weakref.ref[Scheduler], *hook_arguments: Any) -> None:
    if (scheduler := reference()) is not None:
        scheduler._updated_at = scheduler._watch.steps


def _whole(name: str, value: Any) -> int:
    return check.whole(name, value.item() if getattr(value, "ndim", None) == 0 else value)


def prepare(folder: PathLike) -> str:
    """Mark a folder as a run's, so that `schedgen scale` and `schedgen finish` accept it."""
    if not isinstance(folder, (str, os.PathLike)):
        raise check.refuse("Scheduler: control", folder, "is not the path of a folder.")
    with failing(folder, "written"):
        Inbox(folder).work.mkdir(parents=True, exist_ok=True)
    return os.path.abspath(folder)


def start(
    running: ScheduleSet, budget: float | None, folder: str | None, total: float | None
) -> tuple[Controller, Any]:
    """The controller, and a lock that shows the run to be going for as long as it is kept."""
    inbox, lock = None if folder is None else Inbox(folder), None
    share = ranks.from_first if ranks.several() and (budget or folder) else None
    controller = Controller(running, Clock(), budget, inbox, lambda: total, share, ranks.is_first())
    if inbox is not None:
        controller.earlier = inbox.names()
        with contextlib.suppress(OSError):  # another scheduler of the same run holds it
            lock = inbox.lock()
            lock.acquire(timeout=0)
    return controller, lock
