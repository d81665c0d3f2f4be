"""How long a spaCy run is, and counting the updates in its epochs."""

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

from ..._config.reading import Section, entry
from ..._core.arguments import MAX_STEP
from ..._core.calls import behind, curve_of
from ..._core.lazy import Remembered
from ..._core.lengths import OPEN, Needs, RunLength, within
from ..._core.stream import Stream
from ...errors import ScheduleError, explain, need
from . import random_state
from .config import DEFAULTS, updates_of

if TYPE_CHECKING:
    from confection import Config
    from spacy.language import Language

_EXACT_EPOCHS = 20  # these are batched one by one
_SAMPLED_EPOCHS = 20  # and this many stand for all the rest


class EpochCounter:
    """The updates in the first epochs of a pipeline's run, up to `epochs` or `updates`."""

    def __init__(self, nlp: Language, config: Section, epochs: int, updates: float) -> None:
        self._epochs, self._updates = [0], [0.0]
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
        (first, last), (low, high) = self._epochs[i - 1 : i + 1], self._updates[i - 1 : i + 1]
        return low + (high - low) * (epochs - first) / (last - first)

    def _count(self, nlp: Language, config: Section, epochs: int, updates: float) -> None:
        from spacy.util import registry, resolve_dot_names

        training = config["training"]
        random_state.seed(training["seed"] or 0)  # so the first shuffle is the run's own
        (corpus,) = resolve_dot_names(cast("Config", config), [training["train_corpus"]])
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


_DRAWS_A_BATCH = ("spacy.batch_by_words.", "spacy.batch_by_sequence.")


class SpacyRun(RunLength):
    """The run that a config describes. It ends at `max_steps` or `max_epochs`, if either is set.

    Args:
        config: An interpolated config. spaCy's defaults stand for limits that it leaves out.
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
        super().__init__(None, steps_per_epoch)
        self.config, self.nlp, self.is_open_ended = config, nlp, is_open_ended
        self.max_steps, self.max_epochs = (
            value if type(value := entry(config, f"training.{key}")) is int else DEFAULTS[key]
            for key in ("max_steps", "max_epochs")
        )
        self.counted: dict[float, float] = {}  # each number of epochs asked for, and its updates
        # What has been built for it, by section. spaCy offers no way back to these.
        self.callbacks: dict[str, Any] = {}
        self.plateaus: set[str] = set()

    @property
    def has_limit(self) -> bool:
        return bool(self.max_steps) or self.max_epochs > 0

    @property
    def epochs_may_end_it(self) -> bool:
        """An epoch has at least one update."""
        return 0 < self.max_epochs < (updates_of(self.max_steps) or math.inf)

    def updates(self) -> int | None:
        """The most updates that it makes, or `None` if only patience ends it."""
        by_steps = updates_of(self.max_steps)
        if not self.epochs_may_end_it:
            return by_steps
        return min(max(round(self.epochs(self.max_epochs)), 1), by_steps or MAX_STEP)

    def limit(self) -> int | None:
        return None if self.updates() is None else int(self.total())

    def total(self) -> float:
        """`max_steps`, on which the last update falls, or the updates in `max_epochs`."""
        if (updates := self.updates()) is None:
            if self.is_open_ended:
                return OPEN
            why = "Only patience ends it. Set training.max_steps or training.max_epochs"
            if self.max_epochs < 0:
                why = "A streamed corpus has no epochs to count. Set training.max_steps"
            raise ScheduleError(
                f"is a percentage of a run that has no set end. {why}, give schedgen train a "
                "--budget, or use a schedule that needs no end, such as schedgen.inverse_sqrt.v1."
            )
        return min(updates, max(self.max_steps, 1)) if self.max_steps else updates

    def epochs(self, count: float) -> float:
        if self.max_epochs < 0:
            raise ScheduleError(
                "counts epochs, but a streamed corpus (max_epochs = -1) cannot be counted. Write "
                'a number of steps, or set training.max_steps and write a percentage such as "10%".'
            )
        if count not in self.counted:
            counts = self.nlp is not None
            self.counted[count] = self._counter.updates(count) if counts else super().epochs(count)
        return self.counted[count]

    @functools.cached_property
    def _counter(self) -> EpochCounter:
        updates = updates_of(self.max_steps) or math.inf
        epochs = self.max_epochs if self.epochs_may_end_it else min(updates, 10**4)
        assert self.nlp is not None
        with within(_Batches(self)):
            return EpochCounter(self.nlp, self.config, int(epochs), updates)

    def at(self, section: str) -> RunLength:
        return _Batches(self) if "batcher" in section.split(".")[:2] else self

    def lacks_epochs(self, needs: Needs, section: str) -> bool:
        """Whether fitting the schedule in `section` takes an epoch's length that is not known."""
        if self.nlp is not None or self.steps_per_epoch is not None or self.at(section) is not self:
            return False
        return (needs.epochs and self.max_epochs >= 0) or (needs.total and self.epochs_may_end_it)


class _Batches(RunLength):
    """A batch size counts the batcher's draws, and itself decides how long an epoch is."""

    def __init__(self, run: SpacyRun) -> None:
        super().__init__()
        self.run = run

    def total(self) -> float:
        batcher = entry(self.run.config, "training.batcher.@batchers", _DRAWS_A_BATCH[0])
        if not str(batcher).startswith(_DRAWS_A_BATCH):
            raise ScheduleError(
                f"has no meaning for {batcher}, which does not draw one size for each update. "
                "Write a number of draws."
            )
        if self.run.epochs_may_end_it:
            self.epochs(self.run.max_epochs)
        return self.run.total()

    def epochs(self, count: float) -> float:
        raise ScheduleError(
            "depends on the updates in an epoch, which the batch size itself decides. Write a "
            "number of draws, or a percentage of a run that only training.max_steps ends."
        )


_NEEDED = ("batcher", "seed", "train_corpus", "max_steps", "max_epochs")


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
    parts["training"] = {k: v for k, v in config["training"].items() if k in _NEEDED}
    nlp = load_model_from_config(Config(parts), auto_fill=True)
    if hasattr(nlp.tokenizer, "initialize"):
        settings = registry.resolve({"settings": entry(config, "initialize.tokenizer", {})})
        nlp.tokenizer.initialize(lambda: [], nlp=nlp, **settings["settings"])
    return nlp
