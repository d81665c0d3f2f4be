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

# These were fitted to the measurements in docs/measurements.md.
STEPS, START, END = 200, 1e-6, 100.0  # 25 updates a decade, from under Adam's rates to over SGD's
COARSE_STEPS = 80  # for a pretrained encoder in `tune` and `--auto`, as it is slow
NEW_LAYERS = 0.1  # on a frozen encoder they tolerate a far higher rate than is good for them
_WINDOW = 10  # updates whose median loss is steady enough to tell divergence from noise
_BAD_LOSSES = 3  # so many in a row that are not finite are divergence; fewer are a bad batch
_SMOOTHING = 0.4  # decades of rate: enough that seeds agree on the valley within a factor of 1.5
_NEAR_BOTTOM = 0.03  # of the valley's depth. Its floor is flat, and the low end of it is safer
_SHORT_RUN = 200  # steps. The best peak of a longer run fell by about the square root of its length
_MEASURED = 300, 1800  # the steps of the shortest and the longest run that showed this
_PLAIN_SGD = 5.0  # it trains best well past its valley, where Adam does not
_OVER_MEAN_RATE = 2.0  # a linear warmup and decay then keep the config's own mean rate
_UNDER_VALLEY = 20  # but a rate that is this many times under the valley is too low to keep
_MOST_STEPS = 5000


def significant(value: float) -> float:
    return float(f"{value:.2g}")


def has_diverged(losses: Sequence[float]) -> bool:
    """Whether the loss is now well above both its lowest value and its first values."""
    if len(losses) < 2 * _WINDOW:
        return False
    levels = np.median(np.lib.stride_tricks.sliding_window_view(losses, _WINDOW), axis=1)
    first = losses[:_WINDOW]
    return bool(levels[-1] > max(2 * levels.min(), 1.5 * np.mean(first), np.max(first)))


def _weights(rates: Array) -> Array:
    x = np.log10(rates)
    weights = np.exp(-0.5 * (np.subtract.outer(x, x) / _SMOOTHING) ** 2)
    normalised: Array = weights / weights.sum(axis=1, keepdims=True)
    return normalised


def smooth(rates: Array, losses: Array) -> Array:
    """A centred Gaussian mean, which unlike a trailing one does not move the valley."""
    if not len(losses):
        return losses
    # One exploded loss must not lift the valley beside it.
    smoothed: Array = _weights(rates) @ np.minimum(losses, 3 * np.abs(losses[:_WINDOW]).max())
    return smoothed


def find_valley(rates: Array, losses: Array, diverged: bool) -> tuple[float | None, str]:
    """The lowest rate at which the smoothed loss is near its minimum, and the reason in words."""
    if len(losses) < 2 * _WINDOW:
        return None, (
            f"No suggestion: the loss diverged after {len(losses)} updates. Set a lower start."
        )
    smoothed = smooth(rates, losses)
    bottom = int(smoothed.argmin())
    level = float(np.median(smoothed[: max(bottom // 2, 1)]))
    depth = level - smoothed[bottom]
    before = slice(max(bottom + 1, _WINDOW))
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
    rate = float(rates[(smoothed <= smoothed[bottom] + _NEAR_BOTTOM * depth).argmax()])
    return rate, f"The loss falls from {level:.3g} to {smoothed[bottom]:.3g} at about {rate:.2g}."


def peak_for(valley: float, steps: int | None, plain_sgd: bool = False) -> tuple[float, str]:
    """The peak for a whole run of `steps`, from the best rate for a few updates, and why."""
    shorter, why = math.sqrt(min(_SHORT_RUN / (steps or _SHORT_RUN), 1)), ""
    if shorter < 1:
        why += f" A longer run needs a lower peak, so that is multiplied by {shorter:.2g}."
    if plain_sgd:
        why += f" Plain SGD trains best at {_PLAIN_SGD:g} times that."
    if steps and not _MEASURED[0] / 3 <= steps <= _MEASURED[1] * 3:
        why += (
            f" The rule was measured on runs of {_MEASURED[0]} to {_MEASURED[1]:,} steps, so take "
            "this peak as a first guess."
        )
    return significant(valley * shorter * (_PLAIN_SGD if plain_sgd else 1)), why


def peak_in_place_of(mean_rate: float, valley: float, plain_sgd: bool = False) -> tuple[float, str]:
    """The peak of a decay that replaces a run with early stopping, and why."""
    highest, _ = peak_for(valley, None, plain_sgd)
    peak = significant(min(max(_OVER_MEAN_RATE * mean_rate, highest / _UNDER_VALLEY), highest))
    return peak, (
        f" Over several epochs that is only an upper limit, so the peak is twice the config's own "
        f"mean rate, kept between {highest / _UNDER_VALLEY:.2g} and {highest:g}."
    )


@dataclass(frozen=True)
class LossCurve:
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
    def checked(cls, function: str, steps: int, start: float, end: float) -> Sweep:
        steps = check.whole(f"{function}: steps", steps, least=2 * _WINDOW)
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
        rates, losses, bad = [], [], 0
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
