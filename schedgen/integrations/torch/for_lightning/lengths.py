"""The length of a Lightning run, in the steps that it gives a scheduler."""

from __future__ import annotations

import itertools
import math
from typing import Any

from ...._core.run_lengths import RunLength
from ....errors import ScheduleError


class LightningRun(RunLength):
    """Asking for a length makes Lightning set its loader up, so ask only after a resume.

    Args:
        trainer: Lightning's.
        interval: "step" or "epoch", as in a scheduler's config.
        frequency: As in that config.
    """

    def __init__(self, trainer: Any, interval: str = "step", frequency: int = 1) -> None:
        super().__init__()
        self._trainer = trainer
        self._interval = interval
        self._frequency = frequency

    @classmethod
    def of(cls, trainer: Any, config: Any) -> LightningRun:
        """Manual optimization ignores the config. It is taken to make one step for each batch."""
        if trainer.lightning_module.automatic_optimization:
            return cls(trainer, config.interval, config.frequency)
        return cls(trainer)

    def limit(self) -> float | None:
        trainer = self._trainer
        ends = []
        if trainer.max_epochs > 0:
            ends.append(self.in_epochs(trainer.max_epochs))
        if trainer.max_steps > 0:
            ends.append(self.in_updates(trainer.max_steps))
        steps = min(ends, default=math.inf)
        return math.ceil(steps) if 0 < steps < math.inf else None

    def total(self) -> float:
        if (steps := self.limit()) is None:
            limit = "max_epochs" if self._interval == "epoch" else "max_steps"
            raise ScheduleError(
                "is a percentage of the run, but Lightning cannot tell its length. Give the "
                f"Trainer {limit}, or max_time as its only limit. Or give a number of steps."
            )
        return steps

    def epochs(self, count: float) -> float:
        if math.isinf(steps := self.in_epochs(count)):
            raise ScheduleError(
                "counts epochs, but the training data has no length. Give a number of steps."
            )
        return steps

    def in_epochs(self, count: float) -> float:
        """The steps in the first `count` epochs. They are infinite if that cannot be known."""
        if self._interval == "epoch":
            return count / self._frequency
        if math.isinf(batches := self._batches()):
            return math.inf
        changes = sorted(self._accumulation().items())
        edges = [*(min(epoch, count) for epoch, _ in changes), count]
        steps = 0.0
        for (first, last), (_, size) in zip(itertools.pairwise(edges), changes, strict=True):
            has_short_update = batches % size != 0 and batches % self._frequency == 0
            in_epoch = batches // math.lcm(size, self._frequency) + has_short_update
            steps += (last - first) * in_epoch
        return steps

    def in_updates(self, count: float) -> float:
        """The same for the first `count` updates."""
        if self._interval == "step" and self._frequency == 1:
            return count
        size: int = self._trainer.accumulate_grad_batches
        if math.isfinite(batches := self._batches()):
            return self.in_epochs(count / math.ceil(batches / size)) if batches else 0
        if self._interval == "epoch":
            return math.inf
        return count * size / math.lcm(size, self._frequency)

    def _batches(self) -> float:
        if self._trainer.train_dataloader is None:
            self._trainer.fit_loop.setup_data()
        return float(self._trainer.num_training_batches)

    def _accumulation(self) -> dict[int, int]:
        """The batches in an update, from each epoch on at which that changes."""
        for callback in self._trainer.callbacks:
            if hasattr(callback, "get_accumulate_grad_batches"):
                return {0: 1, **callback.scheduling}
        return {0: self._trainer.accumulate_grad_batches}
