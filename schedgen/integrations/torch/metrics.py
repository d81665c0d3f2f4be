"""The metrics of a `Scheduler`'s run, from the user's own code and from a trainer."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..._core import steering
from ..._core.trackers import Tracker
from .rates import Rates


@dataclass(frozen=True)
class _Report:
    """A trainer's metric, and how things stood before it."""

    metric: float
    trackers: dict[Tracker, dict[str, Any]]
    changes: dict[str, int]  # how many each schedule had


class Metrics:
    """Each evaluation counts once. The user's metric replaces the trainer's of the same step.

    Attributes:
        trainer_step: Gives the trainer's own step, where there is a trainer. Its link sets this.
        reported_at: That step at the last metric from either. It is part of the saved state.
        has_any: Whether one has come from either since the scheduler was built.
    """

    def __init__(self, rates: Rates, record: Callable[..., None]) -> None:
        self._rates = rates
        self._record = record
        self.trainer_step: Callable[[], int] | None = None
        self.reported_at: int | None = None
        self.has_any = False
        self._users_at: int | None = None
        self._report: _Report | None = None

    @property
    def is_reported(self) -> bool:
        """Whether the trainer's current step has had its metric."""
        return self.trainer_step is not None and self.trainer_step() == self.reported_at

    def observe(self, metric: float) -> None:
        """Take a metric from the user's own code."""
        if self.is_reported and self._users_at != self.reported_at:
            self._users_at = self.reported_at
            report = self._report
            if report is None or report.metric == metric:  # with none, a checkpoint has it
                return
            self._take_back(report)
        self._count(metric, {})
        self._users_at = self.reported_at

    def report(self, metric: float, scores: Mapping[str, object]) -> None:
        """Take a trainer's evaluation, unless this step has had its metric."""
        if not self.is_reported:
            running = self._rates.running
            trackers = {tracker: tracker.dump() for tracker in running.trackers}
            changes = {name: len(each.changes) for name, each in running.schedules.items()}
            self._report = _Report(metric, trackers, changes)
            self._count(metric, scores)

    def resume(self, reported_at: int | None) -> None:
        self.reported_at = reported_at
        self._users_at = None
        self._report = None

    def _count(self, metric: float, scores: Mapping[str, object]) -> None:
        self._record(score=metric, scores=scores)
        self._rates.running.observe(metric)
        self.reported_at = None if self.trainer_step is None else self.trainer_step()
        self.has_any = True

    def _take_back(self, report: _Report) -> None:
        for tracker, progress in report.trackers.items():
            tracker.restore(tracker.read(progress))
        for name, schedule in self._rates.running.schedules.items():
            later = schedule.changes[report.changes[name] :]
            stalls = [change for change in later if change.get("by") == "stall"]
            if stalls:
                steering.undo(schedule, stalls.__contains__)
