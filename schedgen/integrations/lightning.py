"""For Lightning, which by default steps a scheduler once an epoch."""

from __future__ import annotations

import math
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from .torch import Scheduler
from .torch.trainers import Reporter, Stopper

__all__ = ["PlateauCallback", "StopCallback", "per_update"]


def per_update(scheduler: Scheduler) -> Any:
    """What `configure_optimizers` returns for the scheduler to advance once an update.

    Args:
        scheduler: A `Scheduler` on the module's optimizer. With several optimizers Lightning
            leaves the steps to you: call `self.lr_schedulers().step()` after them.
    """
    if len(getattr(scheduler, "_optimizers", ())) > 1:
        return scheduler._optimizers, [scheduler]
    return {
        "optimizer": scheduler.optimizer,
        "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
    }


class PlateauCallback(Reporter, Callback):
    """Report a logged metric to the plateaus of the trainer's `Scheduler`s.

    It reports after each validation. If there is no validation, or the metric is ready only when
    a training epoch ends, it reports then.

    Args:
        metric: The name given to `self.log`.
    """

    _by_epoch = False
    _reported_at = -1  # the global step of the last report

    def __init__(self, metric: str) -> None:
        self.metric = metric

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._by_epoch = False

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            if self.metric not in trainer.callback_metrics and math.isfinite(
                trainer.num_training_batches
            ):
                self._by_epoch = True  # later validations would find the previous epoch's value
            if not self._by_epoch:
                self._report_once(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._by_epoch or not trainer.enable_validation:
            self._report_once(trainer)

    def _report_once(self, trainer: Trainer) -> None:
        # A run resumed in mid-epoch repeats its checkpoint's validation.
        if trainer.global_step != self._reported_at:
            schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
            self._report(schedulers, trainer.callback_metrics)
            self._reported_at = trainer.global_step

    def state_dict(self) -> dict[str, Any]:
        return {"heard_at": self._reported_at}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._reported_at = state_dict["heard_at"]


class StopCallback(Stopper, Callback):
    """End the run when a `Scheduler` has finished, and show the time left in the progress bar.

    `EarlyStopping` is held off during a cooldown.
    """

    _status = ""

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *rest: Any) -> None:
        for scheduler in self._ours(config.scheduler for config in trainer.lr_scheduler_configs):
            if scheduler._running.cooling:
                self._hold_early_stopping(trainer.early_stopping_callbacks, "wait_count")
            if (status := scheduler._status()) != self._status:
                self._status = trainer.progress_bar_metrics["schedule"] = status
            trainer.should_stop |= scheduler.finished
