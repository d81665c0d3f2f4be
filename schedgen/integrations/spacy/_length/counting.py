"""Counting the updates in a run's epochs, by passing the corpus through the batcher."""

from __future__ import annotations

import bisect
import itertools
import math
import random
from collections.abc import Mapping
from types import GeneratorType
from typing import Any

import numpy as np

from ...._core.calls import behind, curve_of
from ...._core.lazy import Remembered
from ...._core.stream import Stream
from ....errors import ScheduleError, explain
from . import randomness

_EXACT_EPOCHS = 20  # these are batched one by one
_SAMPLED_EPOCHS = 20  # and this many stand for all the rest


class EpochCounter:
    """The updates in the first epochs of a pipeline's run, up to `epochs` or `updates`."""

    def __init__(self, nlp: Any, config: Mapping[str, Any], epochs: int, updates: float) -> None:
        self._epochs, self._updates = [0], [0.0]
        try:
            with randomness.preserved():
                self._count(nlp, config, epochs, updates)
        except ScheduleError:
            raise
        except Exception as error:
            raise ScheduleError(f"needs the epochs counted, but: {explain(error)}") from error

    def updates(self, epochs: float) -> float:
        """Between the epochs that were counted, and past the last, it follows a straight line."""
        i = min(bisect.bisect(self._epochs, epochs), len(self._epochs) - 1)
        (first, last), (low, high) = self._epochs[i - 1 : i + 1], self._updates[i - 1 : i + 1]
        return low + (high - low) * (epochs - first) / (last - first)

    def _count(self, nlp: Any, config: Any, epochs: int, updates: float) -> None:
        from spacy.util import registry, resolve_dot_names

        training = config["training"]
        randomness.seed(training["seed"] or 0)  # so the first shuffle is the run's own
        (corpus,) = resolve_dot_names(config, [training["train_corpus"]])
        examples = list(corpus(nlp))
        batcher = registry.resolve({"batcher": training["batcher"]})["batcher"]
        size, sizes = None, getattr(batcher, "keywords", {}).get("size")  # spaCy's are partials
        if isinstance(sizes, GeneratorType):
            size = Stream(curve_of(behind[sizes]) if sizes in behind else Remembered(sizes))
            batcher.keywords["size"] = itertools.chain.from_iterable(size.turns())

        def run_epoch(ahead: float) -> tuple[int, int]:
            """The batches and the sizes drawn in an epoch that begins at draw `ahead`."""
            if size is not None:
                size.seek(round(ahead))
            random.shuffle(examples)
            batches = sum(1 for _ in batcher(examples))
            return batches, 0 if size is None else size.step - round(ahead)

        position, draws, resting = 0.0, 0, False
        for end in _sample(epochs):
            span = end - self._epochs[-1]
            middle = position + draws * (span - 1) / 2
            batches, draws = run_epoch(position if resting else middle)
            if not batches:
                raise ScheduleError("needs the epochs counted, but the corpus gives no batches.")
            self._epochs.append(end)
            self._updates.append(self._updates[-1] + batches * span)
            if self._updates[-1] > updates:
                break
            if size is not None and size.curve.lazy and span > 1:
                # A plain generator is slow to read on, so one that has moved and stopped is left.
                first, half, now = map(size.curve.one, (0, size.step // 2, size.step))
                resting = first != half == now
            position += 0 if resting else draws * span


def _sample(epochs: int) -> list[int]:
    """The ends of the stretches of epochs that get one pass each."""
    exact = list(range(1, min(epochs, _EXACT_EPOCHS) + 1))
    rest = np.geomspace(exact[-1], epochs, _SAMPLED_EPOCHS + 1)
    return sorted({*exact, *(min(math.ceil(end), epochs) for end in rest)})
