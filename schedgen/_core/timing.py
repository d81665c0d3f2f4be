"""Curves that arrange other curves in time."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from .curves import Array, Break, Curve, interleave
from .numeric import divide, shift, snap


class Phases(Curve):
    """Curves one after another, each from its own time 0."""

    def __init__(self, curves: Sequence[Curve], starts: Sequence[float], length: float | None):
        super().__init__(*curves)
        self.starts: list[float] = snap(np.array(starts, dtype=np.float64)).tolist()
        # A fractional start can stand for a whole step of an outer clock: do not miss it by an ulp.
        self.edges = [s if s.is_integer() else s - 1e-9 for s in self.starts]
        self.length = None if length is None else float(snap(length))
        self.keep_ints(*curves)
        phases = zip(curves, self.starts, [*self.starts[1:], math.inf], strict=True)
        stops = [(start + c.stop, end) for c, start, end in phases if c.stop is not None]
        self.stop = next((stop for stop, end in stops if stop <= end), None)

    def __call__(self, t: Array, left: bool = False) -> Array:
        edges, find = (self.starts, bisect.bisect_left) if left else (self.edges, bisect.bisect)
        first = max(find(edges, float(t[0])) - 1, 0)
        last = max(find(edges, float(t[-1])) - 1, 0)
        if first == last:
            return self.children[first](shift(t, -self.starts[first]), left)
        cuts = t.searchsorted(edges[first + 1 : last + 1], "right" if left else "left").tolist()
        values = np.empty(len(t))
        for i, (low, high) in enumerate(itertools.pairwise([0, *cuts, len(t)]), first):
            if low < high:
                values[low:high] = self.children[i](shift(t[low:high], -self.starts[i]), left)
        return values

    def one(self, t: float) -> float:
        i = bisect.bisect(self.edges, t) - 1
        return self.children[i].one(shift(t, -self.starts[i]))

    def play_lazily(self, t: Array) -> Iterator[float]:
        def play(i: int, times: Array) -> Iterator[float]:
            return self.children[i].play(shift(times, -self.starts[i]))

        return interleave(np.searchsorted(self.edges, t, "right") - 1, t, play)

    def in_force(self, t: float) -> Iterable[tuple[Curve, float]]:
        i = bisect.bisect(self.edges, t) - 1
        return [(self.children[i], shift(t, -self.starts[i]))]

    def breaks(self) -> list[Break]:
        found = []
        ends = [*self.starts[1:], math.inf]
        for curve, start, end in zip(self.children, self.starts, ends, strict=True):
            if 0 < start < end:
                found.append(Break(start, "phase"))
            found += [
                Break(start + t, kind) for t, kind in curve.breaks() if start + t < end - 1e-9
            ]
        return found


class Skip(Curve):
    def __init__(self, curve: Curve, steps: float) -> None:
        super().__init__(curve)
        self.curve = curve
        self.steps = steps
        self.keep_ints(curve)
        self.length = None if curve.length is None else max(curve.length - steps, 0)
        self.stop = None if curve.stop is None else max(curve.stop - steps, 0)

    def __call__(self, t: Array, left: bool = False) -> Array:
        return self.curve(shift(t, self.steps), left)

    def one(self, t: float) -> float:
        return self.curve.one(shift(t, self.steps))

    def play_lazily(self, t: Array) -> Iterator[float]:
        return self.curve.play(shift(t, self.steps))

    def in_force(self, t: float) -> Iterable[tuple[Curve, float]]:
        return [(self.curve, float(shift(t, self.steps)))]

    def breaks(self) -> list[Break]:
        return [Break(t - self.steps, kind) for t, kind in self.curve.breaks() if t > self.steps]


class Stretch(Curve):
    def __init__(self, curve: Curve, factor: float, staircase: bool) -> None:
        super().__init__(curve)
        self.curve = curve
        self.factor = factor
        self.staircase = staircase
        self.length = None if curve.length is None else self._outer(curve.length)
        self.stop = None if curve.stop is None else self._outer(curve.stop)
        self.keep_ints(curve)

    def _outer(self, t: float) -> float:
        with np.errstate(all="ignore"):
            return float(snap(t * self.factor))

    def __call__(self, t: Array, left: bool = False) -> Array:
        return self.curve(divide(t, self.factor, self.staircase, left), left and not self.staircase)

    def one(self, t: float) -> float:
        return self.curve.one(divide(t, self.factor, self.staircase))

    def play_lazily(self, t: Array) -> Iterator[float]:
        return self.curve.play(divide(t, self.factor, self.staircase))

    def in_force(self, t: float) -> Iterable[tuple[Curve, float]]:
        return [(self.curve, float(divide(t, self.factor, self.staircase)))]

    def breaks(self) -> list[Break]:
        return [
            Break(self._outer(math.ceil(t) if self.staircase else t), kind)
            for t, kind in self.curve.breaks()
        ]


class Held(Curve):
    """A curve's value at one time, or with `left` just before it, for ever.

    It is read anew, so it follows a plateau.
    """

    def __init__(self, curve: Curve, time: float, left: bool = False) -> None:
        super().__init__(curve)
        self.curve = curve
        self.time = float(time)
        self.left = left
        self.stop = None

    def __call__(self, t: Array, left: bool = False) -> Array:
        return self.curve(np.array([self.time]), self.left).repeat(len(t))

    def one(self, t: float) -> float:
        return super().one(t) if self.left else self.curve.one(self.time)

    def play_lazily(self, t: Array) -> Iterator[float]:
        value = map(self.one, [0.0])  # which is not read until it is drawn
        return itertools.chain.from_iterable(map(itertools.repeat, value, [len(t)]))
