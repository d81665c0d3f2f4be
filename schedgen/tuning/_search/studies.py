"""The Optuna study behind a search: what workers share, and how they divide the trials."""

from __future__ import annotations

import contextlib
import math
import sqlite3
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import SQLAlchemyError

from ...errors import ScheduleError, describe_error
from .. import policy
from ..jobs import Settings
from .processes import RunFailed
from .records import Record

VERSION = 3
HEARTBEAT = 3  # seconds
GRACE = 30  # seconds without a heartbeat, after which a trial's worker counts as dead

_DETAILS = ("problem", "last_score", "steps", "seconds", "startup", "stopped", "repeat")


class _Storage(optuna.storages.RDBStorage):
    def record_heartbeat(self, trial_id: int) -> None:
        """This runs in a thread. If the database stays broken, the search itself reports it."""
        with contextlib.suppress(SQLAlchemyError, optuna.exceptions.StorageInternalError):
            super().record_heartbeat(trial_id)


@contextlib.contextmanager
def open_study(place: str | Path, name: str, identity: Mapping[str, Any]) -> Iterator[Study]:
    """A study in a file or at a URL. Optuna is quiet inside the block, and as before after it."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield Study(*_connect(place, name), identity)
    except Exception as error:
        if (cause := _database_error(error)) is None or isinstance(error, ScheduleError):
            raise
        raise ScheduleError(f"the study's database failed: {cause}") from None
    finally:
        optuna.logging.set_verbosity(verbosity)


def _database_error(error: BaseException | None) -> str | None:
    """The driver's own words, if a database error led to this one."""
    while error is not None and not isinstance(error, SQLAlchemyError):
        error = error.__cause__ or error.__context__
    return None if error is None else describe_error(getattr(error, "orig", None) or error)[:300]


def _connect(place: str | Path, name: str) -> tuple[optuna.Study, _Storage]:
    url, options = str(place), {}
    if isinstance(place, Path):  # opened directly: a URL cannot hold every file name
        url = "sqlite:///study.db"
        options["creator"] = lambda: sqlite3.connect(place, timeout=GRACE, check_same_thread=False)
    for pause in (0.5, 1.0, 2.0, 0.0):  # workers that start together race to make the tables
        try:
            storage = _Storage(url, options, heartbeat_interval=HEARTBEAT, grace_period=GRACE)
            study = optuna.create_study(
                storage=storage,
                study_name=name,
                sampler=optuna.samplers.RandomSampler(),  # the plan gives every value
                direction="maximize",
                load_if_exists=True,
            )
            return study, storage
        except Exception as error:
            cause = describe_error(error.__cause__ or error)[:300]
            time.sleep(pause)
    raise ScheduleError(f"the study's database cannot be opened: {cause}")


class Study:
    def __init__(self, study: optuna.Study, storage: _Storage, identity: Mapping[str, Any]) -> None:
        self._storage = storage
        self._study, self._identity = study, {"version": VERSION, **identity}
        self._watched: set[int] = set()
        if self.note("survey") is None and not study.trials:  # a failed start binds nobody
            study.set_user_attr("identity", self._identity)
        self._check_identity()
        study.set_user_attr("identity", self._identity)  # what it stores from now on is of VERSION

    def _check_identity(self) -> None:
        stored, name = self.note("identity") or {}, self._study.study_name
        if stored.get("version", VERSION) > VERSION:
            raise ScheduleError(f"the study {name!r} is from a newer release: upgrade schedgen.")
        if stored | {"version": VERSION} == self._identity:
            return
        begun = "with a different config, overrides or code, so its scores do not apply"
        if stored.get("config") == self._identity["config"]:
            begun = "without --budget"
            if "search" in stored:
                begun = f"with --budget and --search {','.join(stored['search'])}"
        raise ScheduleError(
            f"the study {name!r} was begun {begun}. Name another with --study, or use another "
            "output."
        )

    def note(self, key: str) -> Any:
        return self._study.user_attrs.get(key)

    def set_note(self, key: str, value: Any, *, replace: bool = False) -> None:
        """Without `replace`, the first worker's value stands."""
        self._check_identity()
        if replace or self.note(key) is None:
            self._study.set_user_attr(key, value)

    def _trials(self) -> list[FrozenTrial]:
        """A trial whose worker was stopped does not count: its settings are tried again."""
        trials = self._study.trials
        return [t for t in trials if t.state != TrialState.FAIL or "problem" in t.user_attrs]

    def records(self) -> list[Record]:
        return _records(self._trials())

    def work(
        self,
        choose: Callable[[list[Record]], tuple[Settings, int] | None],
        train: Callable[[Record, list[Record]], dict[str, Any]],
        finished: Callable[[Record], None],
        deadline: float = math.inf,
    ) -> None:
        """Run trials until `choose` has no more and no other worker is running one.

        `choose` returns settings, which are empty for the baseline, and a repeat.
        `train` returns a score and details.
        """
        own: list[int] = []

        def objective(trial: optuna.Trial) -> float:
            earlier = self._earlier(trial.number, deadline)
            if (chosen := choose(earlier)) is None:
                raise RunFailed("another worker took the last trial")
            settings, repeat = chosen
            trial.set_user_attr("repeat", repeat)
            trial.set_user_attr("candidate", settings or None)
            own.append(trial.number)
            _show_as_parameters(trial, settings)
            try:
                result = train(Record(trial.number, settings, repeat=repeat), earlier)
            except RunFailed as error:
                trial.set_user_attr("problem", str(error))
                raise
            for key in _DETAILS:
                if key in result:
                    trial.set_user_attr(key, result[key])
            return float(result["score"])

        while time.monotonic() < deadline:
            self._check_identity()
            optuna.storages.fail_stale_trials(self._study)
            trials = self._trials()
            if choose(_records(trials)) is not None:
                # This worker may have been asleep, so that another gave its trial up.
                with contextlib.suppress(optuna.exceptions.UpdateFinishedTrialError):
                    self._study.optimize(objective, n_trials=1, catch=(RunFailed,))
                for record in self.records():
                    if record.number in own:
                        finished(record)
                own.clear()
            elif all(trial.state.is_finished() for trial in trials):
                return
            else:
                self._watch(trials)
                time.sleep(0.5)

    def _watch(self, trials: list[FrozenTrial]) -> None:
        """Optuna waits for ever for a trial that has had no heartbeat, so give each one."""
        for trial in trials:
            if not trial.state.is_finished() and trial.number not in self._watched:
                self._watched.add(trial.number)
                self._storage.record_heartbeat(trial._trial_id)

    def _earlier(self, number: int, deadline: float) -> list[Record]:
        """The trials before this one, once each has said what it tries, so that none is doubled."""
        deadline = min(deadline, time.monotonic() + GRACE)
        while True:
            earlier = [trial for trial in self._trials() if trial.number < number]
            if len(known := _records(earlier)) == len(earlier) or time.monotonic() > deadline:
                return known
            time.sleep(0.2)


def _show_as_parameters(trial: optuna.Trial, settings: Settings) -> None:
    """For Optuna's own plots and tables. We read the settings from the trial's attributes."""
    for name, value in settings.items():
        if name == "shape":
            sampler = optuna.samplers.RandomSampler()
            trial.study.sampler = optuna.samplers.PartialFixedSampler({name: value}, sampler)
            trial.suggest_categorical(name, list(policy.SHAPES))
        else:
            label = f"peak_{settings['shape']}" if name == "peak" else name
            trial.suggest_float(label, value, value, log=name in ("peak", "warmup"))


def _records(trials: list[FrozenTrial]) -> list[Record]:
    return [
        Record(
            trial.number,
            trial.user_attrs["candidate"] or {},
            trial.value,
            **{key: trial.user_attrs[key] for key in _DETAILS if key in trial.user_attrs},
        )
        for trial in trials
        if "candidate" in trial.user_attrs
    ]
