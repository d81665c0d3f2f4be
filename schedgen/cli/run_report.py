"""What `show` prints of runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.state import State
from .._run.clock import clock_time
from .._run.control import describe
from ..analysis.summaries import overview, panels, shared_unit
from .terminal import Form, print_csv, print_curve, print_json, print_table, say

_STATUS = {"going": "running", "finished": "finished", "stopped": "stopped", "not going": "stopped"}


def show_runs(runs: list[State], form: Form) -> None:
    if form == "json":
        print_json(runs)
    elif form == "csv":
        rows = [overview(run) for run in runs]
        print_csv(list(rows[0]), [row.values() for row in rows])
    elif len(runs) > 1:
        _print_runs(runs)
    else:
        _print_run(runs[0])


def _print_runs(runs: list[State]) -> None:
    forms: dict[str, Callable[[Any], str]] = {
        "run": str,
        "status": _STATUS.__getitem__,
        "step": "{:,}".format,
        "seconds": clock_time,
        "best_score": "{:.4f}".format,
        "best_step": "{:,}".format,
        "last_score": "{:.4f}".format,
        "rate": "{:.3g}".format,
    }
    rows = [
        ["" if each[key] is None else form(each[key]) for key, form in forms.items()]
        for each in map(overview, runs)
    ]
    unit = shared_unit(runs)
    header = "run", "status", unit, "time", "best", f"at {unit}", "last", "rate"
    print_table(header, rows, right=header[2:], wrap=0)


def _print_run(run: State) -> None:
    best = run["best"]
    name = (run["run"], "bold")
    status = _STATUS[run["status"]]
    if run["step"] is None:
        say(name, f": {status}, with nothing to show yet")
        return
    took = f", after {clock_time(run['seconds'])}" if run["seconds"] else ""
    unit = run["unit"]
    say(name, f": {status}, at {unit} {run['step']:,}{took}")
    extent = (0, max(run["step"], 1))
    mark = best["step"] if best else None
    for quantity, lines in panels(run).items():
        for label, (steps, values) in lines.items():
            say(f"loss of {label}" if quantity == "loss" and label != "loss" else label)
            x = np.array(steps)
            y = np.array(values, float)
            height = 12 if quantity == "score" else 8
            print_curve(x, y, lambda step: f"{step:,.0f}", extent, mark, height)
    if best:
        old = "" if run["to_beat"] is None else f" The old model scored {run['to_beat']:.4f}."
        where = f"at {unit} {best['step']:,}"
        say(f"The best {run['metric']} (o) was {best['score']:.4f}, {where}.{old}")
    for change in run["changes"]:
        say(describe(change, unit))
