"""The bookkeeping of plateaus, which count the metrics that a schedule is given."""

from __future__ import annotations

import contextlib
import math
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol


class Reader(Protocol):
    def forget(self) -> None: ...


@dataclass
class Progress:
    """What a plateau has seen. These fields are part of the saved state."""

    cuts: int = 0
    best: float | None = None
    misses: int = 0
    cooling: int = 0
    pending: list[float | None] = field(default_factory=list)  # `None` for one that is not finite


@dataclass
class GreedyProgress(Progress):
    """Here `cuts` counts those that ended at the floor, and `pending` is the moving window."""

    gains: int = 0
    level: float = 1.0  # the factor on the schedule


@dataclass(eq=False)
class Tracker:
    """Counts the observations that fail to improve, and tells its readers of each reduction."""

    mode: str
    patience: int
    atol: float
    rtol: float
    cooldown: int
    average: int
    ending: tuple[float, float, str] | None = None  # `cooldown_on_plateau`'s fraction, end, shape
    shows_end: bool = False
    progress: Progress = field(default_factory=Progress)
    readers: weakref.WeakSet[Reader] = field(default_factory=weakref.WeakSet)
    copied_by: Callable[[], object] | None = None  # the last `Scheduler` or `Binding` to copy it

    def observe(self, metric: float) -> bool:
        """Whether this is a stall. An observation with a NaN in it is a miss."""
        seen = self.progress
        seen.pending.append(None if math.isnan(metric) else metric)
        if len(seen.pending) < self.average:
            return False
        mean, seen.pending = _mean(seen.pending), []
        if seen.cooling:
            seen.cooling -= 1
            seen.best = mean if self._beats(mean, seen.best) else seen.best
            return False
        self._count(mean)
        if stalled := seen.misses >= self.patience:
            self.restore(Progress(seen.cuts + 1, seen.best, cooling=self.cooldown))
        return stalled

    @contextlib.contextmanager
    def showing_end(self) -> Iterator[None]:
        """Have its curve give the end of its cooldown, to find that of the schedule around it."""
        self.shows_end = True
        try:
            yield
        finally:
            self.shows_end = False

    def restore(self, progress: Progress) -> None:
        self.progress = progress
        for watcher in self.readers:
            watcher.forget()

    def _count(self, metric: float) -> bool:
        seen = self.progress
        if improved := self._beats(metric, seen.best):
            seen.best = metric
        seen.misses = 0 if improved else seen.misses + 1
        return improved

    def _beats(self, metric: float, best: float | None) -> bool:
        if best is None:
            return not math.isnan(metric)
        margin = self.atol + self.rtol * abs(best)
        return metric < best - margin if self.mode == "min" else metric > best + margin


@dataclass(eq=False)
class GreedyTracker(Tracker):
    """Also counts the improvements in a row. `average` is the length of a moving window."""

    progress: GreedyProgress = field(default_factory=GreedyProgress)
    factor: float = 1.0
    warmup: int = 0
    floor: float = 0.0
    ceiling: float = math.inf
    min_change: float = 0.0
    reset_after: float = math.inf
    base: float = 1.0  # the schedule's own value at the step that is being observed

    def observe(self, metric: float) -> bool:
        seen = self.progress
        if not math.isnan(metric):
            seen.pending = [*seen.pending, metric][-self.average :]
            metric = _mean(seen.pending)
        if seen.cooling:
            seen.cooling -= 1
            return False
        seen.gains = seen.gains + 1 if self._count(metric) else 0
        value = self.base * seen.level
        if seen.gains >= self.patience:
            level = self._level(min(value / self.factor, self.ceiling) - value, 1)
            self.restore(replace(seen, level=level, cuts=0, gains=0, cooling=self.warmup))
        elif seen.misses >= self.patience:
            level = self._level(value - max(value * self.factor, self.floor), -1)
            cuts = seen.cuts + (self.base * level <= self.floor * (1 + 1e-9))
            kept = replace(seen, level=level, cuts=cuts, misses=0)
            begun = GreedyProgress() if cuts >= self.reset_after else kept
            self.restore(replace(begun, cooling=self.cooldown))
        return False

    def _level(self, distance: float, sign: int) -> float:
        moves = distance > self.min_change and self.base > 0
        return self.progress.level + (sign * distance / self.base if moves else 0)


def _mean(values: list[float | None]) -> float:
    return math.fsum(math.nan if value is None else value / len(values) for value in values)
