"""Metrics from a run under way, which must survive one that is not finite."""

from __future__ import annotations

import math
import numbers
import sys
import warnings
from typing import Any

from .._core.calls import curve_of
from .._core.running import ScheduleSet, read_metric
from .._core.trackers import Tracker


def read_score(metric: Any) -> float:
    """`read_metric`, but NaN for a number that is not finite."""
    if hasattr(metric, "shape") and math.prod(metric.shape) == 1:
        metric = metric.item()
    if isinstance(metric, numbers.Real) and not math.isfinite(metric):
        return math.nan
    return read_metric(metric)


def active_plateaus(running: ScheduleSet) -> list[Tracker]:
    """The plateaus that a metric would reach now."""
    found = [
        tracker
        for name, schedule in running.reactive.items()
        for tracker in curve_of(schedule).listening(float(running.step(name)))
    ]
    return list(dict.fromkeys(found))


def observe_score(running: ScheduleSet, score: float) -> None:
    """Report a score. NaN counts as no improvement, as it does for torch's `ReduceLROnPlateau`."""
    if math.isnan(score):
        warnings.warn("the metric is not finite. It counts as no improvement.", stacklevel=3)
    for tracker in active_plateaus(running):
        tracker.observe(_worst(tracker) if math.isnan(score) else score)


def _worst(tracker: Tracker) -> float:
    """A score that cannot improve on the best. It is finite, as all in a saved state must be."""
    worst = sys.float_info.max if tracker.mode == "min" else -sys.float_info.max
    if tracker.progress.best is None:
        tracker.progress.best = worst
    return worst
