"""The child's side of `processes`. If its parent is killed, its next report ends it too."""

from __future__ import annotations

import json
import math
import os
import sys
from collections.abc import Callable
from typing import Any

from ..errors import explain
from ..integrations.spacy.layout import LOGGER, find_logger
from .jobs import Job
from .processes import RunFailed
from .range_test import range_test

Report = Callable[[int, int], None]


def survey(job: Job, report: Report) -> dict[str, Any]:
    found = range_test(job, lambda _, done, total: report(done, total))
    return {"peak": found.peak, "total_steps": found.total_steps}


def train(job: Job, report: Report) -> float:
    """The best dev score of a whole run: the one that its `model-best` would have."""
    import spacy
    from spacy.training import loop

    scores: list[float] = []
    steps = iter(range(1, sys.maxsize))

    def log_step(info: dict[str, Any] | None) -> None:
        report(next(steps), total)
        if info is not None:
            if not all(map(math.isfinite, [info["score"], *info["losses"].values()])):
                raise RunFailed(f"diverged by step {info['step']}")
            scores.append(float(info["score"]))

    spacy.registry.loggers.register(
        "schedgen.trial", func=lambda: lambda *_: (log_step, lambda: None)
    )
    config = job.config()
    # The user's logger would record every trial as a run. Ours stays, to feed any plateau.
    own = find_logger(config)
    config["training"]["logger"] = {
        "@loggers": LOGGER,
        "metric": own[1].get("metric", "score") if own else "score",
        "console_output": False,
        "logger": {"@loggers": "schedgen.trial"},
    }
    nlp = job.pipeline(config)
    max_steps = nlp.config.interpolate()["training"]["max_steps"]
    total = max_steps + 1 if max_steps > 0 else 0
    loop.train(nlp, None, use_gpu=job.gpu_id, stdout=sys.stderr)
    return max(scores)


def main() -> None:
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever the user's code prints stays out of the channel

    def send(**message: Any) -> None:
        print(json.dumps(message), file=channel, flush=True)

    request = json.load(sys.stdin)
    task = survey if request["task"] == "survey" else train
    try:
        send(result=task(Job(**request["job"]), lambda *counts: send(progress=counts)))
    except RunFailed as error:
        send(problem=str(error))
    except Exception as error:
        cause = explain(error)  # some components raise when their scores turn to NaN
        send(problem=f"{'diverged' if 'NaN' in cause else 'crashed'}: {cause}")


if __name__ == "__main__":
    main()
