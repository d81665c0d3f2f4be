"""Recipes: the common schedules as compositions. They hold no formula of their own.

Each checks its arguments first, so that an error speaks of those and not of its parts'.
"""

from __future__ import annotations

from ._core import arguments as check
from ._core.arguments import Steps
from ._core.easings import Shape, easing
from .arithmetic import clip
from .combinators import chain, cooldown, warmup
from .cycles import cycle
from .registration import builtin
from .schedule import Schedule
from .shapes import constant, cosine, exponential, inverse_time, ramp


def _rise_and_fall(
    peak: float,
    warmup_steps: Steps,
    total_steps: Steps,
    start: float,
    end: float,
    rise: Shape,
    fall: Shape,
) -> Schedule:
    peak = check.number("peak", peak)
    total = check.length("total_steps", total_steps)
    steps = check.length("warmup_steps", warmup_steps, zero=True, total=total)
    start = check.number("start", start)
    end = check.number("end", end)
    points = [start, peak, end] if steps else [peak, end]
    easing(fall, *points, names="start, peak and end")
    if not (left := check.remainder(total, warmup_steps=steps)):
        return chain(ramp(start, peak, steps, shape=rise), constant(end, 0))
    return warmup(ramp(peak, end, left, shape=fall), steps, start=start, shape=rise)


@builtin("schedgen.warmup_linear.v1")
def warmup_linear(
    peak: float, warmup_steps: Steps, total_steps: Steps, *, start: float = 0.0, end: float = 0.0
) -> Schedule:
    """Rise to `peak` on step `warmup_steps`, then fall in a line to `end` on step `total_steps`.

        warmup(linear(peak, end, total_steps - warmup_steps), warmup_steps, start=start)

    Args:
        peak: The value at the end of the warmup.
        warmup_steps: The warmup's length. A percentage is of `total_steps`.
        total_steps: The whole length, warmup included. "100%" is the whole run.
        start: The value at step 0.
        end: The final value, which then holds.

    >>> warmup_linear(1.0, 2, 6).values(8).tolist()
    [0.0, 0.5, 1.0, 0.75, 0.5, 0.25, 0.0, 0.0]
    """
    return _rise_and_fall(peak, warmup_steps, total_steps, start, end, "linear", "linear")


@builtin("schedgen.warmup_cosine.v1")
def warmup_cosine(
    peak: float, warmup_steps: Steps, total_steps: Steps, *, start: float = 0.0, end: float = 0.0
) -> Schedule:
    """Rise to `peak` on step `warmup_steps`, then follow a cosine to `end` on step `total_steps`.

        warmup(cosine(peak, end, total_steps - warmup_steps), warmup_steps, start=start)

    Args:
        peak: The value at the end of the warmup.
        warmup_steps: The warmup's length. A percentage is of `total_steps`.
        total_steps: The whole length, warmup included. "100%" is the whole run.
        start: The value at step 0.
        end: The final value, which then holds.

    >>> warmup_cosine(1.0, "40%", 5).values(7).round(3).tolist()
    [0.0, 0.5, 1.0, 0.75, 0.25, 0.0, 0.0]
    """
    return _rise_and_fall(peak, warmup_steps, total_steps, start, end, "linear", "cosine")


@builtin("schedgen.wsd.v1")
def wsd(
    peak: float,
    warmup_steps: Steps,
    decay_steps: Steps,
    total_steps: Steps,
    *,
    start: float = 0.0,
    end: float = 0.0,
    shape: Shape = "linear",
) -> Schedule:
    """Warm up, stay at `peak`, and decay along `shape` over the last `decay_steps`.

        cooldown(warmup(peak, warmup_steps, start=start), decay_steps, total_steps, end=end)

    Args:
        peak: The value at the end of the warmup.
        warmup_steps: The warmup's length. A percentage is of `total_steps`.
        decay_steps: The decay's length. A percentage is of `total_steps`.
        total_steps: The whole length, warmup included. "100%" is the whole run.
        start: The value at step 0.
        end: The final value, which then holds.
        shape: "linear", "cosine", "geometric", "sqrt", "constant" or a function on [0, 1).

    >>> wsd(1.0, 2, 2, 6).values(8).tolist()
    [0.0, 0.5, 1.0, 1.0, 1.0, 0.5, 0.0, 0.0]
    """
    peak = check.number("peak", peak)
    total = check.length("total_steps", total_steps)
    rise = check.length("warmup_steps", warmup_steps, zero=True, total=total)
    fall = check.length("decay_steps", decay_steps, zero=True, total=total)
    start = check.number("start", start)
    end = check.number("end", end)
    points = [peak, end] if fall else []
    easing(shape, *points, names="peak and end")
    check.remainder(total, zero=True, warmup_steps=rise, decay_steps=fall)
    return cooldown(warmup(peak, rise, start=start), fall, total, end=end, shape=shape)


@builtin("schedgen.inverse_sqrt.v1")
def inverse_sqrt(peak: float, warmup_steps: Steps) -> Schedule:
    """Warm up, then fall with the inverse square root of the step. It needs no total length.

        value(t) = peak * min(t / warmup_steps, sqrt(warmup_steps / t))

    Args:
        peak: The value at the end of the warmup.
        warmup_steps: The warmup's length.

    >>> inverse_sqrt(1.0, 2).at([0, 1, 2, 8]).tolist()
    [0.0, 0.5, 1.0, 0.5]
    """
    peak = check.number("peak", peak)
    steps = check.length("warmup_steps", warmup_steps)
    return warmup(inverse_time(peak, 1, power=0.5, every=steps), steps)


@builtin("schedgen.one_cycle.v1")
def one_cycle(
    peak: float,
    total_steps: Steps,
    *,
    warmup_steps: Steps = "30%",
    start: float | None = None,
    end: float | None = None,
    shape: Shape = "cosine",
) -> Schedule:
    """Rise from `start` to `peak` and fall to `end`, both along `shape`.

        chain(ramp(start, peak, warmup_steps), ramp(peak, end, total_steps - warmup_steps))

    For momentum, give a `peak` that is under `start` and `end`.

    Args:
        peak: The value at the end of the warmup.
        total_steps: The whole length, warmup included. "100%" is the whole run.
        warmup_steps: The warmup's length. A percentage is of `total_steps`.
        start: The value at step 0. By default peak / 25.
        end: The final value. By default start / 10000.
        shape: "linear", "cosine", "geometric", "sqrt", "constant" or a function on [0, 1).

    >>> one_cycle(1.0, 10).at([0, 3, 10, 200]).tolist()
    [0.04, 1.0, 4e-06, 4e-06]
    """
    start = check.number("peak", peak) / 25 if start is None else check.number("start", start)
    end = start / 1e4 if end is None else end
    return _rise_and_fall(peak, warmup_steps, total_steps, start, end, shape, shape)


@builtin("schedgen.cyclic.v1")
def cyclic(
    low: float,
    high: float,
    up_steps: Steps,
    down_steps: Steps | None = None,
    *,
    decay: float = 1.0,
    gamma: float = 1.0,
    shape: Shape = "linear",
) -> Schedule:
    """Go from `low` to `high` and back, lower by `decay` each cycle and by `gamma` each step.

        value(t) = low + (triangle(t) - low) * decay ** k * gamma ** t,  in cycle k

    Args:
        low: The value at which each cycle begins and ends.
        high: The first cycle's highest value.
        up_steps: The length of the rise.
        down_steps: The length of the fall. By default that of the rise.
        decay: Each cycle's height over that of the one before.
        gamma: What the height is multiplied by at each step.
        shape: "linear", "cosine", "geometric", "sqrt", "constant" or a function on [0, 1).

    >>> cyclic(0.0, 1.0, 2, decay=0.5).values(9).tolist()
    [0.0, 0.5, 1.0, 0.5, 0.0, 0.25, 0.5, 0.25, 0.0]
    """
    low = check.number("low", low)
    high = check.number("high", high)
    up = check.length("up_steps", up_steps)
    gamma = check.positive("gamma", gamma)
    down = up if down_steps is None else check.length("down_steps", down_steps)
    easing(shape, low, high, names="low and high")
    triangle = chain(ramp(low, high, up, shape=shape), ramp(high, low, down, shape=shape))
    waves = cycle(triangle, decay=decay, base=low)
    return waves if gamma == 1 else (waves - low) * exponential(1, gamma) + low


@builtin("schedgen.cosine_restarts.v1")
def cosine_restarts(
    peak: float,
    period: Steps,
    *,
    end: float = 0.0,
    growth: float = 1.0,
    decay: float = 1.0,
    count: int | None = None,
) -> Schedule:
    """Fall along a cosine and restart (SGDR), each cycle `growth` times as long as the last.

        cycle k is cosine(max(peak * decay ** k, end), end, period * growth ** k)

    Args:
        peak: The value at which the first cycle begins.
        period: The first cycle's length.
        end: The value that each cycle falls to.
        growth: Each cycle's length over that of the one before.
        decay: Each cycle's peak over that of the one before.
        count: The number of cycles. By default they never end.

    >>> cosine_restarts(1.0, 2, growth=2).values(7).round(3).tolist()
    [1.0, 0.5, 1.0, 0.854, 0.5, 0.146, 1.0]
    """
    peak = check.number("peak", peak)
    end = check.number("end", end)
    period = check.length("period", period)
    if check.non_negative("decay", decay) == 1:
        return cycle(cosine(max(peak, end), end, period), growth=growth, count=count)
    # `decay` shrinks the peak and not the end, so the two are weighed in apart.
    peaks = cycle(cosine(peak, 0, period), growth=growth, decay=decay, count=count)
    return clip(peaks + cycle(cosine(0, end, period), growth=growth, count=count), low=end)
