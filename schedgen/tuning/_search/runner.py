"""Running a search: its survey, its trials, and the limits that a budget sets them."""

from __future__ import annotations

import math
import time
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from ...errors import ScheduleError
from .. import policy
from ..jobs import Job, Settings, rate_block
from ..suggestions import OnProgress
from . import processes
from .costs import Costs
from .planner import Planner
from .processes import RunFailed
from .records import Record, Survey, baseline_of
from .spaces import SEARCHES, available
from .studies import Study


class Runner:
    """One worker's part in a study.

    Args:
        job: The config to tune.
        budget: The seconds for this worker, counted from `began`. It may be infinite.
        search: The names that the user asked for, if any.
    """

    def __init__(self, job: Job, began: float, budget: float, search: list[str] | None) -> None:
        self.job, self._budget, self._named = job, budget, search
        self.timed = budget < math.inf
        self.search = search or (list(SEARCHES) if self.timed else ["rate"])
        self.deadline = began + budget - min(0.05 * budget, 2)  # to write the result

    @property
    def left(self) -> float:
        return self.deadline - time.monotonic()

    def begin(self, study: Study, trials: float, report: OnProgress) -> None:
        """Take the study's survey, or make it. A larger budget makes up for a smaller one."""
        if study.note("survey") is None:
            study.set_note("survey", asdict(self._for_budget(self._survey(report), [])))
        survey = Survey.read(study.note("survey"))
        if self.timed and self._budget >= policy.LARGER_BUDGET * survey.budget:
            survey = self._for_budget(survey, study.records())
            study.set_note("survey", asdict(survey), replace=True)
        self.survey, self.planner = survey, Planner(survey, self.search, trials)

    def _survey(self, report: OnProgress) -> Survey:
        options: Any = {"seconds": policy.RANGE_TESTS * self._budget, "search": self.search}
        try:
            found = processes.run(
                "survey", self.job, partial(report, "range test"), self.left, **options
            )
        except RunFailed as error:
            more = " Give a larger budget." if self.left <= 0 else ""
            raise ScheduleError(f"the range test {str(error).rstrip('.')}.{more}") from None
        survey = Survey.read(found)
        allowed = available(survey.outline)
        for name in set(self._named or ()) - set(allowed):
            raise ScheduleError(
                f"search has {name!r}, which this config does not set to a plain number that "
                f"could be changed. It allows {', '.join(allowed)}.",
                function="tune",
            )
        if not survey.wanted_steps:
            raise ScheduleError(
                "the run has no length for a decay to end with. Set training.max_steps or "
                f"max_epochs{'' if self.timed else ', or give a --budget'}."
            )
        return survey

    def _for_budget(self, survey: Survey, records: list[Record]) -> Survey:
        """The survey with the length of run that the budget allows."""
        if not self.timed:
            return survey
        costs, steps = (
            Costs(survey.outline, survey.startup, survey.seconds_per_step),
            survey.wanted_steps,
        )
        if costs.seconds(steps) > policy.LONGEST_RUN * self._budget:
            # Start-up cannot be shortened, so leave at least as long for the updates.
            allowed = max(policy.SHORTENED_RUN * self._budget, 2 * costs.seconds(0))
            while steps > 1 and costs.seconds(steps) > allowed:
                steps = int(steps * 0.95)
            steps = steps - steps % survey.outline.eval_frequency or steps
        steps = max(steps, survey.steps or 0)
        outdated = [
            r.number
            for r in records
            if r.stopped or r.timed_out or (r.settings and steps != survey.steps)
        ]
        return replace(
            survey, steps=steps, budget=self._budget, outdated=survey.outdated + outdated
        )

    def current(self, records: list[Record]) -> list[Record]:
        return [record for record in records if record.number not in self.survey.outdated]

    def choose(self, records: list[Record]) -> tuple[Settings, int] | None:
        return self.planner.choose(self.current(records), self.left)

    def values(self, settings: Settings, *, written: bool = True, total: Any = "100%") -> Settings:
        """A trial's config values. A length that only served to fit the budget is not `written`."""
        given, outline = dict(settings), self.survey.outline
        if "peak" in given:
            given["rate"] = rate_block(given["peak"], total, given["shape"], given["warmup"])
        keeps_length = given.get("steps") == outline.steps or (written and self.survey.is_shortened)
        if keeps_length and not outline.decay_steps:
            given.pop("steps", None)
        return self.job.values_for(given, outline)

    def train(self, trial: Record, records: list[Record], report: Any) -> dict[str, Any]:
        """Run a trial, and give its score and whatever else its `Record` should hold."""
        job = self.job.changed(self.values(trial.settings, written=False)).reseeded(trial.repeat)
        limits = self._limits(trial, self.current(records)) if self.timed else {}
        began = time.monotonic()
        result: dict[str, Any] = processes.run("train", job, report, self.left, **limits)
        return result | {"seconds": time.monotonic() - began}

    def _limits(self, trial: Record, records: list[Record]) -> dict[str, Any]:
        """When a run is stopped and scored, and when it counts as hung."""
        planner, settings, baseline = self.planner, trial.settings, baseline_of(records)
        if baseline is None:
            patient = self.survey.outline.decay_steps is not None
            share = policy.PATIENT_BASELINE if patient else policy.BASELINE
            stop = min(share * self._budget, 0.8 * self.left)
            last = planner.steps if self.survey.is_shortened and not patient else math.inf
            return {"stop_seconds": stop, "silence": stop, "stop_step": last}
        # If the machine slows down, a score from near the end is worth more than none.
        stop = self.left - min(planner.costs.seconds(0, records=records), self.left / 4)
        limits = {"stop_seconds": stop, "silence": 2 * planner.seconds(settings, records) + 10}
        if "steps" in settings:
            return limits | {"short": "short" in settings}
        return limits | ({"stop_step": baseline.steps} if baseline.stopped else {})

    def time_needed(self, records: list[Record]) -> float | None:
        """The budget for a sound verdict, if this one has left no room for one."""
        finalists = self.planner.finalists(records)
        full = [
            r
            for r in records
            if r.settings and r.settings.get("steps", math.inf) >= self.planner.steps
        ]
        is_cut = self.survey.is_shortened or finalists.baseline.timed_out
        if not self.timed or (full and not is_cut):
            return None
        run = self.planner.costs.seconds(self.survey.wanted_steps, records=records)
        return max(policy.ENOUGH_RUNS * run, 2 * self._budget)

    def texts(self, records: list[Record]) -> list[str]:
        """Each config that this study may have written. One of version 1 wrote no "100%"."""
        return [
            self.job.text_with(self.values(record.settings, total=total))
            for record in records
            if record.settings and not record.repeat
            for total in ("100%", self.survey.outline.steps)
        ]
