"""The callback that serves a trainer's schedulers. Only one with a run brings it in."""

from __future__ import annotations

import functools
import importlib
import weakref
from dataclasses import dataclass
from typing import Any

from ..base import BaseScheduler, run_of
from ..runs import Run
from . import endings, intervals
from .serving import Served

PACKAGES = ("lightning.pytorch", "pytorch_lightning")
"""The same code, published under two names. Both may be installed, in different versions."""


@dataclass
class Returned:
    """What is known of a scheduler that `configure_optimizers` has returned.

    Attributes:
        trainer: The trainer that it went to.
        monitor: A "monitor" beside the optimizer, which Lightning drops.
        has_chosen_step: Whether it steps once an update because no interval was given.
        awaits_count: Whether its length has yet to be compared with the run's.
    """

    trainer: weakref.ref[Any]
    monitor: str | None = None
    has_chosen_step: bool = False
    awaits_count: bool = False


returned: weakref.WeakKeyDictionary[BaseScheduler, Returned] = weakref.WeakKeyDictionary()


class Explicit:
    """The base of the callbacks that a user gives the trainer."""

    metric: str | None = None


class Link:
    """It comes first among the callbacks, so that it acts before early stopping and the savers."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._served: dict[BaseScheduler, Served] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _new_link, (self._package,)

    def serves(self, scheduler: BaseScheduler) -> bool:
        return scheduler in self._served

    def _present(self, trainer: Any) -> list[Served]:
        """Weight averaging swaps a scheduler out."""
        schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
        return [served for scheduler, served in self._served.items() if scheduler in schedulers]

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        for config in trainer.lr_scheduler_configs:
            if isinstance(config.scheduler, BaseScheduler):
                take_unseen(trainer, config)

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self.serve_new(trainer)
        self._stop_if_ended(trainer)

    def serve_new(self, trainer: Any) -> None:
        for config in trainer.lr_scheduler_configs:
            run = run_of(config.scheduler)
            if run is not None and not self.serves(config.scheduler):
                self._serve(trainer, config, run)

    def _serve(self, trainer: Any, config: Any, run: Run) -> None:
        known = take_unseen(trainer, config)
        named = [each.metric for each in trainer.callbacks if isinstance(each, Explicit)]
        monitor = next(filter(None, [*named, config.monitor, known.monitor]), None)
        self._served[config.scheduler] = Served(run, trainer, config, monitor)
        counts_updates = known.has_chosen_step and config.frequency == 1
        if counts_updates and trainer.ckpt_path and run.rates.last_epoch < trainer.global_step:
            run.seek(trainer.global_step)  # the saved run stepped it once an epoch
        known.has_chosen_step = False

    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        self.serve_new(trainer)
        for served in self._present(trainer):
            served.begin_batch()

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
        for served in self._present(trainer):
            served.end_batch(outputs)
        self._stop_if_ended(trainer)

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            for served in self._evaluated(trainer):
                served.evaluations.validated()

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        for served in self._evaluated(trainer):
            served.evaluations.epoch_ended()
        self._stop_if_ended(trainer)

    def _evaluated(self, trainer: Any) -> list[Served]:
        """A resume may call the hooks of an evaluation again, with nothing logged."""
        has_logs = bool(trainer.callback_metrics)
        return [served for served in self._present(trainer) if served.has_trained or has_logs]

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        """No hook comes between the module's `on_train_epoch_end` and the savers' but this."""
        for index, config in enumerate(trainer.lr_scheduler_configs):
            served = self._served.get(config.scheduler)
            if served is not None and served.evaluations.catch_up():
                checkpoint["lr_schedulers"][index] = config.scheduler.state_dict()

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        for served in self._present(trainer):
            served.evaluations.close()

    def _stop_if_ended(self, trainer: Any) -> None:
        if any(served.run.ends_trainer for served in self._present(trainer)):
            trainer.should_stop = True

    def on_train_end(self, trainer: Any, module: Any) -> None:
        present = self._present(trainer)
        for served in present:
            served.evaluations.close()
        if any(served.has_trained and served.run.ends_trainer for served in present):
            endings.save_end(trainer)

    def on_fit_end(self, trainer: Any, module: Any) -> None:
        """An error that waits until now costs none of the files that the trainer writes."""
        present = self._present(trainer)
        self._release(is_complete=not trainer.should_stop)
        for served in present:
            served.evaluations.require_metric()

    def on_exception(self, *_: Any) -> None:
        self._release(is_complete=False)

    def _release(self, is_complete: bool) -> None:
        all_served = self._served.values()
        self._served = {}
        for served in all_served:
            served.run.release(is_complete)


def take_unseen(trainer: Any, config: Any) -> Returned:
    """Take a scheduler in, unless it was seen when `configure_optimizers` returned it."""
    scheduler = config.scheduler
    known = returned.get(scheduler)
    if known is not None and known.trainer() is trainer:
        return known
    if trainer.lightning_module.automatic_optimization and config.interval == "epoch":
        intervals.require_no_choice(scheduler.rates, trainer)
    return take(trainer, config)


def take(trainer: Any, config: Any) -> Returned:
    """Note a scheduler as this trainer's."""
    known = returned[config.scheduler] = Returned(weakref.ref(trainer))
    config.scheduler.rates.adds_at_current_rate = True
    endings.guard_finish(config.scheduler.rates, trainer, config)
    return known


def link_of(trainer: Any) -> Link:
    """The trainer's link, which is added if it has none."""
    for callback in trainer.callbacks:
        if isinstance(callback, Link):
            return callback
    modules = [kind.__module__ for kind in type(trainer).__mro__]
    package = next(name for module in modules for name in PACKAGES if module.startswith(f"{name}."))
    link = _new_link(package)
    trainer.callbacks = [link, *trainer.callbacks]  # Lightning may be going through the old list
    return link


def _new_link(package: str) -> Link:
    return _link_class(package)(package)


@functools.cache
def _link_class(package: str) -> type[Link]:
    """A trainer takes only the callbacks of its own package."""
    return type("SchedulerLink", (Link, importlib.import_module(package).Callback), {})
