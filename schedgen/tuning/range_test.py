"""The range test: updates at a rising rate until the loss diverges, and the peak that follows."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core import arguments as check
from .._core.curves import Array
from ..errors import ScheduleError, brief
from ..schedule import Schedule
from ..shapes import ramp
from . import policy


def significant(value: float) -> float:
    return float(f"{value:.2g}")


def has_diverged(losses: Sequence[float]) -> bool:
    """Whether the loss is now well above both its lowest value and its first values."""
    if len(losses) < 2 * policy.WINDOW:
        return False
    levels = np.median(np.lib.stride_tricks.sliding_window_view(losses, policy.WINDOW), axis=1)
    first = losses[: policy.WINDOW]
    return bool(levels[-1] > max(2 * levels.min(), 1.5 * np.mean(first), np.max(first)))


def _weights(rates: Array) -> Array:
    x = np.log10(rates)
    weights = np.exp(-0.5 * (np.subtract.outer(x, x) / policy.SMOOTHING) ** 2)
    normalised: Array = weights / weights.sum(axis=1, keepdims=True)
    return normalised


def smooth(rates: Array, losses: Array) -> Array:
    """A centred Gaussian mean, which unlike a trailing one does not move the valley."""
    if not len(losses):
        return losses
    # One exploded loss must not lift the valley beside it.
    smoothed: Array = _weights(rates) @ np.minimum(
        losses, 3 * np.abs(losses[: policy.WINDOW]).max()
    )
    return smoothed


def find_valley(rates: Array, losses: Array, diverged: bool) -> tuple[float | None, str]:
    """The lowest rate at which the smoothed loss is near its minimum, and the reason in words."""
    if len(losses) < 2 * policy.WINDOW:
        return None, (
            f"No suggestion: the loss diverged after {len(losses)} updates. Set a lower start."
        )
    smoothed = smooth(rates, losses)
    bottom = int(smoothed.argmin())
    level = float(np.median(smoothed[: max(bottom // 2, 1)]))
    depth = level - smoothed[bottom]
    before = slice(max(bottom + 1, policy.WINDOW))
    noise = np.std((losses - smoothed)[before]) * np.linalg.norm(_weights(rates)[bottom])
    if depth <= max(0.05 * abs(level), 4 * noise):
        return None, (
            "No suggestion: the loss never fell clearly below where it began. The model may be "
            "trained already or the batches too small; or try more steps, or another range."
        )
    if not diverged and smoothed[-1] - smoothed[bottom] < 0.25 * depth:
        return None, (
            f"No suggestion: the loss had not turned up by {rates[-1]:.3g}. Set a higher end."
        )
    rate = float(rates[(smoothed <= smoothed[bottom] + policy.NEAR_BOTTOM * depth).argmax()])
    return rate, f"The loss falls from {level:.3g} to {smoothed[bottom]:.3g} at about {rate:.2g}."


def peak_for(valley: float, steps: int | None, plain_sgd: bool = False) -> float:
    """The peak for a whole run of `steps`, from the rate that was best for a few updates."""
    shorter = math.sqrt(min(policy.SHORT_RUN / (steps or policy.SHORT_RUN), 1))
    return significant(valley * shorter * (policy.PLAIN_SGD if plain_sgd else 1))


def peak_in_place_of(mean_rate: float, valley: float, plain_sgd: bool = False) -> float:
    """The peak of a decay that replaces a run with early stopping.

    Over several epochs the valley only bounds the best peak, so the config's own rate counts too.
    """
    highest = peak_for(valley, None, plain_sgd)
    return significant(
        min(max(policy.OVER_MEAN_RATE * mean_rate, highest / policy.UNDER_VALLEY), highest)
    )


_MOST_STEPS = 5000


@dataclass(frozen=True)
class LossCurve:
    rates: list[float]
    losses: list[float]
    valley: float | None
    reason: str


@dataclass(frozen=True)
class Sweep:
    steps: int = policy.STEPS
    start: float = policy.START
    end: float = policy.END
    out_of_time: Callable[[], bool] = lambda: False

    @classmethod
    def checked(cls, function: str, steps: Any, start: Any, end: Any) -> Sweep:
        steps = check.whole(f"{function}: steps", steps, least=2 * policy.WINDOW)
        start = check.positive(f"{function}: start", start)
        end = check.positive(f"{function}: end", end)
        if steps > _MOST_STEPS:
            raise check.refuse(f"{function}: steps", steps, f"is past the limit of {_MOST_STEPS}.")
        if end <= start:
            raise check.refuse(f"{function}: end", end, f"must be above start={start!r}.")
        return cls(steps, start, end)

    def rates(self) -> Schedule:
        return ramp(self.start, self.end, self.steps - 1, shape="geometric")

    def measure(self, update: Callable[[float], Any]) -> LossCurve:
        """A lone loss that is not finite is left out."""
        rates, losses, bad = [], [], 0
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # overflow is what this looks for
            for rate in self.rates().values(self.steps).tolist():
                loss = _as_loss(update(rate))
                bad = 0 if math.isfinite(loss) else bad + 1
                if not bad:
                    rates.append(rate)
                    losses.append(loss)
                diverged = bad >= policy.BAD_LOSSES or has_diverged(losses)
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
