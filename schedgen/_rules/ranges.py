"""The values that each kind of hyperparameter may take."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._config.sections import RATE_KEYS
from .._core.run_lengths import OPEN
from .problems import Problem
from .traces import Trace


class Range(NamedTuple):
    allows: Callable[[Any], Any]  # of one number, or of each in an array
    advice: str
    rule: str = "out-of-range"


RANGES = {
    "rate": Range(
        lambda x: x >= 0, "Keep it at 0 or more: a negative rate raises the loss.", "negative-rate"
    ),
    "beta": Range(lambda x: (x >= 0) & (x < 1), "Keep it in [0, 1)."),
    "momentum": Range(lambda x: (x >= 0) & (x <= 1), "Keep it in [0, 1]."),
    "adam-beta1": Range(
        lambda x: (x > 0) & (x < 1), "Keep it in (0, 1): thinc's Adam raises an error at 0."
    ),
    "adam-eps": Range(lambda x: x > 0, "Keep it above 0, or the weights turn NaN."),
    "batch": Range(
        lambda x: x >= 1,
        "Keep it at 1 or more: a smaller size can give no batches, and training hangs.",
        "batch-size",
    ),
    "positive": Range(lambda x: x >= 0, "Keep it at 0 or more."),
}
RANGES["dropout"] = RANGES["beta"]

_ROLES = {
    **dict.fromkeys(RATE_KEYS, "rate"),
    **dict.fromkeys(("beta1", "beta2"), "beta"),
    **dict.fromkeys(("eps", "L2", "grad_clip", "weight_decay"), "positive"),
    "momentum": "momentum",
    "dropout": "dropout",
    "batch_size": "batch",
}


def role_of_key(key: str) -> str:
    """What a key such as "lr" or "beta1" drives, as far as its name tells."""
    return _ROLES.get(key, "other")


def in_range(seen: Trace, role: str) -> Iterator[Problem]:
    if role not in RANGES:
        return
    allows, advice, rule = RANGES[role]
    values = seen.values
    wrong = ~allows(values)
    if wrong.any():
        first = wrong.argmax()
        unit = "draw" if role == "batch" else "step"
        message = f"the value is {values[first]:.4g} at {unit} {seen.steps[first]:,.0f}."
        if seen.total >= OPEN:  # the run's length is not known, and so nor is the step
            message = f"the value reaches {max(values[wrong], key=abs):.4g}."
        yield Problem(rule, message, advice)
