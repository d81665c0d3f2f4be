"""Handing a trainer's metrics to its `Scheduler`s."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ..errors import ScheduleError
from .torch import Scheduler


def report(schedulers: Iterable[Any], name: str, metrics: Mapping[str, Any]) -> None:
    unwrapped = [getattr(each, "scheduler", each) for each in schedulers]  # Accelerate's wrapper
    ours = [each for each in unwrapped if isinstance(each, Scheduler)]
    if not ours:
        raise ScheduleError(
            "the trainer has no schedgen Scheduler to report to.", function="PlateauCallback"
        )
    if name not in metrics:
        raise ScheduleError(
            f"metric={name!r} was not logged. On offer: {', '.join(metrics)}.",
            function="PlateauCallback",
        )
    for scheduler in ours:
        scheduler.observe(metrics[name])
