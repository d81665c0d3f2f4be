"""One process's part in a study: choosing trials, and running them in time."""

from __future__ import annotations

import contextlib
import math
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from .._config.files import check_output, read_text
from .._config.reading import plain_text
from .._core.state import State
from .._run.folder import RunFolder
from ..errors import ScheduleError
from ..integrations.spacy.training.child import Child
from ..integrations.spacy.training.comparing import FEWEST_SEEDS, interval
from .attempts import MachineError, attempt, survey
from .jobs import Job
from .space import Space
from .standings import best_run, repeat_scores, run_key, was_cut
from .suggesting import OnProgress
from .verdict import Search, Trial

if TYPE_CHECKING:
    import optuna
    from optuna.trial import FrozenTrial

    from .studies import Study


T = TypeVar("T")
_RUNS = 8  # that a budget must hold: the range test, the baseline, a trial, and five repeats
_RANGE_TESTS = 0.25  # of the budget, at most
_LARGER = 1.5  # a run that was cut short is made again once it can have this much more time


class Worker:
    """One process's part in a study. A trial's `candidate` is its settings, or `None`."""

    def __init__(
        self, study: Study, job: Job, began: float, budget: float, report: OnProgress
    ) -> None:
        self._study = study
        self._job = job
        self._budget = budget
        self._report = report
        self._deadline = began + budget - min(0.05 * budget, 2)  # to write the result
        self._longest = budget / _RUNS

    @property
    def _left(self) -> float:
        return self._deadline - time.monotonic()

    def _call(self, call: Callable[[], T], seconds: float, show: Callable[[], None]) -> T:
        deadline = min(time.monotonic() + seconds, self._deadline)
        with contextlib.closing(Child(call)) as child:
            while not child.has_ended(wait=0.2):
                if time.monotonic() > deadline:
                    raise ScheduleError("timed out.")
                show()
            return child.result()

    def begin(self, names: list[str], required: list[str]) -> None:
        if "survey" not in self._study.user_attrs:
            call = partial(survey, self._job, _RANGE_TESTS * self._budget, "components" in names)
            try:
                found = self._call(call, math.inf, partial(self._report, "range test", 0, 0))
            except ScheduleError as error:
                more = " Give a larger budget." if self._left <= 0 else ""
                raise ScheduleError(f"the range test failed: {error}{more}") from None
            Space(found, names, required).check_length(self._budget < math.inf)
            if "survey" not in self._study.user_attrs:  # or another worker was first
                self._study.set_user_attr("survey", found)
        self._study.retry_if_all_failed()
        self._survey = self._study.survey()
        self._space = Space(self._survey, names, required)

    def _runs(self) -> dict[tuple[str, int], FrozenTrial]:
        """By settings and seed. If two workers made the same run, the first counts."""
        runs: dict[tuple[str, int], FrozenTrial] = {}
        outdated = self._study.survey()["outdated"]
        for trial in self._study.live_trials():
            own = trial.user_attrs
            has_more_time = self._longest > _LARGER * own.get("limit", math.inf)
            if not (was_cut(trial) and has_more_time) and trial.number not in outdated:
                runs.setdefault(
                    run_key(own.get("candidate", trial.number), own.get("repeat", 0)), trial
                )
        return runs

    def _next(self, runs: dict[tuple[str, int], FrozenTrial], most: float) -> State | None:
        """The attributes of the next trial, which are empty for one of TPE's choosing."""
        if run_key(None) not in runs:
            return {"candidate": None}
        tried = [trial for (_, repeat), trial in runs.items() if not repeat]
        best = best_run(runs)
        repeats = [
            {"candidate": candidate, "repeat": repeat}
            for repeat in range(1, FEWEST_SEEDS + 1)
            for candidate in ([best.user_attrs["candidate"], None] if best else [])
            if run_key(candidate, repeat) not in runs and (candidate or repeat < FEWEST_SEEDS)
        ]
        times = [
            trial.user_attrs["seconds"] for trial in runs.values() if "seconds" in trial.user_attrs
        ]
        each = 1.1 * statistics.fmean(times or [0])
        has_room = self._left > each * (2 * FEWEST_SEEDS if len(tried) > 1 else 1)
        if len(tried) <= most and has_room:
            first = [c for c in self._space.first() if run_key(c) not in runs]
            return {"candidate": first[0]} if first else {}
        is_settled = all(trial.state.is_finished() for trial in tried)
        return repeats[0] if repeats and is_settled and self._left > each / 2 else None

    def work(self, most: float, on_trial: Callable[[Trial, float | None], None]) -> None:
        """Run trials until none is left, here or in another worker."""

        def announce(_: object, trial: FrozenTrial) -> None:
            if not trial.user_attrs.get("repeat"):
                left = None if self._budget == math.inf else max(self._left, 0)
                on_trial(self._trial(trial, []), left)

        while self._left > 0:
            runs = self._runs()
            unfinished = [trial for trial in runs.values() if not trial.state.is_finished()]
            is_queued = any(trial.state.name == "WAITING" for trial in unfinished)
            planned = {} if is_queued else self._next(runs, most)
            if planned is None and not unfinished:
                return
            if planned:
                self._study.enqueue_trial(self._space.params(planned["candidate"]), planned)
            if planned is not None:
                try:
                    self._study.run_one(self._run, announce)
                except (MachineError, OSError) as error:
                    raise ScheduleError(
                        f"a trial could not use its files: {error}. Trials write to a temporary "
                        "folder, which TMPDIR sets. Mend that and run the command again: the "
                        "trial is tried again, and the others are kept."
                    ) from None
                continue
            self._study.watch(unfinished)
            time.sleep(0.5)

    def _run(self, trial: optuna.Trial) -> float:
        settings = trial.user_attrs.get("candidate", {})
        repeat = trial.user_attrs.get("repeat", 0)
        if settings is not None and not repeat:
            suggested = self._space.suggest(trial)  # so that TPE learns from the first ones too
            trial.set_user_attr("candidate", settings := settings or suggested)
        job = self._job.changed(self._space.values(self._job, settings)).reseeded(repeat)
        began = time.monotonic()
        seconds = min(self._longest, self._left - 1)
        if seconds < math.inf:
            trial.set_user_attr("limit", seconds)
        with tempfile.TemporaryDirectory() as folder:

            def show() -> None:
                status = RunFolder(Path(folder, "run")).read_status()
                name = f"trial {trial.number}{', with another seed' if repeat else ''}"
                self._report(name, status.get("step", 0), status.get("last_step") or 0)

            try:
                call = partial(attempt, job, Path(folder), max(seconds, 1))
                found = self._call(call, 1.5 * seconds + 5, show)
            except ScheduleError as error:
                trial.set_user_attr("problem", str(error).partition(". Start again")[0])
                raise
        if isinstance(found, MachineError):
            raise found
        for key, value in (found | {"seconds": time.monotonic() - began}).items():
            trial.set_user_attr(key, value)
        return float(found["score"])

    def _trial(self, trial: FrozenTrial, repeats: list[float]) -> Trial:
        own = trial.user_attrs
        settings = trial.user_attrs.get("candidate") or {}
        usual = self._space.outline.own
        return Trial(
            trial.number,
            trial.value,
            own.get("problem"),
            settings.get("shape"),
            settings.get("peak"),
            settings.get("warmup"),
            changes=self._space.values(self._job, settings),
            steps=own.get("steps"),
            seconds=own.get("seconds"),
            short="short" in settings,
            stopped=own.get("stopped", False),
            others={
                k: settings[k] for k, value in usual.items() if settings.get(k, value) != value
            },
            repeats=repeats,
        )

    def result(self) -> Search:
        """The best of many trials is partly the luckiest, so it is judged by its repeats alone."""
        runs = self._runs()
        trials = {
            trial.number: self._trial(trial, repeat_scores(runs, settings))
            for (settings, repeat), trial in runs.items()
            if not repeat
        }
        baseline = trials[runs[run_key(None)].number] if run_key(None) in runs else None
        if baseline is None or all(trial.score is None for trial in trials.values()):
            if baseline is None or baseline.problem is None:
                raise ScheduleError("the budget ran out before a trial ended. Give more time.")
            raise ScheduleError(f"every trial failed. With your own config: {baseline.problem}")
        finalist = best_run(runs)
        best = trials[finalist.number] if finalist else None
        ours = best.repeats if best else []
        theirs = [baseline.score or 0.0, *baseline.repeats]
        has_baseline = not was_cut(runs[run_key(None)])
        can_tell = min(len(ours), len(theirs)) >= FEWEST_SEEDS
        wins = can_tell and interval(np.array([ours]).T, np.array([theirs]).T)[0] > 0
        spreads = [statistics.variance(scores) for scores in (ours, theirs) if len(scores) > 1]
        noise = math.sqrt(statistics.fmean(spreads)) if spreads else None
        could_win = [t for t in trials.values() if (t.score or 0.0) > (baseline.score or 0.0)]
        is_open = not can_tell if best else any(trial.stopped for trial in could_win)
        is_short = not has_baseline or len(trials) < 2 or is_open
        needed = 2 * self._budget if is_short and self._budget < math.inf else None
        return Search(list(trials.values()), baseline, best if wins else None, noise, needed)

    def check_overwriting(self, target: Path, force: bool) -> None:
        """Without `force`, only what this study wrote, in any of its workers, is overwritten."""
        if target.exists() and not force:
            tried = filter(None, (t.user_attrs.get("candidate") for t in self._study.trials))
            ours = (
                plain_text(text(self._space.values(self._job, settings, total)))
                for settings in tried
                for text in (self._job.text_as_trained, self._job.text_with)  # as earlier releases
                for total in ("100%", self._survey.get("total_steps", "100%"))
            )
            check_output(target, force=read_text(target) in ours)
