"""One process's part in a study: choosing trials, and running them in time."""

from __future__ import annotations

import math
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from .._core.state import State
from .._run.folder import RunFolder
from ..errors import ScheduleError
from ..integrations.spacy.training.comparing import FEWEST_SEEDS
from .attempts import MachineError, attempt, survey
from .blocks import Settings
from .budgets import Budget, TimedOutError
from .jobs import Job
from .space import Space
from .standings import Standings, was_cut
from .suggesting import OnProgress
from .verdict import Search, Trial, judge, read_trial

if TYPE_CHECKING:
    import optuna
    from optuna.trial import FrozenTrial

    from .studies import Study

_RANGE_TESTS = 0.25  # of the budget, at most
_LARGER = 1.5  # a run that was cut short is made again once it can have this much more time


OnTrial = Callable[[Trial, float | None], None]
"""Called with a trial that has ended, and the seconds left of the budget."""


def add_survey(
    study: Study,
    job: Job,
    budget: Budget,
    names: list[str],
    required: list[str],
    report: OnProgress,
) -> None:
    """Make the range test that a study begins with."""
    call = partial(survey, job, _RANGE_TESTS * budget.seconds, "components" in names)
    try:
        found = budget.call_in_child(call, math.inf, partial(report, "range test", 0, 0))
    except ScheduleError as error:
        more = " Give a larger budget." if budget.left() <= 0 else ""
        raise ScheduleError(f"the range test failed: {error}{more}") from None
    Space(found, names, required).check_length(budget.is_limited)
    if not study.has_survey():  # or another worker was first
        study.set_user_attr("survey", found)


class Worker:
    """One process's part in a study that has its survey."""

    def __init__(
        self, study: Study, job: Job, space: Space, budget: Budget, report: OnProgress
    ) -> None:
        self._study = study
        self._job = job
        self._space = space
        self._budget = budget
        self._report = report

    def work(self, most: float, on_trial: OnTrial | None) -> Search:
        """Run trials until none is left, here or in another worker."""
        while self._budget.left() > 0:
            standings = self._standings()
            unfinished = standings.unfinished()
            is_queued = any(trial.state.name == "WAITING" for trial in unfinished)
            if is_queued or self._plan(standings, most):
                self._run_next(on_trial)
            elif unfinished:
                self._study.watch(unfinished)
                time.sleep(0.5)
            else:
                break
        return judge(self._standings(), self._space, self._job, self._budget.seconds)

    def _standings(self) -> Standings:
        """Without the trials that are to be run again."""
        outdated = self._study.survey()["outdated"]
        kept = []
        for trial in self._study.live_trials():
            limit = trial.user_attrs.get("limit", math.inf)
            gets_more_time = was_cut(trial) and self._budget.longest_run > _LARGER * limit
            if not gets_more_time and trial.number not in outdated:
                kept.append(trial)
        return Standings(kept)

    def _plan(self, standings: Standings, most: float) -> bool:
        """Return whether there is another trial to run, and queue it if its settings are known."""
        if standings.baseline() is None:
            self._queue(None)
            return True
        tried = standings.tried()
        each = 1.1 * standings.mean_seconds()
        runs_needed = 2 * FEWEST_SEEDS if len(tried) > 1 else 1  # the repeats must still fit
        if len(tried) <= most and self._budget.left() > runs_needed * each:
            untried = [settings for settings in self._space.first() if not standings.has(settings)]
            if untried:  # after those, TPE chooses
                self._queue(untried[0])
            return True
        repeat = standings.next_repeat()
        is_settled = all(trial.state.is_finished() for trial in tried)
        if repeat is not None and is_settled and self._budget.left() > each / 2:
            self._queue(*repeat)
            return True
        return False

    def _queue(self, candidate: Settings | None, repeat: int = 0) -> None:
        attributes: State = {"candidate": candidate}
        if repeat:
            attributes["repeat"] = repeat
        self._study.enqueue_trial(self._space.params(candidate), attributes)

    def _run_next(self, on_trial: OnTrial | None) -> None:
        def announce(_: object, trial: FrozenTrial) -> None:
            if on_trial is not None and not trial.user_attrs.get("repeat"):
                left = max(self._budget.left(), 0) if self._budget.is_limited else None
                on_trial(read_trial(trial, [], self._space, self._job), left)

        try:
            self._study.run_one(self._objective, announce)
        except (MachineError, OSError) as error:
            raise ScheduleError(
                f"a trial could not use its files: {error}. Trials write to a temporary "
                "folder, which TMPDIR sets. Mend that and run the command again: the "
                "trial is tried again, and the others are kept."
            ) from None

    def _objective(self, trial: optuna.Trial) -> float:
        repeat = trial.user_attrs.get("repeat", 0)
        values = self._space.values(self._job, self._candidate(trial))
        job = self._job.changed(values).reseeded(repeat)
        began = time.monotonic()
        seconds = min(self._budget.longest_run, self._budget.left() - 1)
        if self._budget.is_limited:
            trial.set_user_attr("limit", seconds)
        title = f"trial {trial.number}{', with another seed' if repeat else ''}"
        try:
            found = self._train(job, seconds, title)
        except ScheduleError as error:
            trial.set_user_attr("timed_out", isinstance(error, TimedOutError))
            trial.set_user_attr("problem", str(error))
            raise
        found["seconds"] = time.monotonic() - began
        for key, value in found.items():
            trial.set_user_attr(key, value)
        return float(found["score"])

    def _candidate(self, trial: optuna.Trial) -> Settings | None:
        """The settings that it was queued with, or else those that TPE draws for it now."""
        queued: Settings | None = trial.user_attrs.get("candidate", {})
        if queued is None or trial.user_attrs.get("repeat"):
            return queued
        suggested = self._space.suggest(trial)  # so that TPE learns from the first ones too
        candidate = queued or suggested
        trial.set_user_attr("candidate", candidate)
        return candidate

    def _train(self, job: Job, seconds: float, title: str) -> State:
        with tempfile.TemporaryDirectory() as folder:

            def show() -> None:
                status = RunFolder(Path(folder, "run")).read_status()
                self._report(title, status.get("step", 0), status.get("last_step") or 0)

            call = partial(attempt, job, Path(folder), max(seconds, 1))
            found = self._budget.call_in_child(call, 1.5 * seconds + 5, show)
        if isinstance(found, MachineError):
            raise found
        return found
