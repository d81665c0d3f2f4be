"""`Scheduler`: schedules as a PyTorch `LRScheduler`."""

from __future__ import annotations

import copy
import dataclasses
import sys
import weakref
from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, NoReturn

from torch.nn.parameter import is_lazy
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ..._config.files import PathLike
from ..._core import arguments as check
from ..._core.arguments import Steps
from ..._core.changes import Change
from ..._core.cursor import curve_of, needs
from ..._core.run_lengths import GivenRun
from ..._core.running import own_copies
from ..._core.state import State
from ...configs import Source, read_schedule
from ...errors import ScheduleError, UnsupportedError, brief, locating
from ...schedule import Schedule
from . import checkpoint, in_accelerate, in_lightning, in_transformers, pickles
from .base import BaseScheduler
from .groups import Groups, Seen
from .optimizers import innermost, listed, takes_hooks
from .options import Options, read_options
from .ranks import Ranks
from .rates import Rates
from .runs import Run, read_scalar

PerGroup = Source | Mapping[int | str, Source]

_TRAINERS = (in_lightning, in_transformers)

pickles.allow_loading()


class Scheduler(BaseScheduler):
    """Set an optimizer's learning rate, and any of its other numbers, from schedules.

    Call `step()` once after each update, or hand it to the trainer of Lightning or Transformers.
    It works on copies of the schedules, from where they stand. Each may also be an expression or
    an `@schedules` dict, or a dict of any of these by group index or group "name".

    Args:
        optimizer: A torch optimizer, or a list of them, whose groups are numbered through.
        schedule: The rate. One schedule for all groups is multiplied by each one's `lr_scale`.
        relative: Whether `schedule` multiplies each group's own base rate.
        steps: The run's length, at which it is `finished`. "100%" refers to it.
        steps_per_epoch: The steps in an epoch, for lengths such as "3 epochs".
        budget: A time, such as "4h", within which it is to be `finished`. It starts now.
        control: A folder for the run's history, and for `schedgen scale` and `schedgen finish`.
        last_epoch: The last step made, as for torch's own schedulers.
        **others: Schedules for keys such as `momentum`, `weight_decay`, `beta1` and `beta2`.
            Where only some groups have 0, as those without weight decay do, they keep it.
    """

    _step_count = 0  # Accelerate's wrapper writes to it

    def __init__(
        self,
        optimizer: Optimizer | Sequence[Optimizer],
        schedule: PerGroup,
        *,
        relative: bool = False,
        steps: Steps | None = None,
        steps_per_epoch: float | None = None,
        budget: float | str | timedelta | None = None,
        control: PathLike | None = None,
        last_epoch: int = -1,
        **others: PerGroup,
    ) -> None:
        # The base class's constructor would step once, and patch the optimizer to count calls.
        if "lr" in others:
            raise ScheduleError("the rate is `schedule`. Leave out lr=.", function="Scheduler")
        options = read_options("Scheduler", relative, budget, control, steps, steps_per_epoch)
        self._use(listed(optimizer))
        groups = Groups(self.optimizers, options.relative)
        given = {}
        for key, sources in {"lr": schedule, **others}.items():
            label = f"Scheduler: {'schedule' if key == 'lr' else key}"
            for name, source in groups.by_name(key, label, sources).items():
                given[name] = read_schedule(label, source)
        with locating(function="Scheduler"):
            groups.check(list(given))
        self._start(Rates(own_copies(given, self), groups), options)
        self._require_length(options)
        self.rates.check(options.steps)
        self._take_over()
        self.rates.write()
        if last_epoch != -1:
            self.seek(check.whole("Scheduler: last_epoch", last_epoch) + 1)

    def _use(self, optimizers: list[Optimizer]) -> None:
        self.optimizers = optimizers
        self._optimizer = optimizers[0]

    def _start(self, rates: Rates, options: Options) -> None:
        self.rates = rates
        self.run = None
        self._options = options
        has_plateau = any(curve_of(each).trackers for each in rates.written.values())
        self._ranks = _ranks_of(rates, options, has_plateau)
        self._has_compared = False
        if options.asks_for_run or rates.needs_run or has_plateau:
            self.run = Run(rates, options, self._ranks)
            self.run.fit(GivenRun())
        else:
            rates.fit(GivenRun())

    def _require_length(self, options: Options) -> None:
        """Unless a trainer may yet tell it."""
        counts_epochs = any(needs(each).epochs for each in self.rates.written.values())
        is_given = options.steps and (options.steps_per_epoch or not counts_epochs)
        if is_given or not any(each.may_come() for each in _TRAINERS):
            self.rates.require_fit()

    def _take_over(self) -> None:
        self.rates.groups.take_over()
        self._ranks.publish()
        for each in filter(takes_hooks, self.rates.groups.optimizers):
            each.register_load_state_dict_post_hook(partial(_after_loading, weakref.ref(self)))
        if self.run is not None:
            self.run.count_updates()

    def _with_run(self) -> Run:
        if self.run is None:
            self.run = Run(self.rates, self._options, self._ranks)
            self.run.control()
            self.run.count_updates()
        return self.run

    def _find_trainer(self) -> None:
        for host in (*_TRAINERS, in_accelerate):
            host.on_new_run(self)

    def step(self, metric: Any = None, *, count: object = None) -> None:
        """Set the next update's values.

        Args:
            metric: A number to report to the plateaus, as `observe` does.
            count: Advance by this many, such as the batch's tokens, summed over the ranks.
        """
        if not self._has_compared:
            self._ranks.compare()
            self._has_compared = True
        if metric is not None and not self.rates.running.trackers:
            self._step_to(metric, sys._getframe(1).f_globals.get("__name__"))
        elif self.run is None and count is None:
            self.rates.advance()
        else:
            run = self.run or self._with_run()
            if run.seeks_trainer:
                self._find_trainer()
                run.seeks_trainer = False
            run.step(metric, count)

    def _step_to(self, epoch: Any, caller: object) -> None:
        """Older versions of torch's `SequentialLR` begin each scheduler with `step(0)`."""
        if caller != LRScheduler.__module__:
            raise ScheduleError(
                f"got {brief(epoch)}, but the schedule follows no metric. Call step() with "
                "no argument after each update. To count in tokens, pass count=. To set the "
                "position, call seek(step) with a whole number.",
                function="step",
            )
        self.last_epoch = epoch
        self.rates.write()

    def seek(self, step: int) -> None:
        """Make the next update use the values of `step`. Plateaus keep their reductions.

        Args:
            step: A position on the schedules, in whatever they count: updates, or tokens.
        """
        if self.run is None:
            self.rates.seek(check.whole("seek: step", read_scalar(step)))
        else:
            self._fitted()
            self.run.seek(step)

    def observe(self, metric: Any) -> None:
        """Report a metric without advancing. A reduction affects the very next update.

        It is also a row of the history. In a distributed run with a plateau, every rank must call
        this: they all observe the ranks' mean.

        Args:
            metric: A number or a tensor. One that is not finite counts as no improvement.
        """
        if self.run is not None:
            self._fitted()
            self.run.observe(metric)

    def scale(self, factor: float) -> None:
        """Multiply every group's rate, from the next update on. Every rank must call this.

        Args:
            factor: A number above zero.
        """
        self._fitted().scale(factor)

    def finish(self, steps: Steps, *, end: float = 0.0, shape: str = "linear") -> None:
        """Take every group's rate down in proportion. It never makes the run end later.

        Args:
            steps: How long it takes: a number of updates, or a percentage of the steps made.
            end: The schedule's final value. With one for each group, that of the highest.
            shape: "linear", "cosine", "geometric", "sqrt" or "constant".
        """
        self._fitted().running.finish(steps, end, shape)
        run = self._with_run()
        run.settle()
        if run.seeks_trainer:
            self._find_trainer()

    def _fitted(self) -> Rates:
        """A trainer's callback may call the scheduler before the trainer itself has."""
        if self.rates.lacks:
            self._find_trainer()
        self.rates.require_fit()
        return self.rates

    @property
    def finished(self) -> bool:
        """Whether the run has reached a limit, the end of a cooldown, or the end of its decay."""
        rates = self._fitted()
        if self.run is not None:
            return self.run.finished
        return rates.own_end is not None and rates.running.position >= rates.own_end

    @property
    def changes(self) -> list[Change]:
        """Each change to the rate, with its step."""
        return self.rates.running.changes

    def state_dict(self) -> State:
        """All its progress and the base rates, as plain types. The shapes stay in your code."""
        rest = {"control": {}, "reported_at": None} if self.run is None else self.run.state_dict()
        return checkpoint.dump(self.rates.running, self.rates.groups, self.last_epoch, rest)

    def load_state_dict(self, state_dict: State) -> None:
        """Continue from a saved state, before or after the optimizer's is loaded.

        With more `steps` or a longer schedule the run is extended, and drops any `finish`.

        Args:
            state_dict: What `state_dict` returned, here or on one of torch's own schedulers.
        """
        saved = checkpoint.read(state_dict, self.rates.origins)
        if saved.needs_run:
            self._with_run()
        waits = [trainer.on_load(self) for trainer in _TRAINERS]
        if self.run is None:
            self.rates.load(saved)
        else:
            self.run.load(saved, waits=any(waits))

    def get_last_lr(self) -> list[Any]:
        """The rate that it last gave each group, as a float."""
        return self.rates.groups.last_rates()

    def get_lr(self) -> list[Any]:
        """Each group's rate at `last_epoch`, which ignite and `SequentialLR` set by themselves."""
        groups = self.rates.groups
        values = self.rates.running.values()
        if getattr(self, "_get_lr_called_within_step", False):  # the caller writes the rates
            groups.write(values, with_rates=False)
        return groups.rates_for(values)

    @property
    def _last_lr(self) -> list[Any]:
        return self.get_last_lr()

    @_last_lr.setter
    def _last_lr(self, rates: list[Any]) -> None:
        """torch sets it to what `get_lr` has given."""

    @property
    def optimizer(self) -> Optimizer:
        frame = sys._getframe(1)
        in_lightning.on_optimizer_read(self, frame)
        in_accelerate.on_optimizer_read(self, frame)
        return self._optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer) -> None:
        """Trainers put a wrapper or a sharded optimizer in its place."""
        groups = self.rates.groups
        self._optimizer = optimizer
        if len(groups.optimizers) == 1 and innermost(optimizer) is not groups.optimizers[0]:
            self.optimizers = [optimizer]
            groups.optimizers = [innermost(optimizer)]
            groups.take_in()

    @property
    def last_epoch(self) -> int:
        """How many times it has been stepped, counting on from any `seek`."""
        return self.rates.last_epoch

    @last_epoch.setter
    def last_epoch(self, step: int) -> None:
        self.rates.last_epoch = -1 if step == -1 else check.whole("Scheduler: last_epoch", step)

    @property
    def base_lrs(self) -> list[Any]:
        """With `relative=True`, what the schedule multiplies. A change then counts, as in torch."""
        groups = self.rates.groups
        return groups.multipliers if groups.relative else _Bases(seen.base for seen in groups.seen)

    @base_lrs.setter
    def base_lrs(self, rates: Sequence[Any]) -> None:
        if not self.rates.groups.relative or len(rates) != len(self.base_lrs):
            _refuse_bases()
        self.rates.groups.multipliers[:] = map(float, rates)

    def __getstate__(self) -> State:
        rates = self.rates
        schedules = copy.deepcopy(rates.written if rates.lacks else rates.running.schedules)
        for name, schedule in schedules.items():
            schedule.seek(rates.origins[name] if rates.lacks else rates.running.step(name))
        return {
            "version": checkpoint.VERSION,
            "optimizers": self.optimizers,
            "schedules": schedules,
            "options": dataclasses.asdict(self._options),
            "groups": pickles.layout_of(rates.groups),
            "offset": rates.offset,
            "control": None if self.run is None else self.run.controller.state_dict(),
        }

    def __setstate__(self, state: State) -> None:
        state = pickles.read_pickle(state)
        options = Options(**state["options"])
        layout = state["groups"]
        schedules: dict[str, Schedule] = state["schedules"]
        self._use(state["optimizers"])
        groups = Groups(self.optimizers, options.relative)
        groups.names = list(schedules)
        groups.places = layout["places"]
        groups.starts = layout["starts"]
        groups.seen = [Seen(**each) for each in layout["seen"]]
        rates = Rates(schedules, groups)
        rates.offset = state["offset"]
        rates.origins = {name: rates.offset for name in schedules}
        self._start(rates, options)
        self._take_over()
        groups.write(rates.running.values(), with_rates=False)  # the optimizer has its own
        if state["control"] and (self.run is not None or rates.running.cooling):
            self._with_run().resume(state["control"] | {"limits": None})


class _Bases(list[float]):
    """Base rates that no schedule multiplies, so that a change would have no effect."""

    def __setitem__(self, index: Any, rate: Any) -> NoReturn:
        _refuse_bases()

    def __reduce__(self) -> tuple[object, ...]:
        return list, (list(self),)


def _ranks_of(rates: Rates, options: Options, has_plateau: bool) -> Ranks:
    """The control folder's path may differ among them, as only the first uses it."""
    given = dataclasses.asdict(options) | {"control": options.control and "..."}
    words = [
        f"{name}={value:.15g}" if type(value) in (int, float) else f"{name}={value}"
        for name, value in given.items()
        if value
    ]
    if has_plateau:
        words.append("a plateau")
    tensors = [each for group in rates.groups.groups for each in group.get("params", ())]
    size = sum(each.numel() for each in tensors if not is_lazy(each))
    return Ranks(lambda: rates.last_epoch, ", ".join(words) or "no options", f"{size} weights")


def _refuse_bases() -> NoReturn:
    raise UnsupportedError(
        "base_lrs takes one rate for each group, and only with relative=True. To change the rates "
        "from here on, call scale(factor).",
        function="Scheduler",
    )


def _after_loading(owner: weakref.ref[Scheduler], optimizer: Optimizer) -> None:
    if (scheduler := owner()) is not None:
        scheduler.rates.after_optimizer_load()
