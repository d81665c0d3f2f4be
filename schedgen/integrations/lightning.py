"""For Lightning, which by default steps a scheduler once an epoch."""

from __future__ import annotations

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from ._metrics import report
from .torch import Scheduler

__all__ = ["PlateauCallback", "per_update"]


def per_update(scheduler: Scheduler) -> Any:
    """What `configure_optimizers` returns for the scheduler to advance once an update."""
    return {
        "optimizer": scheduler.optimizer,
        "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
    }


class PlateauCallback(Callback):
    """Report the logged `metric` after each validation to the trainer's `Scheduler`s."""

    def __init__(self, metric: str) -> None:
        self.metric = metric
        self._heard_at = -1

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Once an update: a run resumed in mid-epoch repeats its checkpoint's validation.
        fresh = trainer.global_step != self._heard_at
        if fresh and trainer.state.fn == "fit" and not trainer.sanity_checking:
            schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
            report(schedulers, self.metric, trainer.callback_metrics)
            self._heard_at = trainer.global_step

    def state_dict(self) -> dict[str, Any]:
        return {"heard_at": self._heard_at}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._heard_at = state_dict["heard_at"]
