"""A spaCy training run as tuning sees it: a stream of losses, or of scores."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Iterator
from typing import Any

from ...errors import ScheduleError, explained
from ...integrations.spacy._config.layout import find_logger
from ...integrations.spacy._trainer.loop import Loop
from . import outlines


class TrialRun:
    """An initialized model, which can be trained once. Nothing is saved or logged."""

    def __init__(self, nlp: Any) -> None:
        self._nlp, self._loop = nlp, Loop(nlp)
        self._evaluate = self._loop.evaluate

    def outline(self) -> outlines.Outline:
        return outlines.outline(self._loop)

    def length(self) -> int | None:
        return outlines.length(self._loop.length)

    def losses(self, rates: Iterator[float] | None = None) -> Iterator[float]:
        """Each update's loss, without end. `rates` replaces the optimizer's rate.

        It is per word, because spaCy's losses are sums over batches of changing size.
        """
        loop = self._loop
        epochs = min(loop.training["max_epochs"], 0)
        loop.training.update(max_steps=0, max_epochs=epochs)
        self._skip_evaluations()
        if rates is not None:
            loop.optimizer.schedules["learn_rate"], loop.optimizer.learn_rate = rates, next(rates)
        # What a shared encoder reports as its loss is the size of its gradient.
        encoders = {n for n, pipe in self._nlp.pipeline if hasattr(pipe, "listening_components")}
        done = 0
        with explained("training failed"):
            try:
                for done, (batch, info, _) in enumerate(loop.updates(), 1):  # noqa: B007
                    losses = [loss for name, loss in info["losses"].items() if name not in encoders]
                    info["losses"].clear()  # they add up until the next evaluation
                    if not losses:
                        raise ScheduleError("no component reports a loss. Are they all frozen?")
                    yield float(sum(losses)) / max(sum(len(example) for example in batch), 1)
            except (ValueError, ArithmeticError) as error:
                if isinstance(error, ScheduleError) or done < 10:
                    raise
                yield from itertools.repeat(
                    math.nan
                )  # some components raise when their weights overflow

    def scores(self, evaluate: bool = True) -> Iterator[float | None]:
        """For each update, its dev score if it was evaluated. NaN if the run has diverged."""
        if not evaluate:
            self._skip_evaluations()
        for _, info, is_best in self._loop.updates():
            if not all(map(math.isfinite, info["losses"].values())):
                yield math.nan
            yield float(info["score"]) if evaluate and is_best is not None else None

    def _skip_evaluations(self) -> None:
        """The loop always evaluates step 0, so that gets a score of zero."""
        metric = (find_logger(self._nlp.config.interpolate()) or ("", {}))[1].get("metric", "score")
        self._loop.training.update(patience=0, eval_frequency=sys.maxsize)
        self._loop.evaluate = lambda: (0.0, {metric: 0.0})

    def score(self) -> float:
        with self._nlp.use_params(self._loop.optimizer.averages):
            return float(self._evaluate()[0])
