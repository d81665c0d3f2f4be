"""What a trainer's link needs of a `Scheduler`."""

from __future__ import annotations

from torch.optim.lr_scheduler import LRScheduler

from .rates import Rates
from .runs import Run


class BaseScheduler(LRScheduler):
    """`Scheduler` looks for its trainer, so the code that it calls for that knows only this."""

    rates: Rates
    run: Run | None  # unless it has plain numbers and no options


def run_of(scheduler: object) -> Run | None:
    """The run of a trainer's scheduler, if it is ours and has one."""
    return scheduler.run if isinstance(scheduler, BaseScheduler) else None
