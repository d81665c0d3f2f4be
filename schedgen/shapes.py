"""Shapes: the schedules that have no other schedule inside."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ._core import arguments as check
from ._core.arguments import Steps
from ._core.curves import Array, Constant, Curve
from ._core.easings import Easing, Ramp, Shape, easing, from_end
from ._core.lazy import Function, probe
from ._core.numeric import divide, maximum, minimum, raising_to
from ._core.numeric import power as raised
from ._core.tables import Piecewise, Stairs, Table, numbers, rising_steps
from .errors import ScheduleError
from .registration import builtin
from .schedule import Schedule


class Formula(Curve):
    """An endless curve, given as a function of `t` and `left`. `t` is a float or an array."""

    def __init__(self, formula: Callable[[Any, bool], Any]) -> None:
        super().__init__()
        self.formula = formula

    def __call__(self, t: Array, left: bool = False) -> Array:
        values: Array = self.formula(t, left)
        return values

    def one(self, t: float) -> float:
        value: float = self.formula(t, False)
        return value


@builtin("schedgen.constant.v1")
def constant(value: float, steps: Steps | None = None) -> Curve:
    """Give `value` for ever.

        value(t) = value

    Args:
        value: The value.
        steps: A length, which only `chain` and `cycle` use.

    >>> constant(0.5).values(3).tolist()
    [0.5, 0.5, 0.5]
    """
    length = None if steps is None else check.length("steps", steps, zero=True)
    return Constant(check.number("value", value), length)


@builtin("schedgen.ramp.v1")
def ramp(start: float, end: float, steps: Steps, *, shape: Shape = "linear") -> Curve:
    """Ease from `start` to `end` along any shape, then hold `end`.

        value(t) = shape(start, end, min(t / steps, 1))

    Args:
        start: The value at step 0.
        end: The final value, which then holds.
        steps: Its length: a number, "10%" or "3 epochs".
        shape: "linear", "cosine", "geometric", "sqrt", "constant" or a function on [0, 1).

    >>> ramp(1.0, 16.0, 4, shape="geometric").values(6).round(3).tolist()
    [1.0, 2.0, 4.0, 8.0, 16.0, 16.0]
    """
    start = check.number("start", start)
    end = check.number("end", end)
    return Ramp(start, end, check.length("steps", steps), easing(shape, start, end))


@builtin("schedgen.linear.v1")
def linear(start: float, end: float, steps: Steps) -> Schedule:
    """Follow a straight line from `start` to `end`, then hold `end`.

        value(t) = start + (end - start) * t / steps

    Args:
        start: The value at step 0.
        end: The final value, which then holds.
        steps: Its length: a number, "10%" or "3 epochs".

    >>> linear(1.0, 0.0, steps=4).values(6).tolist()
    [1.0, 0.75, 0.5, 0.25, 0.0, 0.0]
    """
    return ramp(start, end, steps)


@builtin("schedgen.cosine.v1")
def cosine(start: float, end: float, steps: Steps) -> Schedule:
    """Follow half a cosine wave from `start` to `end`, then hold `end`.

        value(t) = end + (start - end) * (1 + cos(pi * t / steps)) / 2

    Args:
        start: The value at step 0.
        end: The final value, which then holds.
        steps: Its length: a number, "10%" or "3 epochs".

    >>> cosine(1.0, 0.0, steps=4).values(6).round(3).tolist()
    [1.0, 0.854, 0.5, 0.146, 0.0, 0.0]
    """
    return ramp(start, end, steps, shape="cosine")


@builtin("schedgen.polynomial.v1")
def polynomial(start: float, end: float, steps: Steps, power: float) -> Curve:
    """Close the gap from `start` to `end` as a power of the time left, then hold `end`.

        value(t) = end + (start - end) * (1 - t / steps) ** power

    Args:
        start: The value at step 0.
        end: The final value, which then holds.
        steps: Its length: a number, "10%" or "3 epochs".
        power: The exponent. 1 is a straight line.

    >>> polynomial(1.0, 0.0, steps=4, power=2).values(6).tolist()
    [1.0, 0.5625, 0.25, 0.0625, 0.0, 0.0]
    """
    start = check.number("start", start)
    end = check.number("end", end)
    steps = check.length("steps", steps)
    power = check.positive("power", power)
    curved = raising_to(power)
    return Ramp(start, end, steps, Easing(lambda p: curved(1 - p), from_end))


@builtin("schedgen.exponential.v1")
def exponential(
    start: float,
    factor: float,
    *,
    every: Steps = 1,
    staircase: bool = False,
    end: float | None = None,
) -> Curve:
    """Multiply by `factor` over each `every` steps, stopping at `end`.

        value(t) = start * factor ** (t / every)    (exponent floored if staircase)

    Args:
        start: The value at step 0.
        factor: What the value is multiplied by over each `every` steps.
        every: The steps that one `factor` takes.
        staircase: Whether to change only once in each `every` steps.
        end: A value to stop at.

    >>> exponential(1.0, 0.5, every=2, staircase=True, end=0.2).values(7).tolist()
    [1.0, 1.0, 0.5, 0.5, 0.25, 0.25, 0.2]
    """
    start = check.number("start", start)
    factor = check.positive("factor", factor)
    every = check.length("every", every)
    staircase = check.flag("staircase", staircase)
    rises = (start > 0) == (factor > 1)
    stop = (math.inf if rises else -math.inf) if end is None else check.number("end", end)
    if start == 0 or factor == 1:
        return Constant(start)
    if stop != start and (stop > start) != rises:
        raise check.refuse(
            "end",
            end,
            f"is never reached: from start={start!r}, factor={factor!r} makes the value "
            f"{'rise' if rises else 'fall'}. Move end to that side of start, or change factor.",
        )
    bound = minimum if rises else maximum
    return Formula(
        lambda t, left: bound(start * raised(factor, divide(t, every, staircase, left)), stop)
    )


@builtin("schedgen.inverse_time.v1")
def inverse_time(
    start: float, speed: float, *, power: float = 1.0, every: Steps = 1, staircase: bool = False
) -> Curve:
    """Fall with the inverse of time, or of a power of it.

        value(t) = start / (1 + speed * t / every) ** power    (t / every floored if staircase)

    Args:
        start: The value at step 0.
        speed: How fast it falls.
        power: The exponent. 0.5 is an inverse square root.
        every: The unit of time, in steps.
        staircase: Whether to change only once in each `every` steps.

    >>> inverse_time(6.0, 1.0).values(4).tolist()
    [6.0, 3.0, 2.0, 1.5]
    """
    start = check.number("start", start)
    speed = check.non_negative("speed", speed)
    power = check.positive("power", power)
    every = check.length("every", every)
    staircase = check.flag("staircase", staircase)
    curved = raising_to(power)
    return Formula(lambda t, left: start / curved(1 + speed * divide(t, every, staircase, left)))


@builtin("schedgen.step_decay.v1")
def step_decay(start: float, milestones: Sequence[Steps], factor: float = 0.1) -> Curve:
    """Multiply by `factor` at each milestone. A repeated milestone counts twice.

        value(t) = start * factor ** (the number of milestones <= t)

    Args:
        start: The value at step 0.
        milestones: The steps at which the value changes, in order.
        factor: What it is multiplied by at each.

    >>> step_decay(1.0, [2, 3], factor=0.5).values(5).tolist()
    [1.0, 1.0, 0.5, 0.25, 0.25]
    """
    start = check.number("start", start)
    factor = check.positive("factor", factor)
    marks = rising_steps("milestones", milestones, repeats=True)
    with np.errstate(all="ignore"):
        return Stairs(marks, start * factor ** np.arange(len(marks) + 1))


@builtin("schedgen.piecewise.v1")
def piecewise(
    milestones: Sequence[Steps], values: Sequence[float], *, shape: Shape = "linear"
) -> Curve:
    """Pass through the points (milestones[i], values[i]), and hold both ends.

        value(t) = shape(values[i], values[i + 1], the fraction of that stretch done at t)

    Args:
        milestones: The steps of the points, in rising order.
        values: One value for each milestone.
        shape: "linear", "cosine", "geometric", "sqrt", "constant" or a function on [0, 1).

    >>> piecewise([1, 3, 4], [0.0, 1.0, 0.2]).values(6).tolist()
    [0.0, 0.0, 0.5, 1.0, 0.2, 0.2]
    """
    marks = rising_steps("milestones", milestones)
    points = numbers("values", values)
    if len(points) != len(marks):
        raise ScheduleError(
            f"{len(marks)} milestones need {len(marks)} values, got {len(points)}. "
            "Give one value for each milestone."
        )
    passed = points.tolist() if shape == "geometric" else []  # no other shape minds them
    ease = easing(shape, *passed, names="values")
    if len(marks) == 1:
        return Constant(points.item(), marks.item())
    return Piecewise(marks, points, ease, jumps=shape == "constant")


@builtin("schedgen.from_values.v1")
def from_values(values: Sequence[float]) -> Curve:
    """Play a list, then hold its last value.

        value(t) = values[min(t, len(values) - 1)]

    Args:
        values: One value for each step.

    >>> from_values([3, 1, 2]).values(5).tolist()
    [3.0, 1.0, 2.0, 2.0, 2.0]
    """
    return Table(numbers("values", values))


@builtin(None)
def from_function(fn: Callable[[int], float]) -> Curve:
    """Call `fn` with each step as an int, and never ahead of need. It is not in the registry.

        value(t) = fn(t)

    Args:
        fn: A function from the step to the value.

    >>> from_function(lambda step: 1 / (step + 1)).values(2).tolist()
    [1.0, 0.5]
    """
    if not callable(fn):
        raise check.refuse("fn", fn, "is not a function. Give one that takes the step.")
    try:
        return probe(Function(fn))
    except ScheduleError as error:
        raise check.refuse("fn", fn, f"does not work: {error}") from error.__cause__
