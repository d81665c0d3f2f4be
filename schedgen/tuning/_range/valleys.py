"""Reading a range test: where the loss is lowest, and what peak rate follows from that."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..._core.curves import Array
from .. import _policy as policy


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
