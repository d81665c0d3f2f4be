"""Optuna's TPE as a function: from scored settings to more settings to try."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from ..jobs import Settings


class Range(NamedTuple):
    low: float
    high: float
    log: bool = True

    def clip(self, value: float) -> float:
        return float(min(max(value, self.low), self.high))


def proposals(
    space: Mapping[str, Range | Sequence[str]], scored: Sequence[tuple[Settings, float]]
) -> Iterator[Settings]:
    """Endless proposals. A failed trial's score is minus infinity."""
    kinds: dict[str, BaseDistribution] = {
        name: FloatDistribution(*kind) if isinstance(kind, Range) else CategoricalDistribution(kind)
        for name, kind in space.items()
    }
    sampler = optuna.samplers.TPESampler(n_startup_trials=2, multivariate=True, seed=len(scored))
    study = optuna.create_study(direction="maximize", sampler=sampler)
    worst = min((score for _, score in scored if math.isfinite(score)), default=0.0) - 1
    for settings, score in scored:
        values: dict[str, Any] = {
            name: kind.clip(settings[name]) if isinstance(kind, Range) else settings[name]
            for name, kind in space.items()
        }
        study.add_trial(
            optuna.trial.create_trial(params=values, distributions=kinds, value=max(score, worst))
        )
    while True:
        yield study.ask(kinds).params
