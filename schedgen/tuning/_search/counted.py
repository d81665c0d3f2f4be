"""A search of the rate alone, with a given number of full runs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from ...errors import ScheduleError
from ..jobs import Job, Progress, Settings
from . import processes
from .candidates import SHAPES, Candidate, plan, significant
from .records import Record, baseline_of
from .sampling import Range, proposals


class CountedSearch:
    """Implements `search.Strategy`."""

    deadline = math.inf

    def __init__(self, job: Job, trials: int) -> None:
        self._job, self._trials = job, trials
        self.own: dict[str, float] = {}
        self.identity = {"version": 1, "config": job.fingerprint()}

    def survey(self, report: Progress) -> dict[str, Any]:
        found: dict[str, Any] = processes.run("find_peak", self._job, partial(report, "range test"))
        if found["total_steps"] is None:
            raise ScheduleError(
                "the run has no length for a decay to end with. Set training.max_steps or "
                "max_epochs, or give a --budget."
            )
        return found

    def begin(self, survey: dict[str, Any]) -> None:
        self._survey = survey

    def choose(self, records: list[Record]) -> Settings | None:
        if baseline_of(records) is None:
            return {}
        tried = [(Candidate(**r.settings), r.outcome) for r in records if r.settings]
        if len(tried) >= self._trials:
            return None
        return asdict(plan(self._survey["peak"], tried, self._trials) or _sampled(records))

    def values(self, settings: Settings, total_steps: int | str = "100%") -> dict[str, Any]:
        return self._job.values_for({"rate": Candidate(**settings).block(total_steps)})

    def train(self, settings: Settings, records: list[Record], report: Any) -> dict[str, Any]:
        job = self._job.changed(self.values(settings)) if settings else self._job
        return {"score": processes.run("train", job, report)["score"]}

    def best(self, records: Sequence[Record]) -> Record | None:
        scored = sorted((r for r in records if r.score is not None), key=lambda r: bool(r.settings))
        best = max(scored, key=lambda r: r.score or 0.0, default=None)  # the baseline wins a tie
        return best if best and best.settings else None

    def texts(self, records: Sequence[Record]) -> list[str]:
        """Earlier releases wrote the survey's `total_steps` in place of "100%"."""
        return [
            self._job.text_with(self.values(record.settings, total_steps))
            for record in records
            for total_steps in ("100%", self._survey["total_steps"])
            if record.settings
        ]


def _sampled(records: list[Record]) -> Candidate:
    tried = [(r.settings, r.outcome) for r in records if r.settings]
    scored = [(settings, -math.inf if score is None else score) for settings, score in tried]
    centre = max(scored, key=lambda pair: pair[1])[0]["peak"]
    space: dict[str, Range | Sequence[str]] = {
        "shape": list(SHAPES),
        "peak": Range(centre / 4, centre * 4),
        "warmup": Range(0.01, 0.4),
    }
    found = next(proposals(space, scored))
    return Candidate(found["shape"], significant(found["peak"]), round(found["warmup"], 2))
