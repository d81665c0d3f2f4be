"""What a study stores: its survey and its trials. docs/formats.md gives the format."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..jobs import Outline, Settings


@dataclass(frozen=True)
class Survey:
    """What is found out before the first trial."""

    outline: Outline
    peak: float
    scales: dict[str, float]
    startup: float  # seconds
    seconds_per_step: float
    steps: int | None = None  # of a full run; `None` without a budget, for the config's own
    budget: float = 0  # the seconds that `steps` was chosen for
    outdated: list[int] = field(default_factory=list)  # trials that a smaller budget cut short

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> Survey:
        if "total_steps" in stored:  # version 1
            peak = stored["peak"]
            outline = Outline(stored["total_steps"], None, 1, False, peak, peak, None, [], [], {})
            return cls(outline, peak, {}, 0, 0)
        return cls(**{**stored, "outline": Outline(**stored["outline"])})

    @property
    def wanted_steps(self) -> int:
        """The steps of a full run, time allowing."""
        return self.outline.decay_steps or self.outline.steps or 0

    @property
    def is_shortened(self) -> bool:
        return self.steps is not None and self.steps < self.wanted_steps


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
    repeat: int = 0  # what was added to the config's seed

    @property
    def outcome(self) -> float | None:
        """The score, minus infinity if it failed, and `None` while it runs."""
        return -math.inf if self.problem else self.score

    @property
    def timed_out(self) -> bool:
        return (self.problem or "").startswith("timed out")


def baseline_of(records: Sequence[Record]) -> Record | None:
    return next((record for record in records if not record.settings and not record.repeat), None)
