"""The training loop and its batches: spaCy's, step for step, in a form that can be saved."""

from __future__ import annotations

import contextlib
import functools
import random
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...._core.arguments import from_text, whole
from ...._core.lengths import within
from ....errors import ScheduleError
from ....schedule import Schedule
from .. import random_state as randomness
from ..config import NO_EVALUATIONS, SIZE_SECTION, find_logger
from ..length import SpacyRun
from ..live import LiveSchedules
from ..updates import torch_modules


@dataclass
class Place:
    """How far the data has been read. These fields are part of the saved state."""

    reading: dict[str, Any] | None = None  # the random state when the corpus was last opened
    epoch: int = -1
    order: list[int] | None = None  # of this epoch's examples, unless they are streamed
    used: int = 0  # this epoch's examples that have been trained on
    draws: int = 0  # the batch size's position when the epoch began
    # A batcher reads ahead. This is `used`, and Python's random state, before the last
    # read that drew on it, as a streamed augmenter does.
    ahead: tuple[int, list[Any]] | None = None


class Batches:
    def __init__(
        self,
        nlp: Any,
        corpus: Callable[[Any], Any],
        training: dict[str, Any],
        size: Schedule | None,
    ) -> None:
        self.nlp, self.corpus, self.training, self.size = nlp, corpus, training, size
        self.streamed = training["max_epochs"] < 0
        self.place = Place()
        self.examples: list[Any] = []  # in the corpus's order
        self._rest: Iterator[list[Any]] = iter(())

    def open(self, place: Place | None = None) -> None:
        """Read the corpus. With `place`, pass over what has been trained on."""
        self.place = place = place or Place(randomness.capture())
        randomness.restore(place.reading or {})
        if not self.streamed:
            self.examples = list(self.corpus(self.nlp))

    def catch_up(self) -> None:
        """Batch the current epoch again, up to the place."""
        place, passed = self.place, 0
        if self.size is not None:
            self.size.seek(place.draws)
        self._rest = self._epoch()
        while passed < place.used:
            if place.ahead and place.ahead[0] == passed:
                randomness.set_python_state(place.ahead[1])
            if (batch := next(self._rest, None)) is None:
                break
            passed += len(batch)

    def __iter__(self) -> Iterator[list[Any]]:
        place = self.place
        while True:
            before = randomness.python_state()
            batch = next(self._rest, None)
            if before != randomness.python_state():
                place.ahead = (place.used, before)
            if batch is not None:
                place.used += len(batch)
                yield batch
            elif place.epoch >= 0 and not place.used:
                raise ScheduleError(
                    "the training corpus gives no batches. Check its path, and the batcher's size."
                )
            elif 0 < self.training["max_epochs"] <= place.epoch + 1:
                return
            else:
                self._begin_epoch()

    def _begin_epoch(self) -> None:
        place = self.place
        place.epoch, place.used, place.ahead = place.epoch + 1, 0, None
        place.draws = 0 if self.size is None else self.size.step
        if self.streamed:
            place.reading = randomness.capture()
        else:
            place.order = place.order or list(range(len(self.examples)))
            random.shuffle(place.order)  # on top of the last shuffle, as spaCy does
        self._rest = self._epoch()

    def _epoch(self) -> Iterator[list[Any]]:
        order = self.place.order
        examples = self.corpus(self.nlp) if order is None else [self.examples[i] for i in order]
        batches: Iterator[list[Any]] = iter(self.training["batcher"](examples))
        return batches


Info = dict[str, Any]


@dataclass
class Tally:
    """These fields are part of the saved state."""

    step: int = -1  # of the last update
    results: list[tuple[float, int]] = field(default_factory=list)  # each score, and its step
    losses: dict[str, Any] = field(default_factory=dict)  # since the last evaluation
    words: int = 0
    seconds: float = 0.0


class Loop:
    """A run of an initialized pipeline. It feeds plateaus, and neither logs nor saves.

    `evaluate`, the optimizer's schedules and the limits in `training` may be changed before
    `updates` is called.
    """

    def __init__(self, nlp: Any, counted: Mapping[float, float] | None = None) -> None:
        from spacy.schemas import ConfigSchemaTraining
        from spacy.training.loop import create_evaluation_callback
        from spacy.util import fix_random_seed, registry, resolve_dot_names

        self.nlp, self.config = nlp, nlp.config.interpolate()
        if (seed := self.config["training"]["seed"]) is not None:
            fix_random_seed(seed)
        self.length = SpacyRun(self.config, nlp)
        self.length.counted |= counted or {}  # the updates in so many epochs, where already known
        with within(self.length):
            training = registry.resolve(self.config["training"], schema=ConfigSchemaTraining)
        if not training["eval_frequency"]:
            raise ScheduleError(NO_EVALUATIONS, section="training")
        self.training: dict[str, Any] = training
        self.optimizer = training["optimizer"]
        names = [training["train_corpus"], training["dev_corpus"]]
        self._corpus, self.dev = resolve_dot_names(self.config, names)
        self.evaluate = create_evaluation_callback(nlp, self.dev, training["score_weights"])
        self.is_cooldown = False  # of another run, whose limits then no longer count
        self.averages_torch = False  # thinc keeps a torch model's averages, but never uses them
        self.starts_trained = False  # from another run's weights
        self.last_step = -1  # one to evaluate, although `eval_frequency` does not divide it
        self.after_evaluation: Callable[[Loop], None] | None = None
        self.progress = Tally()
        self.out_of_epochs = False  # known only once it has asked for one more batch
        self._used: dict[str, float] | None = None  # kept, because a plateau then changes them
        options = (find_logger(self.config) or ("", {}))[1]
        self._metric = from_text(options.get("metric", "score"))
        self._first_step = whole("first_step", options.get("first_step", 0))

    @functools.cached_property
    def live(self) -> LiveSchedules:
        return LiveSchedules(self.training, self.config)

    @functools.cached_property
    def batches(self) -> Batches:
        size = self.live.schedules.get(SIZE_SECTION)
        return Batches(self.nlp, self._corpus, self.training, size)

    @property
    def used(self) -> dict[str, float]:
        """The scheduled values of the last update."""
        return self._used or self.live.columns(back=1)

    @property
    def out_of_steps(self) -> bool:
        """Whether the last update was that of `max_steps`, or had the end value of a cooldown."""
        step, max_steps = self.progress.step, self.training["max_steps"]
        if step < 0:
            return False
        if (left := self.live.steps_left) is not None and (left < 0 or self.is_cooldown):
            return left < 0
        return bool(max_steps and step >= max_steps)

    @property
    def out_of_patience(self) -> bool:
        results, patience = self.progress.results, self.training["patience"]
        if not results or not patience:
            return False
        best_step = -max((score, -at) for score, at in results)[1]
        return self.progress.step - best_step >= patience and not self.live.cooling

    @property
    def reached_limit(self) -> bool:
        return self.out_of_steps or self.out_of_epochs or self.out_of_patience

    @contextlib.contextmanager
    def averaged(self) -> Iterator[None]:
        """Put the averages in place of the weights, if the optimizer keeps any.

        thinc's averages start from zero, so the first are a fifth too small. That would spoil
        trained weights, which then stand as they are.
        """
        from thinc.api import xp2torch

        is_first = self.starts_trained and self.progress.step == 0
        averages: Any = None if is_first else self.optimizer.averages
        torch_models = [m for _, p in self.nlp.pipeline for m in torch_modules(p)]
        raw = [
            (weights.data, weights.data.clone(), averages[shim.id, name])
            for shim, module in (torch_models if self.averages_torch and averages else ())
            for name, weights in module.named_parameters()
            if (shim.id, name) in averages
        ]
        try:
            for weights, _, average in raw:
                weights.copy_(xp2torch(average).reshape(weights.shape))
            with self.nlp.use_params(averages):
                yield
        finally:
            for weights, kept, _ in raw:
                weights.copy_(kept)

    def updates(self) -> Iterator[tuple[list[Any], Info, bool | None]]:
        """Train. After each update, give its batch, spaCy's `info`, and whether its score is the
        best so far, or `None` if it was not evaluated."""
        progress, every = self.progress, self.training["eval_frequency"]
        if self.batches.place.reading is None:
            self.batches.open()
        began, batches = time.monotonic() - progress.seconds, iter(self.batches)
        self.out_of_epochs = False
        while not self.reached_limit:
            if self.training["max_epochs"] > 0 and self.live.steps_left is not None:
                self.training["max_epochs"] = 0  # it is steered to end with them at the latest
            if (batch := next(batches, None)) is None:
                self.out_of_epochs = True
                break
            progress.step += 1
            info: Info = {"step": progress.step, "epoch": self.batches.place.epoch}
            self._update(batch, dict(info))
            progress.words += sum(len(example) for example in batch)
            info |= {"score": None, "other_scores": None, "losses": progress.losses}
            info |= {"checkpoints": progress.results, "words": progress.words}
            is_steered = self.is_cooldown or self.live.steps_left is not None
            is_last = progress.step == self.last_step or (is_steered and self.reached_limit)
            due = is_last or progress.step % every == 0
            is_best = self._evaluate(info) if due else None
            progress.seconds = time.monotonic() - began
            yield batch, info | {"seconds": int(progress.seconds)}, is_best

    def _update(self, batch: list[Any], where: Info) -> None:
        from spacy.training.loop import subdivide_batch

        nlp, training = self.nlp, self.training
        frozen, dropout = training["frozen_components"], training["dropout"]
        if training["before_update"]:
            training["before_update"](nlp, where)
        drop = next(dropout) if isinstance(dropout, Iterator) else dropout
        for part in subdivide_batch(batch, training["accumulate_gradient"]):
            nlp.update(
                part,
                drop=drop,
                losses=self.progress.losses,
                sgd=False,
                exclude=frozen,
                annotates=training["annotating_components"],
            )
        for name, pipe in nlp.pipeline:
            trained = name not in frozen and getattr(pipe, "is_trainable", False)
            if trained and pipe.model not in (True, False, None):
                pipe.finish_update(self.optimizer)
        self.optimizer.step_schedules()
        self._used = None

    def _evaluate(self, info: Info) -> bool:
        progress = self.progress
        with self.averaged():
            info["score"], info["other_scores"] = self.evaluate()
        progress.results.append((info["score"], progress.step))
        progress.losses = {}
        info["scheduled"] = self._used = self.live.columns(back=1)
        every = self.training["eval_frequency"]
        info["reductions"] = self.live.report(info, self._metric, self._first_step, every)
        if self.after_evaluation:
            self.after_evaluation(self)
        return bool(info["score"] == max(progress.results)[0])
