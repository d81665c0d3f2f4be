"""Reporting Lightning's evaluations to a run, and holding early stopping off for its cooldown.

An evaluation is a validation or the end of a training epoch. Lightning keeps a logged value for
ever, so one counts only if it has been logged anew.
"""

from __future__ import annotations

from typing import Any

from torch import Tensor

from ..runs import Run
from ..trainers import hold_early_stopping, not_logged, unfed


def monitored(trainer: Any, named: str | None, mode: str | None) -> tuple[str | None, str | None]:
    """The metric to follow, and its mode if that is known. `mode` is that of the plateaus."""
    watching = [*trainer.early_stopping_callbacks, *trainer.checkpoint_callbacks]
    modes = {each.monitor: each.mode for each in watching if getattr(each, "monitor", None)}
    suitable = [name for name in modes if mode in (None, modes[name])]
    name = named or next(iter(suitable), None)
    if name is None and mode is None:
        return "val_loss", "min"  # for the history alone
    return name, mode or modes.get(name)


class Evaluations:
    """One run's evaluations, for one `fit`.

    Args:
        run: It gets them.
        trainer: Lightning's.
        name: The logged metric, if there is one to report.
        is_strict: Whether a plateau that gets no metric is an error.
    """

    def __init__(self, run: Run, trainer: Any, name: str | None, is_strict: bool) -> None:
        self._run = run
        self._trainer = trainer
        self._name = name
        self._is_strict = is_strict
        self._last: Tensor | None = trainer.callback_metrics.get(name)
        self._passed: set[str] = set()  # the kinds of evaluation at which a metric was due
        self._is_open = False  # an epoch has ended, and the module may yet log its metric
        self._has_put_off_stopping = False

    def validated(self) -> None:
        self._note("validation")
        metrics = self._trainer.callback_metrics
        is_of_one_batch = f"{self._name}_step" in metrics  # its mean comes at the epoch's end
        if not is_of_one_batch:
            self._report()
        if self._run.metrics.is_reported or self._run.rates.running.cooling:
            self._hold()
        else:
            self._run.report(None, metrics)

    def epoch_ended(self) -> None:
        """The module's own hook runs after this, and early stopping and the savers after that."""
        self._note("epoch")
        self._is_open = not self._report()
        trainer = self._trainer
        running = self._run.rates.running
        is_reported = self._run.metrics.is_reported
        if running.cooling or not self._is_open or (is_reported and not trainer.enable_validation):
            self._hold()
        elif not is_reported and any(tracker.ending for tracker in running.listening()):
            self._put_off_stopping()

    def _put_off_stopping(self) -> None:
        """Early stopping must not act on a metric that a `cooldown_on_plateau` has yet to get."""
        trainer = self._trainer
        if trainer.check_val_every_n_epoch != 1 or trainer.val_check_interval != 1:
            return  # then it checks after validations, and not now
        for stopper in trainer.early_stopping_callbacks:
            if stopper.wait_count + 1 >= stopper.patience:
                stopper.wait_count = stopper.patience - 2
                self._has_put_off_stopping = True

    def catch_up(self) -> bool:
        """Report what the module has logged at an epoch's end. Returns whether that changed it."""
        has_reported = self._is_open and self._report()
        if has_reported:
            self._is_open = False
        if self._has_put_off_stopping and self._run.metrics.is_reported:
            self._has_put_off_stopping = False
            self._hold()
            return True
        return has_reported

    def close(self) -> None:
        """By the next batch, all the code that might report a metric has run."""
        self.catch_up()
        self._is_open = False

    def require_metric(self) -> None:
        """Raise if a plateau has had no metric, though each chance to give it one has passed."""
        trainer = self._trainer
        run = self._run
        if not self._passed or not self._is_strict or run.metrics.has_any:
            return
        due = {"validation"} if trainer.enable_validation else {"epoch"}
        if trainer.num_training_batches < float("inf"):
            due.add("epoch")
        if not due <= self._passed:
            return
        if self._name is not None:
            raise not_logged(self._name, trainer.callback_metrics)
        mode = run.controller.mode
        raise unfed(
            f"No early stopping or checkpoint monitors a metric with its mode={mode!r}. "
            'Add "monitor": "NAME" to what configure_optimizers returns, or give the Trainer a '
            'PlateauCallback("NAME"). If the first metric comes later, add "strict": False.'
        )

    def _note(self, kind: str) -> None:
        """A resume may repeat an evaluation whose metric is in the saved state."""
        running = self._run.rates.running
        is_wanted = running.trackers and (self._name is not None or running.listening())
        if is_wanted and not self._run.metrics.is_reported:
            self._passed.add(kind)

    def _report(self) -> bool:
        metrics = self._trainer.callback_metrics
        value = metrics.get(self._name)
        if value is None or _is_same_log(value, self._last):
            return False
        self._last = value
        self._run.report(value, metrics, self._name)
        return True

    def _hold(self) -> None:
        stoppers = [(each, each.patience) for each in self._trainer.early_stopping_callbacks]
        hold_early_stopping(self._run, stoppers, "wait_count")


def _is_same_log(value: object, last: object) -> bool:
    """Each read may give another view of a logged value, but each log has memory of its own."""
    if isinstance(value, Tensor) and isinstance(last, Tensor):
        return value.device == last.device and value.data_ptr() == last.data_ptr()
    return value is last
