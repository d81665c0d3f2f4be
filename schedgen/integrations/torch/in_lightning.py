"""Finding Lightning's trainer, which tells a scheduler nothing of itself.

Lightning reads `scheduler.optimizer` while what `configure_optimizers` returned is still on the
stack. That is where a scheduler learns of its trainer, and whether it was given an interval.
"""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

from ..._core.run_lengths import OPEN_RUN
from ..._core.stack import callers
from .base import BaseScheduler
from .for_lightning import intervals
from .for_lightning.link import PACKAGES, Explicit, link_of, returned, take, take_unseen

PRIVATE = {
    "configs": ("_init_optimizers_and_lr_schedulers", "lr_scheduler_configs"),
    "entries": ("_init_optimizers_and_lr_schedulers", "lr_schedulers"),  # as they were returned
    "monitor": ("_init_optimizers_and_lr_schedulers", "monitor"),
    "checkpoint": ("_run", "ckpt_path"),  # some strategies set `trainer.ckpt_path` only later
}
"""All that we rely on of Lightning's private code: local variables, each with its function.

Beside them is only that it reads `scheduler.optimizer` below those functions.
"""

_INSIDE = tuple(f"{package}." for package in PACKAGES)
_FINDERS = tuple(f"{package}.tuner." for package in PACKAGES)


def may_come() -> bool:
    """Whether it may yet take a scheduler that waits for its run."""
    return any(package in sys.modules for package in PACKAGES)


def on_optimizer_read(scheduler: BaseScheduler, frame: FrameType) -> None:
    """`frame` is reading `scheduler.optimizer`. This runs at every such read, so it is quick."""
    if not frame.f_globals.get("__name__", "").startswith(_INSIDE):
        return
    trainer = _calling_trainer()
    if trainer is None:
        return
    found = _private_values()
    if len(found) == len(PRIVATE):
        for entry, config in zip(found["entries"], found["configs"], strict=True):
            if config.scheduler is scheduler:
                _take_returned(trainer, config, entry, found["monitor"], found["checkpoint"])
        return
    if _config_of(scheduler, trainer) is not None:  # as when a callback monitors the rate
        return
    if not any(isinstance(each, Explicit) for each in trainer.callbacks):
        raise intervals.unseen()


def _take_returned(
    trainer: Any, config: Any, entry: object, monitor: str | None, checkpoint: object
) -> None:
    """Settle a scheduler's interval. One that has a run also gets the link."""
    rates = config.scheduler.rates
    known = take(trainer, config)
    known.monitor = monitor
    if config.scheduler.run is not None:
        link_of(trainer)
    if not trainer.lightning_module.automatic_optimization:
        return
    if config.reduce_on_plateau or (isinstance(entry, dict) and "interval" in entry):
        if config.interval == "epoch":
            intervals.refuse_updates_by_epoch(rates)
        return
    interval = intervals.interval_without_data(rates, trainer)
    config.interval = interval or "step"
    known.has_chosen_step = config.interval == "step"
    if interval is not None or trainer.fast_dev_run or _is_in_finder():  # those are not the run
        return
    # Counting the data sets its loader up. A resume, and the finder of a batch size, come first.
    if checkpoint or any(hasattr(each, "optimal_batch_size") for each in trainer.callbacks):
        known.awaits_count = True
    else:
        intervals.require_whole_run(rates, trainer)


def on_load(scheduler: BaseScheduler) -> bool:
    """A state is about to be loaded. Returns whether this trainer will yet call `run.adopt`."""
    known = returned.get(scheduler)
    trainer = None if known is None else known.trainer()
    if known is None or trainer is None or trainer.state.fn != "fit" or trainer.state.stopped:
        return False
    is_in_finder = _is_in_finder()
    if known.awaits_count and (trainer.ckpt_path or is_in_finder):
        known.awaits_count = is_in_finder  # another may follow
        intervals.require_whole_run(scheduler.rates, trainer)
    if scheduler.run is None or is_in_finder:
        return False
    return not link_of(trainer).serves(scheduler)


def on_new_run(scheduler: BaseScheduler) -> None:
    """It has a run that no link serves: at its first step, or as `finish` has just given it one."""
    trainer = _calling_trainer() if may_come() else None
    config = None if trainer is None else _config_of(scheduler, trainer)
    if config is None or scheduler.run is None:
        return
    if not _is_in_finder():
        take_unseen(trainer, config)
        link_of(trainer).serve_new(trainer)
    elif scheduler.rates.lacks:  # a finder takes all callbacks away, and then restores the state
        scheduler.run.fit(OPEN_RUN)


def _calling_trainer() -> Any:
    """The trainer whose `fit` is running this code, or `None`."""
    for module, frame in callers():
        for package in PACKAGES:
            if module.startswith(f"{package}."):
                owner = frame.f_locals.get("self")
                if isinstance(owner, sys.modules[package].Trainer) and owner.state.fn == "fit":
                    return owner
    return None


def _config_of(scheduler: BaseScheduler, trainer: Any) -> Any:
    return next(
        (each for each in trainer.lr_scheduler_configs if each.scheduler is scheduler), None
    )


def _private_values() -> dict[str, Any]:
    """Those of `PRIVATE` that are on the stack now."""
    found: dict[str, Any] = {}
    for module, frame in callers():
        for key, (function, variable) in PRIVATE.items():
            is_there = module.startswith(_INSIDE) and frame.f_code.co_name == function
            if is_there and variable in frame.f_locals:
                found.setdefault(key, frame.f_locals[variable])
    return found


def _is_in_finder() -> bool:
    return any(module.startswith(_FINDERS) for module, _ in callers())
