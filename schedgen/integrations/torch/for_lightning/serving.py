"""One `fit`, as one scheduler's run sees it."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from ...._core.cursor import needs
from ...._core.run_lengths import OPEN, Resized
from ....errors import ScheduleError
from ..runs import Run
from . import endings
from .evaluations import Evaluations, monitored
from .lengths import LightningRun


class Served:
    """Building this fits the run to the trainer's, and begins it.

    Args:
        run: The scheduler's.
        trainer: Lightning's.
        config: Its entry for the scheduler, whose interval is settled.
        monitor: The metric that the user has named, if any.
    """

    def __init__(self, run: Run, trainer: Any, config: Any, monitor: str | None) -> None:
        self.run = run
        self._trainer = trainer
        self._config = config
        self._is_manual = not trainer.lightning_module.automatic_optimization
        self._needs = [needs(schedule) for schedule in run.rates.written.values()]
        self._before: tuple[int, int] | None = None  # the last batch's steps and updates
        self._losses: list[Any] = []  # of the batches of one update
        run.metrics.trainer_step = self._trainer_step
        self._adopt()
        try:
            endings.refuse_held_endings(run, trainer, config)
        except ScheduleError:
            run.release()
            raise
        endings.guard_finish(run.rates, trainer, config)
        name, run.controller.mode = monitored(trainer, monitor, run.controller.mode)
        if config.reduce_on_plateau:  # Lightning itself passes the metric to `step`
            self.evaluations = Evaluations(run, trainer, None, is_strict=False)
        else:
            self.evaluations = Evaluations(run, trainer, name, config.strict)

    def _trainer_step(self) -> int:
        """Under manual optimization, `global_step` need not move at all."""
        trainer = self._trainer
        return int(trainer.fit_loop.total_batch_idx + 1 if self._is_manual else trainer.global_step)

    def _adopt(self) -> None:
        run = self.run
        trainer = self._trainer
        length = LightningRun.of(trainer, self._config)
        budget = None
        if any(each.total for each in self._needs) and not (
            run.options.steps or run.options.budget
        ):
            budget = endings.time_limit(trainer)
        if budget is not None:
            run.clock.began = time.monotonic()  # as the timer does
        try:
            run.adopt(length, budget)
        except ScheduleError:
            if not trainer.fast_dev_run:  # which hides the run's real length
                raise
            run.adopt(Resized(OPEN, length))

    @property
    def has_trained(self) -> bool:
        return self._before is not None

    def begin_batch(self) -> None:
        self.evaluations.close()
        self.evaluations.require_metric()
        now = self.run.rates.last_epoch, self._trainer.global_step
        if self._is_manual and self._before is not None:
            self._require_one_step(now[0] - self._before[0], now[1] - self._before[1])
        self._before = now

    def _require_one_step(self, steps: int, updates: int) -> None:
        """Lengths were fitted to one step for each batch, and `max_steps` to one update."""
        run = self.run
        max_steps = self._trainer.max_steps
        uses_total = any(each.total for each in self._needs) and run.steps and not run.options.steps
        uses_epochs = any(each.epochs for each in self._needs) and not run.options.steps_per_epoch
        if steps != 1 and (uses_total or uses_epochs):
            problem = f"the last batch called step() {steps} times"
        elif uses_total and updates != 1 and max_steps > 0:
            problem = f"max_steps={max_steps} counts {updates} updates for the last batch"
        else:
            return
        raise ScheduleError(
            f"under manual optimization, lengths with a unit assume one step() for each batch, but "
            f"{problem}. Pass the number of calls in the run as steps=, and for lengths in epochs "
            "that in an epoch as steps_per_epoch=.",
            function="Scheduler",
        )

    def end_batch(self, outputs: Any) -> None:
        run = self.run
        trainer = self._trainer
        steps, updates = self._before or (run.rates.last_epoch, trainer.global_step)
        if run.rates.last_epoch == steps:  # a step has looked by itself
            run.look()
        if status := run.controller.status():
            trainer.progress_bar_metrics["schedule"] = status
        if run.folder is not None:
            self._record_loss(outputs, has_updated=trainer.global_step != updates)

    def _record_loss(self, outputs: Any, has_updated: bool) -> None:
        """Lightning has divided each batch's loss by `accumulate_grad_batches`."""
        trainer = self._trainer
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        if loss is not None:
            self._losses.append(loss.detach() if hasattr(loss, "detach") else loss)
        if not has_updated:
            return
        losses = self._losses
        self._losses = []
        if trainer.log_every_n_steps and trainer.global_step % trainer.log_every_n_steps == 0:
            mean = sum(losses) * trainer.accumulate_grad_batches / len(losses) if losses else None
            self.run.record(epoch=trainer.current_epoch, losses={"loss": mean})
