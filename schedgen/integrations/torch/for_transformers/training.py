"""One call of `Trainer.train`, as one scheduler's run sees it."""

from __future__ import annotations

import math
import warnings
import weakref
from collections.abc import Mapping
from typing import Any

from transformers import TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_utils import has_length

from ...._core.run_lengths import RunLength
from ....errors import ScheduleError
from ..runs import Run
from ..trainers import not_logged, unfed

_UNFED = 1000  # updates without evaluations, after which a plateau with no metric is reported
_EVALUATE = "Set eval_strategy to 'steps' or 'epoch'."
_trainings: weakref.WeakKeyDictionary[Run, weakref.ref[Training]] = weakref.WeakKeyDictionary()
"""What serves each run. A trainer may have several links, and only the first acts."""


def training_of(run: Run) -> Training | None:
    found = _trainings.get(run)
    return None if found is None else found()


class _TrainerRun(RunLength):
    def epochs(self, count: float) -> float:
        if self.steps_per_epoch is None:
            raise ScheduleError(
                "counts epochs, but the training data has no length. Give a number of steps, or a "
                'percentage such as "10%".'
            )
        return super().epochs(count)


class Training:
    """A run during one call of `Trainer.train`.

    Attributes:
        named: The metric that a `PlateauCallback` has named.
    """

    def __init__(self, run: Run, args: TrainingArguments, state: TrainerState, data: Any) -> None:
        self.run = run
        self.args = args
        self.state = state
        self.named: str | None = None
        self._first_step = state.global_step
        self._is_due = False  # the trainer itself evaluates at this step
        self._unused: dict[str, float] = {}  # this step's metrics, until the one to follow comes
        epoch = None
        if has_length(data):
            epoch = max(math.ceil(len(data) / args.gradient_accumulation_steps), 1)
        run.metrics.trainer_step = lambda: state.global_step
        run.adopt(_TrainerRun(state.max_steps, epoch))
        if not state.global_step:
            run.metrics.resume(None)  # the steps of an earlier `train` come again
        _trainings[run] = weakref.ref(self)

    @property
    def _mode(self) -> str:
        return "max" if self.args.greater_is_better else "min"

    @property
    def _name(self) -> str:
        name = self.named or self.args.metric_for_best_model or "loss"
        return name if name.startswith("eval_") else f"eval_{name}"

    @property
    def _suits_plateaus(self) -> bool:
        trackers = self.run.rates.running.trackers
        return bool(self.named) or all(tracker.mode == self._mode for tracker in trackers)

    @property
    def _lacks_metric(self) -> bool:
        """Whether it has plateaus, and nothing has ever reported to them."""
        trackers = self.run.rates.running.trackers
        has_metric = self.run.metrics.has_any or any(each.has_metric for each in trackers)
        return bool(trackers) and not has_metric

    def refuse_if_unfed(self) -> None:
        """For a trainer that runs no code of the user's which could report a metric."""
        if self._lacks_metric and self.args.eval_strategy == "no":
            raise unfed(_EVALUATE)
        if self._lacks_metric and not self._suits_plateaus:
            raise self._wrong_mode()

    def _wrong_mode(self) -> ScheduleError:
        return ScheduleError(
            f"the plateaus would receive {self._name!r}, for which they need mode={self._mode!r}. "
            "Set that mode, or metric_for_best_model, or give the trainer a PlateauCallback with "
            "your metric.",
            function="Scheduler",
        )

    def log(self, logs: Mapping[str, object], control: TrainerControl) -> None:
        """An evaluation is logged before `should_evaluate` is cleared."""
        self._is_due |= control.should_evaluate
        if "loss" in logs:
            self.run.record(epoch=self.state.epoch, losses={"loss": logs["loss"]})

    def evaluate(self, metrics: Mapping[str, float]) -> None:
        """It is called once for each evaluation set, and the metric is in one of them."""
        if self.state.global_step == self._first_step:  # `eval_on_start` judges no update
            return
        self._unused |= metrics
        if self._name in self._unused and self._suits_plateaus:
            scores = self._unused
            self._unused = {}
            if not self.named:
                self.run.controller.mode = self.run.controller.mode or self._mode
            self.run.report(scores[self._name], scores, self._name)

    def close_step(self) -> None:
        """By now the user's own code has had its turn to report."""
        scores = self._unused
        was_due = self._is_due
        self._unused = {}
        self._is_due = False
        if scores and was_due and self._lacks_metric:
            raise self._wrong_mode() if self._name in scores else not_logged(self._name, scores)
        if scores and not self.run.metrics.is_reported:
            self.run.report(None, scores)
        is_late = self.state.global_step == self._first_step + _UNFED
        if is_late and self._lacks_metric and self.args.eval_strategy == "no":
            warnings.warn(str(unfed(_EVALUATE)), stacklevel=2)

    def stop_if_ended(self, control: TrainerControl) -> None:
        if self.run.ends_trainer:
            control.should_training_stop = True
            control.should_evaluate |= self.args.eval_strategy == "steps"  # "epoch" does by itself
            control.should_save |= self.args.save_strategy == "steps"

    def end(self) -> None:
        """The trainer counts the updates that mixed precision skips, and the run does not."""
        try:
            self.close_step()
        finally:
            self.run.release(is_complete=self.state.global_step >= self.state.max_steps)
        if self._lacks_metric and self.args.eval_strategy == "no":
            raise unfed(_EVALUATE)
