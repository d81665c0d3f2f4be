"""For Transformers' `Trainer`, which already steps a scheduler once an update."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from transformers import Trainer, TrainerCallback
from transformers.trainer_utils import has_length

from .._core import arguments as check
from .._core.calls import curve_of
from .._core.lengths import RunLength, within
from ..configs import read_schedule
from ..errors import ScheduleError, describe_error
from ..schedule import Schedule
from ._torch.original import is_per_group
from ._torch.reporting import Reporter
from .torch import PerGroup, Scheduler

__all__ = ["PlateauCallback", "attach"]

Given = PerGroup | Callable[[int], PerGroup]


class PlateauCallback(Reporter, TrainerCallback):
    """Report a metric from each evaluation to the plateaus of the trainer's `Scheduler`.

    Args:
        metric: The metric's name, with or without "eval_" before it.
    """

    _reported_at: int | None = None  # None outside training

    def __init__(self, metric: str = "eval_loss") -> None:
        self.metric = metric if metric.startswith("eval_") else f"eval_{metric}"
        self._unmatched: dict[str, Any] = {}

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._reported_at = state.global_step
        if args.eval_strategy == "no":
            self._warn(
                f"eval_strategy is 'no', so the plateaus will not receive {self.metric!r}. "
                "Set eval_strategy to 'steps' or 'epoch'."
            )

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._reported_at, self._unmatched = None, {}

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # Once a step: with `eval_on_start` a resumed run evaluates its checkpoint again.
        if self._reported_at in (None, state.global_step):
            return
        # With several evaluation sets this runs once for each, and the metric is in one of them.
        self._unmatched |= kwargs["metrics"]
        if self.metric in self._unmatched:
            self._report([kwargs["lr_scheduler"]], self._unmatched)
            self._reported_at, self._unmatched = state.global_step, {}

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._unmatched:  # no set had it, and `_report` says so
            self._report([kwargs["lr_scheduler"]], self._unmatched)
            self._unmatched = {}


def attach(trainer: Trainer, schedule: Given, *, relative: bool = False, **others: Given) -> None:
    """Make a `Trainer` build a `Scheduler` on its own optimizer, each time that it trains.

    The run's length is known by then, so expressions and `@schedules` dicts can have lengths such
    as "100%" and "1 epoch". Plateaus receive `metric_for_best_model`, or else the evaluation loss,
    unless the trainer has a `PlateauCallback`. `lr_scheduler_type` and `warmup_steps` are not used.

    Args:
        trainer: A `Trainer`, or any subclass, that was given no scheduler.
        schedule: The rate: what `Scheduler` takes, or a function from the number of updates to it.
        relative: Whether `schedule` multiplies each group's rate, which is `learning_rate`.
        **others: The same for keys such as `weight_decay` and `beta1`.
    """
    if not isinstance(trainer, Trainer):
        raise check.refuse("attach: trainer", trainer, "is not a Trainer of Transformers.")
    if trainer.lr_scheduler is not None and not trainer._created_lr_scheduler:
        raise ScheduleError(
            "the trainer was given a scheduler. Pass optimizers=(optimizer, None).",
            function="attach",
        )
    given = {"schedule": schedule, **others}
    relative = check.flag("attach: relative", relative)

    # A subclass, not a patched method: under DeepSpeed the scheduler is built by a trainer's copy.
    class Attached(type(trainer)):  # type: ignore[misc]
        lr_scheduler: Any
        _steps_per_epoch = None

        def set_initial_training_values(self, args: Any, dataloader: Any, *rest: Any) -> Any:
            values = super().set_initial_training_values(args, dataloader, *rest)
            self._steps_per_epoch = values[1] if has_length(dataloader) else None
            return values

        def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
            if self.lr_scheduler is None:
                run = _TrainerRun(num_training_steps, self._steps_per_epoch)
                self.lr_scheduler = _build(self, optimizer or self.optimizer, given, relative, run)
                self._created_lr_scheduler = True  # so that the next `train` builds another
            return self.lr_scheduler

    Attached.__name__ = Attached.__qualname__ = type(trainer).__name__
    trainer.__class__, trainer.lr_scheduler = Attached, None


class _TrainerRun(RunLength):
    def epochs(self, count: float) -> float:
        if self.steps_per_epoch is None:
            raise ScheduleError(
                "counts epochs, but the training data has no length. Give a number of steps, or a "
                'percentage such as "10%".'
            )
        return super().epochs(count)


def _build(
    trainer: Trainer, optimizer: Any, given: dict[str, Given], relative: bool, run: RunLength
) -> Scheduler:
    # Copies, so that no run begins with the plateau reductions of the one before it.
    ready = copy.deepcopy({key: _read(f"attach: {key}", each, run) for key, each in given.items()})
    if isinstance(decay := ready.get("weight_decay"), Schedule):
        ready["weight_decay"] = _for_decayed_groups(trainer, optimizer.param_groups, decay)
    scheduler = Scheduler(optimizer, relative=relative, **ready)
    _feed_plateaus(trainer, scheduler)
    return scheduler


def _read(name: str, source: Any, run: RunLength) -> Any:
    if is_per_group(source):
        return {group: _read(name, each, run) for group, each in source.items()}
    if not callable(source) or hasattr(source, "to_generator"):  # thinc 9's schedules are callable
        return read_schedule(name, source, run)
    try:
        with within(run):
            result = source(int(run.total()))
    except Exception as error:
        problem = f"failed as a function of the number of steps: {describe_error(error)}"
        raise check.refuse(name, source, problem) from error
    return _read(name, result, run)


def _for_decayed_groups(trainer: Any, groups: list[dict[str, Any]], decay: Schedule) -> Any:
    """With its default `weight_decay=0`, only the names show which group `Trainer` would decay."""
    if len(groups) == 1 or any(group.get("weight_decay") for group in groups):
        return decay
    names = set(trainer.get_decay_parameter_names(trainer.model))
    decayed = {id(p) for name, p in trainer.model.named_parameters() if name in names}
    return {
        index: decay if decayed.intersection(map(id, group["params"])) else 0.0
        for index, group in enumerate(groups)
    }


def _feed_plateaus(trainer: Trainer, scheduler: Scheduler) -> None:
    modes = {t.mode for each in scheduler._schedules.values() for t in curve_of(each).trackers}
    if not modes or any(isinstance(c, Reporter) for c in trainer.callback_handler.callbacks):
        return
    callback = PlateauCallback(trainer.args.metric_for_best_model or "eval_loss")
    better = "max" if trainer.args.greater_is_better else "min"
    if modes != {better}:
        raise ScheduleError(
            f"the plateaus would receive {callback.metric!r}, for which they need "
            f"mode={better!r}. Set that mode, or metric_for_best_model, or give the trainer a "
            "PlateauCallback with your metric.",
            function="attach",
        )
    trainer.add_callback(callback)
