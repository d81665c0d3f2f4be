"""The 95% interval of a difference between two means over seeds and documents."""

from __future__ import annotations

import math

import numpy as np

from ...._core.curves import Array

# The 97.5th percentile of Student's t, by its degrees of freedom.
_T = {math.inf: 1.960, 30: 2.042, 10: 2.228, 6: 2.447, 4: 2.776, 3: 3.182, 2: 4.303, 1: 12.706}


def interval(ours: Array, theirs: Array) -> tuple[float, float]:
    """Of the mean of `ours` less that of `theirs`.

    Each has a row for each seed: its score and then, if the documents are to count too, its scores
    without each block of them. Both kinds of noise hold that of one seed on one document, so that
    is taken out once. The degrees of freedom are Welch and Satterthwaite's.
    """
    several = [side for side in (ours, theirs) if len(side) > 1]
    parts = [(np.var(side[:, 0], ddof=1) / len(side), len(side) - 1) for side in several]
    if ours.shape[1] > 1:
        documents = _jackknife(ours.mean(0) - theirs.mean(0))
        for side in several:
            shared = sum(_jackknife(row - side.mean(0)) for row in side)
            documents -= shared / (len(side) * (len(side) - 1))
        parts.append((max(documents, 0), ours.shape[1] - 2))
    variance = sum(part for part, _ in parts)
    margin = 0.0
    if variance > 0:
        inverse = sum((part / variance) ** 2 / freedom for part, freedom in parts)
        t = math.exp(np.interp(inverse, [1 / freedom for freedom in _T], np.log([*_T.values()])))
        margin = t * math.sqrt(variance)
    difference = float(ours[:, 0].mean() - theirs[:, 0].mean())
    return difference - margin, difference + margin


def _jackknife(row: Array) -> float:
    return float((len(row) - 2) * np.var(row[1:]))
