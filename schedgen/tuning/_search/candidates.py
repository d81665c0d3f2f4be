"""The rate schedules that are tried, and their order in a search with a number of trials."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

SHAPES = {"warmup_linear": 1.0, "warmup_cosine": 1.0, "wsd": 0.6}
"""Each shape's first peak, as a factor on linear decay's, so that it has the same mean rate."""

PEAK_FACTOR = 2.5


def significant(value: float) -> float:
    return float(f"{value:.2g}")


@dataclass(frozen=True)
class Candidate:
    shape: str
    peak: float
    warmup: float = 0.1  # a fraction of the run

    def block(self, total_steps: int | str | None) -> dict[str, Any]:
        if total_steps is None:  # a run with no end has nothing to decay towards
            return {
                "@schedules": "schedgen.inverse_sqrt.v1",
                "peak": self.peak,
                "warmup_steps": 200,
            }
        return {
            "@schedules": f"schedgen.{self.shape}.v1",
            "peak": self.peak,
            "warmup_steps": f"{self.warmup:.0%}",
            **({"decay_steps": "30%"} if self.shape == "wsd" else {}),
            "total_steps": total_steps,
        }


Tried = tuple[Candidate, float | None]
"""A candidate and its score: `None` while it runs, and minus infinity if it failed."""


def plan(start: float, tried: Sequence[Tried], trials: int) -> Candidate | None:
    """What to try next, or `None` once the plan has run out and the sampler takes over."""
    taken = {candidate for candidate, _ in tried}
    scores = {candidate: score for candidate, score in tried if score is not None}
    return next((c for c in _order(start, scores, taken, trials) if c not in taken), None)


def _order(
    start: float, scores: dict[Candidate, float], taken: set[Candidate], trials: int
) -> Iterator[Candidate]:
    def rung(n: float) -> Candidate:
        return Candidate("warmup_linear", significant(start * PEAK_FACTOR**n))

    def best(among: Sequence[Candidate]) -> Candidate:
        return max(among, key=lambda c: scores.get(c, -math.inf))

    # The peak: its neighbours, then onwards for as long as the best is at an end.
    ladder = [0, 1, -1]
    yield from map(rung, ladder)
    for _ in range(trials):
        top = max(ladder, key=lambda n: scores.get(rung(n), -math.inf))
        if all(scores.get(rung(n)) == -math.inf for n in ladder):
            ladder.append(min(ladder) - 1)  # all diverged
        elif top in (min(ladder), max(ladder)):
            ladder.append(top + (1 if top > 0 else -1))
        else:
            break
        yield rung(ladder[-1])
    # Then the warmup, and the shapes, each with a peak of its own.
    settled = best([rung(n) for n in ladder])
    warmups = [settled, replace(settled, warmup=0.25), replace(settled, warmup=0.03)]
    others = [shape for shape in SHAPES if shape != settled.shape]
    yield warmups[1]
    # Each shape's best trial so far: its further peaks keep that trial's warmup.
    leader = {c.shape: c for c in sorted(taken, key=lambda c: scores.get(c, -math.inf))}
    for shape in others:
        yield leader.get(shape) or replace(
            best(warmups), shape=shape, peak=significant(settled.peak * SHAPES[shape])
        )
    yield warmups[2]
    for factor in (2, 0.5):
        for shape in others:
            if sum(c.shape == shape for c in taken) < (2 if factor == 2 else 3):
                yield replace(
                    leader[shape], peak=significant(settled.peak * SHAPES[shape] * factor)
                )
