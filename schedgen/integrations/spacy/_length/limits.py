"""How long a spaCy run is: the one place that works it out."""

from __future__ import annotations

import copy
import functools
import math
import warnings
from collections.abc import Mapping
from typing import Any

from ...._config.sections import entry
from ...._core.arguments import MAX_STEP
from ...._core.lengths import Needs, RunLength, within
from ....errors import ScheduleError, explain, need
from .._config.layout import DEFAULTS, updates_of
from .counting import EpochCounter

_DRAWS_A_BATCH = ("spacy.batch_by_words.", "spacy.batch_by_sequence.")


class SpacyRun(RunLength):
    """The run that a config describes. It ends at `max_steps` or `max_epochs`, if either is set.

    Args:
        config: An interpolated config. spaCy's defaults stand for limits that it leaves out.
        nlp: A pipeline that can read the corpus. With it, epochs are counted on first need.
        steps_per_epoch: What to take an epoch for, without `nlp`.
    """

    def __init__(
        self, config: Mapping[str, Any], nlp: Any = None, steps_per_epoch: float | None = None
    ) -> None:
        super().__init__(None, steps_per_epoch)
        self.config, self.nlp = config, nlp
        self.max_steps, self.max_epochs = (
            value if type(value := entry(config, f"training.{key}")) is int else DEFAULTS[key]
            for key in ("max_steps", "max_epochs")
        )
        self.counted: dict[float, float] = {}  # each number of epochs asked for, and its updates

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

    def total(self) -> float:
        """`max_steps`, on which the last update falls, or the updates in `max_epochs`."""
        if (updates := self.updates()) is None:
            why = "Only patience ends it. Set training.max_steps or training.max_epochs"
            if self.max_epochs < 0:
                why = "A streamed corpus has no epochs to count. Set training.max_steps"
            raise ScheduleError(
                f"is a percentage of a run that has no set end. {why}, or use a schedule that "
                "needs no end, such as schedgen.inverse_sqrt.v1."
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
        with within(_Batches(self)):
            return EpochCounter(self.nlp, self.config, int(epochs), updates)

    def at(self, section: str) -> RunLength:
        return _Batches(self) if "batcher" in section.split(".")[:2] else self

    def lacks_epochs(self, needs: Needs, section: str) -> bool:
        """Whether fitting the schedule in `section` takes an epoch's length that is not known."""
        if self.nlp is not None or self.steps_per_epoch is not None or self.at(section) is not self:
            return False
        return (needs.epochs and self.max_epochs >= 0) or (needs.total and self.epochs_may_end_it)

    def assuming(self, steps_per_epoch: int) -> SpacyRun:
        run = copy.copy(self)
        run.steps_per_epoch, run.counted, run.assumed = steps_per_epoch, {}, True
        return run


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


def counted_run(config: Mapping[str, Any]) -> SpacyRun:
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


def _blank_pipeline(config: Mapping[str, Any]) -> Any:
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
