"""A schedule's values over a run: all of them where that is quick, a sample where it is not."""

from __future__ import annotations

import contextlib
import math
import time
from dataclasses import dataclass, replace

import numpy as np

from ..._core.arguments import MAX_STEP
from ..._core.calls import curve_of
from ..._core.curves import Array, Curve, evaluate, not_finite
from ...errors import describe_error
from ...schedule import Schedule

EVERY_STEP = 2 * 10**7
"""Runs up to this long are read in full."""
QUICK = 2 * 10**6
"""How far an iterator, which must be read step by step, is read for a check."""
_SAMPLES = 200_000
_SECONDS_A_VALUE = 1.5e-6  # three times what thinc's generators take


@dataclass(frozen=True)
class Trace:
    steps: Array
    values: Array
    total: int  # the steps asked for
    failure: str | None  # why it ends early, if the schedule failed

    @property
    def covered(self) -> int:
        return int(self.steps[-1]) + 1 if len(self.steps) else 0

    @property
    def coverage(self) -> str | None:
        """What was read, in words, unless it was every step."""
        if len(self.steps) < self.covered:
            return f"samples {len(self.steps):,} of {self.total:,} steps, phase boundaries included"
        if self.covered < self.total and not self.failure:
            return (
                f"covers the first {self.covered:,} of {self.total:,} steps, as a plain generator "
                "must be read one step at a time"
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


def trace(
    schedule: Schedule, total: int, *, limit: int = EVERY_STEP, lazy_limit: int = QUICK
) -> Trace:
    """The first `total` steps, as far as the schedule gives finite values."""
    curve, total = curve_of(schedule), min(total, MAX_STEP + 1)
    if curve.lazy or total <= limit:
        steps = np.arange(min(total, lazy_limit) if curve.lazy else total, dtype=np.float64)
    else:
        near = np.add.outer(boundaries(curve, total), np.arange(-2.0, 3.0)).ravel()
        spread = [np.linspace(0, total - 1, _SAMPLES), np.geomspace(1, total - 1, _SAMPLES)]
        samples = np.concatenate([np.arange(_SAMPLES), near, *spread])
        steps = np.unique(np.clip(np.rint(samples), 0, total - 1))
    values, failure = _read(curve, steps)
    if not (finite := np.isfinite(values)).all():
        first = int(finite.argmin())
        values, failure = values[:first], str(not_finite(steps[first], values[first]))
    return Trace(steps[: len(values)], values, total, failure)


def _read(curve: Curve, steps: Array) -> tuple[Array, str | None]:
    """The values up to the first step at which the user's code raises, or has been too slow."""
    parts, done, failure = [np.empty(0)], 0, None
    size = 1000 if curve.lazy else len(steps)
    deadline = time.monotonic() + len(steps) * _SECONDS_A_VALUE + 1 if curve.lazy else math.inf
    while done < len(steps) and size and time.monotonic() < deadline:
        try:
            parts.append(evaluate(curve, steps[done : done + size]))
            done += size
        except Exception as error:
            failure, size = failure or describe_error(error), size // 2
    values = np.concatenate(parts)
    return values, f"step {steps[done]:,.0f} fails with {failure}" if failure and not size else None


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
def outlook(schedule: Schedule, total: int) -> Outlook:
    """Look well past a run of `total` steps."""
    far = int(min(max(4 * total, 1.25 * (schedule.length or 0) + 10, QUICK), MAX_STEP))
    ahead = _at_rest(schedule, min(far, max(4 * total, _SAMPLES))) or trace(
        schedule, far, limit=QUICK
    )
    if not len(ahead.values):
        return Outlook(ahead, None, False)
    # A rate ends at 0.
    values = np.maximum(ahead.values, 0) if ahead.values[0] >= 0 else ahead.values
    moving = np.flatnonzero(values != values[-1])
    settles: int | None = int(ahead.steps[moving[-1] + 1]) if len(moving) else 0
    if len(moving):
        # A curve that only fades into rounding, or is flat for a moment, has not arrived.
        fades = abs(values[moving[-1]] - values[-1]) < 1e-13 * np.abs(values).max()
        if schedule.length is None and (fades or ahead.steps[moving[-1]] > 0.9 * ahead.covered):
            settles = None
    return Outlook(ahead, settles, _grows(schedule, ahead))


def open_ended(schedule: Schedule) -> Trace:
    """The steps to judge when the run's length is not known."""
    steps = max(QUICK, math.ceil(schedule.length or 0) + 1)
    return _at_rest(schedule, _SAMPLES) or trace(schedule, steps)


def _at_rest(schedule: Schedule, total: int) -> Trace | None:
    """An iterator is slow to read, so one that has moved and come to rest is read no further."""
    if not curve_of(schedule).lazy:
        return None
    seen = trace(schedule, total)
    tail = np.maximum(seen.values[len(seen.values) // 2 :], 0)
    return seen if len(tail) and np.ptp(tail) == 0 < np.ptp(seen.values) else None


def _grows(schedule: Schedule, ahead: Trace) -> bool:
    """Whether it overflows, or is still making new highs as far out as can be seen."""
    values, late = ahead.values, ahead.steps >= ahead.covered / 2
    if ahead.failure:
        return bool(values[-1] > 1e100)
    if not curve_of(schedule).lazy:
        steps = np.unique(np.rint(np.geomspace(1, MAX_STEP, 20_000)))
        with contextlib.suppress(Exception):  # the user's shape may fail this far out
            values, late = evaluate(curve_of(schedule), steps), steps >= MAX_STEP / 16
    elif ahead.covered < ahead.total or values[-1] == values[-len(values) // 10]:
        return False  # too little was read to tell a long warmup from growth, or it has levelled
    early = max(values[~late].max(), 0)
    return bool(np.isposinf(values).any() or values[late].max() > 1.2 * early)


def natural_steps(schedule: Schedule) -> int:
    """How many steps to show of a schedule whose run has no known length."""
    if schedule.length:
        return math.ceil(schedule.length) + 1  # with the step on which it reaches its end
    if settles := outlook(schedule, 0).settles:
        return settles + 1 + settles // 10
    breaks = [point for point in curve_of(schedule).breaks() if point.t < MAX_STEP / 10]
    if restarts := [point.t for point in breaks if point.kind == "restart"][:4]:
        return math.ceil(restarts[-1])
    return math.ceil(10 * breaks[-1].t) if breaks else 1000
