"""`tune`: search for better training settings with real training runs."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection
from pathlib import Path

from .._config.files import PathLike, check_output, write_text
from .._config.reading import Section
from .._core import arguments as check
from ..errors import need
from .jobs import Job
from .space import SEARCHES, searches_in
from .suggesting import OnProgress
from .verdict import Search, Trial
from .worker import Worker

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
    most = _TRIALS if budget is None else math.inf
    most = most if trials is None else check.whole("tune: trials", trials, least=1)
    if search is not None and budget is None:
        raise check.refuse("tune: search", search, "needs a budget, such as --budget 30m.")
    seconds = math.inf if budget is None else check.duration("tune: budget", budget)
    named = None if search is None else searches_in(search)
    names = named or (["rate"] if budget is None else list(SEARCHES))
    target = job.check_target(config, output)
    job.text_as_trained({})  # for its errors
    place = storage or Path(f"{target.absolute()}.db")
    with studies.open_study(place, study, job, None if budget is None else names) as shared:
        worker = Worker(shared, job, began, seconds, progress or (lambda *_: None))
        if "survey" not in shared.user_attrs:
            check_output(target, force=force)
        worker.begin(names, named or [])
        worker.check_overwriting(target, force)
        worker.work(most, on_trial or (lambda *_: None))
        result = worker.result()
        if result.best is not None:
            worker.check_overwriting(target, force)
            write_text(target, job.text_as_trained(result.best.changes), force=True)
    return result
