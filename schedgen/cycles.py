"""`cycle`: restarts, with periods that may grow or shrink."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ._core import arguments as check
from ._core.arguments import Steps
from ._core.curves import Array, Break, Curve, power, snap
from .errors import ScheduleError
from .registration import builtin
from .schedule import ScheduleLike, child

_LISTED_RESTARTS = 1000


class Cycle(Curve):
    """Finds each time's cycle in closed form, so a far step costs no more than a near one."""

    def __init__(
        self, curve: Curve, period: float, growth: float, decay: float, base: float, count: float
    ) -> None:
        super().__init__(curve)
        self.curve, self.period, self.growth = curve, period, growth
        self.decay, self.base, self.count = decay, base, count
        self.stop = None  # a cycle begins again
        if decay == 1:
            self.keep_ints(curve)
        if growth < 1:  # stop before the first cycle that is shorter than a step
            self.count = min(count, (math.log(period) / -math.log(growth) + 1e-9) // 1 + 1)
        with np.errstate(all="ignore"):
            length = float(self._starts(np.array([float(self.count)]))[0])
        self.length = length if math.isfinite(length) else None

    def _starts(self, k: Array) -> Array:
        """When the cycles `k` begin: the sum of a geometric series."""
        if self.growth != 1:
            gain = power(self.growth, k) - 1
            precise = np.expm1(k * math.log(self.growth))  # where the subtraction loses digits
            k = np.where(np.abs(gain) < 0.5, precise, gain) / (self.growth - 1)
        starts: Array = snap(self.period * k)
        return starts

    def _locate(self, t: Array, left: bool) -> tuple[Array, Any, Array]:
        """Some cycles, each time's index among them, and its time on the child's clock."""
        guess = t / self.period
        if self.growth != 1:
            guess = np.log1p(guess * (self.growth - 1)) / math.log(self.growth)
        guess = np.floor(np.fmin(guess, self.count))
        guess = guess[np.append(True, guess[1:] != guess[:-1])]
        # Rounding can put a guess one cycle off, so its neighbours' starts decide.
        k = np.unique(np.clip(np.concatenate([[0], guess - 1, guess, guess + 1]), 0, self.count))
        starts = self._starts(k)
        i = np.maximum(starts.searchsorted(t, "left" if left else "right") - 1, 0)
        local = t - starts[i]
        if self.growth != 1:
            local /= power(self.growth, k)[i]
        if self.growth != 1 or not self.period.is_integer():
            local = snap(local, t)
        return k, i, np.minimum(local, self.period if left else math.nextafter(self.period, 0))

    def __call__(self, t: Array, left: bool = False) -> Array:
        k, i, local = self._locate(t, left)
        playing = int(i.searchsorted(k.searchsorted(self.count)))
        values = np.empty(len(t))
        if playing and i[0] == i[playing - 1]:
            values[:playing] = self.curve(local[:playing], left)
        elif playing:
            times, back = np.unique(local[:playing], return_inverse=True)
            values[:playing] = self.curve(times, left)[back]
        if playing < len(t):
            values[playing:] = self.curve(np.array([self.period]), True)[0]
        if self.decay == 1:
            return values
        scale = power(self.decay, np.minimum(k, self.count - 1))[i]
        return np.where(scale == 1, values, self.base + (values - self.base) * scale)

    def in_force(self, t: float) -> Iterable[tuple[Curve, float]]:
        with np.errstate(all="ignore"):
            k, i, local = self._locate(np.array([t]), False)
        over = k[i[0]] >= self.count
        return [(self.curve, math.nextafter(self.period, 0) if over else float(local[0]))]

    def breaks(self) -> list[Break]:
        """The first cycle's own, the first restarts, and the end."""
        with np.errstate(all="ignore"):
            starts = self._starts(np.arange(1.0, min(self.count, _LISTED_RESTARTS) + 1))
        found = [point for point in self.curve.breaks() if point.t < self.period]
        end = min(self.length or math.inf, check.MAX_STEP)
        found += [Break(t, "restart") for t in starts.tolist() if t < end]
        return found if self.length is None else [*found, Break(self.length, "hold")]


@builtin("schedgen.cycle.v1")
def cycle(
    schedule: ScheduleLike,
    period: Steps | None = None,
    *,
    growth: float = 1.0,
    decay: float = 1.0,
    base: float = 0.0,
    count: int | None = None,
) -> Curve:
    """Repeat the schedule's first `period` steps; by default, its whole length.

        value(t) = base + (schedule(u / growth ** k) - base) * decay ** k,
                   u steps into cycle k, which takes period * growth ** k steps

    After `count` cycles, or once one would be shorter than a step, it holds where the last one
    was heading.

    Args:
        schedule: A schedule, a number, a list or an iterator.
        period: The first cycle's length.
        growth: Each cycle's length over that of the one before.
        decay: Each cycle's height above `base` over that of the one before.
        base: The value that `decay` shrinks towards.
        count: The number of cycles. By default they never end.

    >>> cycle([1.0, 0.5], decay=0.5, count=2).values(6).tolist()
    [1.0, 0.5, 0.5, 0.25, 0.25, 0.25]
    """
    body = child("schedule", schedule)
    if period is None and (body.length or 0) < 1:
        raise ScheduleError("the schedule has no length to repeat. Give a period.")
    return Cycle(
        body,
        check.length("period", body.length if period is None else period),
        check.positive("growth", growth),
        check.non_negative("decay", decay),
        check.number("base", base),
        math.inf if count is None else check.whole("count", count, least=1),
    )
