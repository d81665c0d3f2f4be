"""A row of a run's history, and its reader. docs/formats.md has the format."""

from __future__ import annotations

import json

from .._core import arguments as check
from .._core.changes import read_change
from .._core.state import State, fields
from ..errors import ScheduleError

VERSION = 3

Row = State


def bare_row(step: int, score: float | None = None) -> Row:
    when = {"step": step, "epoch": None, "seconds": None, "unit": "step"}
    judged: Row = {"score": score, "metric": None, "mode": None, "scores": {}}
    rest: Row = {"losses": {}, "summed_over": 1, "values": {}, "rates": {}, "changes": []}
    return {"version": VERSION, **when, **judged, **rest}


def upgrade(old: Row, previous_step: int) -> Row:
    """Version 1 has the rates at the row's own step alone, and the clock's changes of pace.

    Before version 3, only spaCy's rows have both losses and scores, and those losses are sums.
    """
    row = dict(old)
    if old["version"] < 2:
        rates = {name: [v] for name, v in old["values"].items() if name.endswith("learn_rate")}
        row["rates"] = {"steps": [old["step"]], **rates}
        row["changes"] = [change for change in old["changes"] if change["kind"] != "pace"]
    if old["version"] < 3:
        is_sum = old["losses"] and (old["scores"] or old["score"] is not None)
        row["summed_over"] = max(old["step"] - previous_step, 1) if is_sum else 1
    return bare_row(old["step"]) | row | {"version": VERSION}


def read_row(line: str, previous_step: int) -> Row:
    found = json.loads(line)
    fields(found, VERSION, "step", "score", "losses", "values", "scores")
    row = upgrade(found, previous_step)
    drawn = [row["score"], row["seconds"], *row["losses"].values(), *row["values"].values()]
    for value in [*drawn, row["epoch"]]:
        if check.optional(check.number)("value", value) != value:
            raise ScheduleError("it has text for a number.")
    if not isinstance(row["metric"], str | None):
        raise ScheduleError("its metric has no name.")
    check_axes(row)
    check_rates(row["rates"])
    json.dumps(row["scores"], allow_nan=False)
    return row | {
        "step": check.whole("step", row["step"]),
        "summed_over": check.whole("summed_over", row["summed_over"], least=1),
        "changes": check.each("changes", row["changes"], read_change, empty=True),
    }


def check_axes(entry: State) -> None:
    """Of a row, or of a status."""
    check.choice("unit", entry.get("unit", "step"), ("step", "token"))
    check.choice("mode", entry.get("mode") or "max", ("min", "max"))


def check_rates(rates: State) -> None:
    for line in rates.values():
        if len(check.each("rates", line, check.optional(check.number))) != len(rates["steps"]):
            raise ScheduleError("its rates differ in length.")
