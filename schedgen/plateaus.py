"""Schedules that follow a metric: `plateau`, `greedy`, `adaptive` and `cooldown_on_plateau`."""

from __future__ import annotations

import math
from collections.abc import Generator
from typing import Any, Literal

import numpy as np

from ._core import arguments as check
from ._core.changes import named_shape
from ._core.curves import Curve, Mapped
from ._core.easings import easing
from ._core.numeric import maximum, minimum
from ._core.trackers import GreedyTracker, PlateauTracker, Rule, RuleTracker, RunningRule, Tracker
from .registration import builtin
from .schedule import ScheduleLike, child


class Watching(Mapped):
    """A curve with a tracker. As it stands it is `cooldown_on_plateau`, and changes no value."""

    def __init__(self, curve: Curve, tracker: Tracker) -> None:
        super().__init__(curve)
        self.trackers = (*curve.trackers, tracker)

    @property
    def tracker(self) -> Tracker:
        return self.trackers[-1]

    def apply(self, values: Any) -> Any:
        tracker = self.trackers[-1]
        if tracker.shows_end and tracker.ending:
            end = tracker.ending[1]
            return end if isinstance(values, float) else np.full(len(values), end)
        return values

    def listening(self, t: float) -> list[Tracker]:
        inner = self.curve.listening(t) if self.curve.trackers else []
        return [*inner, self.tracker]


class Plateau(Watching):
    def __init__(self, curve: Curve, tracker: Tracker, factor: float, floor: float) -> None:
        super().__init__(curve, tracker)
        self.factor = factor
        self.floor = floor

    def apply(self, values: Any) -> Any:
        if not (cuts := self.trackers[-1].progress.cuts):
            return values
        cut = maximum(values * self.factor**cuts, self.floor)
        if isinstance(values, float):
            return cut if values > self.floor else values
        return np.where(values > self.floor, cut, values)


class Greedy(Watching):
    @property
    def tracker(self) -> GreedyTracker:
        return self.trackers[-1]  # type: ignore[return-value]

    def apply(self, values: Any) -> Any:
        tracker = self.tracker
        moved = values * tracker.progress.level
        if isinstance(values, float) and tracker.floor <= moved <= tracker.ceiling:
            return moved
        low = minimum(values, tracker.floor)
        high = maximum(values, tracker.ceiling)
        return minimum(maximum(moved, low), high)

    def listening(self, t: float) -> list[Tracker]:
        self.tracker.base = self.curve.one(t)
        return super().listening(t)


class Adaptive(Watching):
    def apply(self, values: Any) -> Any:
        return values * self.trackers[-1].progress.factor


def _counting(mode: str, patience: int, atol: float, rtol: float, least: int = 1) -> dict[str, Any]:
    return {
        "mode": check.choice("mode", mode, ("min", "max")),
        "patience": check.whole("patience", patience, least),
        "atol": check.non_negative("atol", atol),
        "rtol": check.non_negative("rtol", rtol),
    }


def _factor(factor: float) -> float:
    if (checked := check.positive("factor", factor)) > 1:
        raise check.refuse("factor", factor, "must be at most 1. To halve the value write 0.5.")
    return checked


@builtin("schedgen.plateau.v1")
def plateau(
    schedule: ScheduleLike,
    *,
    mode: Literal["min", "max"],
    patience: int,
    factor: float = 0.1,
    atol: float = 0.0,
    rtol: float = 0.0,
    cooldown: int = 0,
    floor: float = 0.0,
    average: int = 1,
) -> Curve:
    """Scale the schedule by `factor` each time `patience` observations in a row fail to improve.

        value(t) = max(schedule(t) * factor ** reductions, floor), or schedule(t) if lower

    To improve is to beat the best by more than atol + rtol * |best|.

    Args:
        schedule: A schedule, a number, a list or an iterator.
        mode: "min" if a lower metric is better, "max" if a higher one is.
        patience: How many observations in a row must fail. PyTorch's n is n + 1 here.
        factor: What the value is multiplied by at each reduction.
        atol: The absolute margin for an improvement.
        rtol: The relative margin for an improvement.
        cooldown: Observations after a reduction that only update the best.
        floor: Reductions go no lower than this.
        average: How many metrics are averaged into one observation.

    >>> rate = plateau(1.0, mode="max", patience=2, factor=0.5)
    >>> [rate.send(score) for score in (0.7, 0.8, 0.8, 0.8, 0.9)]
    [1.0, 1.0, 1.0, 0.5, 0.5]
    """
    scale = _factor(factor)
    tracker = PlateauTracker(
        **_counting(mode, patience, atol, rtol, least=0),
        cooldown=check.whole("cooldown", cooldown),
        average=check.whole("average", average, least=1),
    )
    return Plateau(child("schedule", schedule), tracker, scale, check.number("floor", floor))


@builtin("schedgen.greedy.v1")
def greedy(
    schedule: ScheduleLike,
    *,
    mode: Literal["min", "max"],
    patience: int,
    factor: float = 0.95,
    atol: float = 0.0,
    rtol: float = 0.0,
    cooldown: int = 0,
    warmup: int = 0,
    floor: float = 0.0,
    ceiling: float | None = None,
    min_change: float = 0.0,
    window: int = 1,
    reset_after: int | None = None,
) -> Curve:
    """A plateau that also rises while the metric improves, as transformers' `GreedyLR` does.

        value(t) = schedule(t) * factor ** (reductions - rises), between floor and ceiling

    Args:
        schedule: A schedule, a number, a list or an iterator.
        mode: "min" if a lower metric is better, "max" if a higher one is.
        patience: How many observations in a row must fail, or improve. `GreedyLR`'s n is n + 1.
        factor: What a reduction multiplies the value by, and a rise divides it by.
        atol: The absolute margin for an improvement.
        rtol: The relative margin for an improvement.
        cooldown: Observations after a reduction that are not counted.
        warmup: Observations after a rise that are not counted.
        floor: Reductions go no lower than this.
        ceiling: Rises go no higher than this.
        min_change: A reduction or a rise of this much or less is left out.
        window: The mean of this many latest metrics is what is observed.
        reset_after: It starts afresh after this many reductions at the floor with no rise between.

    >>> rate = greedy(1.0, mode="min", patience=2, factor=0.5)
    >>> [rate.send(loss) for loss in (4, 3, 3, 3, 3, 3)]
    [1.0, 2.0, 2.0, 1.0, 1.0, 0.5]
    """
    tracker = GreedyTracker(
        **_counting(mode, patience, atol, rtol),
        cooldown=check.whole("cooldown", cooldown),
        average=check.whole("window", window, least=1),
        factor=_factor(factor),
        warmup=check.whole("warmup", warmup),
        floor=check.non_negative("floor", floor),
        ceiling=math.inf if ceiling is None else check.positive("ceiling", ceiling),
        min_change=check.non_negative("min_change", min_change),
        reset_after=math.inf if reset_after is None else check.whole("reset_after", reset_after, 1),
    )
    if tracker.floor > tracker.ceiling:
        raise check.refuse("floor", floor, f"is above ceiling={ceiling!r}. Swap them.")
    return Greedy(child("schedule", schedule), tracker)


@builtin("schedgen.adaptive.v1")
def adaptive(schedule: ScheduleLike, rule: Rule, *, mode: Literal["min", "max"]) -> Curve:
    """Multiply the schedule by a factor that your own generator works out from the metrics.

        value(t) = schedule(t) * the rule's latest factor

    The rule advances once for each metric. A copy or a resume sends it the same metrics again,
    so it must depend on nothing else. If it ends, its last factor holds.

    Args:
        schedule: A schedule, a number, a list or an iterator.
        rule: A generator function with no arguments, which has `metric = yield factor` in a
            loop. In a config, a `@misc` block that returns it.
        mode: "min" if a lower metric is better, "max" if a higher one is.

    >>> def in_proportion():
    ...     loss = yield 1.0
    ...     while True:
    ...         loss = yield min(loss, 1.0)
    >>> rate = adaptive(0.5, in_proportion, mode="min")
    >>> [rate.send(loss) for loss in (2.0, 0.5, None, 0.25)]
    [0.5, 0.25, 0.25, 0.125]
    """
    if isinstance(rule, Generator):
        raise check.refuse(
            "rule",
            rule,
            "is a generator, which could not be started again to resume. Give its function, "
            "uncalled. In a config, register a function that returns that one under @misc.",
        )
    if not callable(rule):
        raise check.refuse("rule", rule, "is not a generator function.")
    direction = check.choice("mode", mode, ("min", "max"))
    tracker = RuleTracker(mode=direction, rule=rule, progress=RunningRule(rule, []))
    return Adaptive(child("schedule", schedule), tracker)


@builtin("schedgen.cooldown_on_plateau.v1")
def cooldown_on_plateau(
    schedule: ScheduleLike,
    *,
    mode: Literal["min", "max"],
    patience: int,
    fraction: float = 0.2,
    end: float = 0.0,
    shape: str = "linear",
    atol: float = 0.0,
    rtol: float = 0.0,
    average: int = 1,
) -> Curve:
    """Run the schedule until the metric stalls, then `finish`. It needs no run length.

        value(t) = schedule(t) until the stall at s,
                   then shape(schedule(s), end, (t - s) / (fraction * s))

    It counts as `plateau` does. The whole schedule around it is finished.

    Args:
        schedule: A schedule, a number, a list or an iterator.
        mode: "min" if a lower metric is better, "max" if a higher one is.
        patience: How many observations in a row must fail to improve.
        fraction: The cooldown's length, as a share of the steps made by the stall.
        end: The final value, which then holds.
        shape: "linear", "cosine", "geometric", "sqrt" or "constant".
        atol: The absolute margin for an improvement.
        rtol: The relative margin for an improvement.
        average: How many metrics are averaged into one observation.

    >>> rate = cooldown_on_plateau(1.0, mode="max", patience=2, fraction=0.5)
    >>> [rate.send(score) for score in (1, 2, 3, 3, 3, 3)], rate.finished
    ([1.0, 1.0, 1.0, 1.0, 1.0, 0.5], True)
    """
    if (share := check.positive("fraction", fraction)) > 10:
        raise check.refuse("fraction", fraction, "must be at most 10. For a fifth write 0.2.")
    last = check.number("end", end)
    easing(named_shape("shape", shape), last, names="the schedule and end")
    tracker = PlateauTracker(
        **_counting(mode, patience, atol, rtol),
        cooldown=0,
        average=check.whole("average", average, least=1),
        ending=(share, last, shape),
    )
    return Watching(child("schedule", schedule), tracker)
