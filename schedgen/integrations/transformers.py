"""For Transformers' `Trainer`, which already steps a scheduler once an update."""

from __future__ import annotations

from typing import Any

from transformers import TrainerCallback

from ._metrics import report

__all__ = ["PlateauCallback"]


class PlateauCallback(TrainerCallback):
    """Report `metric` from each evaluation to the plateaus of the trainer's `Scheduler`."""

    def __init__(self, metric: str = "eval_loss") -> None:
        self.metric = metric if metric.startswith("eval_") else f"eval_{metric}"
        self._heard_at: int | None = None  # None outside training
        self._unmatched: dict[str, Any] = {}

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._heard_at = state.global_step

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._heard_at, self._unmatched = None, {}

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # Once a step: with `eval_on_start` a resumed run would hear its checkpoint's score again.
        if self._heard_at in (None, state.global_step):
            return
        # With several evaluation sets this runs once for each, and the metric is in one of them.
        self._unmatched |= kwargs["metrics"]
        if self.metric in self._unmatched:
            report([kwargs["lr_scheduler"]], self.metric, self._unmatched)
            self._heard_at, self._unmatched = state.global_step, {}

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._unmatched:  # no set had it, and `report` says so
            report([kwargs["lr_scheduler"]], self.metric, self._unmatched)
