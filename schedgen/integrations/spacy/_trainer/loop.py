"""The training loop: spaCy's, step for step, with its progress kept where it can be saved."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ...._core.arguments import from_text, whole
from ...._core.lengths import within
from .._config.layout import SIZE_SECTION, find_logger
from .._hooks.live import LiveSchedules
from .._length.limits import SpacyRun
from .batches import Batches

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

    def __init__(self, nlp: Any) -> None:
        from spacy.schemas import ConfigSchemaTraining
        from spacy.training.loop import create_evaluation_callback
        from spacy.util import fix_random_seed, registry, resolve_dot_names

        self.nlp, self.config = nlp, nlp.config.interpolate()
        if (seed := self.config["training"]["seed"]) is not None:
            fix_random_seed(seed)
        self.length = SpacyRun(self.config, nlp)
        with within(self.length):
            training = registry.resolve(self.config["training"], schema=ConfigSchemaTraining)
        self.training: dict[str, Any] = training
        self.optimizer = training["optimizer"]
        names = [training["train_corpus"], training["dev_corpus"]]
        self._corpus, dev = resolve_dot_names(self.config, names)
        self.evaluate = create_evaluation_callback(nlp, dev, training["score_weights"])
        self.evaluates_last = False  # also when the last step is not one of the regular ones
        self.progress = Tally()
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
    def reached_limit(self) -> bool:
        """Whether `max_steps` or `patience` has ended the run."""
        step, results = self.progress.step, self.progress.results
        max_steps, patience = self.training["max_steps"], self.training["patience"]
        best_step = -max((score, -at) for score, at in results)[1] if results else step
        return step >= 0 and bool(
            (max_steps and step >= max_steps) or (patience and step - best_step >= patience)
        )

    def updates(self) -> Iterator[tuple[list[Any], Info, bool | None]]:
        """Train. After each update, give its batch, spaCy's `info`, and whether its score is the
        best so far, or `None` if it was not evaluated."""
        progress, every = self.progress, self.training["eval_frequency"]
        if self.batches.place.reading is None:
            self.batches.open()
        began, batches = time.monotonic() - progress.seconds, iter(self.batches)
        while not self.reached_limit and (batch := next(batches, None)) is not None:
            progress.step += 1
            info: Info = {"step": progress.step, "epoch": self.batches.place.epoch}
            self._update(batch, dict(info))
            progress.words += sum(len(example) for example in batch)
            info |= {"score": None, "other_scores": None, "losses": progress.losses}
            info |= {"checkpoints": progress.results, "words": progress.words}
            due = progress.step % every == 0 or (self.evaluates_last and self.reached_limit)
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
        with self.nlp.use_params(self.optimizer.averages):
            info["score"], info["other_scores"] = self.evaluate()
        progress.results.append((info["score"], progress.step))
        progress.losses = {}
        info["scheduled"] = self._used = self.live.columns(back=1)
        every = self.training["eval_frequency"]
        info["reductions"] = self.live.report(info, self._metric, self._first_step, every)
        return bool(info["score"] == max(progress.results)[0])
