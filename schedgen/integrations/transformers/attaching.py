"""`attach`: a `Trainer` that builds a `Scheduler` in place of its own scheduler."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import warnings
from collections.abc import Callable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from transformers import Trainer, TrainingArguments

from ..._config.files import PathLike
from ..._core import arguments as check
from ..._core.cursor import curve_of
from ...configs import read_schedule
from ...errors import ScheduleError, describe_error, locating
from ...schedule import Schedule
from ..torch import PerGroup, Scheduler
from ..torch.for_transformers.host import Host
from ..torch.for_transformers.link import connect, unwrapped
from ..torch.groups import is_per_group
from ..torch.options import read_options
from ..torch.parts import Parts, read_parts
from ..torch.rates import peak
from . import by_part, model_card, weight_decay

Given = PerGroup | Callable[[int], PerGroup]

_REPLACED = ("learning_rate", "warmup_steps", "warmup_ratio", "lr_scheduler_type")


def attach(
    trainer: Trainer,
    schedule: Given,
    *,
    parts: Parts | None = None,
    relative: bool = False,
    budget: float | str | timedelta | None = None,
    control: PathLike | None = None,
    **others: Given,
) -> None:
    """Make a `Trainer` build a `Scheduler` on its own optimizer, each time that it trains.

    Args:
        trainer: A `Trainer`, or any subclass, that was given no scheduler.
        schedule: The rate: what `Scheduler` takes, or a function from the number of updates to it.
        parts: A `scale` and a `layer_decay` for parts of the model, as `param_groups` takes them.
        relative: Whether `schedule` multiplies each group's rate, which is `learning_rate`.
        budget: A time, such as "4h", within which each `train` is to end.
        control: A folder for the run's history, and for `schedgen scale` and `schedgen finish`.
        **others: The same for keys such as `weight_decay` and `beta1`.
    """
    _check_trainer(trainer)
    given = {"schedule": schedule, **others}
    with locating(function="attach"):
        parts = read_parts(parts)
    if parts:
        _refuse_dicts(given)
        by_part.check(trainer, parts, relative)
    options = read_options("attach", relative, budget, control)
    at_first = {name: getattr(trainer.args, name, None) for name in _REPLACED}
    has_one_decay = "weight_decay" in others and not is_per_group(others["weight_decay"])

    def build(trainer: Trainer, optimizer: Any, steps: int) -> Scheduler:
        ready = {key: _read(f"attach: {key}", source, steps) for key, source in given.items()}
        if isinstance(decay := ready.get("weight_decay"), Schedule):
            ready["weight_decay"] = weight_decay.for_decayed_groups(trainer, optimizer, decay)
        scheduler = Scheduler(
            optimizer, relative=relative, budget=options.budget, control=options.control, **ready
        )
        if scheduler.run is None:
            with contextlib.suppress(ScheduleError):  # plain numbers get only the warnings
                scheduler.rates.check(steps)
        _check_arguments(trainer.args, at_first, scheduler, steps)
        return scheduler

    # A subclass, not a patched method: under DeepSpeed the scheduler is built by a trainer's copy.
    class Attached(type(trainer)):  # type: ignore[misc]
        attached_parts = parts  # those of the last `attach`, also in an earlier one's methods

        def create_optimizer(self, *args: object, **kwargs: object) -> Any:
            result = super().create_optimizer(*args, **kwargs)
            if has_one_decay:
                weight_decay.mark_groups(self, self.optimizer)
            by_part.divide(self, self.attached_parts)
            return result

        def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
            if self.lr_scheduler is None:
                host = Host(self)
                if parts:
                    by_part.require_divided(optimizer or self.optimizer)
                if parts and not relative:  # a subclass may have built the groups only now
                    with locating(function="attach"):
                        by_part.require_one_rate(optimizer or self.optimizer)
                scheduler = build(self, optimizer or self.optimizer, num_training_steps)
                host.keep_for_one_run(scheduler)
                if scheduler.run is not None:
                    connect(host)
            return self.lr_scheduler

        def training_step(self, *args: object, **kwargs: object) -> Any:
            scheduler = unwrapped(self.lr_scheduler)
            model_card.correct_data(self.model, scheduler, relative)
            _repeat_warnings(scheduler)
            return super().training_step(*args, **kwargs)

        def log(self, logs: dict[str, Any], *args: object, **kwargs: object) -> None:
            if parts and parts is self.attached_parts:
                logs = by_part.with_own_rate(logs, unwrapped(self.lr_scheduler))
            super().log(logs, *args, **kwargs)

        def create_model_card(self, *args: object, **kwargs: object) -> None:
            super().create_model_card(*args, **kwargs)
            if self.is_world_process_zero():
                path = Path(self.args.output_dir or "", "README.md")
                model_card.correct_file(path, unwrapped(self.lr_scheduler), relative)

    Attached.__name__ = Attached.__qualname__ = type(trainer).__name__
    trainer.__class__ = Attached
    trainer.lr_scheduler = None


def _repeat_warnings(scheduler: object) -> None:
    """`Trainer` silences the loading of a scheduler. One that has a run loads later."""
    if isinstance(scheduler, Scheduler) and scheduler.run is None:
        while scheduler.rates.jumps:
            warnings.warn(scheduler.rates.jumps.pop(0), stacklevel=2)


def _check_trainer(trainer: Trainer) -> None:
    if not isinstance(trainer, Trainer):
        raise check.refuse("attach: trainer", trainer, "is not a Trainer of Transformers.")
    deepspeed = getattr(trainer.accelerator.state, "deepspeed_plugin", None)
    if Host(trainer).was_given_scheduler:
        problem = "the trainer was given a scheduler. Pass optimizers=(optimizer, None)."
    elif "scheduler" in getattr(deepspeed, "deepspeed_config", ()):
        problem = 'the DeepSpeed config has a "scheduler", which would be used instead. Remove it.'
    else:
        return
    raise ScheduleError(problem, function="attach")


def _refuse_dicts(given: Mapping[str, object]) -> None:
    for name, source in given.items():
        if is_per_group(source):
            raise ScheduleError(
                f"{name} is a dict of schedules by group, but parts makes groups of its own. Give "
                "one schedule, or leave out parts.",
                function="attach",
            )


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


def _check_arguments(
    args: TrainingArguments, at_first: Mapping[str, object], scheduler: Scheduler, steps: int
) -> None:
    """The schedule takes the place of some arguments. A search over those would find nothing."""
    defaults = {each.name: each.default for each in dataclasses.fields(args)}
    rates = [scheduler.rates.written[name] for name in scheduler.rates.running.rates]
    is_used = scheduler.rates.groups.relative
    with contextlib.suppress(ScheduleError):  # then its epochs decide, and it cannot be told
        rates = [rate.fit(steps, steps / 10) for rate in rates]
        is_used |= any(math.isclose(peak(rate), args.learning_rate, rel_tol=0.01) for rate in rates)
    for name in _REPLACED:
        value = getattr(args, name, None)
        advice = "Leave it out, and put it in the schedule."
        if name == "learning_rate":
            advice = "For it to count, give the schedule a peak of 1, and pass relative=True."
        if name == "learning_rate" and is_used:
            continue
        problem = f"{name}={getattr(value, 'value', value)} has no effect, as the schedule decides"
        if value != at_first[name]:
            raise ScheduleError(f"{problem}, so all trials are alike. {advice}", function="attach")
        if value and value != defaults[name] and not any(curve_of(rate).lazy for rate in rates):
            warnings.warn(f"attach: {problem}. {advice}", stacklevel=2)
