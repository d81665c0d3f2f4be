"""`History`: makes a run's rows, and writes them as soon as its folder allows."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from .._core.changes import Change
from .._core.curves import Array
from ..errors import ScheduleError
from .folder import RunFolder
from .history_files import BESIDE, append_rows, history_file, is_foreign, replace_rows
from .rows import Row, bare_row

RatesAt = Callable[[Array], Mapping[str, Array]]
"""Gives a run's rates by name, at steps since its last row."""

_POINTS = 50  # of the rate between two rows, at most
_STRAIGHT = 1e-3  # of the highest rate. A point that is this near its neighbours' line is left out


class History:
    """`keep` and `row` change what the history holds, and `write` brings its file up to date."""

    def __init__(self, folder: RunFolder, rates_at: RatesAt) -> None:
        self._folder = folder
        self._rates_at = rates_at
        self._step = 0  # of the last row
        self._changes: set[tuple[int, str]] = set()  # those in any row
        self._kept: list[Row] | None = None  # that have yet to replace the file's
        self._unwritten: list[Row] = []
        self._size = self._file_size()  # as it was last left

    def keep(self, rows: Iterable[Row]) -> None:
        """Go on from these rows. The file's others are moved to another file."""
        rows = list(rows)
        self._kept = rows
        self._unwritten = []
        self._step = rows[-1]["step"] if rows else 0
        self._changes = {(c["step"], c["kind"]) for row in rows for c in row["changes"]}

    @property
    def has_shrunk(self) -> bool:
        """Whether the file has lost rows since it was last written."""
        return (self._file_size() or 0) < (self._size or 0)

    def _file_size(self) -> int | None:
        try:
            return os.path.getsize(history_file(self._folder.path))
        except OSError:
            return None

    def write(self) -> None:
        """What cannot be written waits for the next call, with a warning."""
        if self._kept is None and not self._unwritten:
            return
        try:
            path = history_file(self._folder.path)
            has_been_opened = self._size is None and self._file_size() == 0
            if path.name != BESIDE and (has_been_opened or is_foreign(path)):
                self._folder.warn(f"{path} is not schedgen's, so its rows go into {BESIDE}.")
                path = path.with_name(BESIDE)
                append_rows(path, [])
            elif self._kept is None and self.has_shrunk:
                self._folder.warn(f"{path} was deleted or cut short, and has lost rows.")
            self._size = self._size or 0
            if self._kept is not None:
                replace_rows(path, self._kept)
                self._kept = None
            if self._unwritten:
                append_rows(path, self._unwritten)
                self._unwritten = []
            self._size = self._file_size()
        except ScheduleError as error:
            self._folder.warn(str(error))

    def rates(self, step: int) -> dict[str, list[float]]:
        """The rates from the last row up to `step`, as the corners of a line.

        Ask before the plateaus get a metric: their reductions change earlier values too.
        """
        steps = np.unique(np.rint(np.linspace(min(self._step, step), step, _POINTS)))
        rates = self._rates_at(steps)
        kept = np.zeros(len(steps), dtype=bool)
        for values in rates.values():
            first = 0
            for last in range(2, len(steps)):
                line = np.interp(steps[first:last], steps[[first, last]], values[[first, last]])
                if np.abs(line - values[first:last]).max() > _STRAIGHT * np.abs(values).max():
                    first = last - 1
                    kept[last - 1] = True
        kept[[0, -1]] = True
        lines = {name: [float(f"{v:.6g}") for v in values[kept]] for name, values in rates.items()}
        return {"steps": steps[kept].astype(int).tolist(), **lines}

    def row(
        self,
        step: int,
        seconds: float,
        changes: list[Change],
        rates: Row | None = None,
        *,
        unit: str = "step",
        metric: str | None = None,
        mode: str | None = None,
        **entries: object,
    ) -> Row:
        """Add a row. `entries` are any of its numbers, or dicts of them, such as `losses`."""
        new = [
            change for change in changes if (change["step"], change["kind"]) not in self._changes
        ]
        row = bare_row(step) | {key: _plain(value) for key, value in entries.items()}
        row |= {"unit": unit, "metric": metric, "mode": mode, "seconds": round(seconds, 3)}
        row |= {"changes": new, "rates": rates or self.rates(step)}
        self._step = step
        self._changes |= {(change["step"], change["kind"]) for change in new}
        self._unwritten.append(row)
        return row


def _plain(value: object) -> object:
    """Nested dicts of finite numbers, with `None` for all else."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if hasattr(value, "item") and getattr(value, "shape", None) == ():
        value = value.item()
    return value if isinstance(value, numbers.Real) and math.isfinite(value) else None
