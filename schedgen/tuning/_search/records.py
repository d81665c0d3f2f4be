"""A trial as a study stores it."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ..jobs import Settings


@dataclass(frozen=True)
class Record:
    number: int
    settings: Settings  # empty for the baseline
    score: float | None = None  # the best of its evaluations
    problem: str | None = None
    steps: int | None = None  # the last step that it made
    seconds: float | None = None
    startup: float | None = None  # the part of `seconds` before the first update
    stopped: bool = False  # before its end, to save time
    last_score: float | None = None

    @property
    def outcome(self) -> float | None:
        """The score, minus infinity if it failed, and `None` while it runs."""
        return -math.inf if self.problem else self.score


def baseline_of(records: list[Record]) -> Record | None:
    return next((record for record in records if not record.settings), None)
