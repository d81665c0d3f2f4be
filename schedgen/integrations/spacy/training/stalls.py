"""When `--auto` takes a run's score to have stopped rising."""

from __future__ import annotations

_STALL_SHARE = 1 / 3  # of the steps made, which must show a gain. Less ends slow runs too soon
_STALL_STEPS = 400  # but at least so many, so that a dip early in a run does not end it
_STALL_GAIN = 0.01  # of the error: a quarter of what seeds differ by


def is_stalled(results: list[tuple[float, int]], is_trained: bool) -> bool:
    """Whether the last part of a run has gained next to nothing, by each score and its step.

    That part is a share of the run, so a slow learner is given more time.
    """
    best = max(results)[0]
    step = results[-1][1]
    since = min(step * (1 - _STALL_SHARE), step - _STALL_STEPS)
    earlier = max((score for score, at in results if at <= since), default=None)
    least = _STALL_GAIN * (1 - best)
    has_begun = best - results[0][0] > least or is_trained
    return earlier is not None and best - earlier <= least and has_begun
