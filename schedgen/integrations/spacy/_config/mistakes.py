"""Limits under `[training]` with which a run cannot work. `check` and `train` both report them."""

from __future__ import annotations

NO_EVALUATIONS = "eval_frequency = 0 makes spaCy divide by zero. Set it to 1 or more."
EMPTY_DEV_SET = (
    "the dev set is empty, so every score is 0 and model-best means nothing. Check paths.dev."
)


def negative_patience(patience: int) -> str | None:
    if patience >= 0:
        return None
    return f"patience = {patience} ends the run at step 0. For no early stopping, set it to 0."


def never_evaluated(updates: int | None, eval_frequency: int) -> str | None:
    if updates is None or not 1 < updates <= abs(eval_frequency):
        return None
    return (
        f"the run ends at step {updates - 1:,}, and with eval_frequency = {eval_frequency} only "
        f"step 0 is evaluated, so model-best is untrained. Set eval_frequency = {updates - 1}, "
        "or use model-last."
    )
