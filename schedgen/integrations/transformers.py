"""For Transformers' `Trainer`, which already steps a scheduler once an update."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from transformers import Trainer, TrainerCallback, __version__
from transformers.trainer_utils import has_length

from .._config.files import PathLike
from .._core import arguments as check
from .._core.calls import curve_of
from .._core.lengths import RunLength, within
from ..configs import read_schedule
from ..errors import ScheduleError, describe_error
from ..schedule import Schedule
from .torch import scheduler as controlling
from .torch import trainers as callers
from .torch import watch as trainer_arguments
from .torch.groups import innermost, is_per_group
from .torch.scheduler import PerGroup, Scheduler
from .torch.trainers import Reporter, Stopper

__all__ = ["PlateauCallback", "StopCallback", "attach"]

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


class StopCallback(Stopper, TrainerCallback):
    """End the run, evaluated and saved, when its `Scheduler` has finished. `attach` adds one.

    It shows the time left in the progress bar, and holds off early stopping during a cooldown.
    """

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        for scheduler in self._ours([kwargs["lr_scheduler"]]):
            if status := scheduler._status():
                trainer = callers.transformers_trainer()
                others = trainer.callback_handler.callbacks if trainer else []
                if scheduler._running.cooling:
                    self._hold_early_stopping(others, "early_stopping_patience_counter")
                for bar in (getattr(each, "training_bar", None) for each in others):
                    if bar is not None:
                        bar.set_postfix_str(status, refresh=False)
            if scheduler.finished:
                control.should_training_stop = True
                control.should_evaluate |= args.eval_strategy == "steps"  # "epoch" does by itself
                control.should_save |= args.save_strategy == "steps"


def attach(
    trainer: Trainer,
    schedule: Given,
    *,
    relative: bool = False,
    budget: float | str | timedelta | None = None,
    control: PathLike | None = None,
    **others: Given,
) -> None:
    """Make a `Trainer` build a `Scheduler` on its own optimizer, each time that it trains.

    The run's length is known by then, so schedules can have lengths such as "100%" and "1 epoch",
    and mistakes in them get a warning. Plateaus receive `metric_for_best_model`, or else the
    evaluation loss, unless the trainer has a `PlateauCallback`.

    Args:
        trainer: A `Trainer`, or any subclass, that was given no scheduler.
        schedule: The rate: what `Scheduler` takes, or a function from the number of updates to it.
        relative: Whether `schedule` multiplies each group's rate, which is `learning_rate`.
        budget: A time, such as "4h", within which each `train` is to end.
        control: A folder in which `schedgen scale` and `schedgen finish` leave requests.
        **others: The same for keys such as `weight_decay` and `beta1`.
    """
    _check_trainer(trainer)
    given = {"schedule": schedule, **others}
    options = {
        "relative": check.flag("attach: relative", relative),
        "budget": None if budget is None else check.duration("attach: budget", budget),
        "control": None if control is None else controlling.prepare(control),
    }
    first_rate = trainer.args.learning_rate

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
                self.lr_scheduler = _build(self, optimizer or self.optimizer, given, options, run)
                self._created_lr_scheduler = True  # so that the next `train` builds another
                trainer_arguments.warn_of_unused(self.args, self.lr_scheduler, first_rate)
            return self.lr_scheduler

        def create_model_card(self, *args: Any, **kwargs: Any) -> Any:
            result = super().create_model_card(*args, **kwargs)
            if self.is_world_process_zero():
                trainer_arguments.correct_model_card(
                    self.args, schedule, self.lr_scheduler, relative
                )
            return result

    Attached.__name__ = Attached.__qualname__ = type(trainer).__name__
    trainer.__class__, trainer.lr_scheduler = Attached, None
    if not any(isinstance(each, Stopper) for each in trainer.callback_handler.callbacks):
        trainer.add_callback(StopCallback())


def _check_trainer(trainer: Trainer) -> None:
    if not isinstance(trainer, Trainer):
        raise check.refuse("attach: trainer", trainer, "is not a Trainer of Transformers.")
    deepspeed = getattr(trainer.accelerator.state, "deepspeed_plugin", None)
    problem = None
    if int(__version__.partition(".")[0]) < 5:
        warnings.warn(
            f"attach: Transformers {__version__} is older than 5.0, so epochs, resuming and "
            "budgets may go wrong. Upgrade it.",
            stacklevel=3,
        )
    if trainer.lr_scheduler is not None and not trainer._created_lr_scheduler:
        problem = "the trainer was given a scheduler. Pass optimizers=(optimizer, None)."
    elif "scheduler" in getattr(deepspeed, "deepspeed_config", ()):
        problem = 'the DeepSpeed config has a "scheduler", which would be used instead. Remove it.'
    if problem:
        raise ScheduleError(problem, function="attach")


class _TrainerRun(RunLength):
    def epochs(self, count: float) -> float:
        if self.steps_per_epoch is None:
            raise ScheduleError(
                "counts epochs, but the training data has no length. Give a number of steps, or a "
                'percentage such as "10%".'
            )
        return super().epochs(count)


def _build(
    trainer: Trainer,
    optimizer: Any,
    given: dict[str, Given],
    options: dict[str, Any],
    run: RunLength,
) -> Scheduler:
    ready = {key: _read(f"attach: {key}", each, run) for key, each in given.items()}
    if isinstance(decay := ready.get("weight_decay"), Schedule):
        ready["weight_decay"] = _for_decayed_groups(trainer, optimizer, decay)
    with within(run):
        scheduler = Scheduler(optimizer, **options, **ready)
    scheduler._adapts = True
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


_undecayed: weakref.WeakSet[Any] = weakref.WeakSet()
"""Optimizers that had no weight decay until a schedule gave them one."""


def _for_decayed_groups(trainer: Any, optimizer: Any, decay: Schedule) -> Any:
    """With its default `weight_decay=0`, only the names show which group `Trainer` would decay.

    A parameter outside the model, as in a loss of sentence-transformers, goes by its shape.
    """
    groups, optimizer = optimizer.param_groups, innermost(optimizer)
    has_decay = any(group.get("weight_decay") for group in groups) and optimizer not in _undecayed
    if len(groups) == 1 or has_decay:
        return decay
    _undecayed.add(optimizer)
    names = set(trainer.get_decay_parameter_names(trainer.model))
    known = {id(p): name in names for name, p in trainer.model.named_parameters()}
    decayed = [any(known.get(id(p), p.ndim > 1) for p in group["params"]) for group in groups]
    if not any(decayed):
        raise ScheduleError(
            "cannot tell which groups weight_decay is for, as when DeepSpeed has flattened them. "
            "Set the trainer's own weight_decay above 0: the schedule then replaces it.",
            function="attach",
        )
    return {index: decay if is_decayed else 0.0 for index, is_decayed in enumerate(decayed)}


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
