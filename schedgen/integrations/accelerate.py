"""For Accelerate, which by default steps a scheduler once for each process."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from accelerate.optimizer import AcceleratedOptimizer
from accelerate.scheduler import AcceleratedScheduler

from ..errors import ScheduleError
from .torch import Scheduler

if TYPE_CHECKING:
    from accelerate import Accelerator

__all__ = ["per_update"]


class _PerUpdate(AcceleratedScheduler):  # type: ignore[misc]
    _count: Any = 0

    def __getattr__(self, name: str) -> Any:
        """`observe`, `finished` and the rest are the scheduler's own."""
        if name.startswith("_") or name == "scheduler":
            raise AttributeError(name)
        return getattr(self.scheduler, name)

    def step(self, *args: object, count: Any = None, **kwargs: object) -> None:
        """`count` is added up over the batches of one update."""
        if count is not None:
            kwargs["count"] = self._count = self._count + count
            if self.gradient_state.sync_gradients:
                self._count = 0
        super().step(*args, **kwargs)


def per_update(accelerator: Accelerator, scheduler: Scheduler) -> _PerUpdate:
    """Use this in place of `accelerator.prepare(scheduler)`.

    The result's `step()` may be called after every batch: it advances once for each real update,
    whatever the number of processes. `accelerator.save_state` saves it.

    Args:
        accelerator: The run's `Accelerator`.
        scheduler: A `Scheduler` on the optimizer that `accelerator.prepare` returned.
    """
    optimizer = scheduler.optimizer if isinstance(scheduler, Scheduler) else None
    if not isinstance(optimizer, AcceleratedOptimizer):
        raise ScheduleError(
            "give a Scheduler built on the optimizer that accelerator.prepare "
            "returned, and do not prepare the Scheduler itself.",
            function="per_update",
        )
    wrapped = _PerUpdate(scheduler, scheduler.optimizers, split_batches=True)
    accelerator.register_for_checkpointing(wrapped)
    return wrapped
