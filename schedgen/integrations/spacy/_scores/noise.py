"""A 95% interval for the difference between two pipelines' scores on the same documents."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...._core.curves import Array
from .counts import mean_ratio

SAMPLES = 2000
BLOCKS = 20
_T_FOR_BLOCKS = 2.093  # the 97.5th percentile of Student's t, with BLOCKS - 1 degrees of freedom
_BATCH = 20  # samples at a time, so that memory is a fixed multiple of the data


def bootstrapped(parts: Array) -> Array:
    """A score on each resampled set. `parts` has the axes document, ratio and part.

    The sets depend on the number of documents alone, so two pipelines' samples are paired.
    """
    count, chance, scores = len(parts), np.random.default_rng(0), []
    for _ in range(SAMPLES // _BATCH):
        drawn = chance.integers(count, size=(_BATCH, count))
        weights = np.array([np.bincount(row, minlength=count) for row in drawn], np.float64)
        scores.append(mean_ratio(np.tensordot(weights, parts, 1)))
    return np.concatenate(scores)


def percentile_interval(differences: Array) -> tuple[float, float]:
    low, high = np.percentile(differences, [2.5, 97.5])
    return float(low), float(high)


def jackknife_interval(difference: float, left_out: Sequence[float] | Array) -> tuple[float, float]:
    """From the differences with each block of documents left out in turn."""
    margin = _T_FOR_BLOCKS * float(np.sqrt((BLOCKS - 1) * np.var(left_out)))
    return difference - margin, difference + margin
