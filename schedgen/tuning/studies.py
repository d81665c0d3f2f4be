"""The Optuna study that `tune`'s workers share. docs/formats.md gives its attributes."""

from __future__ import annotations

import contextlib
import re
import sqlite3
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import optuna
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import SQLAlchemyError

from .._core.state import State
from ..errors import NewerFormatError, ScheduleError, describe_error

VERSION = 4
HEARTBEAT = 3  # seconds
GRACE = 30  # seconds without a heartbeat, after which a trial's worker counts as dead


class _Storage(optuna.storages.RDBStorage):
    def record_heartbeat(self, trial_id: int) -> None:
        """This runs in a thread. If the database stays broken, the search itself reports it."""
        with contextlib.suppress(SQLAlchemyError, optuna.exceptions.StorageInternalError):
            super().record_heartbeat(trial_id)


class Study(optuna.Study):
    _watched: frozenset[int] = frozenset()

    def survey(self) -> State:
        return _upgrade(self.user_attrs["survey"])

    def live_trials(self) -> list[FrozenTrial]:
        """Those of a worker that died are given up, and left out so that they are run again."""
        optuna.storages.fail_stale_trials(self)
        return [t for t in self.trials if t.state != TrialState.FAIL or "problem" in t.user_attrs]

    def run_one(
        self, objective: Callable[[optuna.Trial], float], then: Callable[..., None]
    ) -> None:
        """Another worker may give the trial up meanwhile, if this one has been asleep."""
        with contextlib.suppress(optuna.exceptions.UpdateFinishedTrialError):
            self.optimize(objective, 1, catch=[ScheduleError], callbacks=[then])

    def watch(self, trials: list[FrozenTrial]) -> None:
        """Optuna would wait for ever for a trial whose worker died before its first heartbeat."""
        for number in {trial._trial_id for trial in trials} - self._watched:
            self._storage.record_heartbeat(number)  # type: ignore[attr-defined]
            self._watched |= {number}


@contextlib.contextmanager
def open_study(place: str | Path, name: str, identity: State) -> Iterator[Study]:
    """A study in a file or at a URL. Optuna is quiet inside the block, and as before after it."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            for category in (optuna.exceptions.ExperimentalWarning, FutureWarning):
                warnings.simplefilter("ignore", category)
            study = _connect(place, name)
            _claim(study, identity)
            yield study
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, SQLAlchemyError):
            cause = cause.__cause__ or cause.__context__
        if cause is None or isinstance(error, ScheduleError):
            raise
        raise ScheduleError(f"the study's database failed: {_safely(cause, place)}") from None
    finally:
        optuna.logging.set_verbosity(verbosity)


def _connect(place: str | Path, name: str) -> Study:
    url, options = str(place), {}
    if isinstance(place, Path):  # opened directly: a URL cannot hold every file name
        url = "sqlite:///study.db"
        options["creator"] = lambda: sqlite3.connect(place, timeout=GRACE, check_same_thread=False)
    sampler = optuna.samplers.TPESampler(n_startup_trials=1, constant_liar=True)
    for pause in (0.5, 1.0, 2.0, 0.0):  # workers that start together race to make the tables
        try:
            storage = _Storage(url, options, heartbeat_interval=HEARTBEAT, grace_period=GRACE)
            with contextlib.suppress(optuna.exceptions.DuplicatedStudyError):
                storage.create_new_study([optuna.study.StudyDirection.MAXIMIZE], name)
            return Study(name, storage, sampler)
        except Exception as error:
            cause = _safely(error.__cause__ or error, place)
            time.sleep(pause)
    raise ScheduleError(f"the study's database cannot be opened: {cause}")


def _safely(error: BaseException, place: str | Path) -> str:
    """The driver's words, without any of the URL's that could be part of a mistyped password."""
    text = describe_error(getattr(error, "orig", None) or error)
    secret = "" if isinstance(place, Path) else place.split("://")[-1].partition(":")[2]
    for word in sorted(re.findall(r"\w+", secret.rpartition("@")[0] or secret), key=len)[::-1]:
        text = re.sub(rf"(?i)(?<![a-z]){word}", "***", text)
    return text[:300]


def _claim(study: optuna.Study, identity: State) -> None:
    """Refuse a study of something else. One whose start failed binds nobody."""
    stored = study.user_attrs.get("identity", {}) if "survey" in study.user_attrs else identity
    if stored.get("version", VERSION) > VERSION:
        raise NewerFormatError(f"the study {study.study_name!r} is newer: upgrade schedgen.")
    if stored["config"] != identity["config"]:
        begun = "with a different config, overrides or code, so its scores do not apply"
    elif stored.get("data", identity["data"]) != identity["data"]:
        begun = "on a corpus that has since changed, so its scores do not apply"
    elif stored.get("search") != identity.get("search"):
        searched = ",".join(stored.get("search", ()))
        begun = f"with --budget and --search {searched}" if searched else "without --budget"
    else:
        study.set_user_attr("identity", identity | {"version": VERSION})
        return
    raise ScheduleError(
        f"the study {study.study_name!r} was begun {begun}. Name another with --study, or use "
        "another output."
    )


def _upgrade(survey: State) -> State:
    """Version 1 has only a peak, and the `total_steps` that it wrote in place of "100%".

    Version 3 marks trials that were cut short.
    """
    if "outline" not in survey:
        peak, steps = survey["peak"], survey["total_steps"]
        outline: State = {"steps": steps if isinstance(steps, int) else None, "decay_steps": None}
        outline |= {"eval_frequency": 1, "plain_sgd": False, "mean_rate": peak, "peak_rate": peak}
        outline |= {"batch_size": None, "trained": [], "pretrained": [], "own": {}}
        survey = survey | {"outline": outline, "scales": {}}
    return {"outdated": []} | survey
