"""One range test: updates at a rising rate, until the loss diverges."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._core import arguments as check
from ...errors import ScheduleError, brief
from ...schedule import Schedule
from ...shapes import ramp
from .valleys import WINDOW, find_valley, has_diverged

STEPS, START, END = 200, 1e-6, 100.0
_MOST_STEPS = 5000


@dataclass(frozen=True)
class Curve:
    rates: list[float]
    losses: list[float]
    valley: float | None
    reason: str


@dataclass(frozen=True)
class Sweep:
    steps: int = STEPS
    start: float = START
    end: float = END
    out_of_time: Callable[[], bool] = lambda: False

    @classmethod
    def checked(cls, function: str, steps: Any, start: Any, end: Any) -> Sweep:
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

    def measure(self, update: Callable[[float], Any]) -> Curve:
        rates = self.rates().values(self.steps)
        losses: list[float] = []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # overflow is what this looks for
            for rate in rates.tolist():
                loss = _as_loss(update(rate))
                losses += [loss] if math.isfinite(loss) else []
                diverged = not math.isfinite(loss) or has_diverged(losses)
                if diverged or self.out_of_time():
                    break
        rates = rates[: len(losses)]
        return Curve(rates.tolist(), losses, *find_valley(rates, np.array(losses), diverged))


def _as_loss(value: Any) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        raise ScheduleError(
            f"update returned {brief(value)}. It must return its loss, as one number.",
            function="sweep",
        ) from None
