"""Finding the trainer of Transformers, which tells a scheduler nothing of itself.

A scheduler that has a run looks for its trainer on the call stack, and adds a `Link` to its
callbacks. `attach` needs no stack, as it is given the trainer. A plain scheduler does neither.
The link imports Transformers, so it is loaded only once the user has done that.
"""

from __future__ import annotations

from ...errors import ScheduleError
from .base import BaseScheduler
from .for_transformers.host import Host, calling_trainer, may_come
from .runs import Run


def _find(scheduler: BaseScheduler, run: Run) -> tuple[Host | None, bool]:
    """The trainer that is training with this scheduler, and whether a link serves it already."""
    from .for_transformers.link import unwrapped
    from .for_transformers.training import training_of

    training = training_of(run)
    try:
        trainer = calling_trainer()
        host = None if trainer is None else Host(trainer)
    except ScheduleError:
        if training is None:
            raise
        return None, True  # an explicit callback does without
    if host is None or not trainer.is_in_train or unwrapped(trainer.lr_scheduler) is not scheduler:
        return None, False
    return host, training is not None and training.state is trainer.state


def on_load(scheduler: BaseScheduler) -> bool:
    """A state is about to be loaded. Returns whether this trainer will yet call `run.adopt`."""
    if scheduler.run is None or not may_come():
        return False
    from .for_transformers.link import connect, connect_late

    host, is_served = _find(scheduler, scheduler.run)
    if host is None or is_served:
        return False
    if host.is_calling_back():
        connect_late(host, scheduler.run)
        return False
    connect(host)
    return True


def on_new_run(scheduler: BaseScheduler) -> None:
    """It has a run that no link serves: at its first step, or as `finish` has just given it one."""
    if scheduler.run is None or not may_come():
        return
    from .for_transformers.link import connect_late

    host, _ = _find(scheduler, scheduler.run)
    if host is not None:
        connect_late(host, scheduler.run)
