"""For Lightning. A `Scheduler` adds the callback below to its trainer, which needs no wiring."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .._core.calls import curve_of, needs
from .._core.lengths import RunLength
from ..errors import ScheduleError
from .torch import Scheduler
from .torch.trainers import LightningRun, Link, calls_observe, connect, ours, unfed

try:
    from lightning.pytorch import Callback
except ImportError:  # the same code, published under another name
    from pytorch_lightning import Callback  # type: ignore[assignment]

if TYPE_CHECKING:
    from lightning.pytorch import LightningModule, Trainer
    from lightning.pytorch.utilities.types import LRSchedulerConfig

__all__ = ["PlateauCallback", "StopCallback", "per_update"]


def per_update(scheduler: Scheduler) -> Any:
    """What `configure_optimizers` can return to say that the scheduler counts updates.

    Args:
        scheduler: A `Scheduler` on the module's optimizer. With several optimizers Lightning
            leaves the steps to you: call `self.lr_schedulers().step()` after them.
    """
    if len(getattr(scheduler, "optimizers", ())) > 1:
        return scheduler.optimizers, [scheduler]
    return {
        "optimizer": scheduler.optimizer,
        "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
    }


class StopCallback(Link, Callback):
    """Connect the trainer's `Scheduler`s to it. They add this themselves where it is missing.

    It reports their metric, ends the run validated and saved when one has finished, and holds
    `EarlyStopping` off during a cooldown. Only the first of these in a trainer acts.
    """

    wait_count = "wait_count"

    def __init__(self) -> None:
        self._metrics: dict[Scheduler, str | None] = {}  # by the schedulers that it serves
        self._by_epoch = False  # whether a metric is ready only when a training epoch ends

    def _served(self, trainer: Trainer) -> list[Scheduler]:
        """Weight averaging swaps a scheduler out."""
        present = ours(config.scheduler for config in trainer.lr_scheduler_configs)
        return [scheduler for scheduler in present if scheduler in self._metrics]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        connect(trainer).begin(trainer)

    def begin(self, trainer: Any) -> None:
        given = self.configuring.f_locals if self.configuring else {}
        for config in trainer.lr_scheduler_configs:
            for scheduler in ours([config.scheduler]):
                if scheduler not in self._metrics:
                    self._adopt(trainer, config, scheduler, given)
        self.configuring = None
        self._stop_if_finished(trainer)

    def _adopt(
        self,
        trainer: Any,
        config: LRSchedulerConfig,
        scheduler: Scheduler,
        given: Mapping[str, Any],
    ) -> None:
        run, module = scheduler.run, trainer.lightning_module
        length: RunLength = LightningRun(trainer)
        package = type(module).lr_scheduler_step.__module__.partition(".")[0]
        overrides_step = package not in ("lightning", "pytorch_lightning")
        written = [each for each in given.get("lr_schedulers", ()) if isinstance(each, dict)]
        is_asked = any(each["scheduler"] is scheduler and "interval" in each for each in written)
        was_by_epoch = config.interval == "epoch" and module.automatic_optimization
        has_lengths = any(map(needs, run.written.values()))
        may_change = was_by_epoch and not config.reduce_on_plateau
        if may_change and (has_lengths or not (is_asked or _counts_epochs(scheduler, length))):
            config.interval = "step"
        if module.automatic_optimization and (config.interval == "epoch" or config.frequency > 1):
            steps = trainer.max_epochs if config.interval == "epoch" else length.limit()
            length = RunLength(math.ceil(steps / config.frequency) if steps and steps > 0 else None)
        timers = [getattr(callback, "_duration", None) for callback in trainer.callbacks]
        is_unlimited = trainer.max_steps < 0 and trainer.max_epochs < 0
        run.adopt(length, next(filter(None, timers), None) if is_unlimited else None)
        has_changed = was_by_epoch and config.interval == "step"
        if has_changed and scheduler.last_epoch < trainer.global_step:
            scheduler.seek(trainer.global_step)  # the saved run stepped it once an epoch
        if run.reported_at is None:
            run.reported_at = trainer.global_step
        name, mode = _monitored(
            trainer, config.monitor or given.get("monitor"), run.controller.mode
        )
        self._metrics[scheduler], run.controller.mode = name, run.controller.mode or mode
        is_manual = config.reduce_on_plateau or (overrides_step and config.monitor is None)
        is_named = any(isinstance(each, PlateauCallback) for each in trainer.callbacks)
        run.is_fed_by_user |= config.reduce_on_plateau or (
            not is_named and (is_manual or calls_observe([module, *trainer.callbacks]))
        )
        if run.wants_metrics and name is None and module.automatic_optimization:
            raise unfed('Add "monitor": "val_loss" to what configure_optimizers returns.')

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *rest: object
    ) -> None:
        for scheduler in self._served(trainer):
            run = scheduler.run
            if status := run.controller.status():
                trainer.progress_bar_metrics["schedule"] = status  # type: ignore[assignment]
            every = getattr(trainer, "log_every_n_steps", 0)
            is_logged = every and trainer.global_step % every == 0
            if run.folder and is_logged and not trainer.fit_loop._should_accumulate():
                loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
                run.record(epoch=trainer.current_epoch, losses={"loss": loss})
        self._stop_if_finished(trainer)

    def _stop_if_finished(self, trainer: Trainer) -> None:
        """Lightning validates a run that is told to stop, but only in an epoch that has one."""
        for run in (scheduler.run for scheduler in self._served(trainer)):
            is_last_update = run.running.position == run.steps and run.running.end is not None
            if run.ends_trainer or is_last_update:
                trainer.should_stop, trainer.check_val_every_n_epoch = True, None
                trainer.fit_loop.min_epochs = trainer.fit_loop.epoch_loop.min_steps = None

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        wanted = [self._metrics[each] for each in self._served(trainer) if each.run.wants_metrics]
        is_missing = any(name and name not in trainer.callback_metrics for name in wanted)
        # Later validations would find the previous epoch's value.
        self._by_epoch |= is_missing and math.isfinite(trainer.num_training_batches)
        if not self._by_epoch:
            self._report(trainer)
        self._hold(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._by_epoch or not trainer.enable_validation:
            self._report(trainer)
        self._hold(trainer)

    def _report(self, trainer: Trainer) -> None:
        for scheduler in self._served(trainer):
            name = self._metrics[scheduler]
            if name or not scheduler.run.wants_metrics:
                self.feed(scheduler, trainer.global_step, name or "", trainer.callback_metrics)

    def _hold(self, trainer: Trainer) -> None:
        stoppers = [(each, each.patience) for each in trainer.early_stopping_callbacks]
        for scheduler in self._served(trainer):
            self.hold(scheduler, stoppers)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        served = self._served(trainer)
        if any(scheduler.run.finished for scheduler in served):
            _save_final_model(trainer)
        for scheduler in self._metrics:
            scheduler.run.close(scheduler.run.finished)
            scheduler.run.has_begun = False
        self._metrics, self._by_epoch = {}, False


class PlateauCallback(StopCallback):
    """Name the logged metric that the plateaus of the trainer's `Scheduler`s follow.

    It is reported after each validation. If there is no validation, or the metric is ready only
    when a training epoch ends, it is reported then.

    Args:
        metric: The name given to `self.log`.
    """

    def __init__(self, metric: str) -> None:
        super().__init__()
        self.metric = metric


def link_to(trainer: Any) -> StopCallback:
    """It must act before early stopping and checkpoints do."""
    if not trainer.callbacks or not isinstance(trainer.callbacks[0], StopCallback):
        trainer.callbacks = [_Connection(), *trainer.callbacks]
    link: StopCallback = trainer.callbacks[0]
    return link


class _Connection(StopCallback):
    """A class of its own, as Lightning wants to tell its callbacks apart."""


def _monitored(
    trainer: Any, monitor: str | None, mode: str | None
) -> tuple[str | None, str | None]:
    """The metric to follow, and its mode if that is known."""
    named = [each.metric for each in trainer.callbacks if isinstance(each, PlateauCallback)]
    watching = [*trainer.early_stopping_callbacks, *trainer.checkpoint_callbacks]
    modes = {each.monitor: each.mode for each in watching if getattr(each, "monitor", None)}
    suitable = [name for name in modes if mode in (None, modes[name])]
    name = next(filter(None, [*named, monitor, *suitable]), None)
    if name is None and mode is None:
        return "val_loss", "min"  # for the history alone
    return name, modes.get(name)


def _counts_epochs(scheduler: Scheduler, length: RunLength) -> bool:
    """Whether lengths that are plain numbers are meant in epochs, as Lightning assumes."""
    running = scheduler.run.running
    rates = [running.schedules[name] for name in running.rates]
    try:
        updates, epoch = length.total(), length.epochs(1)
    except ScheduleError:
        return False
    epochs = math.ceil(updates / epoch)
    curves = [curve_of(rate) for rate in rates]
    turns = [point.t for curve in curves for point in curve.breaks() if point.kind != "restart"]
    extent = max([*turns, *(curve.length or 0 for curve in curves)])
    first = max(abs(rate.at(0)) for rate in rates)
    if epoch == 1 or (extent > epochs + 1 and (running.end or math.inf) >= updates / 2):
        return False
    if first and not extent:  # it has no length. One that epochs would hardly move counts updates
        moves = (abs(rate.at(step) - rate.at(0)) for rate in rates for step in (1, epochs))
        return any(curve.lazy for curve in curves) or max(moves) > first / 50
    if first and extent <= epochs + 1:
        return True
    raise ScheduleError(
        f"cannot tell whether the schedule's {extent:g} steps are updates or epochs, in a run of "
        f'{epochs} epochs and {updates:g} updates. Write lengths such as "3 epochs" or "10%". Or '
        'say which, with "interval": "step" or "epoch" in what configure_optimizers returns.',
        function="Scheduler",
    )


def _save_final_model(trainer: Any) -> None:
    """Lightning saves only at its own intervals, which the end of a run need not meet."""
    for saver in trainer.checkpoint_callbacks:
        if getattr(saver, "_last_global_step_saved", trainer.global_step) != trainer.global_step:
            candidates = saver._monitor_candidates(trainer)
            if not trainer.fast_dev_run and saver.monitor in (None, *candidates):
                saver._save_topk_checkpoint(trainer, candidates)
                saver._save_last_checkpoint(trainer, candidates)
