"""One range test: updates at a rising rate, until the loss diverges."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._core import arguments as check
from ..errors import ScheduleError, brief
from ..schedule import Schedule
from ..shapes import ramp
from .valleys import WINDOW, find_valley, has_diverged

STEPS = 200  # 25 updates a decade
START = 1e-6  # under Adam's rates
END = 100.0  # over SGD's
_BAD_LOSSES = 3  # so many in a row that are not finite are divergence; fewer are a bad batch
_MOST_STEPS = 5000


@dataclass(frozen=True)
class LossCurve:
    rates: list[float]
    losses: list[float]
    valley: float | None
    reason: str
    peak: float | None = None

    def with_peak(self, peak: float | None, why: str) -> LossCurve:
        return replace(self, peak=peak, reason=self.reason + why)


@dataclass(frozen=True)
class Sweep:
    steps: int = STEPS
    start: float = START
    end: float = END
    out_of_time: Callable[[], bool] = lambda: False

    @classmethod
    def checked(cls, function: str, steps: int, start: float, end: float) -> Sweep:
        steps = check.whole(f"{function}: steps", steps, least=2 * WINDOW)
        start = check.positive(f"{function}: start", start)
        end = check.positive(f"{function}: end", end)
        if steps > _MOST_STEPS:
            raise check.refuse(f"{function}: steps", steps, f"is past the limit of {_MOST_STEPS}.")
        if end <= start:
            raise check.refuse(f"{function}: end", end, f"must be above start={start!r}.")
        return cls(steps, start, end)

    def rates(self) -> Schedule:
        return ramp(self.start, self.end, self.steps - 1, shape="geometric")

    def measure(self, update: Callable[[float], object]) -> LossCurve:
        """A lone loss that is not finite is left out."""
        rates = []
        losses = []
        bad = 0
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # overflow is what this looks for
            for rate in self.rates().values(self.steps).tolist():
                loss = _as_loss(update(rate))
                bad = 0 if math.isfinite(loss) else bad + 1
                if not bad:
                    rates.append(rate)
                    losses.append(loss)
                diverged = bad >= _BAD_LOSSES or has_diverged(losses)
                if diverged or self.out_of_time():
                    break
        found = find_valley(np.array(rates), np.array(losses), diverged or bool(bad))
        return LossCurve(rates, losses, *found)


def _as_loss(value: Any) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        raise ScheduleError(
            f"update returned {brief(value)}. It must return its loss, as one number.",
            function="sweep",
        ) from None
