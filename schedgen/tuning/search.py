"""`tune`: search for better training settings with real training runs."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from .._config.files import PathLike, check_output, read_text, write_text
from .._config.reading import plain_text
from .._config.sections import Section
from .._core import arguments as check
from ..errors import need
from .budgets import Budget
from .jobs import Job
from .space import SEARCHES, Space, searches_in
from .suggesting import OnProgress, ignore_progress
from .verdict import Search, Trial
from .worker import Worker, add_survey

if TYPE_CHECKING:
    from .studies import Study

_TRIALS = 7  # without a budget


def tune(
    config: PathLike,
    output: PathLike,
    *,
    trials: int | None = None,
    budget: float | str | None = None,
    search: str | Collection[str] | None = None,
    overrides: Section | None = None,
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
            repeats with other seeds come on top.
        budget: The time for this call: seconds, or text such as "90s", "30m" or "2h". Without
            one, only the rate is searched, and every run is a full one.
        search: With a budget, what to search: any of "rate", "components", "dropout", "L2",
            "batch" and "length". By default, all that the config allows.
        overrides: Values by dotted name, as for `spacy train`. They are written to `output` too,
            except for those under `paths` and `training.logger`.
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
    from . import studies

    job = Job.read(config, overrides, code, gpu_id)
    most = _most_trials(trials, budget)
    if budget is None:
        if search is not None:
            raise check.refuse("tune: search", search, "needs a budget, such as --budget 30m.")
        allowed = Budget(math.inf, began)
        required = []
        names = ["rate"]
    else:
        allowed = Budget(check.duration("tune: budget", budget), began)
        required = [] if search is None else searches_in(search)
        names = required or list(SEARCHES)
    target = job.check_target(config, output)
    job.text_as_trained({})  # for its errors
    report = progress or ignore_progress
    place = storage or Path(f"{target.absolute()}.db")
    with studies.open_study(place, study, job, None if budget is None else names) as shared:
        if not shared.has_survey():
            check_output(target, force=force)
            add_survey(shared, job, allowed, names, required, report)
        shared.retry_if_all_failed()
        space = Space(shared.survey(), names, required)
        if not force:
            _check_overwriting(target, shared, space, job)
        result = Worker(shared, job, space, allowed, report).work(most, on_trial)
        if result.best is not None:
            if not force:
                _check_overwriting(target, shared, space, job)
            write_text(target, job.text_as_trained(result.best.changes), force=True)
    return result


def _most_trials(trials: int | None, budget: float | str | None) -> float:
    if trials is not None:
        return check.whole("tune: trials", trials, least=1)
    return _TRIALS if budget is None else math.inf


def _check_overwriting(target: Path, study: Study, space: Space, job: Job) -> None:
    """Only what this study wrote, in any of its workers, may be overwritten."""
    if target.exists():
        check_output(target, force=read_text(target) in _possible_outputs(study, space, job))


def _possible_outputs(study: Study, space: Space, job: Job) -> Iterator[str]:
    """Each candidate's config, as this release or an earlier one would write it."""
    totals = ("100%", study.survey().get("total_steps", "100%"))
    for trial in study.trials:
        if settings := trial.user_attrs.get("candidate"):
            for total in totals:
                values = space.values(job, settings, total)
                yield plain_text(job.text_as_trained(values))
                yield plain_text(job.text_with(values))
