"""A search that ends within a given time."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from ..._core import arguments as check
from ...errors import ScheduleError
from ..jobs import Job, Outline, Progress, Settings
from . import processes
from .candidates import Candidate
from .costs import Costs
from .planner import Planner
from .records import Record, baseline_of
from .spaces import SEARCHES, available

_UNITS = {"s": 1, "m": 60, "h": 3600}
_PART = r"(\d+(?:\.\d+)?)\s*([smh])\s*"

# Fractions of the budget.
_RANGE_TESTS = 0.25
_PATIENT_BASELINE = 1 / 3  # the end of a run with early stopping improves nothing
_LONGEST_RUN = 0.45
_SHORTENED_RUN = 0.2  # for each full run, if the config's own would be longer than the longest


def seconds_in(budget: Any) -> float:
    """A number of seconds, or text such as "90s", "30m" or "1h30m"."""
    if not isinstance(budget, str):
        return check.positive("tune: budget", budget)
    text = budget.strip().lower()
    seconds = sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_PART, text[:50]))
    if not 0 < seconds < math.inf or not re.fullmatch(f"(?:{_PART})+", text):
        raise check.refuse("tune: budget", budget, 'is not a time such as "90s", "30m" or "2h".')
    return seconds


def searches_in(search: str | Collection[str]) -> list[str]:
    """Checked names, in a fixed order."""
    given = search.split(",") if isinstance(search, str) else search
    names = {check.choice("tune: search", str(name).strip(), SEARCHES) for name in given}
    if not names or ("length" in names and "rate" not in names):
        problem = "needs rate too, because the decay ends with the run." if names else "is empty."
        raise check.refuse("tune: search", search, problem)
    return [name for name in SEARCHES if name in names]


class TimedSearch:
    """Implements `search.Strategy`."""

    def __init__(
        self, job: Job, began: float, seconds: float, search: list[str] | None, trials: float
    ) -> None:
        self._job, self._seconds, self._named, self._trials = job, seconds, search, trials
        self._search = search or list(SEARCHES)
        self.identity = {"version": 2, "config": job.fingerprint(), "search": self._search}
        self.deadline = began + seconds - min(0.05 * seconds, 2)  # to write the result

    def _left(self) -> float:
        return self.deadline - time.monotonic()

    def survey(self, report: Progress) -> dict[str, Any]:
        found: dict[str, Any] = processes.run(
            "survey",
            self._job,
            partial(report, "range test"),
            timeout=self._left(),
            seconds=_RANGE_TESTS * self._seconds,
        )
        outline = Outline(**found["outline"])
        for name in set(self._named or ()) - set(available(outline)):
            raise ScheduleError(
                f"search has {name!r}, which this config does not set to a plain number that "
                f"could be changed. It allows {', '.join(available(outline))}.",
                function="tune",
            )
        costs = Costs(outline, found["startup"], found["seconds_per_step"])
        return found | {"steps": self._affordable_steps(outline, costs)}

    def _affordable_steps(self, outline: Outline, costs: Costs) -> int:
        steps = outline.decay_steps or outline.steps
        if steps is None:
            raise ScheduleError(
                "the run has no length for a decay to end with. Set training.max_steps or "
                "max_epochs."
            )
        if costs.seconds(steps) <= _LONGEST_RUN * self._seconds:
            return steps
        # Start-up cannot be shortened, so leave at least as long for the updates.
        allowed = max(_SHORTENED_RUN * self._seconds, 2 * costs.seconds(0))
        while steps > 1 and costs.seconds(steps) > allowed:
            steps = int(steps * 0.95)
        return steps - steps % outline.eval_frequency or steps

    def begin(self, survey: dict[str, Any]) -> None:
        self._planner = planner = Planner(survey, self._search)
        self._outline = outline = planner.outline
        self.own = outline.own
        self._shortened = planner.steps < (outline.decay_steps or outline.steps or 0)

    def choose(self, records: list[Record]) -> Settings | None:
        return None if len(records) > self._trials else self._planner.choose(records, self._left())

    def values(self, settings: Settings) -> dict[str, Any]:
        """A length that was only shortened to fit the budget is not written."""
        return self._values(settings, with_length=not self._shortened)

    def _values(self, settings: Settings, with_length: bool) -> dict[str, Any]:
        given = dict(settings)
        if "peak" in given:
            given["rate"] = Candidate(given["shape"], given["peak"], given["warmup"]).block("100%")
        own_length = not self._outline.decay_steps and given.get("steps") == self._outline.steps
        if own_length or not (with_length or self._outline.decay_steps):
            given.pop("steps", None)
        return self._job.values_for(given, self._outline)

    def train(self, settings: Settings, records: list[Record], report: Any) -> dict[str, Any]:
        job, limits = self._job, self._limits(settings, records)
        if settings:
            job = job.changed(self._values(settings, with_length=True))
        began = time.monotonic()
        result: dict[str, Any] = processes.run("train", job, report, self._left(), **limits)
        return result | {"seconds": time.monotonic() - began}

    def _limits(self, settings: Settings, records: list[Record]) -> dict[str, Any]:
        """When a run is stopped and scored, and when it counts as hung."""
        planner, left = self._planner, self._left()
        if not settings:
            patient = self._outline.decay_steps is not None
            stop = min((_PATIENT_BASELINE if patient else 0.5) * self._seconds, 0.8 * left)
            limits = {"stop_seconds": stop, "silence": stop}
            return limits | (
                {"stop_step": planner.steps} if self._shortened and not patient else {}
            )
        # If the machine slows down, a score from near the end is worth more than none.
        stop = left - min(planner.costs.seconds(0, records=records), left / 4)
        limits = {"stop_seconds": stop, "silence": 2 * planner.seconds(settings, records) + 10}
        if "steps" in settings:
            return limits | {"short": "short" in settings}
        baseline = baseline_of(records)
        stopped = baseline is not None and baseline.stopped
        return limits | ({"stop_step": baseline.steps} if baseline and stopped else {})

    def best(self, records: Sequence[Record]) -> Record | None:
        return self._planner.winner(list(records))

    def texts(self, records: Sequence[Record]) -> list[str]:
        return [self._job.text_with(self.values(r.settings)) for r in records if r.settings]
