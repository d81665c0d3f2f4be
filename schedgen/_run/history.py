"""`history.jsonl`: a run's scores, losses and rates so far. docs/formats.md gives the format."""

from __future__ import annotations

import json
import math
import numbers
import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from .._config.files import failing, read_text, write_text
from .._core import arguments as check
from .._core.curves import Array
from .._core.state import State, fields
from .._core.steering import Change, read_change
from ..errors import NewerFormatError, ScheduleError, printable

HISTORY = "history.jsonl"
VERSION = 2

Row = State
RatesAt = Callable[[Array], Mapping[str, Array]]
"""Gives a run's rates by name, at steps since its last row."""

_POINTS = 50  # of the rate between two rows, at most
_STRAIGHT = 1e-3  # of the highest rate. A point that is this near its neighbours' line is left out


class History:
    """Adds rows to a run's history."""

    def __init__(self, folder: Path, rates_at: RatesAt) -> None:
        self.path, self._rates_at = folder / HISTORY, rates_at
        self._step, self._changes = 0, set[tuple[int, str]]()  # of the last row; those in any row

    @staticmethod
    def check_is_ours(folder: Path, advice: str) -> None:
        """Refuse a file of that name which something else has written."""
        start = read_text(folder / HISTORY, 100) if (folder / HISTORY).exists() else ""
        if start and not re.match(r'{"version": \d+, "step": \d+, "epoch": ', start):
            raise ScheduleError(f"was not written by schedgen. {advice}", file=folder / HISTORY)

    def keep(self, rows: Iterable[Row]) -> None:
        """Go on from these rows, in place of those in the file."""
        rows = list(rows)
        write_text(self.path, "".join(json.dumps(row) + "\n" for row in rows), force=True)
        self.follow(rows)

    def follow(self, rows: list[Row]) -> None:
        self._step = rows[-1]["step"] if rows else 0
        self._changes = {(c["step"], c["kind"]) for row in rows for c in row["changes"]}

    def rates(self, step: int) -> dict[str, list[float]]:
        """The rates from the last row up to `step`, as the corners of a line.

        Ask before the plateaus get a metric: their reductions change earlier values too.
        """
        steps = np.unique(np.rint(np.linspace(min(self._step, step), step, _POINTS)))
        rates, kept = self._rates_at(steps), np.zeros(len(steps), dtype=bool)
        for values in rates.values():
            first = 0
            for last in range(2, len(steps)):
                line = np.interp(steps[first:last], steps[[first, last]], values[[first, last]])
                if np.abs(line - values[first:last]).max() > _STRAIGHT * np.abs(values).max():
                    first, kept[last - 1] = last - 1, True
        kept[[0, -1]] = True
        lines = {name: [float(f"{v:.6g}") for v in values[kept]] for name, values in rates.items()}
        return {"steps": steps[kept].astype(int).tolist(), **lines}

    def row(
        self,
        step: int,
        seconds: float,
        changes: list[Change],
        rates: Row | None = None,
        **entries: object,
    ) -> Row:
        """The next row. `entries` are any of `epoch`, `score`, `losses`, `scores` and `values`."""
        new = [
            change for change in changes if (change["step"], change["kind"]) not in self._changes
        ]
        plain = {key: _plain(value) for key, value in entries.items()}
        row = bare_row(step) | plain | {"seconds": round(seconds, 3), "changes": new}
        row["rates"], self._step = rates or self.rates(step), step
        self._changes |= {(change["step"], change["kind"]) for change in new}
        return row

    def append(self, row: Row) -> None:
        """A reader passes over a last line that is not whole yet."""
        with failing(self.path, "written"), self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")


def bare_row(step: int, score: float | None = None) -> Row:
    head = {"version": VERSION, "step": step, "epoch": None, "seconds": None, "score": score}
    return head | {"losses": {}, "scores": {}, "values": {}, "rates": {}, "changes": []}


def _plain(value: object) -> object:
    """Nested dicts of finite numbers, with `None` for all else."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if hasattr(value, "item") and getattr(value, "shape", None) == ():
        value = value.item()
    return value if isinstance(value, numbers.Real) and math.isfinite(value) else None


def read_history(folder: Path) -> list[Row]:
    """A run's rows. A damaged one is left out, with a warning."""
    path, rows = folder / HISTORY, []
    lines = read_text(path).split("\n") if os.path.exists(path) else []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                rows.append(_checked(json.loads(line)))
        except NewerFormatError as error:
            raise error.located(file=path) from None
        except (ValueError, TypeError, AttributeError, KeyError, RecursionError):
            if number < len(lines):  # or else it is being written
                problem = f"{path}: line {number} is damaged, and is left out."
                warnings.warn(printable(problem), stacklevel=2)
    return rows


def _upgrade(old: Row) -> Row:
    """Version 1 has the rates at the row's own step alone, and the clock's changes of pace."""
    if old["version"] > 1:
        return old
    rates = {name: [v] for name, v in old["values"].items() if name.endswith("learn_rate")}
    changes = [change for change in old["changes"] if change["kind"] != "pace"]
    return old | {"version": 2, "rates": {"steps": [old["step"]], **rates}, "changes": changes}


def _checked(found: Row) -> Row:
    fields(found, VERSION, "step", "score", "losses", "values", "scores")
    row, number = _upgrade(found), check.optional(check.number)
    drawn = [row["score"], row.get("seconds"), *row["losses"].values(), *row["values"].values()]
    for value in [*drawn, row.get("epoch")]:
        if number("value", value) != value:
            raise ScheduleError("it has text for a number.")
    for line in row["rates"].values():
        if len(check.each("rates", line, number)) != len(row["rates"]["steps"]):
            raise ScheduleError("its rates differ in length.")
    json.dumps(row["scores"], allow_nan=False)
    changes = check.each("changes", row["changes"], read_change, empty=True)
    return row | {"step": check.whole("step", row["step"]), "changes": changes}
