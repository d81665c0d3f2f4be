"""The trainer that is calling a scheduler. None of them says so, so the call stack is read."""

from __future__ import annotations

import math
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from ..._core.lengths import RunLength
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


def lightning_run() -> RunLength | None:
    """The length of the Lightning run whose `configure_optimizers` is running, if any."""
    trainer = lightning_trainer()
    return None if trainer is None else _LightningRun(trainer)


class _LightningRun(RunLength):
    """Lightning loads the data to count it, so it is asked only when a length needs that."""

    def __init__(self, trainer: Any) -> None:
        super().__init__()
        self.trainer = trainer

    def total(self) -> float:
        steps = float(self.trainer.estimated_stepping_batches)
        if not 0 < steps < math.inf:
            raise ScheduleError(
                "is a percentage of the run, but Lightning cannot tell its length. "
                "Give the Trainer max_steps, or give a number of steps."
            )
        return steps

    def epochs(self, count: float) -> float:
        if self.trainer.train_dataloader is None:
            self.trainer.fit_loop.setup_data()
        batches = self.trainer.num_training_batches
        if math.isinf(batches):
            raise ScheduleError(
                "counts epochs, but the training data has no length. Give a number of steps."
            )
        return count * float(math.ceil(batches / self.trainer.accumulate_grad_batches))
