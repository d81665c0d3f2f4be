"""Counting the updates in the epochs of a spaCy run."""

from __future__ import annotations

import bisect
import functools
import itertools
import math
import random
import warnings
from collections.abc import Mapping
from types import GeneratorType
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..._config.runs import ConfigRun, Draws, updates_of
from ..._config.sections import Section, entry
from ..._core.cursor import curve_of
from ..._core.lazy import Remembered
from ..._core.run_lengths import within
from ..._core.stream import Stream
from ...errors import ScheduleError, explain, need
from ...schedule import behind
from . import random_state

if TYPE_CHECKING:
    from confection import Config
    from spacy.language import Language

_EXACT_EPOCHS = 20  # these are batched one by one
_SAMPLED_EPOCHS = 20  # and this many stand for all the rest


class EpochCounter:
    """The updates in the first epochs of a pipeline's run, up to `epochs` or `updates`."""

    def __init__(self, nlp: Language, config: Section, epochs: int, updates: float) -> None:
        self._epochs = [0]
        self._updates = [0.0]
        try:
            with random_state.preserved():
                self._count(nlp, config, epochs, updates)
        except ScheduleError:
            raise
        except Exception as error:
            raise ScheduleError(f"needs the epochs counted, but: {explain(error)}") from error

    def updates(self, epochs: float) -> float:
        """Between the epochs that were counted, and past the last, it follows a straight line."""
        i = min(bisect.bisect(self._epochs, epochs), len(self._epochs) - 1)
        first, last = self._epochs[i - 1 : i + 1]
        low, high = self._updates[i - 1 : i + 1]
        return low + (high - low) * (epochs - first) / (last - first)

    def _count(self, nlp: Language, config: Section, epochs: int, updates: float) -> None:
        from spacy.util import registry, resolve_dot_names

        training = config["training"]
        random_state.seed(training["seed"] or 0)  # so the first shuffle is the run's own
        (corpus,) = resolve_dot_names(cast("Config", config), [training["train_corpus"]])
        examples = list(corpus(nlp))
        batcher = registry.resolve({"batcher": training["batcher"]})["batcher"]
        size = _seekable_size(batcher)

        def run_epoch(ahead: float) -> tuple[int, int]:
            """The batches and the sizes drawn in an epoch that begins at draw `ahead`."""
            if size is not None:
                size.seek(round(ahead))
            random.shuffle(examples)
            batches = sum(1 for _ in batcher(examples))
            return batches, 0 if size is None else size.step - round(ahead)

        position = 0.0
        draws = 0
        resting = False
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
            if not resting:
                position += draws * span


def _seekable_size(batcher: Any) -> Stream | None:
    """If a batcher's size is a schedule, make it draw from a stream that can be moved."""
    sizes = getattr(batcher, "keywords", {}).get("size")  # spaCy's are partials
    if not isinstance(sizes, GeneratorType):
        return None
    size = Stream(curve_of(behind[sizes]) if sizes in behind else Remembered(sizes))
    batcher.keywords["size"] = itertools.chain.from_iterable(size.turns())
    return size


def _sample(epochs: int) -> list[int]:
    """The ends of the stretches of epochs that get one pass each."""
    exact = list(range(1, min(epochs, _EXACT_EPOCHS) + 1))
    rest = np.geomspace(exact[-1], epochs, _SAMPLED_EPOCHS + 1)
    return sorted({*exact, *(min(math.ceil(end), epochs) for end in rest)})


class SpacyRun(ConfigRun):
    """A config's run, with a pipeline that counts its epochs.

    Args:
        config: An interpolated config.
        nlp: A pipeline that can read the corpus. With it, epochs are counted on first need.
        steps_per_epoch: What to take an epoch for, without `nlp`.
        is_open_ended: Whether a budget or a cooldown ends it, so that it needs no limit.
    """

    def __init__(
        self,
        config: Section,
        nlp: Language | None = None,
        steps_per_epoch: float | None = None,
        is_open_ended: bool = False,
    ) -> None:
        super().__init__(config, steps_per_epoch, is_open_ended)
        self.nlp = nlp
        self.counted: dict[float, float] = {}  # each number of epochs asked for, and its updates
        # What has been built for it, by section. spaCy offers no way back to these.
        self.callbacks: dict[str, Any] = {}
        self.plateaus: set[str] = set()

    @property
    def knows_epochs(self) -> bool:
        return self.nlp is not None or super().knows_epochs

    def _updates_in(self, epochs: float) -> float:
        if epochs not in self.counted:
            count = super()._updates_in if self.nlp is None else self._counter.updates
            self.counted[epochs] = count(epochs)
        return self.counted[epochs]

    @functools.cached_property
    def _counter(self) -> EpochCounter:
        updates = updates_of(self.max_steps) or math.inf
        epochs = self.max_epochs if self.epochs_may_end_it else min(updates, 10**4)
        assert self.nlp is not None
        with within(Draws(self)):
            return EpochCounter(self.nlp, self.config, int(epochs), updates)


_NEEDED = ("batcher", "seed", "train_corpus")


def counted_run(config: Section) -> SpacyRun:
    """Count with the config's tokenizer, corpus and batcher. No component is built."""
    need("spacy", "spacy")
    if not isinstance(config.get("nlp"), Mapping):
        raise ScheduleError(
            "has no [nlp], so its epochs cannot be counted. Pass --steps-per-epoch."
        )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a missing corpus ends in an error of ours
            nlp = _blank_pipeline(config)
            run = SpacyRun(nlp.config.interpolate(), nlp)
            if run.max_epochs >= 0:
                run.epochs(1)
    except Exception as error:
        raise ScheduleError(
            f"--count failed: {explain(error)} Give the corpus with --paths.train, or pass "
            "--steps-per-epoch."
        ) from error
    return run


def _blank_pipeline(config: Section) -> Language:
    from spacy.util import load_model_from_config, registry
    from thinc.api import Config

    parts = {
        key: value for key, value in config.items() if key not in ("initialize", "pretraining")
    }
    parts["nlp"] = {**config["nlp"], "pipeline": [], "disabled": []}
    parts["components"] = {}
    needed = {key: value for key, value in config.get("training", {}).items() if key in _NEEDED}
    parts["training"] = needed | ConfigRun(config).read_limits()
    nlp = load_model_from_config(Config(parts), auto_fill=True)
    if hasattr(nlp.tokenizer, "initialize"):
        settings = registry.resolve({"settings": entry(config, "initialize.tokenizer", {})})
        nlp.tokenizer.initialize(lambda: [], nlp=nlp, **settings["settings"])
    return nlp
