"""`tune`: search for a rate schedule with real training runs."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from .._core import arguments as check
from .._core.config_edit import with_values
from .._core.config_text import entry, load
from .._core.extras import need
from .._core.files import check_output, read_text, write_text
from ..configs import RATE_SECTION, build
from ..errors import ScheduleError
from . import processes
from .candidates import Candidate
from .jobs import Job, PathLike, Progress


@dataclass(frozen=True)
class Trial:
    """One training run. The baseline has no shape, peak or warmup."""

    number: int
    score: float | None
    problem: str | None  # why there is no score
    shape: str | None = None
    peak: float | None = None
    warmup: float | None = None


@dataclass(frozen=True)
class Search:
    """The result of `tune`. `best` is `None` if nothing beat the baseline."""

    trials: list[Trial]
    baseline: Trial
    best: Trial | None


def tune(
    config: PathLike,
    output: PathLike,
    *,
    trials: int = 7,
    overrides: Mapping[str, Any] | None = None,
    storage: str | None = None,
    study: str = "schedgen",
    force: bool = False,
    gpu_id: int = -1,
    code: PathLike | None = None,
    progress: Progress | None = None,
) -> Search:
    """Train with the config's own rate and `trials` others, and write the best to `output`.

    The study is kept in `output` + ".db", or at the URL `storage`. Called again, or from other
    workers, this continues it.
    """
    need("optuna", "tune")
    from .studies import Study

    budget = check.whole("tune: trials", trials, least=1)
    job, target = Job.read(config, overrides, code, gpu_id), check_output(output, force=True)
    if target.exists() and target.samefile(config):
        raise ScheduleError(f"{output}: is the input, which is never changed. Name another file.")
    with_values(
        job.text, {RATE_SECTION: Candidate("wsd", 1.0).block(100)}
    )  # refuse now what could not be written
    newline = "\r\n" if b"\r\n" in Path(config).read_bytes() else "\n"
    shared = Study(storage or Path(f"{target.absolute()}.db"), study, _fingerprint(config, job))

    def text_with(candidate: Candidate) -> str:
        return with_values(
            job.text, {RATE_SECTION: candidate.block(shared.note("survey")["total_steps"])}
        )

    def check_target() -> None:
        """Without `force`, only what this study wrote, in any of its workers, is written over."""
        if target.exists() and not force:
            check_output(target, force=read_text(target) in map(text_with, shared.candidates()))

    check_target()
    report = progress or (lambda *_: None)
    if shared.note("survey") is None:
        shared.set_note("survey", _survey(config, job, report))

    def train(number: int, candidate: Candidate | None) -> float:
        changed = job
        if candidate is not None:
            kept = {k: v for k, v in job.overrides.items() if not k.startswith(RATE_SECTION)}
            changed = replace(job, text=text_with(candidate), overrides=kept)
        name = f"{candidate.shape}, peak {candidate.peak:g}" if candidate else "your own schedule"
        return float(processes.run("train", changed, partial(report, f"trial {number}: {name}")))

    shared.work(budget, shared.note("survey")["peak"], train)
    done = [
        Trial(t.number, t.value, t.user_attrs.get("problem"), **(t.user_attrs["candidate"] or {}))
        for t in shared.trials()
    ]
    baseline = next(trial for trial in done if trial.shape is None)
    scored = [trial for trial in [baseline, *done] if trial.score is not None]
    if not scored:
        raise ScheduleError(f"every trial failed. With your own schedule: {baseline.problem}")
    best = max(scored, key=lambda trial: trial.score or 0.0)  # the baseline wins a tie
    if best.shape is None or best.peak is None or best.warmup is None:
        return Search(done, baseline, None)
    check_target()
    text = text_with(Candidate(best.shape, best.peak, best.warmup))
    write_text(target, text.replace("\n", newline), force=True)
    return Search(done, baseline, best)


def _fingerprint(path: PathLike, job: Job) -> str:
    """The config's values and the code: comments, order and line endings do not matter."""
    code = job.code and read_text(job.code).splitlines()
    values = json.dumps([load(path, job.overrides), code], sort_keys=True)
    return hashlib.sha256(values.encode()).hexdigest()


def _survey(path: PathLike, job: Job, report: Progress) -> dict[str, Any]:
    """Where to start and how long a run is: from the range test, else from the user's own rate."""
    try:
        found: dict[str, Any] = processes.run("survey", job, partial(report, "range test"))
    except processes.RunFailed as error:
        raise ScheduleError(f"the range test {error}") from None
    if found["total_steps"] is None:
        raise ScheduleError(
            "the run has no length for a decay to end with. Set training.max_steps or max_epochs."
        )
    if found["peak"] is None:
        try:
            own = build(entry(load(path, job.overrides), RATE_SECTION), RATE_SECTION)
            found["peak"] = max(float(own.values(10_000).max()), 0.0) or 0.001
        except ScheduleError:  # absent, or known only to the user's code
            found["peak"] = 0.001  # spaCy's default
    return found
