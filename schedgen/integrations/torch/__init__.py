"""For PyTorch: `Scheduler`, an `LRScheduler` that follows schedules."""

from .scheduler import Scheduler

__all__ = ["Scheduler"]

Scheduler.__module__ = __name__  # the name that stored pickles have for it
