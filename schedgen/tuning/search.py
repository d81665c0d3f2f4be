"""`tune`: search for better training settings with real training runs."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from .._config.files import PathLike, check_output, read_text, write_text
from .._core import arguments as check
from ..errors import ScheduleError, need
from ._search.processes import RunFailed
from ._search.records import Record, baseline_of
from .jobs import Job, Progress, Settings, check_target, read_job

TRIALS = 7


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
        steps: Its last step. Only a search with a budget records this and the rest.
        seconds: How long it took, start-up included.
        short: Whether it was a short run, which only serves to compare rates.
        stopped: Whether it was stopped before its end to save time.
        others: Its other settings that differ from the config's: "dropout", "L2", and the factors
            "batch" and "scale:COMPONENT".
    """

    number: int
    score: float | None
    problem: str | None
    shape: str | None = None
    peak: float | None = None
    warmup: float | None = None
    changes: dict[str, Any] = field(default_factory=dict, hash=False)
    steps: int | None = None
    seconds: float | None = None
    short: bool = False
    stopped: bool = False
    others: dict[str, float] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Search:
    """The result of `tune`.

    Args:
        trials: Every trial in the study.
        baseline: The trial with the config as it was given.
        best: The trial that was written, or `None` if none was better than the baseline.
    """

    trials: list[Trial]
    baseline: Trial
    best: Trial | None


class Strategy(Protocol):
    """How a search spends its trials."""

    @property
    def identity(self) -> Mapping[str, Any]:
        """What a study must have been begun with to be continued."""

    @property
    def deadline(self) -> float:
        """By `time.monotonic`."""

    @property
    def own(self) -> Mapping[str, float]:
        """The config's value for each setting that is searched besides the rate and the length."""

    def survey(self, report: Progress) -> dict[str, Any]:
        """What to find out once for each study, before its first trial."""

    def begin(self, survey: dict[str, Any]) -> None:
        """Take the study's survey, which may be another worker's."""

    def choose(self, records: list[Record]) -> Settings | None:
        """The next trial's settings, which are empty for the baseline, or `None` to stop."""

    def train(self, settings: Settings, records: list[Record], report: Any) -> dict[str, Any]:
        """Run a trial, and give its score and whatever else a `Record` should hold."""

    def best(self, records: Sequence[Record]) -> Record | None:
        """The trial to write, if any beat the baseline."""

    def values(self, settings: Settings) -> dict[str, Any]:
        """The config values to write for a trial."""

    def texts(self, records: Sequence[Record]) -> list[str]:
        """Each config that this study may have written."""


def tune(
    config: PathLike,
    output: PathLike,
    *,
    trials: int | None = None,
    budget: float | str | None = None,
    search: str | Collection[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    storage: str | None = None,
    study: str = "schedgen",
    force: bool = False,
    gpu_id: int = -1,
    code: PathLike | None = None,
    progress: Progress | None = None,
    on_trial: Callable[[Trial, float | None], None] | None = None,
) -> Search:
    """Train with a spaCy config's own settings and with others, and write the best config.

    Called again, or from other workers, this continues the study.

    Args:
        config: The path of the config. It is never changed.
        output: The config to write.
        trials: The most runs in the study besides the baseline. Without a budget, 7 by default.
        budget: The time for this call: seconds, or text such as "90s", "30m" or "2h". Without
            one, only the rate is searched, and every run is a full one.
        search: With a budget, what to search: any of "rate", "components", "dropout", "L2",
            "batch" and "length". By default, all that the config allows.
        overrides: Values by dotted name, as for `spacy train`. They are not written to `output`.
        storage: The URL of a database that workers share. By default SQLite, in `output` + ".db".
        study: The study's name in the database.
        force: Overwrite an `output` that this study did not write.
        gpu_id: The GPU to use, or -1 for the CPU.
        code: A Python file that registers functions.
        progress: Called with a task's name, the steps done and the steps in all.
        on_trial: Called with each trial that this call ends, and the seconds left of the budget.
    """
    began = time.monotonic()
    need("optuna", "tune")
    from ._search.studies import open_study

    job, report = read_job(config, overrides, code, gpu_id), progress or (lambda *_: None)
    strategy = _strategy(job, began, trials, budget, search)
    target = check_target(job, config, output)

    def train(number: int, settings: Settings, records: list[Record]) -> dict[str, Any]:
        name = f"trial {number}: {_describe(settings)}"
        return strategy.train(settings, records, partial(report, name))

    def finished(record: Record) -> None:
        left = None if budget is None else max(strategy.deadline - time.monotonic(), 0)
        if on_trial is not None:
            on_trial(_trial(record, strategy), left)

    with open_study(storage or Path(f"{target.absolute()}.db"), study, strategy.identity) as shared:
        if shared.note("survey") is None:
            check_output(target, force=force)
            try:
                shared.set_note("survey", strategy.survey(report))
            except RunFailed as error:
                raise ScheduleError(f"the range test {error}") from None
        strategy.begin(shared.note("survey"))
        _check_overwriting(target, force, strategy, shared.records())
        shared.work(strategy.choose, train, finished, strategy.deadline)
        records = shared.records()
    result = _result(records, strategy)
    if result.best is not None:
        _check_overwriting(target, force, strategy, records)
        write_text(target, job.text_with(result.best.changes), force=True)
    return result


def _strategy(job: Job, began: float, trials: Any, budget: Any, search: Any) -> Strategy:
    from ._search.budgets import TimedSearch, searches_in, seconds_in
    from ._search.counted import CountedSearch

    trials = None if trials is None else check.whole("tune: trials", trials, least=1)
    if budget is not None:
        names = None if search is None else searches_in(search)
        return TimedSearch(job, began, seconds_in(budget), names, trials or math.inf)
    if search is not None:
        raise check.refuse("tune: search", search, "needs a budget, such as --budget 30m.")
    return CountedSearch(job, trials or TRIALS)


def _check_overwriting(
    target: Path, force: bool, strategy: Strategy, records: list[Record]
) -> None:
    """Without `force`, only what this study wrote, in any of its workers, is overwritten."""
    if target.exists() and not force:
        ours = (t.removeprefix("\ufeff").replace("\r\n", "\n") for t in strategy.texts(records))
        check_output(target, force=read_text(target) in ours)


def _describe(settings: Settings) -> str:
    """A trial's rate, in a few words."""
    if "peak" not in settings:
        return "your own schedule"
    return f"{settings['shape']}, peak {settings['peak']:g}"


def _trial(record: Record, strategy: Strategy) -> Trial:
    settings = record.settings
    return Trial(
        record.number,
        record.score,
        record.problem,
        settings.get("shape"),
        settings.get("peak"),
        settings.get("warmup"),
        changes=strategy.values(settings) if settings else {},
        steps=record.steps,
        seconds=record.seconds,
        short="short" in settings,
        stopped=record.stopped,
        others={k: settings[k] for k, v in strategy.own.items() if settings.get(k, v) != v},
    )


def _result(records: list[Record], strategy: Strategy) -> Search:
    trials = {record.number: _trial(record, strategy) for record in records}
    baseline = baseline_of(records)
    if baseline is None or all(record.score is None for record in records):
        cause = baseline and baseline.problem
        if cause is None:
            raise ScheduleError("the budget ran out before the first trial ended. Give more time.")
        raise ScheduleError(f"every trial failed. With your own schedule: {cause}")
    best = strategy.best(records)
    return Search(
        list(trials.values()), trials[baseline.number], trials[best.number] if best else None
    )
