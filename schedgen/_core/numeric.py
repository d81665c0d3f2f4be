"""Arithmetic that takes a float or an array, and gives the same bits for both.

So a formula that is written with it serves for one step and for many.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

_ULPS = 8 * 2.0**-53


def snap(t: Any, origin: Any = 0.0) -> Any:
    """Move times that are within a few ulps of a whole step onto it.

    A time got by subtraction carries the rounding of the larger time it came from: `origin`.
    """
    if isinstance(t, float):
        if (1e-5 < t % 1.0 < 1 - 1e-5 and 0 < t < 1e9) or t.is_integer() or not math.isfinite(t):
            return t
        step = round(t)
        carried = _ULPS * origin
        is_near = abs(t - step) <= _ULPS * abs(t) + (carried if carried < 1e-6 else 1e-6)
        return float(step) if is_near else t
    nearest = np.rint(t)
    slack = _ULPS * np.abs(t) + np.minimum(_ULPS * origin, 1e-6)
    return np.where(np.abs(t - nearest) <= slack, nearest, t)


def shift(t: Any, by: float) -> Any:
    return t + by if by.is_integer() else maximum(snap(t + by, t), 0.0)


def divide(t: Any, by: float, staircase: bool = False, left: bool = False) -> Any:
    quotient = t / by if by.is_integer() else snap(t / by)
    return floor(quotient, left) if staircase else quotient


def floor(t: Any, left: bool) -> Any:
    """The whole step that `t` falls in or, with `left`, the one played just before it."""
    if isinstance(t, float) and not left and math.isfinite(t):
        return t // 1
    return np.maximum(np.ceil(t) - 1, 0.0) if left else np.floor(t)


def maximum(a: Any, b: Any) -> Any:
    """The larger, or NaN if either is. If `a` is a float, so is `b`."""
    if isinstance(a, float):
        return a if a > b or a != a else b
    return np.maximum(a, b)


def minimum(a: Any, b: Any) -> Any:
    """The smaller, or NaN if either is. If `a` is a float, so is `b`."""
    if isinstance(a, float):
        return a if a < b or a != a else b
    return np.minimum(a, b)


def fit_int64(values: Any) -> Any:
    """What an int64 cannot hold is an overflow, and is reported as one."""
    if isinstance(values, float):
        return values if abs(values) < 2.0**63 else values * math.inf
    return np.where(np.abs(values) < 2.0**63, values, values * np.inf)


def power(base: Any, exponent: Any) -> Any:
    """`base ** exponent` by the C library. `np.power` rounds differently on some processors."""
    if isinstance(base, float) and isinstance(exponent, float):
        try:
            return math.pow(base, exponent)
        except (OverflowError, ValueError):
            with np.errstate(all="ignore"):
                return float(np.float_power(base, exponent))
    return np.float_power(base, exponent)


def sqrt(x: Any) -> Any:
    if isinstance(x, float):
        return math.sqrt(x) if x >= 0 else math.nan
    return np.sqrt(x)


def raising_to(exponent: float) -> Callable[[Any], Any]:
    """`power` with a fixed exponent, for which there may be a quicker way."""
    quick: dict[float, Callable[[Any], Any]] = {0.5: sqrt, 1: lambda x: x, 2: lambda x: x * x}
    return quick.get(exponent, lambda x: power(x, exponent))
