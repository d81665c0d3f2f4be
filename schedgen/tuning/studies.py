"""The Optuna study that `tune`'s workers share. docs/formats.md gives its attributes."""

from __future__ import annotations

import contextlib
import hashlib
import json
import re
import sqlite3
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import optuna
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import SQLAlchemyError

from .._config.files import read_text
from .._config.reading import parse_text
from .._config.sections import differences
from .._core.state import State
from ..errors import NewerFormatError, ScheduleError, describe_error
from ..integrations.spacy.training.digests import files_digest
from .causes import cause_of
from .jobs import Job

VERSION = 5
HEARTBEAT = 3  # seconds
GRACE = 30  # seconds without a heartbeat, after which a trial's worker counts as dead
PREFIX = "tune."  # of our parameters' names

_ELSEWHERE = "Name another with --study, or use another output."


class _Storage(optuna.storages.RDBStorage):
    def record_heartbeat(self, trial_id: int) -> None:
        """This runs in a thread. If the database stays broken, the search itself reports it."""
        with contextlib.suppress(SQLAlchemyError, optuna.exceptions.StorageInternalError):
            super().record_heartbeat(trial_id)


class Study(optuna.Study):
    _watched: frozenset[int] = frozenset()

    def has_survey(self) -> bool:
        return "survey" in self.user_attrs

    def survey(self) -> State:
        return _upgrade(self.user_attrs["survey"])

    def live_trials(self) -> list[FrozenTrial]:
        """Those of a worker that died are given up, and left out so that they are run again."""
        self.check_trials()
        optuna.storages.fail_stale_trials(self)
        trials = map(_upgrade_trial, self.trials)
        return [t for t in trials if t.state != TrialState.FAIL or "problem" in t.user_attrs]

    def check_trials(self) -> None:
        for trial in self.trials:
            if _is_foreign(trial):
                raise ScheduleError(
                    f"trial {trial.number} of the study {self.study_name!r} was not made by tune, "
                    f"so its score does not compare. {_ELSEWHERE}"
                )

    def retry_if_all_failed(self) -> None:
        """No setting is to blame then, and the cause may have been mended since."""
        trials = self.live_trials()
        if trials and all(trial.state == TrialState.FAIL for trial in trials):
            outdated = [trial.number for trial in trials]
            self.set_user_attr("survey", self.survey() | {"outdated": outdated})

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


def _is_foreign(trial: FrozenTrial) -> bool:
    """Ours lacks a `candidate` only while its parameters are drawn, or if its worker died then."""
    if "candidate" in trial.user_attrs:
        return False
    may_be_drawing = trial.state in (TrialState.RUNNING, TrialState.FAIL)
    return not may_be_drawing or not all(name.startswith(PREFIX) for name in trial.params)


@contextlib.contextmanager
def open_study(place: str | Path, name: str, job: Job, search: list[str] | None) -> Iterator[Study]:
    """A study in a file or at a URL. Optuna is quiet inside the block, and as before after it."""
    identity = job.identity()
    if search:
        identity["search"] = search
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            for category in (optuna.exceptions.ExperimentalWarning, FutureWarning):
                warnings.simplefilter("ignore", category)
            study, is_new = _connect(place, name)
            if not is_new:
                _check_ours(study)
            _claim(study, job, identity)
            yield study
    except Exception as error:
        cause = cause_of(error, SQLAlchemyError)
        if cause is None or isinstance(error, ScheduleError):
            raise
        raise ScheduleError(f"the study's database failed: {_safely(cause, place)}") from None
    finally:
        optuna.logging.set_verbosity(verbosity)


def _connect(place: str | Path, name: str) -> tuple[Study, bool]:
    """The study, and whether this call has made it."""
    url = str(place)
    options = {}
    if isinstance(place, Path):  # opened directly: a URL cannot hold every file name
        url = "sqlite:///study.db"
        options["creator"] = lambda: sqlite3.connect(place, timeout=GRACE, check_same_thread=False)
    sampler = optuna.samplers.TPESampler(n_startup_trials=1, constant_liar=True)
    is_new = False
    for pause in (0.5, 1.0, 2.0, 0.0):  # workers that start together race to make the tables
        try:
            storage = _Storage(url, options, heartbeat_interval=HEARTBEAT, grace_period=GRACE)
            with contextlib.suppress(optuna.exceptions.DuplicatedStudyError):
                storage.create_new_study([optuna.study.StudyDirection.MAXIMIZE], name)
                is_new = True
            return Study(name, storage, sampler), is_new
        except Exception as error:
            cause = _safely(error.__cause__ or error, place)
            time.sleep(pause)
    raise ScheduleError(f"the study's database cannot be opened: {cause}")


def _safely(error: BaseException, place: str | Path) -> str:
    """The driver's words, without any of the URL's that could be part of a mistyped password."""
    text = describe_error(getattr(error, "orig", None) or error)
    if not isinstance(place, Path):
        after_user = place.split("://")[-1].partition(":")[2]
        secret = after_user.rpartition("@")[0] or after_user
        for word in sorted(re.findall(r"\w+", secret), key=len, reverse=True):
            text = re.sub(rf"(?i)(?<![a-z]){word}", "***", text)
    return text[:300]


def _check_ours(study: Study) -> None:
    """Refuse a study that something else has made or added to, before anything is written."""
    maximizes = study.directions == [optuna.study.StudyDirection.MAXIMIZE]
    for pause in (0.5, 1.0, 2.0):  # another worker may have made it a moment ago
        if maximizes and not study.user_attrs and not study.trials:
            time.sleep(pause)
    identity = study.user_attrs.get("identity")
    if not (maximizes and isinstance(identity, dict) and "config" in identity):
        raise ScheduleError(f"the study {study.study_name!r} was not made by tune. {_ELSEWHERE}")
    if identity.get("version", VERSION) > VERSION:
        raise NewerFormatError(f"the study {study.study_name!r} is newer: upgrade schedgen.")
    study.check_trials()


def _claim(study: Study, job: Job, identity: State) -> None:
    """Refuse a study of something else. One whose start failed binds nobody."""
    if study.has_survey():
        stored = _upgrade_identity(study.user_attrs["identity"], job, identity)
        if begun := _how_it_differs(stored, identity):
            raise ScheduleError(f"the study {study.study_name!r} was begun {begun}. {_ELSEWHERE}")
    study.set_user_attr("identity", identity | {"version": VERSION})


def _how_it_differs(stored: State, identity: State) -> str | None:
    if any(stored[key] != identity[key] for key in ("config", "code")):
        return "with a different config, overrides or code, so its scores do not apply"
    if stored["data"] != identity["data"]:
        return "on a corpus that has since changed, so its scores do not apply"
    if changed := differences(stored["inputs"], identity["inputs"]):
        return f"with another {', '.join(changed)}, so its scores do not apply"
    if stored.get("search") != identity.get("search"):
        searched = ",".join(stored.get("search", ()))
        return f"with --budget and --search {searched}" if searched else "without --budget"
    return None


def _upgrade_identity(stored: State, job: Job, identity: State) -> State:
    """Before version 5 a study had hashes of its own. Each that fits `job` stands for today's."""
    if stored["version"] >= 5:
        return stored
    written = parse_text(job.text, job.overrides).interpolate()
    data = files_digest(written.get("corpora") or written.get("paths", {}))
    return identity | {
        "config": identity["config"] if stored["config"] == _old_hash(job) else None,
        "data": identity["data"] if stored.get("data", data) == data else None,
        "search": stored.get("search"),
    }


def _old_hash(job: Job) -> str:
    """Of the values, paths included, and the code. Bytes that are not UTF-8 count as U+FFFD."""
    code = job.code and read_text(job.code).splitlines()
    text = json.dumps([parse_text(job.text, job.overrides).interpolate(), code], ensure_ascii=False)
    values = json.loads(text.encode(errors="surrogateescape").decode(errors="replace"))
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def _upgrade_trial(trial: FrozenTrial) -> FrozenTrial:
    """Before version 5 only a failure's text told its cause, and a failure to write was held
    against the trial's settings."""
    own = trial.user_attrs
    if "problem" in own and "timed_out" not in own:
        own["timed_out"] = own["problem"].startswith("timed out")
        if re.search("cannot be written|No space left", own["problem"]):
            del own["problem"]
    return trial


def _upgrade(survey: State) -> State:
    """Version 1 has only a peak, and the `total_steps` that it wrote in place of "100%".

    Version 3 marks trials that were cut short.
    """
    if "outline" not in survey:
        steps = survey["total_steps"]
        outline = {
            "steps": steps if isinstance(steps, int) else None,
            "decay_steps": None,
            "eval_frequency": 1,
            "plain_sgd": False,
            "mean_rate": survey["peak"],
            "peak_rate": survey["peak"],
            "batch_size": None,
            "trained": [],
            "pretrained": [],
            "own": {},
        }
        survey = survey | {"outline": outline, "scales": {}}
    return {"outdated": []} | survey
