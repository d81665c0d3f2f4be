"""`Outcome`: what `train` and `finish` return."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from ...._core.changes import Change


@dataclass(frozen=True)
class Outcome:
    """How a call of `train` or `finish` ended.

    Args:
        output: The run's folder.
        step: The last update made, counted from 0.
        updates: How many updates this call made.
        scores: Each evaluation's step and score.
        signal: The signal that stopped the run early, or `None` if it finished.
        changes: Each change that steered it, with its step.
        to_beat: The score of the pipeline that it began from, on this run's dev set.
        runs: With seeds, each run's outcome. `scores` then has the best of each.
    """

    output: Path
    step: int
    updates: int
    scores: list[tuple[int, float]]
    signal: int | None
    changes: list[Change] = field(default_factory=list)
    to_beat: float | None = None
    runs: list[Outcome] = field(default_factory=list)

    @property
    def best(self) -> tuple[int, float]:
        """The step and the score of `model-best`."""
        return max(self.scores, key=lambda result: (result[1], result[0]))
