"""The trainer that is calling a scheduler. None of them says so, so the call stack is read."""

from __future__ import annotations

import itertools
import math
import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator, Mapping
from types import FrameType
from typing import Any

from ..._core.lengths import RunLength
from ..._run.control import NO_LIMIT
from ...errors import ScheduleError

_LIGHTNING = ("lightning.pytorch", "pytorch_lightning")


def _frames() -> Iterator[tuple[str, FrameType]]:
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        yield frame.f_globals.get("__name__", ""), frame


def _calling(*modules: str) -> Any:
    """The nearest object whose method, defined in one of `modules`, is running. Or `None`."""
    for module, frame in _frames():
        if module in modules and "self" in frame.f_locals:
            return frame.f_locals["self"]
    return None


def inside_lightning() -> bool:
    return any(module.startswith(_LIGHTNING) for module, _ in _frames())


def lightning_trainer() -> Any:
    return _calling(*(f"{package}.trainer.trainer" for package in _LIGHTNING))


def transformers_trainer() -> Any:
    return _calling("transformers.trainer")


def steps_per_update() -> int:
    """How many times the caller steps a scheduler for one update."""
    wrapper = _calling("accelerate.scheduler")
    if wrapper is None or wrapper.split_batches or not wrapper.step_with_optimizer:
        return 1
    from accelerate.state import AcceleratorState

    return int(AcceleratorState().num_processes)


def lightning_run(has_budget: bool = False) -> RunLength | None:
    """The length of the Lightning run whose `configure_optimizers` is running, if any."""
    trainer = lightning_trainer()
    return None if trainer is None else LightningRun(trainer, has_budget)


class LightningRun(RunLength):
    """Lightning loads the data to count it, so it is asked only when a length needs that."""

    def __init__(self, trainer: Any, has_budget: bool) -> None:
        super().__init__()
        self.trainer, self.has_budget = trainer, has_budget

    def total(self) -> float:
        trainer = self.trainer
        steps = float(trainer.estimated_stepping_batches)
        if self._accumulation() and (trainer.max_epochs or 0) > 0 and 0 < steps < math.inf:
            by_epochs = self.epochs(trainer.max_epochs) if self._batches() < math.inf else steps
            steps = min(by_epochs, trainer.max_steps) if trainer.max_steps > 0 else by_epochs
        if 0 < steps < math.inf:
            return steps
        if self.has_budget:
            return NO_LIMIT
        raise ScheduleError(
            "is a percentage of the run, but Lightning cannot tell its length. Give the Trainer "
            "max_steps, give the Scheduler a budget, or give a number of steps."
        )

    def epochs(self, count: float) -> float:
        if math.isinf(batches := self._batches()):
            raise ScheduleError(
                "counts epochs, but the training data has no length. Give a number of steps."
            )
        changes = {0: self.trainer.accumulate_grad_batches, **self._accumulation()}
        edges = [*(min(epoch, count) for epoch in sorted(changes)), count]
        spans = zip(itertools.pairwise(edges), sorted(changes.items()), strict=True)
        return float(sum((b - a) * math.ceil(batches / size) for (a, b), (_, size) in spans))

    def _batches(self) -> float:
        if self.trainer.train_dataloader is None:
            self.trainer.fit_loop.setup_data()
        return float(self.trainer.num_training_batches)

    def _accumulation(self) -> dict[int, int]:
        """A `GradientAccumulationScheduler`'s factors by epoch, which Lightning's count ignores."""
        found = [c for c in self.trainer.callbacks if hasattr(c, "get_accumulate_grad_batches")]
        return dict(found[0].scheduling) if found else {}


_NEVER = 10**9


class Reporter:
    """Passes one logged metric to a trainer's schedulers. It warns, once, if it cannot."""

    metric: str
    _warned = False

    def _report(self, schedulers: Iterable[Any], metrics: Mapping[str, Any]) -> None:
        unwrapped = [getattr(each, "scheduler", each) for each in schedulers]  # Accelerate wraps
        ours = [each for each in unwrapped if hasattr(each, "observe")]
        if not ours:  # Lightning's weight averaging swaps it out
            self._warn("the trainer has no schedgen Scheduler now, so nothing is reported.")
        elif self.metric not in metrics:
            self._warn(
                f"metric={self.metric!r} was not logged, so the plateaus did not receive it. "
                f"The logged metrics are: {', '.join(metrics) or 'none'}."
            )
        else:
            for scheduler in ours:
                scheduler.observe(metrics[self.metric])

    def _warn(self, problem: str) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(f"PlateauCallback: {problem}", stacklevel=2)


class Stopper:
    """Ends a trainer's run when a scheduler has finished."""

    def _ours(self, schedulers: Iterable[Any]) -> list[Any]:
        unwrapped = [getattr(each, "scheduler", each) for each in schedulers]
        return [each for each in unwrapped if hasattr(each, "finished")]

    def _hold_early_stopping(self, callbacks: Iterable[Any], counter: str) -> None:
        """Much of a cooldown's gain comes last, so nothing may end it for a lack of gains."""
        for callback in (each for each in callbacks if hasattr(each, counter)):
            setattr(callback, counter, -_NEVER)
