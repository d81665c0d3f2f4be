"""What `tune` does in child processes: the range test, and a trial's training."""

from __future__ import annotations

import math
import time
from dataclasses import asdict, replace
from pathlib import Path

from .._config.files import write_text
from .._core.state import State
from ..errors import ScheduleError, explain
from ..integrations.spacy.training import train
from ..integrations.spacy.training.divergence import DivergedError
from .causes import cause_of
from .jobs import Job
from .measuring import Sweep
from .suggesting import COARSE_STEPS, for_pipeline, ignore_progress


def survey(job: Job, seconds: float, has_components: bool) -> State:
    """In a child: where the search starts."""
    deadline = time.monotonic() + seconds
    sweep = Sweep(out_of_time=lambda: time.monotonic() > deadline)
    fine_tuning = replace(sweep, steps=COARSE_STEPS) if has_components else None
    found = for_pipeline(job, sweep, ignore_progress, fine_tuning, own_length=seconds == math.inf)
    peak = found.main.peak or found.outline.peak_rate
    return {"outline": asdict(found.outline), "peak": peak, "scales": found.scales()}


class MachineError(Exception):
    """A file could not be read or written. That says nothing of a trial's settings."""


def attempt(job: Job, folder: Path, seconds: float) -> State | MachineError:
    """In a child, whose errors reach the parent only as text."""
    try:
        return _train(job, folder, seconds)
    except Exception as error:
        cause = cause_of(error, OSError)
        if cause is not None:
            return MachineError(explain(cause))
        if isinstance(error, DivergedError):  # its advice is for the user's own runs
            raise ScheduleError(error.account) from None
        raise


def _train(job: Job, folder: Path, seconds: float) -> State:
    """One run, without the user's logger."""
    job = job.changed({"training.logger": {"@loggers": "spacy.ConsoleLogger.v1"}})
    write_text(folder / "config.cfg", job.text, force=False)
    run = train(
        folder / "config.cfg",
        folder / "run",
        overrides=job.overrides,
        gpu_id=job.gpu_id,
        code=job.code,
        budget=seconds if seconds < math.inf else None,
        spent=time.process_time(),
    )
    if run.signal is not None:
        raise ScheduleError("crashed: a signal stopped it.")
    is_cut = any(change.get("by") == "clock" for change in run.changes)
    return {"score": run.best[1], "steps": run.step, "stopped": is_cut}
