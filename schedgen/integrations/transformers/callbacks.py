"""The callbacks that a user may give a `Trainer`."""

from __future__ import annotations

from ..._core import arguments as check
from ..torch.for_transformers.link import Link


class StopCallback(Link):
    """Connect the trainer's `Scheduler` to it. One that needs this also finds its trainer itself.

    It tells the scheduler the run's length, and reports each evaluation. When a budget, a `finish`,
    a stall or `steps=` ends the run, the trainer evaluates, saves and stops. Nothing happens twice
    if there are several.
    """


class PlateauCallback(StopCallback):
    """Name the metric that the plateaus of the trainer's `Scheduler` follow.

    Args:
        metric: The metric's name, with or without "eval_" before it.
    """

    def __init__(self, metric: str = "eval_loss") -> None:
        if not isinstance(metric, str) or not metric:
            raise check.refuse("PlateauCallback: metric", metric, "is not the name of a metric.")
        self.metric = metric
