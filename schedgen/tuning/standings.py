"""A study's runs, by their settings and seed."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from optuna.trial import FrozenTrial


def run_key(candidate: object, repeat: int = 0) -> tuple[str, int]:
    return repr(sorted(candidate.items()) if isinstance(candidate, dict) else candidate), repeat


def was_cut(trial: FrozenTrial) -> bool:
    """Whether the budget ended it, so that its score is not of the length that its config has."""
    own = trial.user_attrs
    return bool(own.get("stopped") or own.get("problem", "").startswith("timed out"))


def best_run(runs: dict[tuple[str, int], FrozenTrial]) -> FrozenTrial | None:
    """The full run with the highest score, if that is higher than a full baseline's."""
    full = [
        trial
        for (_, repeat), trial in runs.items()
        if not repeat and "short" not in (trial.user_attrs.get("candidate") or {})
        if not was_cut(trial)
    ]
    if run_key(None) not in runs or was_cut(runs[run_key(None)]):
        return None
    best = max(full, key=lambda trial: trial.value or 0.0)
    return best if best.value and best.user_attrs.get("candidate") else None


def repeat_scores(runs: dict[tuple[str, int], FrozenTrial], settings: str) -> list[float]:
    """One that failed counts as 0, unless it only ran out of time."""
    return [
        trial.value or 0.0
        for (own, repeat), trial in runs.items()
        if own == settings and repeat and trial.state.is_finished()
        if not was_cut(trial)
    ]
