"""Combinators that work on values, step by step."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ._core import arguments as check
from ._core.curves import Array, Constant, Curve, Mapped, longest
from ._core.numeric import fit_int64, maximum, minimum, raising_to
from .errors import ScheduleError
from .registration import builtin
from .schedule import ScheduleLike, child, children


class Fold(Curve):
    """Curves joined from the left, by a function of two floats or two arrays."""

    def __init__(self, join: Callable[[Any, Any], Any], curves: Sequence[Curve]) -> None:
        super().__init__(*curves)
        self.join = join
        self.length = longest(curves)
        self.keep_ints(*curves)
        if self.integral and join is operator.mul:  # a product is a multiple of each factor
            self.multiple = math.lcm(*(curve.multiple for curve in curves if curve.integral))
            self.minimum = self.multiple if self.minimum else 0
        first = curves[0]
        if isinstance(first, Fold) and first.join is join:  # so that a long sum stays flat
            self.children = (*first.children, *curves[1:])

    def __call__(self, t: Array, left: bool = False) -> Array:
        values = self.children[0](t, left)
        for curve in self.children[1:]:
            values = self.join(values, curve(t, left))
        return fit_int64(values) if self.integral else values

    def one(self, t: float) -> float:
        value = self.children[0].one(t)
        for curve in self.children[1:]:
            value = self.join(value, curve.one(t))
        return fit_int64(value) if self.integral else value

    def play_lazily(self, t: Array) -> Iterator[float]:
        first, *others = (curve.play(t) for curve in self.children)
        if len(others) == 1:
            values = map(self.join, first, *others)
        else:  # maps inside maps would overflow the stack for a long sum
            rows = zip(first, *others, strict=False)
            values = map(functools.partial(functools.reduce, self.join), rows)
        return map(fit_int64, values) if self.integral else values


class Rounded(Mapped):
    integral = whole = True

    def __init__(self, curve: Curve, multiple: int, least: int) -> None:
        super().__init__(curve)
        self.multiple = multiple
        self.minimum = -(-least // multiple) * multiple

    apply = Curve.nearest


class Power(Mapped):
    def __init__(self, curve: Curve, exponent: float) -> None:
        super().__init__(curve)
        self.raised = raising_to(exponent)

    def apply(self, values: Any) -> Any:
        return self.raised(values)


@builtin("schedgen.add.v1")
def add(*schedules: ScheduleLike) -> Curve:
    """Add schedules: the `+` operator, for configs.

        value(t) = schedules[0](t) + schedules[1](t) + ...

    Args:
        *schedules: Schedules, numbers, lists or iterators.

    >>> add([1, 2], 0.5).values(3).tolist()
    [1.5, 2.5, 2.5]
    """
    return Fold(operator.add, children(schedules))


@builtin("schedgen.multiply.v1")
def multiply(*schedules: ScheduleLike) -> Curve:
    """Multiply schedules: the `*` operator, for configs.

        value(t) = schedules[0](t) * schedules[1](t) * ...

    Args:
        *schedules: Schedules, numbers, lists or iterators.

    >>> multiply([1, 2], 0.5).values(3).tolist()
    [0.5, 1.0, 1.0]
    """
    return Fold(operator.mul, children(schedules))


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
    result = Fold(operator.truediv, [child("schedule", schedule), Constant(number)])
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
        body = Fold(maximum, [body, lower])
    return body if upper is None else Fold(minimum, [body, upper])


@builtin("schedgen.rounded.v1")
def rounded(schedule: ScheduleLike, multiple: int = 1, *, minimum: int | None = None) -> Curve:
    """Give ints, for batch sizes: the nearest multiple, ties up, and at least `minimum`.

        value(t) = multiple * max(floor(schedule(t) / multiple + 0.5), ceil(minimum / multiple))

    Args:
        schedule: A schedule, a number, a list or an iterator.
        multiple: The values are multiples of this.
        minimum: No value is lower. By default one multiple; 0 lets a count reach zero.

    >>> rounded([1, 12, 19.9], multiple=8).values(3).tolist()
    [8, 16, 16]
    """
    body = child("schedule", schedule)
    multiple = check.whole("multiple", multiple, least=1)
    return Rounded(body, multiple, multiple if minimum is None else check.whole("minimum", minimum))
