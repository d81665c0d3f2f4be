"""The child's side of `processes`. If its parent is killed, its next report ends it too."""

from __future__ import annotations

import itertools
import json
import math
import os
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from ...errors import explain
from .. import policy
from ..jobs import Job
from ..range_test import Sweep
from ..suggestions import for_pipeline
from .processes import RunFailed

Report = Callable[[int, int], None]
Clock = Callable[[], float]  # the seconds since the parent started this process


def survey(
    job: Job, report: Report, clock: Clock, seconds: float, search: list[str]
) -> dict[str, Any]:
    """Where a search starts, and how fast the model trains."""
    times: list[float] = []

    def note(_: str, done: int, total: int) -> None:
        times.append(clock())
        report(done, total)

    sweep = Sweep(out_of_time=lambda: times[-1] - times[0] > seconds)
    fine_tuning = replace(sweep, steps=policy.COARSE_STEPS) if "components" in search else None
    found = for_pipeline(job, sweep, note, fine_tuning, own_length=seconds == math.inf)
    gaps = sorted(b - a for a, b in itertools.pairwise(times)) or [0.0]
    return {
        "outline": asdict(found.outline),
        "peak": found.main.peak or found.outline.peak_rate,
        "scales": found.scales(),
        "startup": times[0],
        "seconds_per_step": gaps[len(gaps) // 2],
    }


def train(
    job: Job,
    report: Report,
    clock: Clock,
    short: bool = False,
    stop_step: float = math.inf,
    stop_seconds: float = math.inf,
) -> dict[str, Any]:
    """The best dev score of a run: the one that its `model-best` would have.

    A `short` run is evaluated only at its end.
    """
    run = job.start()
    length, startup = run.length(), clock()
    scores, stopped, step = [], False, 0
    for step, score in enumerate(run.scores(evaluate=not short)):
        report(step + 1, length + 1 if length else 0)
        stopped = step != length and (step >= stop_step or clock() > stop_seconds)
        if score is None and (stopped or (short and step == length)):
            score = run.score()
        if score is not None:
            if not math.isfinite(score):
                raise RunFailed(f"diverged by step {step}")
            scores.append(score)
        if stopped:
            break
    details = {"last_score": scores[-1], "steps": step, "startup": startup, "stopped": stopped}
    return {"score": max(scores), **details}


def main() -> None:
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever the user's code prints stays out of the channel

    def send(**message: Any) -> None:
        print(json.dumps(message), file=channel, flush=True)

    request = json.load(sys.stdin)
    tasks: dict[str, Callable[..., Any]] = {f.__name__: f for f in (survey, train)}
    try:
        result = tasks[request["task"]](
            Job(**request["job"]),
            lambda *counts: send(progress=counts),
            lambda: time.time() - request["began"],
            **request["options"],
        )
        send(result=result)
    except RunFailed as error:
        send(problem=str(error))
    except Exception as error:
        cause = explain(error)  # some components raise when their scores turn to NaN
        send(problem=f"{'diverged' if 'NaN' in cause else 'crashed'}: {cause}")
