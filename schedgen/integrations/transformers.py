"""For Transformers. A `Scheduler` adds the callback below to its trainer, which needs no wiring."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import re
import warnings
import weakref
from collections.abc import Callable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from torch.optim import Optimizer
from transformers import (
    Trainer,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
    __version__,
)
from transformers.trainer_utils import has_length

from .._config.files import PathLike, read_text, write_text
from .._core import arguments as check
from .._core.calls import call_of, curve_of
from .._core.lengths import RunLength
from ..configs import read_schedule
from ..errors import ScheduleError, describe_error, printable
from ..schedule import Schedule
from .torch import PerGroup, Scheduler
from .torch.groups import innermost, is_per_group
from .torch.runs import peak
from .torch.scheduler import read_options
from .torch.trainers import Link, calling_trainer, calls_observe, connect, ours, unfed

__all__ = ["PlateauCallback", "StopCallback", "attach"]

Given = PerGroup | Callable[[int], PerGroup]

_REPLACED = ("learning_rate", "warmup_steps", "warmup_ratio", "lr_scheduler_type")


class _TrainerRun(RunLength):
    def epochs(self, count: float) -> float:
        if self.steps_per_epoch is None:
            raise ScheduleError(
                "counts epochs, but the training data has no length. Give a number of steps, or a "
                'percentage such as "10%".'
            )
        return super().epochs(count)


class StopCallback(Link, TrainerCallback):
    """Connect the trainer's `Scheduler` to it. It adds this itself where it is missing.

    It reports the metric, ends the run evaluated and saved when the scheduler has finished, and
    holds early stopping off during a cooldown. Only the first of these in a trainer acts.
    """

    wait_count = "early_stopping_patience_counter"

    def __init__(self) -> None:
        self._scheduler: Scheduler | None = None
        self._others: list[Any] = []  # the trainer's callbacks
        self._name = ""  # of the metric
        self._evaluation: dict[str, float] = {}  # its metrics, until the one to follow is there

    def on_train_begin(self, *arguments: object, **kwargs: object) -> None:
        if (trainer := calling_trainer()) is not None:
            connect(trainer).begin(trainer)

    def begin(self, trainer: Any) -> None:
        args, state, found = trainer.args, trainer.state, ours([trainer.lr_scheduler])
        if not found or (found[0] is self._scheduler and found[0].run.has_begun):
            return
        self._scheduler, self._others = found[0], trainer.callback_handler.callbacks
        run, batches = self._scheduler.run, trainer.callback_handler.train_dataloader
        epoch = None
        if has_length(batches):
            epoch = max(math.ceil(len(batches) / args.gradient_accumulation_steps), 1)
        run.adopt(_TrainerRun(state.max_steps, epoch))
        run.reported_at = state.global_step  # `eval_on_start` evaluates a checkpoint again
        named = next(
            (each.metric for each in self._others if isinstance(each, PlateauCallback)), ""
        )
        name = named or args.metric_for_best_model or "loss"
        self._name = name if name.startswith("eval_") else f"eval_{name}"
        mode = "max" if args.greater_is_better else "min"
        run.controller.mode = run.controller.mode or (None if named else mode)
        run.is_fed_by_user |= not named and calls_observe([trainer, *self._others])
        if not run.wants_metrics:
            return
        if args.eval_strategy == "no":
            raise unfed("Set eval_strategy to 'steps' or 'epoch'.")
        if not named and any(tracker.mode != mode for tracker in run.running.trackers):
            raise ScheduleError(
                f"the plateaus would receive {self._name!r}, for which they need mode={mode!r}. "
                "Set that mode, or metric_for_best_model, or give the trainer a PlateauCallback "
                "with your metric.",
                function="Scheduler",
            )

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        """With several evaluation sets this runs once for each, and the metric is in one."""
        if self._scheduler is None:
            return
        self._evaluation |= kwargs["metrics"]
        if self._name in self._evaluation:
            self._report(state)
        stoppers = [each for each in self._others if hasattr(each, self.wait_count)]
        self.hold(self._scheduler, [(each, each.early_stopping_patience) for each in stoppers])

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, *rest: object, **kwargs: object
    ) -> None:
        if self._evaluation:  # no set had the metric
            self._report(state)

    def _report(self, state: TrainerState) -> None:
        assert self._scheduler is not None
        metrics, self._evaluation = self._evaluation, {}
        self.feed(self._scheduler, state.global_step, self._name, metrics)

    def on_log(
        self, args: TrainingArguments, state: TrainerState, *rest: object, **kwargs: Any
    ) -> None:
        if self._scheduler is not None and "loss" in (logs := kwargs.get("logs") or {}):
            self._scheduler.run.record(epoch=state.epoch, losses={"loss": logs["loss"]})

    def on_step_end(
        self,
        args: TrainingArguments,
        state: TrainerState,
        control: TrainerControl,
        **kwargs: object,
    ) -> None:
        if self._scheduler is None:
            return
        run = self._scheduler.run
        if status := run.controller.status():
            for bar in filter(None, (getattr(each, "training_bar", None) for each in self._others)):
                bar.set_postfix_str(status, refresh=False)
        if run.ends_trainer:
            control.should_training_stop = True
            control.should_evaluate |= args.eval_strategy == "steps"  # "epoch" does by itself
            control.should_save |= args.save_strategy == "steps"

    def on_train_end(self, *arguments: object, **kwargs: object) -> None:
        if self._scheduler is not None:
            run = self._scheduler.run
            run.close(run.finished)
            run.has_begun, self._scheduler, self._evaluation = False, None, {}


class PlateauCallback(StopCallback):
    """Name the metric that the plateaus of the trainer's `Scheduler` follow.

    Args:
        metric: The metric's name, with or without "eval_" before it.
    """

    def __init__(self, metric: str = "eval_loss") -> None:
        super().__init__()
        self.metric = metric


def link_to(trainer: Trainer) -> StopCallback:
    """It must act before early stopping does."""
    handler = trainer.callback_handler
    if not handler.callbacks or not isinstance(handler.callbacks[0], StopCallback):
        handler.callbacks = [StopCallback(), *handler.callbacks]
    link: StopCallback = handler.callbacks[0]
    return link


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

    Args:
        trainer: A `Trainer`, or any subclass, that was given no scheduler.
        schedule: The rate: what `Scheduler` takes, or a function from the number of updates to it.
        relative: Whether `schedule` multiplies each group's rate, which is `learning_rate`.
        budget: A time, such as "4h", within which each `train` is to end.
        control: A folder for the run's history, and for `schedgen scale` and `schedgen finish`.
        **others: The same for keys such as `weight_decay` and `beta1`.
    """
    _check_trainer(trainer)
    given = {"schedule": schedule, **others}
    options = read_options("attach", relative, budget, control)
    at_first = {name: getattr(trainer.args, name, None) for name in _REPLACED}

    # A subclass, not a patched method: under DeepSpeed the scheduler is built by a trainer's copy.
    class Attached(type(trainer)):  # type: ignore[misc]
        lr_scheduler: Scheduler | None

        def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Scheduler:
            if self.lr_scheduler is None:
                optimizer = optimizer or self.optimizer
                ready = {k: _read(f"attach: {k}", v, num_training_steps) for k, v in given.items()}
                if isinstance(decay := ready.get("weight_decay"), Schedule):
                    ready["weight_decay"] = _for_decayed_groups(self, optimizer, decay)
                own = {key: getattr(options, key) for key in ("relative", "budget", "control")}
                self.lr_scheduler = Scheduler(optimizer, **own, **ready)
                self._created_lr_scheduler = True  # so that the next `train` builds another
                _check_arguments(self.args, at_first, self.lr_scheduler, num_training_steps)
            return self.lr_scheduler

        def create_model_card(self, *args: object, **kwargs: object) -> None:
            super().create_model_card(*args, **kwargs)
            if self.is_world_process_zero():
                _correct_model_card(self.args, ours([self.lr_scheduler]), relative)

    Attached.__name__ = Attached.__qualname__ = type(trainer).__name__
    trainer.__class__, trainer.lr_scheduler = Attached, None
    link_to(trainer)


def _check_trainer(trainer: Trainer) -> None:
    if not isinstance(trainer, Trainer):
        raise check.refuse("attach: trainer", trainer, "is not a Trainer of Transformers.")
    deepspeed = getattr(trainer.accelerator.state, "deepspeed_plugin", None)
    if int(__version__.partition(".")[0]) < 5:
        problem = f"needs Transformers 5.0 or later, and this is {__version__}. Upgrade it."
    elif trainer.lr_scheduler is not None and not trainer._created_lr_scheduler:
        problem = "the trainer was given a scheduler. Pass optimizers=(optimizer, None)."
    elif "scheduler" in getattr(deepspeed, "deepspeed_config", ()):
        problem = 'the DeepSpeed config has a "scheduler", which would be used instead. Remove it.'
    else:
        return
    raise ScheduleError(problem, function="attach")


def _read(name: str, source: Any, steps: int) -> Any:
    if is_per_group(source):
        return {group: _read(name, each, steps) for group, each in source.items()}
    if not callable(source) or hasattr(source, "to_generator"):  # thinc 9's schedules are callable
        return read_schedule(name, source)
    try:
        result = source(steps)
    except Exception as error:
        problem = f"failed as a function of the number of steps: {describe_error(error)}"
        raise check.refuse(name, source, problem) from error
    return _read(name, result, steps)


_undecayed: weakref.WeakSet[Optimizer] = weakref.WeakSet()
"""Optimizers that had no weight decay until a schedule gave them one."""


def _for_decayed_groups(trainer: Any, optimizer: Optimizer, decay: Schedule) -> PerGroup:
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


def _check_arguments(
    args: TrainingArguments, at_first: Mapping[str, object], scheduler: Scheduler, steps: int
) -> None:
    """The schedule takes the place of some arguments. A search over those would find nothing."""
    run, defaults = scheduler.run, {each.name: each.default for each in dataclasses.fields(args)}
    rates = [run.written[name] for name in run.running.rates]
    is_used = run.options.relative
    with contextlib.suppress(ScheduleError):  # then its epochs decide, and it cannot be told
        rates = [rate.fit(steps, steps / 10) for rate in rates]
        is_used |= any(math.isclose(peak(rate), args.learning_rate, rel_tol=0.01) for rate in rates)
    for name in _REPLACED:
        value, advice = getattr(args, name, None), "Leave it out, and put it in the schedule."
        if name == "learning_rate":
            advice = "For it to count, give the schedule a peak of 1, and pass relative=True."
        if name == "learning_rate" and is_used:
            continue
        problem = f"{name}={getattr(value, 'value', value)} has no effect, as the schedule decides"
        if value != at_first[name]:
            raise ScheduleError(f"{problem}, so all trials are alike. {advice}", function="attach")
        if value and value != defaults[name] and not any(curve_of(rate).lazy for rate in rates):
            warnings.warn(f"attach: {problem}. {advice}", stacklevel=2)


def _correct_model_card(args: TrainingArguments, found: list[Scheduler], relative: bool) -> None:
    """Name the schedule, where the card lists arguments that were not used."""
    if not (path := Path(args.output_dir or "", "README.md")).is_file():
        return
    unused = "lr_scheduler_warmup_\\w+" if relative else "lr_scheduler_warmup_\\w+|learning_rate"
    text = re.sub(rf"(?m)^- ({unused}): .*\n", "", read_text(path))
    line = "- lr_scheduler_type: schedgen"
    for running in (scheduler.run.running for scheduler in found):
        calls = (call_of(running.schedules[name]).public() for name in running.rates)
        line += f", `{printable(', '.join(dict.fromkeys(calls))).replace('`', chr(39))}`"
    write_text(path, re.sub(r"(?m)^- lr_scheduler_type: .*", lambda _: line, text), force=True)
