"""Finding the trainer of Transformers, which tells a scheduler nothing of itself.

A scheduler that has a run looks for its trainer on the call stack, and adds a `Link` to its
callbacks. `attach` needs no stack, as it is given the trainer. A plain scheduler does neither.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...errors import ScheduleError
from .for_transformers.host import Host, calling_trainer, may_come

if TYPE_CHECKING:
    from .scheduler import Scheduler


def _find(scheduler: Scheduler) -> tuple[Host | None, bool]:
    """The trainer that is training with this scheduler, and whether a link serves it already."""
    if scheduler.run is None or not may_come():
        return None, False
    from .for_transformers.link import unwrapped
    from .for_transformers.training import training_of

    training = training_of(scheduler.run)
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


def on_load(scheduler: Scheduler) -> bool:
    """A state is about to be loaded. Returns whether this trainer will yet call `run.adopt`."""
    host, is_served = _find(scheduler)
    if host is None or is_served:
        return False
    if host.is_calling_back():
        host.begin(scheduler)
        return False
    host.connect()
    return True


def on_new_run(scheduler: Scheduler) -> None:
    """It has a run that no link serves: at its first step, or as `finish` has just given it one."""
    host, _ = _find(scheduler)
    if host is not None:
        host.begin(scheduler)
