"""The callback that serves a `Scheduler`'s run under Transformers, from its hooks' arguments."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ....errors import ScheduleError
from ..base import run_of
from ..runs import Run
from ..trainers import hold_early_stopping
from .host import Host
from .training import Training, training_of


def unwrapped(scheduler: object) -> Any:
    """Accelerate and DeepSpeed wrap a trainer's scheduler."""
    return getattr(scheduler, "scheduler", scheduler)


class Link(TrainerCallback):
    """It does nothing for a scheduler that has no run.

    Attributes:
        metric: The one for the plateaus, in place of the trainer's own choice.
        host: What no hook is given: the trainer's other callbacks. It may be missing.
    """

    metric: str | None = None
    host: Host | None = None
    _training: Training | None = None

    def serve(self, args: TrainingArguments, state: TrainerState, run: Run, data: Any) -> None:
        """Begin, unless this link or another has."""
        training = training_of(run)
        if training is None or training.state is not state:  # each `train` has a new state
            training = self._training = Training(run, args, state, data)
        training.named = training.named or self.metric

    def _serve(
        self, args: TrainingArguments, state: TrainerState, given: Mapping[str, Any]
    ) -> None:
        if (run := run_of(unwrapped(given["lr_scheduler"]))) is not None:
            self.serve(args, state, run, given["train_dataloader"])

    def _acting(self, state: TrainerState) -> Training | None:
        training = self._training
        return training if training is not None and training.state is state else None

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: Any
    ) -> None:
        self._serve(args, state, given)

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: Any
    ) -> None:
        if training := self._acting(state):
            training.close_step()
            if self.host is not None and not self.host.runs_users_code():
                training.refuse_if_unfed()

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: Any
    ) -> None:
        self._serve(args, state, given)  # `finish` gives a plain scheduler a run
        if training := self._acting(state):
            training.stop_if_ended(control)
            if self.host is not None and (status := training.run.controller.status()):
                self.host.show(status)

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: Any
    ) -> None:
        if training := self._acting(state):
            training.log(given["logs"], control)

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: Any
    ) -> None:
        if training := self._acting(state):
            training.evaluate(given["metrics"])
            self.hold(state)

    def hold(self, state: TrainerState) -> None:
        """Keep early stopping, which is called after this link, from cutting a cooldown off."""
        if (training := self._acting(state)) is None:
            return
        running = training.run.rates.running
        may_cool = running.cooling or any(tracker.ending for tracker in running.trackers)
        if self.host is not None:
            hold_early_stopping(training.run, self.host.stoppers(), self.host.counter)
        elif may_cool and "EarlyStoppingCallback" in (state.stateful_callbacks or ()):
            raise ScheduleError(
                "early stopping could cut the cooldown off, as the trainer was not found. Use "
                "attach(trainer, schedule), or remove the EarlyStoppingCallback.",
                function="StopCallback",
            )

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: Any
    ) -> None:
        if training := self._acting(state):
            self._training = None
            training.end()


def connect(host: Host) -> list[Link]:
    """A trainer's links, which come before early stopping. One is added if there is none."""
    links = [each for each in host.callbacks if isinstance(each, Link)] or [Link()]
    host.put_before_early_stopping(links)
    for link in links:
        link.host = host
    return links


def connect_late(host: Host, run: Run) -> None:
    """Connect to a trainer that is past its `on_train_begin`, or in it."""
    args, state, data = host.under_way()
    for link in connect(host):
        link.serve(args, state, run, data)
        if run.rates.running.cooling:
            link.hold(state)
