"""`noise`: random factors that are a function of the seed and the step."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from ._core import arguments as check
from ._core.arguments import Steps
from ._core.curves import Array, Curve, floor
from .registration import builtin
from .schedule import ScheduleLike, child

_WIDEST = 8  # standard deviations, beyond which a normal draw never falls in practice


def _mixed(words: Any, salt: int) -> Any:
    """SplitMix64's output function, which maps counters to bits that pass for random."""
    words = words + np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        words = (words ^ (words >> np.uint64(shift))) * np.uint64(factor)
    return words


def _uniform(keys: Any, draw: int) -> Array:
    """For each key, its number `draw` in [0, 1)."""
    values: Array = (_mixed(keys, draw) >> np.uint64(11)) * 2.0**-53
    return values


class Noise(Curve):
    def __init__(
        self, curve: Curve, amount: float, std: float, seed: int, span: tuple[float, float]
    ) -> None:
        super().__init__(curve)
        self.curve, self.length, self.seed, self.span = curve, curve.length, seed, span
        self.std, self.width = std, min(amount, _WIDEST * std)

    def __call__(self, t: Array, left: bool = False) -> Array:
        steps, shares, draw = floor(t, left), np.zeros(len(t)), 0
        keys = _mixed(_mixed(steps.astype(np.uint64), 0), self.seed)
        waiting = np.flatnonzero((steps >= self.span[0]) & (steps < self.span[1]))
        while len(waiting):  # a uniform draw is kept with the normal density as its chance
            shares[waiting] = drawn = (2 * _uniform(keys[waiting], draw) - 1) * self.width
            chance = np.exp(-0.5 * (drawn / self.std) ** 2)
            waiting, draw = waiting[_uniform(keys[waiting], draw + 1) >= chance], draw + 2
        return self.curve(t, left) * (1 + shares)


@builtin("schedgen.noise.v1")
def noise(
    schedule: ScheduleLike,
    amount: float,
    *,
    seed: int = 0,
    distribution: Literal["normal", "uniform"] = "normal",
    std: float = 1.0,
    after_steps: Steps = 0,
    steps: Steps | None = None,
) -> Curve:
    """Multiply each value by a random factor. A step always gets the same one, so resuming works.

        value(t) = schedule(t) * (1 + n), where |n| < amount depends on seed and floor(t)

    Args:
        schedule: A schedule, a number, a list or an iterator.
        amount: The largest share by which a value moves, from 0 to 1.
        seed: Another seed gives other factors.
        distribution: "normal", cut off at `amount`, or "uniform".
        std: The normal distribution's standard deviation, before it is cut off.
        after_steps: How many steps come first without noise.
        steps: How long the noise then lasts. By default, for ever.

    >>> rate = noise(1.0, 0.1, after_steps=2)
    >>> rate.at(1), 0.9 < rate.at(2) < 1.1, rate.at(2) == rate.values(3).tolist()[2]
    (1.0, True, True)
    """
    if (width := check.non_negative("amount", amount)) > 1:
        raise check.refuse("amount", amount, "must be at most 1. For 5% write 0.05.")
    normal = check.choice("distribution", distribution, ("normal", "uniform")) == "normal"
    deviation = check.positive("std", std)
    first = check.length("after_steps", after_steps, zero=True)
    last = math.inf if steps is None else first + check.length("steps", steps)
    return Noise(
        child("schedule", schedule),
        width,
        deviation if normal else math.inf,
        check.whole("seed", seed),
        (first, last),
    )
