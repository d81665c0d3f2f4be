"""Combinators that work on values, step by step."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ._core import arguments as check
from ._core.curves import Array, Constant, Curve, longest
from ._core.curves import power as raised
from .errors import ScheduleError
from .registration import builtin
from .schedule import ScheduleLike, child, children


class Fold(Curve):
    """Curves joined by a ufunc, from the left."""

    def __init__(self, join: np.ufunc, curves: Sequence[Curve]) -> None:
        super().__init__(*curves)
        self.join, self.length = join, longest(curves)
        self.keep_ints(*curves)
        first = curves[0]
        if isinstance(first, Fold) and first.join is join:  # so that a long sum stays flat
            self.children = (*first.children, *curves[1:])

    def __call__(self, t: Array, left: bool = False) -> Array:
        values = self.children[0](t, left)
        for curve in self.children[1:]:
            values = self.join(values, curve(t, left))
        return _fit_int64(values) if self.integral else values


class Rounded(Curve):
    integral = whole = True

    def __init__(self, curve: Curve, multiple: int) -> None:
        super().__init__(curve)
        self.curve, self.multiple, self.length = curve, multiple, curve.length

    def __call__(self, t: Array, left: bool = False) -> Array:
        given = self.curve(t, left)
        values = np.maximum(np.floor(given / self.multiple + 0.5), 1) * self.multiple
        return np.where(np.isfinite(given), _fit_int64(values), given)


class Power(Curve):
    def __init__(self, curve: Curve, exponent: float) -> None:
        super().__init__(curve)
        self.curve, self.exponent, self.length = curve, exponent, curve.length

    def __call__(self, t: Array, left: bool = False) -> Array:
        return raised(self.curve(t, left), np.full(len(t), self.exponent))


def _fit_int64(values: Array) -> Array:
    """What an int64 cannot hold is an overflow, and is reported as one."""
    return np.where(np.abs(values) < 2.0**63, values, values * np.inf)


@builtin("schedgen.add.v1")
def add(*schedules: ScheduleLike) -> Curve:
    """Add schedules: the `+` operator, for configs.

        value(t) = schedules[0](t) + schedules[1](t) + ...

    Args:
        *schedules: Schedules, numbers, lists or iterators.

    >>> add([1, 2], 0.5).values(3).tolist()
    [1.5, 2.5, 2.5]
    """
    return Fold(np.add, children(schedules))


@builtin("schedgen.multiply.v1")
def multiply(*schedules: ScheduleLike) -> Curve:
    """Multiply schedules: the `*` operator, for configs.

        value(t) = schedules[0](t) * schedules[1](t) * ...

    Args:
        *schedules: Schedules, numbers, lists or iterators.

    >>> multiply([1, 2], 0.5).values(3).tolist()
    [0.5, 1.0, 1.0]
    """
    return Fold(np.multiply, children(schedules))


@builtin("schedgen.divide.v1")
def divide(schedule: ScheduleLike, divisor: float) -> Curve:
    """Divide the schedule by a number: the `/` operator, for configs.

        value(t) = schedule(t) / divisor

    Args:
        schedule: A schedule, a number, a list or an iterator.
        divisor: A number other than zero.

    >>> divide([49, 98], 49).values(2).tolist()
    [1.0, 2.0]
    """
    if not (number := check.number("divisor", divisor)):
        raise check.refuse("divisor", divisor, "must be a nonzero number.")
    result = Fold(np.divide, [child("schedule", schedule), Constant(number)])
    result.integral = result.whole = False
    return result


@builtin("schedgen.power.v1")
def power(schedule: ScheduleLike, exponent: float) -> Curve:
    """Raise the schedule to a power: the `**` operator, for configs.

        value(t) = schedule(t) ** exponent

    Args:
        schedule: A schedule, a number, a list or an iterator.
        exponent: A number, such as 0.5 for a rate that follows the root of the batch size.

    >>> power([1, 4, 9], 0.5).values(3).tolist()
    [1.0, 2.0, 3.0]
    """
    result = Power(child("schedule", schedule), check.number("exponent", exponent))
    if not math.isfinite(result.one(0.0)):
        raise check.refuse("exponent", exponent, "gives no finite value for the schedule's first.")
    return result


@builtin("schedgen.clip.v1")
def clip(
    schedule: ScheduleLike, low: ScheduleLike | None = None, high: ScheduleLike | None = None
) -> Curve:
    """Keep the schedule between two bounds, which may be schedules themselves.

        value(t) = min(max(schedule(t), low(t)), high(t))

    Args:
        schedule: A schedule, a number, a list or an iterator.
        low: The lower bound.
        high: The upper bound.

    >>> clip([0, 2, 4], low=1, high=3).values(3).tolist()
    [1.0, 2.0, 3.0]
    """
    body = child("schedule", schedule)
    lower = None if low is None else child("low", low)
    upper = None if high is None else child("high", high)
    if lower is None and upper is None:
        raise ScheduleError("got neither low nor high. Give at least one bound.")
    if isinstance(lower, Constant) and isinstance(upper, Constant) and lower.value > upper.value:
        raise check.refuse("low", low, f"is above high={high!r}. Swap them.")
    if lower is not None:
        body = Fold(np.maximum, [body, lower])
    return body if upper is None else Fold(np.minimum, [body, upper])


@builtin("schedgen.rounded.v1")
def rounded(schedule: ScheduleLike, multiple: int = 1) -> Curve:
    """Give ints, for batch sizes: the nearest multiple, ties up, and at least one multiple.

        value(t) = multiple * max(floor(schedule(t) / multiple + 0.5), 1)

    Args:
        schedule: A schedule, a number, a list or an iterator.
        multiple: The values are multiples of this.

    >>> rounded([1, 12, 19.9], multiple=8).values(3).tolist()
    [8, 16, 16]
    """
    return Rounded(child("schedule", schedule), check.whole("multiple", multiple, least=1))
