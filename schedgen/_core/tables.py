"""Curves that look their values up in lists, and the checks of those lists, which may be long."""

from __future__ import annotations

import bisect
import contextlib
import functools

import numpy as np

from . import arguments as check
from .curves import Array, Break, Curve, are_whole
from .easings import Easing
from .numeric import floor


def _all_finite(values: object) -> Array | None:
    """A list or a flat array as floats, if it can be seen at once to hold only finite numbers."""
    if isinstance(values, np.ndarray):
        is_plain = type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "iuf"
    else:
        is_plain = isinstance(values, list) and set(map(type, values)) <= {int, float}
    if is_plain:
        with contextlib.suppress(OverflowError):
            table = np.array(values, dtype=np.float64)
            if len(table) and np.isfinite(table).all():
                return table
    return None


def _as_list(values: object) -> object:
    return values.tolist() if isinstance(values, np.ndarray) else values


def numbers(name: str, values: object) -> Array:
    """Finite numbers. Where any is in doubt they are checked one by one, so the error names it."""
    if (table := _all_finite(values)) is not None:
        return table
    return np.array(check.each(name, _as_list(values), check.number))


def rising_steps(name: str, values: object, *, repeats: bool = False) -> Array:
    """Whole steps in rising order, checked as `numbers` are."""
    marks = _all_finite(values)
    if marks is not None and marks[0] >= 0 and marks[-1] < check.MAX_STEP:
        rises = marks[1:] >= marks[:-1] if repeats else marks[1:] > marks[:-1]
        if rises.all() and (np.floor(marks) == marks).all():
            return marks
    steps = check.each(name, _as_list(values), check.whole)
    return np.array(check.rising(name, steps, repeats=repeats), dtype=np.float64)


class Table(Curve):
    """A value for each step. The last one holds."""

    length: int

    def __init__(self, values: Array) -> None:
        super().__init__()
        self.values = values
        self.length = len(values)
        self.whole = are_whole(values[:1]) and are_whole(values)

    @functools.cached_property
    def multiple(self) -> int:  # type: ignore[override]
        return int(np.gcd.reduce(self.values.astype(np.int64)))

    def __call__(self, t: Array, left: bool = False) -> Array:
        values: Array = self.values[np.minimum(floor(t, left), self.length - 1).astype(np.intp)]
        return values

    def one(self, t: float) -> float:
        return self.values.item(int(t) if t < self.length else -1)

    def breaks(self) -> list[Break]:
        return [Break(self.length, "hold")]


class Stairs(Curve):
    """A level before the first milestone, and one from each."""

    def __init__(self, marks: Array, levels: Array) -> None:
        super().__init__()
        self.marks = marks
        self.levels = levels
        self.length = marks.item(-1)

    def __call__(self, t: Array, left: bool = False) -> Array:
        values: Array = self.levels[self.marks.searchsorted(floor(t, left), "right")]
        return values

    def one(self, t: float) -> float:
        return self.levels.item(bisect.bisect(self.marks.data, t))

    def breaks(self) -> list[Break]:
        return [Break(mark, "milestone") for mark in np.unique(self.marks).tolist() if mark]


class Piecewise(Curve):
    """An easing from each of two or more points to the next. Both ends hold."""

    length: float

    def __init__(self, marks: Array, levels: Array, ease: Easing, jumps: bool) -> None:
        super().__init__()
        self.marks = marks
        self.levels = levels
        self.length = marks.item(-1)
        self.ease = ease
        self.jumps = jumps

    def __call__(self, t: Array, left: bool = False) -> Array:
        marks = self.marks
        levels = self.levels
        i = np.clip(marks.searchsorted(t, "left" if left else "right") - 1, 0, len(marks) - 2)
        p = np.maximum(t - marks[i], 0) / (marks[i + 1] - marks[i])
        return np.where(t < marks[0], levels[0], self.ease(levels[i], levels[i + 1], p))

    def one(self, t: float) -> float:
        marks = self.marks.data
        level = self.levels.item
        i = bisect.bisect(marks, t)
        if i in (0, len(marks)):
            return level(-1 if i else 0)
        return self.ease.one(level(i - 1), level(i), (t - marks[i - 1]) / (marks[i] - marks[i - 1]))

    def breaks(self) -> list[Break]:
        found = [Break(mark, "milestone") for mark in self.marks[:-1].tolist() if mark]
        return [*found, Break(self.length, "milestone" if self.jumps else "hold")]
