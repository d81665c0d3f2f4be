"""`tune`: search for better training settings with real training runs."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._config.files import PathLike, check_output, read_text, write_text
from .._config.reading import plain_text
from .._core import arguments as check
from ..errors import ScheduleError, need
from . import policy
from ._search.records import Record, baseline_of
from .jobs import Job
from .suggestions import OnProgress

if TYPE_CHECKING:
    from ._search.runner import Runner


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
        short: Whether it was a short run, which only serves to compare rates.
        stopped: Whether it was stopped before its end to save time.
        others: Its other settings that differ from the config's: "dropout", "L2", and the factors
            "batch" and "scale:COMPONENT".
        repeats: A finalist's scores with other seeds.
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
    repeats: list[float] = field(default_factory=list, compare=False)


@dataclass(frozen=True)
class Search:
    """The result of `tune`.

    Args:
        trials: Every trial in the study, but for repeats and those that a smaller budget cut short.
        baseline: The trial with the config as it was given.
        best: The trial that was written, or `None` if none was better beyond the noise.
        noise: The standard deviation of a score between seeds, as far as it is known.
        time_needed: If the budget was too small for a sound verdict, the seconds that would do.
    """

    trials: list[Trial]
    baseline: Trial
    best: Trial | None
    noise: float | None = None
    time_needed: float | None = None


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
    progress: OnProgress | None = None,
    on_trial: Callable[[Trial, float | None], None] | None = None,
) -> Search:
    """Train with a spaCy config's own settings and with others, and write the best config.

    Called again, or from other workers, this continues the study.

    Args:
        config: The path of the config. It is never changed.
        output: The config to write.
        trials: The most settings to try besides the baseline. Without a budget, 7 by default. The
            finalists' repeats with other seeds come on top.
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
    from ._search.runner import Runner
    from ._search.spaces import searches_in
    from ._search.studies import open_study

    job, report = Job.read(config, overrides, code, gpu_id), progress or (lambda *_: None)
    most = math.inf if budget is not None else policy.TRIALS
    most = most if trials is None else check.whole("tune: trials", trials, least=1)
    if search is not None and budget is None:
        raise check.refuse("tune: search", search, "needs a budget, such as --budget 30m.")
    seconds = math.inf if budget is None else check.duration("tune: budget", budget)
    runner = Runner(job, began, seconds, None if search is None else searches_in(search))
    target = job.check_target(config, output)
    identity = {"config": job.fingerprint(), **({"search": runner.search} if runner.timed else {})}

    def train(trial: Record, records: list[Record]) -> dict[str, Any]:
        return runner.train(trial, records, partial(report, _describe(trial)))

    def finished(record: Record) -> None:
        if on_trial is not None and not record.repeat:
            on_trial(_trial(record, runner), max(runner.left, 0) if runner.timed else None)

    def check_overwriting() -> None:
        """Without `force`, only what this study wrote, in any of its workers, is overwritten."""
        if target.exists() and not force:
            ours = map(plain_text, runner.texts(shared.records()))
            check_output(target, force=read_text(target) in ours)

    with open_study(storage or Path(f"{target.absolute()}.db"), study, identity) as shared:
        if shared.note("survey") is None:
            check_output(target, force=force)
        runner.begin(shared, most, report)
        check_overwriting()
        shared.work(runner.choose, train, finished, runner.deadline)
        result = _result(runner.current(shared.records()), runner)
        if result.best is not None:
            check_overwriting()
            write_text(target, job.text_with(result.best.changes), force=True)
    return result


def _describe(trial: Record) -> str:
    """A trial and its rate, in a few words."""
    own = trial.settings
    rate = f"{own['shape']}, peak {own['peak']:g}" if "peak" in own else "your own schedule"
    return f"trial {trial.number}: {rate}{', with another seed' if trial.repeat else ''}"


def _trial(record: Record, runner: Runner, repeats: Sequence[Record] = ()) -> Trial:
    settings, own = record.settings, runner.survey.outline.own
    return Trial(
        record.number,
        record.score,
        record.problem,
        settings.get("shape"),
        settings.get("peak"),
        settings.get("warmup"),
        changes=runner.values(settings),
        steps=record.steps,
        seconds=record.seconds,
        short="short" in settings,
        stopped=record.stopped,
        others={k: settings[k] for k, v in own.items() if settings.get(k, v) != v},
        repeats=[each.score for each in repeats if each.score is not None],
    )


def _result(records: list[Record], runner: Runner) -> Search:
    baseline = baseline_of(records)
    if baseline is None or all(record.score is None for record in records):
        if baseline is None or baseline.problem is None or baseline.timed_out:
            raise ScheduleError("the budget ran out before the first trial ended. Give more time.")
        raise ScheduleError(f"every trial failed. With your own schedule: {baseline.problem}")
    finalists = runner.planner.finalists(records)
    trials = {r.number: _trial(r, runner, finalists.repeats(r)) for r in records if not r.repeat}
    best = finalists.winner()
    return Search(
        list(trials.values()),
        trials[baseline.number],
        trials[best.number] if best else None,
        finalists.noise(),
        runner.time_needed(records),
    )
