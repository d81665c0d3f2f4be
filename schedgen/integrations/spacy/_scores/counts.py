"""Each document's part in a score, as spaCy's own scorer counts it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...._core.curves import Array

Scores = Mapping[str, Any]


class _Ratio(float):
    """A precision, recall or F-score that remembers its numerator and denominator."""

    parts: tuple[float, float]

    @classmethod
    def of(cls, right: float, total: float) -> _Ratio:
        ratio = cls(right / total if total else 0.0)
        ratio.parts = right, total
        return ratio


@contextlib.contextmanager
def keeping_counts() -> Iterator[None]:
    """spaCy's scorers return only ratios, but all count with one class."""
    from spacy import scorer

    original: Any = scorer.PRFScore

    class Counting(original):  # type: ignore[misc]
        precision = property(lambda self: _Ratio.of(self.tp, self.tp + self.fp))
        recall = property(lambda self: _Ratio.of(self.tp, self.tp + self.fn))
        fscore = property(lambda self: _Ratio.of(2 * self.tp, 2 * self.tp + self.fp + self.fn))

    scorer.PRFScore = Counting  # type: ignore[misc]
    try:
        yield
    finally:
        scorer.PRFScore = original  # type: ignore[misc]


def flat(scores: Scores, prefix: str = "") -> dict[str, float]:
    """The numbers, by dotted names such as "ents_per_type.PER.f"."""
    found: dict[str, float] = {}
    for key, value in scores.items():
        if isinstance(value, Mapping):
            found |= flat(value, f"{prefix}{key}.")
        elif isinstance(value, (int, float)) and key != "speed":
            found[f"{prefix}{key}"] = value
    return found


def ratios_in(name: str, whole: Mapping[str, float]) -> list[str]:
    """The ratios whose mean a score may be: itself, or for a classifier one for each label."""
    if not name.startswith(("cats_macro_", "cats_score")):
        return [name]
    letter = "f" if name == "cats_score" else name[-1]
    return [
        key for key in whole if key.startswith("cats_f_per_type.") and key.endswith(f".{letter}")
    ]


def parts_of(own: Mapping[str, float], ratios: list[str]) -> list[tuple[float, float]]:
    """One document's numerator and denominator for each ratio."""
    return [getattr(own.get(ratio), "parts", (0, 0)) for ratio in ratios]


def mean_ratio(sums: Array) -> Array:
    """From sums of parts, whose last two axes are the ratio and the part."""
    mean: Array = np.mean(sums[..., 0] / np.maximum(sums[..., 1], 1), axis=-1)
    return mean
