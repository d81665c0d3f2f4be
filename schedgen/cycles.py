"""`cycle`: restarts, with periods that may grow or shrink."""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ._core import arguments as check
from ._core.arguments import Steps
from ._core.curves import Array, Break, Curve, interleave
from ._core.numeric import floor, power, snap
from ._core.timing import Held
from .errors import ScheduleError
from .registration import builtin
from .schedule import ScheduleLike, child

_LISTED_RESTARTS = 1000


def _starts(period: float, growth: float, k: Any) -> Any:
    """When the cycles `k` begin: the sum of a geometric series."""
    if growth != 1:
        gain = power(growth, k) - 1
        # Near zero, the subtraction loses digits.
        if not isinstance(k, float):
            gain = np.where(np.abs(gain) < 0.5, np.expm1(k * math.log(growth)), gain)
        elif abs(gain) < 0.5:
            gain = float(np.expm1(k * math.log(growth)))
        k = gain / (growth - 1)
    return snap(period * k)


class Cycle(Curve):
    """Finds each time's cycle in closed form, so a far step costs no more than a near one."""

    def __init__(
        self, curve: Curve, period: float, growth: float, decay: float, base: float, count: float
    ) -> None:
        super().__init__(curve)
        self.curve = curve
        self.period = period
        self.growth = growth
        self.decay = decay
        self.base = base
        self.count = float(count)
        self.last = Held(curve, period, left=True)  # where a cycle is heading
        self.stop = None  # a cycle begins again
        if decay == 1:
            self.keep_ints(curve)
        if growth < 1:  # stop before the first cycle that is shorter than a step
            self.count = min(self.count, (math.log(period) / -math.log(growth) + 1e-9) // 1 + 1)
        length = _starts(period, growth, self.count)
        self.length = length if math.isfinite(length) else None
        self.latest = math.nextafter(period, 0)  # the last time on the child's clock
        self.is_exact = growth == 1 and period.is_integer()  # no time needs rounding
        self.last_scale: float = power(decay, self.count - 1)
        self.is_fixed = not curve.lazy and not curve.trackers
        self.final: float | None = None  # the value of `last`, once read, if `is_fixed`

    def _locate(self, t: Array, left: bool) -> tuple[Array, Any, Array]:
        """Some cycles, each time's index among them, and its time on the child's clock."""
        guess = t / self.period
        if self.growth != 1:
            guess = np.log1p(guess * (self.growth - 1)) / math.log(self.growth)
        guess = np.floor(np.fmin(guess, self.count))
        guess = guess[np.append(True, guess[1:] != guess[:-1])]
        # Rounding can put a guess one cycle off, so its neighbours' starts decide.
        k = np.unique(np.clip(np.concatenate([[0], guess - 1, guess, guess + 1]), 0, self.count))
        starts = _starts(self.period, self.growth, k)
        i = np.maximum(starts.searchsorted(t, "left" if left else "right") - 1, 0)
        local = t - starts[i]
        if self.growth != 1:
            local /= power(self.growth, k)[i]
        if not self.is_exact:
            local = snap(local, t)
        return k, i, np.minimum(local, self.period if left else self.latest)

    @functools.cached_property
    def _first(self) -> tuple[list[float], list[float], list[float]]:
        """For each of the first cycles, and the one after: its start, slowness and scale."""
        k = np.arange(min(self.count, _LISTED_RESTARTS) + 1)
        with np.errstate(all="ignore"):
            starts = _starts(self.period, self.growth, k)
            return starts.tolist(), power(self.growth, k).tolist(), self._scales(k).tolist()

    def _locate_one(self, t: float) -> tuple[float, float, float]:
        """One time's cycle, its time on the child's clock, and that cycle's scale."""
        period = self.period
        growth = self.growth
        count = self.count
        if self.length is not None and t >= self.length:
            return count, self.latest, self.last_scale
        starts, slownesses, scales = self._first
        if t < starts[-1]:
            i = bisect.bisect(starts, t) - 1
            k = float(i)
            start = starts[i]
            slowness = slownesses[i]
            scale = scales[i]
        elif self.is_exact and t <= check.MAX_STEP:
            k, local = divmod(t, period)
            return k, local, 1.0 if self.decay == 1 else power(self.decay, k)
        else:
            k = t / period
            if growth != 1:
                k = math.log1p(max(k * (growth - 1), -1 + 1e-16)) / math.log(growth)
            k = floor(min(k, count - 1), False)
            start = _starts(period, growth, k)
            if not start <= t < _starts(period, growth, k + 1):  # rounding has put the guess off
                with np.errstate(all="ignore"):
                    cycles, found, _ = self._locate(np.array([t]), False)
                k = float(cycles[found[0]])
                start = _starts(period, growth, k)
            slowness = power(growth, k)
            scale = power(self.decay, k)
        local = t - start if self.is_exact else snap((t - start) / slowness, t)
        return k, local if local < period else self.latest, scale

    def _scales(self, k: Array) -> Any:
        return power(self.decay, np.minimum(k, self.count - 1))

    def _decayed(self, values: Any, scale: Any) -> Any:
        decayed = self.base + (values - self.base) * scale
        if isinstance(values, float):
            return values if scale == 1 else decayed
        return np.where(scale == 1, values, decayed)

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
            values[playing:] = self.last(t[:1])[0]
        if self.decay != 1:
            values = self._decayed(values, self._scales(k)[i])
        return values

    def one(self, t: float) -> float:
        k, local, scale = self._locate_one(t)
        if k < self.count:
            value = self.curve.one(local)
        elif self.final is not None:
            value = self.final
        else:
            value = self.last.one(t)
            self.final = value if self.is_fixed else None
        return value if scale == 1 else self.base + (value - self.base) * scale

    def play_lazily(self, t: Array) -> Iterator[float]:
        def play(is_over: int, times: Array) -> Iterator[float]:
            return (self.last if is_over else self.curve).play(times)

        k, i, local = self._locate(t, False)
        values = interleave(k[i] >= self.count, local, play)
        if self.decay == 1:
            return values
        return map(self._decayed, values, self._scales(k)[i].tolist())

    def in_force(self, t: float) -> Iterable[tuple[Curve, float]]:
        k, local, _ = self._locate_one(t)
        return [(self.curve, local if k < self.count else self.latest)]

    def breaks(self) -> list[Break]:
        """The first cycle's own, the first restarts, and the end."""
        found = [point for point in self.curve.breaks() if point.t < self.period]
        end = min(self.length or math.inf, check.MAX_STEP)
        found += [Break(t, "restart") for t in self._first[0][1:] if t < end]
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
