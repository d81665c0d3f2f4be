"""Changes to a running schedule, each made at a recorded step, and the curve that they give.

A change is plain data: its `step`, its `kind`, and `by` if the user's own code did not make it.

    scale    factor                    multiply every later value
    finish   steps, start, end, shape  go from `start` to `end`, and stop there
    fit      steps                     take "100%" to be this many steps; `None` if not known yet
    whole                              take "100%" to be the whole run, wherever its schedule begins
"""

from __future__ import annotations

import bisect
import copy
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from . import arguments as check
from .calls import Call
from .curves import Array, Break, Constant, Curve, interleave
from .easings import EASINGS, Ramp, easing
from .lengths import curve_needs
from .logs import Log
from .run_lengths import OPEN
from .trackers import Tracker

Change = dict[str, Any]


class _Piece(NamedTuple):
    """The values from `start` on. A cooldown's `curve` counts from the step `cooling_since`."""

    start: int
    curve: Curve
    factor: float = 1.0
    cooling_since: int | None = None


class Steered(Curve):
    """A curve and the changes to it, as a flat list of pieces however many there are."""

    def __init__(self, call: Call) -> None:
        super().__init__(call.curve)
        self.call = call
        self.length = call.curve.length
        self.changes: Log[Change] = Log()
        # Most changes come after all the others, and so cost the same however many those are.
        self.earlier: Log[_Piece] = Log()
        self.last = _Piece(0, call.curve)
        self.own = call.curve  # as it was last fitted
        self.keep_ints(call.curve)
        self.needs = curve_needs(call.curve)
        self.is_whole = False

    def after(self, changes: Iterable[Change]) -> Steered:
        """A copy with more changes."""
        new = copy.copy(self)
        for change in changes:
            new._apply(change)
        return new

    def _pieces(self, first: int = 0, last: int | None = None) -> list[_Piece]:
        """Those from the index `first` up to and with `last`."""
        if last is not None and last < len(self.earlier):
            return list(self.earlier[first : last + 1])
        return [*self.earlier[first:], self.last]

    def _apply(self, change: Change) -> None:
        self.changes = self.changes.plus(change)
        self.whole = self.integral  # only ints are rounded again
        step = change["step"]
        index = self._index(change["step"])
        current, *rest = self._pieces(index)
        later = [current._replace(start=step), *rest]
        if change["kind"] == "scale":
            later = [piece._replace(factor=piece.factor * change["factor"]) for piece in later]
        elif change["kind"] == "finish":
            start = change["start"]
            end = change["end"]
            steps = change["steps"]
            ramp = Ramp(start, end, steps, EASINGS[change["shape"]]) if steps else Constant(end)
            later = [_Piece(step, ramp, cooling_since=step)]
            self.stop = step + steps
        else:
            self.is_whole |= change["kind"] == "whole"
            steps = change.get("steps", self.call.fitted_to) or OPEN
            self.own = self.call.curve_for(steps, self.is_whole)
            later = [p._replace(curve=self.own) if p.cooling_since is None else p for p in later]
        if rest:
            self.earlier = Log(self.earlier[:index])
        *settled, self.last = [current, *later] if current.start < step else later
        for piece in settled:
            self.earlier = self.earlier.plus(piece)
        self.length = self.own.length if self.stop is None else self.stop

    def with_trackers(self, swaps: Mapping[Tracker, Tracker], twins: dict[Any, Any]) -> Curve:
        is_new = self not in twins
        twin = super().with_trackers(swaps, twins)
        if is_new and isinstance(twin, Steered) and twin is not self:
            twin.call = self.call.with_trackers(swaps, twins)
            *earlier, twin.last = [
                piece._replace(curve=piece.curve.with_trackers(swaps, twins))
                for piece in self._pieces()
            ]
            twin.earlier = Log(earlier)
        return twin

    def _index(self, t: float) -> int:
        if t >= self.last.start:
            return len(self.earlier)
        return bisect.bisect(self.earlier, t, key=lambda piece: piece.start) - 1

    def _piece(self, t: float) -> _Piece:
        return self.last if t >= self.last.start else self.earlier[self._index(t)]

    def _rounds(self, piece: _Piece) -> bool:
        """Whether a change has taken its ints off their multiples."""
        return self.integral and (piece.factor != 1 or piece.cooling_since is not None)

    def __call__(self, t: Array, left: bool = False) -> Array:
        pieces = self._pieces(max(self._index(t[0]) - 1, 0), self._index(t[-1]))
        cuts = t.searchsorted([piece.start for piece in pieces[1:]], "right" if left else "left")
        values = np.empty(len(t))
        spans = itertools.pairwise([0, *cuts.tolist(), len(t)])
        for piece, (low, high) in zip(pieces, spans, strict=True):
            if low == high:
                continue
            own = piece.curve(t[low:high] - (piece.cooling_since or 0), left) * piece.factor
            values[low:high] = self.nearest(own) if self._rounds(piece) else own
        return values

    def one(self, t: float) -> float:
        piece = self._piece(t)
        own = piece.curve.one(t - (piece.cooling_since or 0)) * piece.factor
        return self.nearest(own) if self._rounds(piece) else own

    def play_lazily(self, t: Array) -> Iterator[float]:
        pieces = self._pieces(self._index(t.min()), self._index(t.max()))

        def play(index: int, times: Array) -> Iterator[float]:
            piece = pieces[index]
            values = piece.curve.play(times - (piece.cooling_since or 0))
            own = map(operator.mul, values, itertools.repeat(piece.factor))
            return map(self.nearest, own) if self._rounds(piece) else own

        return interleave(np.searchsorted([p.start for p in pieces], t, "right") - 1, t, play)

    def in_force(self, t: float) -> Iterable[tuple[Curve, float]]:
        piece = self._piece(t)
        return [(piece.curve, t - (piece.cooling_since or 0))]

    def breaks(self) -> list[Break]:
        found = [Break(c["step"], "milestone") for c in shown(self.changes)]
        pieces = self._pieces()
        ends = [*(piece.start for piece in pieces[1:]), math.inf]
        for piece, end in zip(pieces, ends, strict=True):
            for t, kind in piece.curve.breaks():
                if piece.start < (outer := t + (piece.cooling_since or 0)) < end:
                    found.append(Break(outer, kind))
        return sorted(point for point in found if point.t)


def shown(changes: Iterable[Change]) -> list[Change]:
    """Those that a user is told of. The others only say what the percentages refer to."""
    return [change for change in changes if change["kind"] in ("scale", "finish")]


def steered(call: Call, changes: Iterable[Change]) -> Curve:
    changes = list(changes)
    return Steered(call).after(changes) if changes else call.curve


def read_change(name: str, saved: object) -> Change:
    """A change from a saved state, checked."""
    if not isinstance(saved, Mapping):
        raise check.refuse(name, saved, "in the state is not a dict.")
    kind = check.choice(f"{name}.kind", saved.get("kind"), _DETAILS)
    change: Change = {"step": check.whole(f"{name}.step", saved.get("step")), "kind": kind}
    change |= {key: read(f"{name}.{key}", saved.get(key)) for key, read in _DETAILS[kind].items()}
    if kind == "finish":
        easing(change["shape"], change["start"], change["end"])
    return change | ({"by": str(saved["by"])} if "by" in saved else {})


def named_shape(name: str, value: object) -> str:
    """A change is saved as plain data, so its shape cannot be a function."""
    return check.choice(name, value, EASINGS)


_DETAILS: dict[str, dict[str, Callable[[str, object], object]]] = {
    "scale": {"factor": check.positive},
    "finish": {
        "steps": check.whole,
        "start": check.number,
        "end": check.number,
        "shape": named_shape,
    },
    "fit": {"steps": check.optional(check.whole)},
    "whole": {},
}
