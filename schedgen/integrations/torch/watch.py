"""Warnings about a `Scheduler` that does not suit its run, or never gets its metric."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import math
import re
import warnings
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch.optim import Optimizer

from ..._config.files import read_text, write_text
from ..._core.arguments import MAX_STEP
from ..._core.calls import call_of, curve_of
from ..._core.curves import evaluate
from ..._core.running import ScheduleSet
from ..._run.control import NO_LIMIT
from ...combinators import skip
from ...errors import ScheduleError, printable
from ...schedule import Schedule
from . import trainers as callers
from .groups import Layout, base_rate, warn
from .trainers import Reporter, Stopper

PATIENCE = 1000
"""The steps after which a plateau that has received no metric is reported."""

_SHORTEST_RUN = 10  # a scheduler that is dropped sooner was only being tried out


class Watch:
    """The scheduler counts its `steps` here, and calls `check` once they reach `due`."""

    def __init__(self, scheduler: Any, optimizer: Optimizer, running: ScheduleSet) -> None:
        self.steps = self._seeks = 0
        self.due: float = 1
        self.expects_metric = bool(running.reactive)  # until one comes, or that has been said
        self._scheduler, self._running = weakref.ref(scheduler), running
        self._said: set[str] = set()
        self._queued: list[tuple[str, str]] = []
        self._hook: Any = None
        self._saw_lightning = self._saw_length = False
        if callers.inside_lightning():  # whose first `step` may be a whole epoch away
            self._hook = optimizer.register_step_pre_hook(self._check_lightning)
        if self.expects_metric:
            weakref.finalize(scheduler, self._check_metric)

    def check_values(self, steps: float | None) -> None:
        """Apply the rules of `check`, once the run's length is known if it ever is."""
        scheduler: Any = self._scheduler()
        if not self._saw_length and (steps is None or 0 < steps < NO_LIMIT):
            self._saw_length = steps is not None
            length = None if steps is None else int(steps)
            for found in in_values(self._running.schedules, scheduler._origins, length):
                self.say(*found)

    def sought(self) -> None:
        """A loop that schedules by tokens may only ever call `seek`."""
        self._seeks += 1
        if self._seeks == PATIENCE:
            self._check_metric()

    def say(self, problem: str, about: str = "Scheduler") -> None:
        """Warn, but only once."""
        if problem not in self._said:
            self._said.add(problem)
            warn(problem, about)

    def say_on_loading(self, problem: str, about: str = "Scheduler") -> None:
        """Warn. Transformers' `Trainer` drops what is said while it loads, so there it waits."""
        if callers.transformers_trainer() is None:
            warn(problem, about)
        else:
            self._queued.append((problem, about))
            self.due = 0

    def check(self) -> None:
        self.due = PATIENCE if self.steps < PATIENCE else math.inf
        while self._queued:
            warn(*self._queued.pop(0))
        if self.steps == 1:
            if self._hook is not None:
                self._hook.remove()
            self._check_lightning()
            self._check_accelerate()
            if (trainer := callers.transformers_trainer()) is not None:
                self._check_callbacks(trainer.callback_handler.callbacks, "transformers")
                self.check_values(trainer.state.max_steps)
        elif self.steps == PATIENCE:
            self._check_metric()

    def _check_metric(self) -> None:
        steps = max(self.steps, self._seeks)
        if not self.expects_metric or steps < _SHORTEST_RUN:
            return
        seen = [tracker.progress for tracker in self._running.listening()]
        if seen and all(each.best is None and not each.pending for each in seen):
            self.expects_metric = False
            warn(
                f"the plateau has received no metric in {steps} steps, so it has not reduced "
                "anything. Call observe(metric) after each evaluation."
            )

    def _check_callbacks(self, callbacks: list[Any], module: str) -> None:
        expected, self.expects_metric = self.expects_metric, False
        if expected and not any(isinstance(callback, Reporter) for callback in callbacks):
            warn(
                "the schedule has a plateau, but the trainer has no callback that reports a "
                f"metric to it. Add schedgen.integrations.{module}.PlateauCallback, unless your "
                "own code calls observe(metric)."
            )
        may_finish = getattr(self._scheduler(), "_controller", None) is not None
        if may_finish and not any(isinstance(callback, Stopper) for callback in callbacks):
            warn(
                "a budget, a request or a stall can finish this schedule, but the trainer would "
                f"go on. Add schedgen.integrations.{module}.StopCallback."
            )

    def _check_accelerate(self) -> None:
        if (count := callers.steps_per_update()) > 1:
            warn(
                f"accelerator.prepare(scheduler) steps it {count} times for each update, once for "
                "each process. Use schedgen.integrations.accelerate.per_update in its place."
            )

    def _check_lightning(self, *hook_arguments: Any) -> None:
        if self._saw_lightning or (trainer := callers.lightning_trainer()) is None:
            return
        self._saw_lightning = True
        if not trainer.lightning_module.automatic_optimization:
            return
        for config in trainer.lr_scheduler_configs:
            if config.scheduler is not self._scheduler():
                continue
            if config.interval == "epoch" and not self._suits_epochs(trainer.max_epochs):
                warn(
                    "Lightning steps it once an epoch, so the schedule's steps are epochs. For "
                    "them to be updates, return schedgen.integrations.lightning.per_update("
                    "scheduler) from configure_optimizers."
                )
            if config.interval == "step" and config.frequency == 1:
                self._check_length(trainer)
            if not config.reduce_on_plateau:
                self._check_callbacks(trainer.callbacks, "lightning")

    def _check_length(self, trainer: Any) -> None:
        scheduler: Any = self._scheduler()
        with contextlib.suppress(ScheduleError):  # Lightning cannot tell it
            self.check_values(callers.LightningRun(trainer, has_budget=False).total())
        is_timed = any(getattr(each, "_duration", None) for each in trainer.callbacks)
        follows = any(call_of(each).follows_run for each in self._running.schedules.values())
        if is_timed and follows and not scheduler._budget:
            warn(
                'max_time can end the run before "100%" of its steps, far above the end value. '
                "Give the Scheduler that time as its budget, and the Trainer a StopCallback."
            )

    def _suits_epochs(self, epochs: int | None) -> bool:
        """Whether the rates look written in epochs: as long as the run, or led by a metric."""
        rates = [s for name, s in self._running.schedules.items() if name.split(".")[0] == "lr"]
        if not any(rate.at(0) for rate in rates):  # a whole epoch would be lost
            return False
        longest = max(rate.length or 0 for rate in rates)
        return abs(longest - (epochs or -1)) <= 1 if longest else bool(self._running.reactive)


_SMALL = 0.01  # a multiplier that never passes this, on a base under ten times it, is a rate


def in_values(
    schedules: Mapping[str, Schedule], origins: Mapping[str, int], steps: int | None
) -> Iterator[tuple[str, str]]:
    """Each problem and its schedule's name. With no `steps`, only the values that are out of range.

    The user's own generators are not read, because that would run their code early.
    """
    from ...analysis.rate_rules import warnings_about

    for name, schedule in schedules.items():
        if not curve_of(schedule).lazy:
            played = skip(copy.copy(schedule).seek(0), origins[name])
            yield from ((each, name) for each in warnings_about(played, name.split(".")[0], steps))


def peak(schedule: Schedule, steps: float | None = None) -> float:
    """The highest value, near enough."""
    curve = curve_of(schedule)
    last = 1 if curve.lazy else min(steps or curve.length or 10**5, MAX_STEP)
    times = [0, *np.geomspace(1, max(last, 1), 50), *(b.t for b in curve.breaks() if b.t <= last)]
    return float(
        np.nanmax(evaluate(curve, np.unique(np.floor(times[: 1 if curve.lazy else None]))))
    )


def rate_as_multiplier(schedules: Mapping[str, Schedule], layout: Layout) -> Iterator[str]:
    rates = [s for name, s in schedules.items() if name.startswith("lr") and not curve_of(s).lazy]
    base = max(map(base_rate, layout.groups))
    if layout.relative and rates and 0 < (top := max(map(peak, rates))) <= _SMALL > base / 10:
        yield (
            f"with relative=True the schedule multiplies the base rate of {base:g}, so its peak "
            f"of {top:g} gives a rate of {base * top:g}. Give it a peak of 1, or leave out "
            "relative=True."
        )


def warn_of_unused(args: Any, scheduler: Any, first_rate: float) -> None:
    """`first_rate` is what `learning_rate` was at first. A search sets another for each trial."""
    defaults = {field.name: field.default for field in dataclasses.fields(args)}
    rates = [scheduler._schedules[name] for name in scheduler._running.rates]
    is_set = args.learning_rate != defaults["learning_rate"] or args.learning_rate != first_rate
    is_known = not scheduler._writer.layout.relative and not any(curve_of(r).lazy for r in rates)
    is_used = any(math.isclose(peak(rate), args.learning_rate, rel_tol=0.01) for rate in rates)
    if is_set and is_known and not is_used:
        warnings.warn(
            f"attach: learning_rate={args.learning_rate:g} has no effect, as the schedule sets the "
            "rate. For it to count, give the schedule a peak of 1, and pass relative=True.",
            stacklevel=2,
        )
    for name in ("warmup_steps", "warmup_ratio", "lr_scheduler_type"):
        if (value := getattr(args, name, None)) and value != defaults[name]:
            warnings.warn(
                f"attach: {name}={getattr(value, 'value', value)} has no effect. Leave it out, "
                "and put it in the schedule.",
                stacklevel=2,
            )


def correct_model_card(args: Any, given: Any, scheduler: Any, relative: bool) -> None:
    """Name the schedule, where the card lists arguments that were not used."""
    if not (path := Path(args.output_dir, "README.md")).is_file():
        return
    own = getattr(getattr(scheduler, "scheduler", scheduler), "_schedules", {}).get("lr", given)
    unused = "lr_scheduler_warmup_\\w+" + "|learning_rate" * (not relative)
    text = re.sub(rf"(?m)^- ({unused}): .*\n", "", read_text(path))
    written = printable(own if isinstance(own, str) else repr(own)).replace("`", "'")
    line = f"- lr_scheduler_type: schedgen, `{written}`"
    write_text(path, re.sub(r"(?m)^- lr_scheduler_type: .*", lambda _: line, text), force=True)
