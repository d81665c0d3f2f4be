"""`show` for runs: the score, the losses and the rates so far."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._control.clock import clock_time
from .._control.controller import describe
from ..analysis._model.histories import panels
from .terminal import print_curve, say


def print_runs(runs: list[dict[str, Any]]) -> None:
    """Every plot has the same axis of steps."""
    last = max((row["step"] for run in runs for row in run["history"]), default=0)
    for number, run in enumerate(runs):
        if number:
            say()
        _print_run(run, last)


def _print_run(run: dict[str, Any], last: int) -> None:
    rows, best = run["history"], run["best"]
    if best is None:
        say((run["run"], "bold"), f": {run['status']}, with no evaluation yet")
        return
    took = f", after {clock_time(seconds)}" if (seconds := rows[-1].get("seconds")) else ""
    say(
        (run["run"], "bold"),
        f": {run['status']}, at step {run['step'] or rows[-1]['step']:,}{took}",
    )
    for quantity, lines in panels(run).items():
        for name, (steps, values) in lines.items():
            say(f"loss of {name}" if quantity == "loss" else name)
            x, y, height = np.array(steps), np.array(values, float), 12 if name == "score" else 8
            print_curve(x, y, lambda step: f"{step:,.0f}", (0, last), best["step"], height)
    old = "" if run["to_beat"] is None else f" The old model scored {run['to_beat']:.4f}."
    say(f"The best score (o) was {best['score']:.4f}, at step {best['step']:,}.{old}")
    for line in filter(None, map(describe, run["changes"])):
        say(line)
    if paces := [change["step"] for change in run["changes"] if change["kind"] == "pace"]:
        say(f"From step {paces[0]:,} on, the clock has set the schedule's pace.")
