"""`plateau`: reduce a schedule when a metric stops improving."""

from __future__ import annotations

from typing import Literal

import numpy as np

from ._core import arguments as check
from ._core.curves import Array, Curve
from ._core.trackers import Tracker
from .registration import builtin
from .schedule import ScheduleLike, child


class Plateau(Curve):
    def __init__(self, curve: Curve, tracker: Tracker, factor: float, floor: float) -> None:
        super().__init__(curve)
        self.curve, self.tracker, self.factor, self.floor = curve, tracker, factor, floor
        self.length = curve.length
        self.trackers = (*curve.trackers, tracker)

    def __call__(self, t: Array, left: bool = False) -> Array:
        values = self.curve(t, left)
        if not (cuts := self.tracker.progress.cuts):
            return values
        cut = np.maximum(values * self.factor**cuts, self.floor)
        return np.where(values > self.floor, cut, values)

    def listening(self, t: float) -> list[Tracker]:
        inner = self.curve.listening(t) if self.curve.trackers else []
        return [*inner, self.tracker]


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
    scale = check.positive("factor", factor)
    if scale > 1:
        raise check.refuse("factor", factor, "must be at most 1. To halve the value write 0.5.")
    tracker = Tracker(
        check.choice("mode", mode, ("min", "max")),
        check.whole("patience", patience),
        check.non_negative("atol", atol),
        check.non_negative("rtol", rtol),
        check.whole("cooldown", cooldown),
        check.whole("average", average, least=1),
    )
    return Plateau(child("schedule", schedule), tracker, scale, check.number("floor", floor))
