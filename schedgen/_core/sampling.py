"""A curve's values at many steps, as the user gets them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..errors import ScheduleError
from . import arguments as check
from .curves import Array, Curve, evaluate, not_finite
from .numeric import snap


def values_at(curve: Curve, steps: range | list[Any] | np.ndarray[Any, Any]) -> Array:
    """The values at `steps`, in their order and shape."""
    if isinstance(steps, range):
        return _over_range(curve, steps)
    given = _times(steps)
    t, back = np.unique(given, return_inverse=True)
    return _checked(curve, evaluate(curve, t), t)[back].reshape(given.shape)


def _over_range(curve: Curve, steps: range) -> Array:
    """A range needs no sorting, and its values can take the room of its times."""
    if steps[check.MAX_VALUES :]:
        raise _too_many(steps)
    if not steps:
        return _checked(curve, np.empty(0), steps)
    rising = steps if steps.step > 0 else steps[::-1]
    if rising[0] < 0 or rising[-1] > check.MAX_STEP:
        raise _not_steps(steps)
    t = np.arange(len(rising), dtype=np.float64)
    if rising.step != 1 and len(rising) > 1:
        t *= rising.step
    if rising.start:
        t += rising.start
    values = _checked(curve, evaluate(curve, t, out=t), rising)
    return values if steps.step > 0 else values[::-1].copy()


def _times(given: list[Any] | np.ndarray[Any, Any]) -> Array:
    if (given.size if isinstance(given, np.ndarray) else len(given)) > check.MAX_VALUES:
        raise _too_many(given)
    try:
        steps = np.asarray(given)
    except ValueError:  # ragged
        steps = np.array(None)
    if steps.dtype.kind not in "iuf" or not np.all((steps >= 0) & (steps <= check.MAX_STEP)):
        raise _not_steps(given)
    times: Array = snap(steps) if steps.dtype.kind == "f" else steps
    return times.astype(np.float64)


def _checked(curve: Curve, values: Array, t: Array | range) -> Array:
    finite = np.isfinite(values)
    if not finite.all():
        raise not_finite(t[int(finite.argmin())], values[finite.argmin()])
    return values.astype(np.int64) if curve.integral else values


def _too_many(steps: object) -> ScheduleError:
    return check.refuse("at: step", steps, "is past the limit of 10**8 values. Ask for fewer.")


def _not_steps(steps: object) -> ScheduleError:
    return check.refuse("at: step", steps, "must hold numbers from 0 to 2**53.")
