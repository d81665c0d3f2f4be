"""A study's runs, by their settings and seed."""

from __future__ import annotations

import statistics
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ..integrations.spacy.training.comparing import FEWEST_SEEDS
from .blocks import Settings

if TYPE_CHECKING:
    from optuna.trial import FrozenTrial


class Standings:
    """A trial's `candidate` is its settings, or `None` for the baseline.

    Args:
        trials: Those that count. If two workers made the same run, the first is kept.
    """

    def __init__(self, trials: Iterable[FrozenTrial]) -> None:
        self._runs: dict[tuple[str, int], FrozenTrial] = {}
        for trial in trials:
            self._runs.setdefault((_key_of(trial), trial.user_attrs.get("repeat", 0)), trial)

    def has(self, candidate: Settings | None, repeat: int = 0) -> bool:
        return (_key(candidate), repeat) in self._runs

    def baseline(self) -> FrozenTrial | None:
        return self._runs.get((_key(None), 0))

    def tried(self) -> list[FrozenTrial]:
        """Each candidate's run with the config's own seed."""
        return [trial for (_, repeat), trial in self._runs.items() if not repeat]

    def unfinished(self) -> list[FrozenTrial]:
        return [trial for trial in self._runs.values() if not trial.state.is_finished()]

    def mean_seconds(self) -> float:
        """Of a run, or 0 if none has ended."""
        attributes = [trial.user_attrs for trial in self._runs.values()]
        times: list[float] = [own["seconds"] for own in attributes if "seconds" in own]
        return statistics.fmean(times) if times else 0.0

    def finalist(self) -> FrozenTrial | None:
        """The full run with the highest score, if that is higher than a full baseline's."""
        baseline = self.baseline()
        if baseline is None or was_cut(baseline):
            return None
        full = [trial for trial in self.tried() if not was_short(trial) and not was_cut(trial)]
        best = max(full, key=lambda trial: trial.value or 0.0)
        return best if best.value and best.user_attrs.get("candidate") else None

    def next_repeat(self) -> tuple[Settings | None, int] | None:
        """The candidate and the repeat of a run that the verdict still lacks.

        The finalist's first score chose it and does not count, so it needs one more repeat than
        the baseline.
        """
        finalist = self.finalist()
        if finalist is None:
            return None
        candidate = finalist.user_attrs["candidate"]
        for repeat in range(1, FEWEST_SEEDS + 1):
            if not self.has(candidate, repeat):
                return candidate, repeat
            if repeat < FEWEST_SEEDS and not self.has(None, repeat):
                return None, repeat
        return None

    def repeat_scores(self, first: FrozenTrial) -> list[float]:
        """Its scores with other seeds. One that failed counts as 0, unless it ran out of time."""
        scores = []
        for (key, repeat), trial in self._runs.items():
            is_repeat = repeat > 0 and key == _key_of(first)
            if is_repeat and trial.state.is_finished() and not was_cut(trial):
                scores.append(trial.value or 0.0)
        return scores


def was_cut(trial: FrozenTrial) -> bool:
    """Whether the budget ended it, so that its score is not of the length that its config has."""
    return bool(trial.user_attrs.get("stopped") or trial.user_attrs.get("timed_out"))


def was_short(trial: FrozenTrial) -> bool:
    """Whether it is one of the short runs that studies of version 2 and 3 hold."""
    return "short" in (trial.user_attrs.get("candidate") or {})


def _key(candidate: Settings | None) -> str:
    return "baseline" if candidate is None else repr(sorted(candidate.items()))


def _key_of(trial: FrozenTrial) -> str:
    if "candidate" not in trial.user_attrs:  # its settings are still being drawn
        return f"trial {trial.number}"
    return _key(trial.user_attrs["candidate"])
