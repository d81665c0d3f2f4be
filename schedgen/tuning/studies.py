"""The Optuna study behind a search: what workers share, and how they divide the trials."""

from __future__ import annotations

import math
import sqlite3
import time
import warnings
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from ..errors import ScheduleError, describe_error
from .candidates import SHAPES, Candidate, Tried, plan, significant
from .processes import RunFailed

VERSION = 1
HEARTBEAT = 3  # seconds
GRACE = 30  # seconds without a heartbeat, after which a trial's worker counts as dead


class _Sampler(optuna.samplers.BaseSampler):
    """Gives the planned values while there are any, and TPE's after that."""

    def __init__(self) -> None:
        self.planned: dict[str, Any] = {}
        self._tpe = optuna.samplers.TPESampler(n_startup_trials=2)

    def infer_relative_search_space(self, study: Any, trial: Any) -> dict[str, Any]:
        return {}

    def sample_relative(self, study: Any, trial: Any, search_space: Any) -> dict[str, Any]:
        return {}

    def sample_independent(
        self, study: Any, trial: Any, param_name: str, param_distribution: Any
    ) -> Any:
        if param_name in self.planned:
            return self.planned[param_name]
        return self._tpe.sample_independent(study, trial, param_name, param_distribution)


def _counts(trial: FrozenTrial) -> bool:
    """A trial whose worker was stopped does not count: its candidate is tried again."""
    return trial.state != TrialState.FAIL or "problem" in trial.user_attrs


class Study:
    def __init__(self, place: str | Path, name: str, fingerprint: str) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
        self._sampler = _Sampler()
        self._study = self._open(place, name)
        self._name, self._identity = name, {"version": VERSION, "config": fingerprint}
        if self.note("survey") is None and not self._study.trials:  # a failed start binds nobody
            self._study.set_user_attr("identity", self._identity)
        self._check_identity()

    def _open(self, place: str | Path, name: str) -> optuna.Study:
        url, options = str(place), {}
        if isinstance(place, Path):  # opened directly: a URL cannot hold every file name
            url = "sqlite:///study.db"
            options["creator"] = lambda: sqlite3.connect(place, GRACE, check_same_thread=False)
        for pause in (0.5, 1.0, 2.0, 0.0):  # workers that start together race to make the tables
            try:
                storage = optuna.storages.RDBStorage(
                    url, options, heartbeat_interval=HEARTBEAT, grace_period=GRACE
                )
                return optuna.create_study(
                    storage=storage,
                    study_name=name,
                    sampler=self._sampler,
                    direction="maximize",
                    load_if_exists=True,
                )
            except Exception as error:
                cause = describe_error(error.__cause__ or error)[:300]
                time.sleep(pause)
        raise ScheduleError(f"the study's database cannot be opened: {cause}")

    def _check_identity(self) -> None:
        stored = self.note("identity") or {}
        if stored.get("version", VERSION) > VERSION:
            raise ScheduleError(
                f"the study {self._name!r} is from a newer release: upgrade schedgen."
            )
        if stored != self._identity:
            raise ScheduleError(
                f"the study {self._name!r} was begun with a different config, overrides or code, "
                "so its scores do not apply. Name another with --study, or use another output."
            )

    def note(self, key: str) -> Any:
        return self._study.user_attrs.get(key)

    def set_note(self, key: str, value: Any) -> None:
        self._check_identity()
        self._study.set_user_attr(key, value)

    def trials(self) -> list[FrozenTrial]:
        return [trial for trial in self._study.trials if _counts(trial)]

    def candidates(self) -> list[Candidate]:
        return [candidate for candidate, _ in _tried(self.trials())]

    def work(
        self, budget: int, start: float, train: Callable[[int, Candidate | None], float]
    ) -> None:
        """Run trials until the baseline and `budget` others have ended, here or elsewhere."""

        def objective(trial: optuna.Trial) -> float:
            earlier = self._earlier(trial.number)
            if not _has_room(earlier, budget):
                raise RunFailed("another worker took the last trial")
            candidate = None
            if any(t.user_attrs["candidate"] is None for t in earlier):
                candidate = self._choose(trial, start, _tried(earlier), budget)
            trial.set_user_attr("candidate", candidate and asdict(candidate))
            try:
                return train(trial.number, candidate)
            except RunFailed as error:
                trial.set_user_attr("problem", str(error))
                raise

        while True:
            self._check_identity()
            optuna.storages.fail_stale_trials(self._study)
            trials = self.trials()
            if _has_room(trials, budget):
                try:
                    self._study.optimize(objective, n_trials=1, catch=(RunFailed,))
                except optuna.exceptions.UpdateFinishedTrialError:
                    continue  # this worker was asleep, and another gave its trial up
            elif all(trial.state.is_finished() for trial in trials):
                return
            else:
                time.sleep(1)

    def _earlier(self, number: int) -> list[FrozenTrial]:
        """The trials before this one, once each has said what it tries, so that none is doubled."""
        deadline = time.monotonic() + GRACE
        while True:
            earlier = [trial for trial in self.trials() if trial.number < number]
            told = [trial for trial in earlier if "candidate" in trial.user_attrs]
            if len(told) == len(earlier) or time.monotonic() > deadline:
                return told
            time.sleep(0.2)

    def _choose(
        self, trial: optuna.Trial, start: float, tried: list[Tried], budget: int
    ) -> Candidate:
        planned = plan(start, tried, budget)
        self._sampler.planned = {}
        if planned is not None:
            self._sampler.planned = {
                "shape": planned.shape,
                f"peak_{planned.shape}": planned.peak,
                "warmup": planned.warmup,
            }
        centre = planned.peak if planned else max(tried, key=lambda t: t[1] or -math.inf)[0].peak
        shape = trial.suggest_categorical("shape", list(SHAPES))
        peak = trial.suggest_float(f"peak_{shape}", centre / 4, centre * 4, log=True)
        warmup = trial.suggest_float("warmup", 0.01, 0.4, log=True)
        return Candidate(shape, significant(peak), round(warmup, 2))


def _has_room(trials: list[FrozenTrial], budget: int) -> bool:
    baselines = sum(trial.user_attrs.get("candidate", ...) is None for trial in trials)
    return not baselines or len(trials) - baselines < budget


def _tried(trials: list[FrozenTrial]) -> list[Tried]:
    return [
        (Candidate(**saved), -math.inf if "problem" in trial.user_attrs else trial.value)
        for trial in trials
        if (saved := trial.user_attrs.get("candidate"))
    ]
