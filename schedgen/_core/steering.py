"""Steering: changes to a running schedule, each made at a recorded step.

A change is plain data: its `step`, its `kind`, and `by` if the user's own code did not make it.

    scale    factor                    multiply every later value
    finish   steps, start, end, shape  go from `start` to `end`, and stop there
    pace     of, steps, stop           play the next `of` steps in `steps`; the run ends at `stop`

Whatever decides on a change, be it a clock, a request or a stall, calls the functions below.
"""

from __future__ import annotations

import bisect
import copy
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..errors import ScheduleError
from . import arguments as check
from .calls import curve_of
from .curves import Array, Break, Constant, Curve, snap, value_at
from .easings import EASINGS, Ramp, easing
from .lengths import RunLength, needs_of, steps_of
from .trackers import Tracker

Change = dict[str, Any]


class _Piece(NamedTuple):
    """From `start` on, `curve` is played from its time `origin`."""

    start: float
    curve: Curve
    origin: float = 0.0
    speed: float = 1.0
    factor: float = 1.0

    def time(self, t: Any) -> Any:
        return self.origin + (t - self.start) * self.speed


class Steered(Curve):
    """A curve and the changes to it, as a flat list of pieces however many there are."""

    def __init__(self, curve: Curve) -> None:
        super().__init__(curve)
        self.pieces, self.length, self.stop = [_Piece(0, curve)], curve.length, curve.stop
        self.keep_ints(curve)

    def after(self, change: Change) -> Steered:
        """The curve with one more change."""
        new, step = copy.copy(self), change["step"]
        here = self._piece(step)
        here = here._replace(start=step, origin=here.time(step))
        later = [here, *(piece for piece in self.pieces if piece.start > step)]
        if change["kind"] == "scale":
            later = [piece._replace(factor=piece.factor * change["factor"]) for piece in later]
        elif change["kind"] == "finish":
            start, end, steps = change["start"], change["end"], change["steps"]
            ramp = Ramp(start, end, steps, EASINGS[change["shape"]]) if steps else Constant(end)
            later, new.stop = [_Piece(step, ramp)], step + steps
        else:
            later, new.stop = self._paced(later, change["of"], change["steps"]), change["stop"]
        if change["kind"] == "finish" or not float(change.get("factor", 1)).is_integer():
            new.integral = new.whole = False
        new.pieces = [piece for piece in self.pieces if piece.start < step] + later
        new.changes = (*self.changes, change)
        new.length = self.length if new.stop is None else new.stop
        return new

    def _paced(self, pieces: list[_Piece], of: int, steps: int) -> list[_Piece]:
        first = pieces[0].start
        edge = self._piece(first + of)
        edge = edge._replace(start=first + of, origin=float(snap(edge.time(first + of))))
        inside = [
            p._replace(start=first + (p.start - first) / of * steps, speed=p.speed * of / steps)
            for p in pieces
            if steps and p.start < edge.start
        ]
        beyond = [edge, *(piece for piece in pieces if piece.start > edge.start)]
        return inside + [piece._replace(start=piece.start - of + steps) for piece in beyond]

    def _piece(self, t: float) -> _Piece:
        return self.pieces[bisect.bisect(self.pieces, t, key=lambda piece: piece.start) - 1]

    def __call__(self, t: Array, left: bool = False) -> Array:
        starts = [piece.start for piece in self.pieces[1:]]
        cuts = t.searchsorted(starts, "right" if left else "left").tolist()
        values, spans = np.empty(len(t)), itertools.pairwise([0, *cuts, len(t)])
        for piece, (low, high) in zip(self.pieces, spans, strict=True):
            if low < high:
                values[low:high] = piece.curve(piece.time(t[low:high]), left) * piece.factor
        return values

    def one(self, t: float) -> float:
        piece = self._piece(t)
        return piece.curve.one(piece.time(t)) * piece.factor

    def in_force(self, t: float) -> Iterable[tuple[Curve, float]]:
        piece = self._piece(t)
        return [(piece.curve, piece.time(t))]

    def breaks(self) -> list[Break]:
        found = [Break(piece.start, "milestone") for piece in self.pieces[1:]]
        ends = [*(point.t for point in found), math.inf]
        for piece, end in zip(self.pieces, ends, strict=True):
            for t, kind in piece.curve.breaks():
                if piece.start < (outer := piece.start + (t - piece.origin) / piece.speed) < end:
                    found.append(Break(outer, kind))
        return sorted(found)


def steered(curve: Curve, changes: Iterable[Change]) -> Curve:
    for change in changes:
        curve = (curve if isinstance(curve, Steered) else Steered(curve)).after(change)
    return curve


def steer(schedule: Any, kind: str, by: str | None = None, **details: Any) -> None:
    """Change a `Schedule` from its current step on."""
    change = {"step": schedule.step, "kind": kind, **details} | ({"by": by} if by else {})
    schedule._play(steered(curve_of(schedule), [change]))


def is_cooling(curve: Curve) -> bool:
    """Whether it has been told to finish. A change of pace alone is no cooldown."""
    paced_only = curve.changes and all(change["kind"] != "finish" for change in curve.changes)
    return is_cooling(curve.children[0]) if paced_only else curve.stop is not None


def steps_to_finish(steps: Any, made: int) -> int:
    """A cooldown's length, from a number or a percentage of the steps `made`."""
    if needs_of({"steps": steps}).epochs:
        raise check.refuse("steps", steps, 'must be a number, or a share such as "10%".')
    return steps_of("steps", steps, RunLength(made))


def finish(
    schedule: Any, steps: int, start: float, end: float, shape: str, by: str | None = None
) -> None:
    """Begin a cooldown, unless one is under way that ends no later."""
    curve = curve_of(schedule)
    if shape == "geometric" and start * end <= 0:  # as for a rate that is frozen at zero
        shape = "linear"
    if not is_cooling(curve) or schedule.step + steps < (curve.stop or 0):
        steer(schedule, "finish", by, steps=steps, start=float(start), end=float(end), shape=shape)


def finish_at_stall(schedule: Any, tracker: Tracker) -> None:
    """Make the cooldown that a `cooldown_on_plateau` inside `schedule` asks for."""
    assert tracker.ending is not None
    fraction, _, shape = tracker.ending
    start, tracker.shows_end = schedule.value, True
    try:
        end = value_at(curve_of(schedule), schedule.step)
    finally:
        tracker.shows_end = False
    finish(schedule, max(round(fraction * schedule.step), 1), start, end, shape, "stall")


def read_change(name: str, saved: Any) -> Change:
    """A change from a saved state, checked."""
    if not isinstance(saved, Mapping):
        raise check.refuse(name, saved, "in the state is not a dict.")
    kind = check.choice(f"{name}.kind", saved.get("kind"), _DETAILS)
    change: Change = {"step": check.whole(f"{name}.step", saved.get("step")), "kind": kind}
    change |= {key: read(f"{name}.{key}", saved.get(key)) for key, read in _DETAILS[kind].items()}
    if kind == "finish":
        easing(change["shape"], change["start"], change["end"])
    if kind == "pace" and not change["of"]:
        raise ScheduleError(f"{name}.of in the state must be above zero.")
    return change | ({"by": str(saved["by"])} if "by" in saved else {})


def named_shape(name: str, value: Any) -> str:
    """A change is saved as plain data, so its shape cannot be a function."""
    return check.choice(name, value, EASINGS)


_DETAILS: dict[str, dict[str, Any]] = {
    "scale": {"factor": check.positive},
    "finish": {
        "steps": check.whole,
        "start": check.number,
        "end": check.number,
        "shape": named_shape,
    },
    "pace": {"of": check.whole, "steps": check.whole, "stop": check.whole},
}
