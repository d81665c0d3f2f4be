"""The bookkeeping of a plateau: the only thing in a schedule, but its position, that changes."""

from __future__ import annotations

import math
import weakref
from dataclasses import dataclass, field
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


@dataclass(eq=False)
class Tracker:
    """Counts the observations that fail to improve, and tells its readers of each reduction."""

    mode: str
    patience: int
    atol: float
    rtol: float
    cooldown: int
    average: int
    progress: Progress = field(default_factory=Progress)
    readers: weakref.WeakSet[Reader] = field(default_factory=weakref.WeakSet)

    def observe(self, metric: float) -> None:
        """An observation with a NaN in it is a miss."""
        seen = self.progress
        seen.pending.append(None if math.isnan(metric) else metric)
        if len(seen.pending) < self.average:
            return
        mean = math.fsum(math.nan if v is None else v / len(seen.pending) for v in seen.pending)
        seen.pending = []
        improved = self._beats(mean, seen.best)
        if improved:
            seen.best = mean
        if seen.cooling:
            seen.cooling -= 1
            return
        seen.misses = 0 if improved else seen.misses + 1
        if seen.misses >= self.patience:
            self.restore(Progress(seen.cuts + 1, seen.best, cooling=self.cooldown))

    def restore(self, progress: Progress) -> None:
        self.progress = progress
        for watcher in self.readers:
            watcher.forget()

    def _beats(self, metric: float, best: float | None) -> bool:
        if best is None:
            return not math.isnan(metric)
        margin = self.atol + self.rtol * abs(best)
        return metric < best - margin if self.mode == "min" else metric > best + margin
