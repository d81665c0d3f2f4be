"""What `tune` returns: its trials, and the one that won."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from ..errors import ScheduleError
from ..integrations.spacy.training.comparing import FEWEST_SEEDS
from ..integrations.spacy.training.intervals import interval
from .blocks import Settings
from .jobs import Job
from .space import Space
from .standings import Standings, was_cut, was_short

if TYPE_CHECKING:
    from optuna.trial import FrozenTrial

_NO_TIME = "the budget ran out before a trial ended. Give more time."


@dataclass(frozen=True)
class Trial:
    """One training run.

    Args:
        number: Its number in the study.
        score: Its best dev score.
        problem: Why there is no score.
        shape: The rate's schedule, or `None` if it is the config's own, as in the baseline.
        peak: That schedule's peak.
        warmup: Its warmup, as a fraction of the run.
        changes: The config values that it changed, by dotted name. The baseline has none.
        steps: Its last step.
        seconds: How long it took, start-up included.
        short: Whether it was one of the short runs that studies of version 2 and 3 hold.
        stopped: Whether the budget cut it short.
        others: Its other settings that differ from the config's: "dropout", "L2", and the factors
            "batch" and "scale:COMPONENT".
        repeats: Its scores with other seeds.
    """

    number: int
    score: float | None
    problem: str | None
    shape: str | None = None
    peak: float | None = None
    warmup: float | None = None
    changes: Settings = field(default_factory=dict, hash=False)
    steps: int | None = None
    seconds: float | None = None
    short: bool = False
    stopped: bool = False
    others: dict[str, float] = field(default_factory=dict, hash=False)
    repeats: list[float] = field(default_factory=list, compare=False)


@dataclass(frozen=True)
class Search:
    """The result of `tune`.

    Args:
        trials: Every trial in the study, but for repeats and those that a smaller budget cut short.
        baseline: The trial with the config as it was given.
        best: The trial that was written, or `None` if none was better beyond the noise.
        noise: The standard deviation of a score between seeds, if repeats have shown it.
        time_needed: If the budget was too small for a sound verdict, the seconds that would do.
    """

    trials: list[Trial]
    baseline: Trial
    best: Trial | None
    noise: float | None = None
    time_needed: float | None = None


def read_trial(stored: FrozenTrial, repeats: list[float], space: Space, job: Job) -> Trial:
    own = stored.user_attrs
    settings = own.get("candidate") or {}
    usual = space.outline.own
    return Trial(
        stored.number,
        stored.value,
        own.get("problem"),
        settings.get("shape"),
        settings.get("peak"),
        settings.get("warmup"),
        changes=space.values(job, settings),
        steps=own.get("steps"),
        seconds=own.get("seconds"),
        short=was_short(stored),
        stopped=own.get("stopped", False),
        others={k: settings[k] for k, value in usual.items() if settings.get(k, value) != value},
        repeats=repeats,
    )


def judge(standings: Standings, space: Space, job: Job, budget: float) -> Search:
    """The best of many trials is partly the luckiest, so it is judged by its repeats alone."""
    by_number = {
        stored.number: read_trial(stored, standings.repeat_scores(stored), space, job)
        for stored in standings.tried()
    }
    trials = list(by_number.values())
    stored_baseline = standings.baseline()
    if stored_baseline is None:
        raise ScheduleError(_NO_TIME)
    baseline = by_number[stored_baseline.number]
    _require_a_score(trials, baseline)

    finalist = standings.finalist()
    baseline_score = baseline.score or 0.0
    theirs = [baseline_score, *baseline.repeats]
    ours = []
    winner = None
    if finalist is None:
        is_open = any(trial.stopped and (trial.score or 0.0) > baseline_score for trial in trials)
    else:
        ours = by_number[finalist.number].repeats
        is_open = min(len(ours), len(theirs)) < FEWEST_SEEDS
        if not is_open and _is_better(ours, theirs):
            winner = by_number[finalist.number]

    lacked_time = was_cut(stored_baseline) or len(trials) < 2 or is_open
    time_needed = 2 * budget if lacked_time and budget < math.inf else None
    return Search(trials, baseline, winner, _noise(ours, theirs), time_needed)


def _require_a_score(trials: list[Trial], baseline: Trial) -> None:
    if any(trial.score is not None for trial in trials):
        return
    if baseline.problem is None:
        raise ScheduleError(_NO_TIME)
    raise ScheduleError(f"every trial failed. With your own config: {baseline.problem}")


def _is_better(ours: list[float], theirs: list[float]) -> bool:
    low, _ = interval(np.array([ours]).T, np.array([theirs]).T)
    return low > 0


def _noise(ours: list[float], theirs: list[float]) -> float | None:
    variances = [statistics.variance(scores) for scores in (ours, theirs) if len(scores) > 1]
    return math.sqrt(statistics.fmean(variances)) if variances else None
