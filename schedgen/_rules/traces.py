"""A schedule's values over a run: all of them where that is quick, a sample where it is not."""

from __future__ import annotations

import contextlib
import math
import time
from dataclasses import dataclass, replace

import numpy as np

from .._core.arguments import MAX_STEP
from .._core.curves import Array, Curve, evaluate, not_finite
from ..errors import describe_error

QUICK = 2 * 10**6
"""Runs up to this long are read in full, and an iterator is read this far for a check."""
_SAMPLES = 200_000
_SECONDS_A_VALUE = 1e-4  # a generator is slow if it takes 200 times as long as thinc's do


@dataclass(frozen=True)
class Trace:
    steps: Array
    values: Array
    total: int  # the steps asked for
    failure: str | None  # why it ends early, if the schedule failed
    sampled: bool = False  # whether steps between those that it has were left unread
    slow: bool = False  # whether it ends early because the user's code took too long

    @property
    def covered(self) -> int:
        return int(self.steps[-1]) + 1 if len(self.steps) else 0

    @property
    def coverage(self) -> str | None:
        """What was read, in words, unless it was every step."""
        if self.sampled:
            return f"samples {len(self.steps):,} of {self.total:,} steps, phase boundaries included"
        if self.covered < self.total and not self.failure:
            why = "is too slow to read on" if self.slow else "must be read one step at a time"
            return (
                f"covers the first {self.covered:,} of {self.total:,} steps, as a plain generator "
                f"{why}"
            )
        return None

    def since(self, step: int) -> Trace:
        first = int(self.steps.searchsorted(step))
        return replace(self, steps=self.steps[first:], values=self.values[first:])

    def envelope(self, bins: int, log: bool = False) -> tuple[Array, Array]:
        """Few enough points to draw, among them each bin's extremes, so that no peak is lost."""
        if len(self.steps) <= 4 * bins:
            return self.steps, self.values
        edges = np.unique(self.steps.searchsorted(np.linspace(0, self.covered, bins + 1)))
        kept = {0, len(self.steps) - 1}
        for low, high in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True):
            part = self.values[low:high]
            lowest = np.where(part > 0, part, np.inf).argmin() if log else part.argmin()
            kept |= {low, low + int(lowest), low + int(part.argmax()), high - 1}
        return self.steps[sorted(kept)], self.values[sorted(kept)]


def boundaries(curve: Curve, total: float) -> list[int]:
    """The whole steps under `total` at which the curve changes course."""
    steps = {point.step for point in curve.breaks() if point.t < total}
    return sorted(step for step in steps if 0 < step < total)


def trace(curve: Curve, total: int, *, limit: int = QUICK, lazy_limit: int = QUICK) -> Trace:
    """The first `total` steps, as far as the curve gives finite values. Past `limit`, a sample."""
    total = min(total, MAX_STEP + 1)
    if curve.lazy or total <= limit:
        count = min(total, lazy_limit) if curve.lazy else total
        return _read(curve, np.arange(float(count)), total)
    near = np.add.outer(boundaries(curve, total), np.arange(-2.0, 3.0)).ravel()
    spread = [np.linspace(0, total - 1, _SAMPLES), np.geomspace(1, total - 1, _SAMPLES)]
    samples = np.concatenate([np.arange(_SAMPLES), near, *spread])
    steps = np.unique(np.clip(np.rint(samples), 0, total - 1))
    return replace(_read(curve, steps, total), sampled=True)


def _read(curve: Curve, steps: Array, total: int) -> Trace:
    """The values up to the first that fails, or until the user's code has taken too long."""
    parts = [np.empty(0)]
    done = 0
    failure = None
    size = 1000 if curve.lazy else len(steps)
    allowed = time.monotonic() + 3 if curve.lazy else math.inf
    while done < len(steps) and size and time.monotonic() < allowed + done * _SECONDS_A_VALUE:
        count = min(size, done + 1) if curve.lazy else size  # few at first, in case it is slow
        try:
            parts.append(evaluate(curve, steps[done : done + count]))
            done += len(parts[-1])
        except Exception as error:
            failure = failure or describe_error(error)
            size = size // 2
    values = np.concatenate(parts)
    failure = f"step {steps[done]:,.0f} fails with {failure}" if failure and not size else None
    if not (finite := np.isfinite(values)).all():
        first = int(finite.argmin())
        failure = str(not_finite(steps[first], values[first]))
        values = values[:first]
    slow = len(values) < len(steps) and not failure
    return Trace(steps[: len(values)], values, total, failure, slow=slow)


@dataclass(frozen=True)
class Outlook:
    """Where a schedule goes in the long run."""

    trace: Trace
    settles: int | None  # the step from which it holds its final value, if it arrives at one
    unbounded: bool

    @property
    def peak(self) -> float:
        return float(self.trace.values.max())

    @property
    def peak_step(self) -> int:
        return int(self.trace.steps[self.trace.values.argmax()])

    @property
    def final(self) -> float:
        """Where it ends up. A rate that goes on below zero has ended at zero."""
        return max(float(self.trace.values[-1]), 0.0)

    @property
    def decays(self) -> bool:
        return bool(self.settles) and self.final < self.peak


@np.errstate(over="ignore")
def outlook(curve: Curve, total: int) -> Outlook:
    """Look well past a run of `total` steps."""
    far = int(min(max(4 * total, 1.25 * (curve.length or 0) + 10, QUICK), MAX_STEP))
    ahead = _at_rest(curve, min(far, max(4 * total, _SAMPLES))) or trace(curve, far)
    if not len(ahead.values):
        return Outlook(ahead, None, False)
    # A rate ends at 0.
    values = np.maximum(ahead.values, 0) if ahead.values[0] >= 0 else ahead.values
    moving = np.flatnonzero(values != values[-1])
    settles: int | None = int(ahead.steps[moving[-1] + 1]) if len(moving) else 0
    if len(moving):
        # A curve that only fades into rounding, or is flat for a moment, has not arrived.
        fades = abs(values[moving[-1]] - values[-1]) < 1e-13 * np.abs(values).max()
        if curve.length is None and (fades or ahead.steps[moving[-1]] > 0.9 * ahead.covered):
            settles = None
    return Outlook(ahead, settles, _grows(curve, ahead))


def open_ended(curve: Curve) -> Trace:
    """The steps to judge when the run's length is not known."""
    steps = max(QUICK, math.ceil(curve.length or 0) + 1)
    return _at_rest(curve, _SAMPLES) or trace(curve, steps)


def _at_rest(curve: Curve, total: int) -> Trace | None:
    """An iterator is slow to read, so one that has moved and come to rest is read no further."""
    if not curve.lazy:
        return None
    seen = trace(curve, total)
    tail = np.maximum(seen.values[len(seen.values) // 2 :], 0)
    rests = len(tail) and np.ptp(tail) == 0 and np.ptp(seen.values) > 0
    return seen if rests or seen.slow else None


def _grows(curve: Curve, ahead: Trace) -> bool:
    """Whether it overflows, or is still making new highs as far out as can be seen."""
    values = ahead.values
    late = ahead.steps >= ahead.covered / 2
    if ahead.failure:
        return bool(values[-1] > 1e100)
    if not curve.lazy:
        steps = np.unique(np.rint(np.geomspace(1, MAX_STEP, 20_000)))
        with contextlib.suppress(Exception):  # the user's shape may fail this far out
            values = evaluate(curve, steps)
            late = steps >= MAX_STEP / 16
    elif ahead.covered < ahead.total or values[-1] == values[-len(values) // 10]:
        return False  # too little was read to tell a long warmup from growth, or it has levelled
    early = max(values[~late].max(), 0)
    return bool(np.isposinf(values).any() or values[late].max() > 1.2 * early)


def natural_steps(curve: Curve) -> int:
    """How many steps to show of a schedule whose run has no known length."""
    if curve.length:
        return math.ceil(curve.length) + 1  # with the step on which it reaches its end
    if settles := outlook(curve, 0).settles:
        return settles + 1 + settles // 10
    breaks = [point for point in curve.breaks() if point.t < MAX_STEP / 10]
    if restarts := [point.t for point in breaks if point.kind == "restart"][:4]:
        return math.ceil(restarts[-1])
    return math.ceil(10 * breaks[-1].t) if breaks else 1000
