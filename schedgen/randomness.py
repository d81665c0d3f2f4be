"""`noise`: random factors that are a function of the seed and the step."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from ._core import arguments as check
from ._core.arguments import Steps
from ._core.curves import Array, Curve
from ._core.numeric import floor
from .registration import builtin
from .schedule import ScheduleLike, child

_WIDEST = 8  # standard deviations, beyond which a normal draw never falls in practice
_MASK = 2**64 - 1  # it makes an int wrap round, as an array does


def _mixed(words: Any, salt: int) -> Any:
    """SplitMix64's output function, which maps counters to bits that pass for random."""
    words = (words + ((salt + 1) * 0x9E3779B97F4A7C15 & _MASK)) & _MASK
    words = (words ^ (words >> 30)) * 0xBF58476D1CE4E5B9 & _MASK
    words = (words ^ (words >> 27)) * 0x94D049BB133111EB & _MASK
    return words ^ (words >> 31)


class Noise(Curve):
    def __init__(
        self, curve: Curve, amount: float, std: float, seed: int, span: tuple[float, float]
    ) -> None:
        super().__init__(curve)
        self.curve = curve
        self.length = curve.length
        self.seed = seed
        self.span = span
        self.std = std
        self.width = min(amount, _WIDEST * std)

    def _draw(self, keys: Any, draw: int) -> tuple[Any, Any]:
        """A uniform share for each key, and whether it is kept, by the normal density's chance."""
        shares = ((_mixed(keys, draw) >> 11) * 2.0**-52 - 1) * self.width
        deviations = shares / self.std
        chance = np.exp(-0.5 * (deviations * deviations))
        return shares, chance > (_mixed(keys, draw + 1) >> 11) * 2.0**-53

    def _factors(self, steps: Array) -> Array:
        shares = np.zeros(len(steps))
        draw = 0
        keys = _mixed(_mixed(steps.astype(np.uint64), 0), self.seed)
        waiting = np.flatnonzero((steps >= self.span[0]) & (steps < self.span[1]))
        while len(waiting):
            shares[waiting], is_kept = self._draw(keys[waiting], draw)
            waiting = waiting[~is_kept]
            draw = draw + 2
        return 1 + shares

    def __call__(self, t: Array, left: bool = False) -> Array:
        return self.curve(t, left) * self._factors(floor(t, left))

    def one(self, t: float) -> float:
        share = 0.0
        if self.span[0] <= (step := floor(t, False)) < self.span[1]:
            if step > _MASK:  # what numpy makes of it as a uint64 depends on the processor
                return super().one(t)
            key = _mixed(_mixed(int(step), 0), self.seed)
            draw = 0
            is_kept = False
            while not is_kept:
                share, is_kept = self._draw(key, draw)
                draw += 2
        return self.curve.one(t) * (1 + share)

    def play_lazily(self, t: Array) -> Iterator[float]:
        return map(operator.mul, self.curve.play(t), self._factors(np.floor(t)).tolist())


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
