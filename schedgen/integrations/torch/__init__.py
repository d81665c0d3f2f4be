"""For PyTorch: `Scheduler`, an `LRScheduler` that follows schedules."""

from .scheduler import PerGroup, Scheduler

__all__ = ["PerGroup", "Scheduler"]

Scheduler.__module__ = __name__  # the name that stored pickles have for it
