"""How far a `fit` has come and how long it is, in updates."""

from __future__ import annotations

from typing import Any

import keras

from ..._core.run_lengths import RunLength
from ...errors import ScheduleError


def updater(model: Any) -> Any:
    """The optimizer that makes the updates, which mixed precision wraps in another."""
    if isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer):
        return model.optimizer.inner_optimizer
    return model.optimizer


class FitRun(RunLength):
    """The updates that the optimizer has made, and those that a `fit` is about to add.

    Args:
        optimizer: What `updater` gives.
        epochs_left: In this `fit`.
        batches: In an epoch, if the data has a length.
    """

    def __init__(self, optimizer: Any, epochs_left: int, batches: int | None) -> None:
        super().__init__()
        self.epochs_left = epochs_left
        self.batches = batches
        self.accumulation: int = optimizer.gradient_accumulation_steps or 1
        # `optimizer.iterations` leaves out the batches that wait for the next update.
        counters = [each for each in optimizer.variables if each.name == "iteration"]
        if not counters:
            raise ScheduleError("cannot find the optimizer's count, a variable named 'iteration'.")
        self._counter = counters[0]
        self.first_batch = int(self._counter.value)
        if batches is not None:
            self.steps = max((self.first_batch + epochs_left * batches) // self.accumulation, 1)
            self.steps_per_epoch = batches / self.accumulation

    def updates_made(self, after: int = 0) -> int:
        """The count `after` so many more batches. On JAX, read a callback's `model` first."""
        return (int(self._counter.value) + after) // self.accumulation

    def total(self) -> float:
        self._require_length()
        return super().total()

    def epochs(self, count: float) -> float:
        self._require_length()
        return super().epochs(count)

    def _require_length(self) -> None:
        if self.batches is None:
            raise ScheduleError(
                "refers to the run, but the data has no length. Give a number of steps, or pass "
                "steps_per_epoch= to the model's fit."
            )
