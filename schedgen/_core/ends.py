"""Where a schedule's own curve ends, whatever has steered it."""

from __future__ import annotations

import math

import numpy as np

from .changes import Steered
from .cursor import Cursor, call_of, curve_of
from .curves import Constant, Curve, evaluate


def own_curve(schedule: Cursor) -> Curve:
    """Its curve as it was last fitted, without any `scale` or `finish`."""
    curve = curve_of(schedule)
    return curve.own if isinstance(curve, Steered) else curve


def zero_from(schedule: Cursor) -> int | None:
    """The step at which its own curve comes to rest at zero, if it does."""
    curve = own_curve(schedule)
    length = 0 if isinstance(curve, Constant) else curve.length
    if length is None or curve.lazy:  # the user's own code is never run ahead
        return None
    later = math.ceil(length) + np.array([0.0, 1, 2, 7, 61, 997])
    return None if evaluate(curve, later).any() else math.ceil(length)


def own_end(schedule: Cursor) -> int | None:
    """The step at which its own decay is over: at `total_steps`, where it rests at zero, or at
    the end of a last falling ramp."""
    call = call_of(schedule)
    length = own_curve(schedule).length or call.arguments.get("total_steps")
    if call.has_total and isinstance(length, (int, float)):
        return math.ceil(length)
    zero = zero_from(schedule)
    return _end_of_fall(own_curve(schedule)) if zero is None else zero


def _end_of_fall(curve: Curve) -> int | None:
    """The step at which it comes to rest, if it falls there gradually. A staircase does not."""
    if not curve.length or curve.lazy:
        return None
    length = curve.length
    turn = max((point.t for point in curve.breaks() if point.t < length), default=0.0)
    nearly = length - min(0.5, (length - turn) / 4)
    times = [(turn + length) / 2, nearly, length, *(math.ceil(length) + np.array([1, 7, 997]))]
    midway, before, last, *later = evaluate(curve, np.array(times)).tolist()
    # In a very long cosine, the last steps are the same float.
    falls = midway > before and (before > last or length > 10**6)
    return math.ceil(length) if falls and all(value == last for value in later) else None
