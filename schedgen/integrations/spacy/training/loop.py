"""spaCy's training loop, step for step, in a form that can be saved."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ...._config.sections import Section, put
from ...._core.arguments import from_text, whole
from ...._core.run_lengths import within
from ....errors import ScheduleError
from .. import random_state
from ..callbacks import Info
from ..config import NO_EVALUATIONS, SIZE_SECTION, logger_options
from ..layers import is_updated, nodes
from ..length import SpacyRun
from ..live import LiveSchedules, Reductions, best_step
from .averages import Averages
from .batches import Batches

if TYPE_CHECKING:
    from spacy.language import Language
    from spacy.training import Example


@dataclass
class Progress:
    """How far a run has come. These fields are part of the saved state."""

    step: int = -1  # of the last update
    results: list[tuple[float, int]] = field(default_factory=list)  # each score, and its step
    losses: dict[str, Any] = field(default_factory=dict)  # since the last evaluation
    words: int = 0
    seconds: float = 0.0
    extra: list[int] = field(default_factory=list)  # steps evaluated only for being the last

    @property
    def regular_results(self) -> list[tuple[float, int]]:
        """Those that a longer run would have too."""
        return [result for result in self.results if result[1] not in self.extra]


class Loop:
    """The updates and evaluations of an initialized pipeline. It neither logs, saves nor ends.

    Args:
        nlp: The pipeline.
        added: Config values by dotted name that this run uses. The saved models do not get them.
        is_open_ended: Whether a budget or a cooldown ends it, so that it needs no limit.
        trained: The components that start from trained weights.
    """

    def __init__(
        self,
        nlp: Language,
        added: Section | None = None,
        is_open_ended: bool = False,
        trained: Collection[str] = (),
    ) -> None:
        from spacy.schemas import ConfigSchemaTraining
        from spacy.training.loop import create_evaluation_callback
        from spacy.util import fix_random_seed, registry, resolve_dot_names

        config = nlp.config.copy()
        for name, value in (added or {}).items():
            put(config, name, value)
        self.nlp = nlp
        self.config = config.interpolate()
        if (seed := self.config["training"]["seed"]) is not None:
            fix_random_seed(seed)
        self.length = SpacyRun(self.config, nlp, is_open_ended=is_open_ended)
        with within(self.length):
            self.training = registry.resolve(self.config["training"], schema=ConfigSchemaTraining)
        if not self.training["eval_frequency"]:
            raise ScheduleError(NO_EVALUATIONS, section="training")
        self.optimizer = self.training["optimizer"]
        names = [self.training["train_corpus"], self.training["dev_corpus"]]
        corpus, self.dev = resolve_dot_names(self.config, names)
        self._score = create_evaluation_callback(nlp, self.dev, self.training["score_weights"])
        self.live = LiveSchedules(self.training, self.length.callbacks)
        self.batches = Batches(nlp, corpus, self.training, self.live.schedules.get(SIZE_SECTION))
        self.progress = Progress()
        self.metric = from_text(logger_options(self.config).get("metric", "score"))
        self.out_of_epochs = False  # known only once it has asked for one more batch
        self._used: dict[str, float] | None = None  # kept, because a plateau then changes them
        covers_torch = "training.optimizer.use_averages" in (added or {})  # if we turned it on
        self.averages = Averages(nlp, self.optimizer, trained, covers_torch)
        self._began: float | None = None

    @property
    def used(self) -> dict[str, float]:
        """The scheduled values of the last update."""
        return self._used or self.live.columns(back=1)

    @property
    def out_of_steps(self) -> bool:
        step = self.progress.step
        max_steps = self.training["max_steps"]
        return step >= 0 and bool(max_steps) and step >= max_steps

    @property
    def out_of_patience(self) -> bool:
        patience = self.training["patience"]
        if not patience:
            return False
        if not (results := self.progress.regular_results):
            return False
        return bool(self.progress.step - best_step(results) >= patience)

    def update(self, has_last_epoch: bool = True) -> list[Example] | None:
        """Make an update, and return its batch. `None` if the epochs are over."""
        from spacy.training.loop import subdivide_batch

        nlp = self.nlp
        training = self.training
        progress = self.progress
        if self._began is None:
            self._began = time.monotonic() - progress.seconds
        batch = self.batches.next(has_last_epoch)
        self.out_of_epochs = batch is None
        if batch is None:
            return None
        progress.step += 1
        frozen = training["frozen_components"]
        dropout = training["dropout"]
        if training["before_update"]:
            where = {"step": progress.step, "epoch": self.batches.place.epoch}
            training["before_update"](nlp, where)
        drop = next(dropout) if isinstance(dropout, Iterator) else dropout
        for part in subdivide_batch(batch, training["accumulate_gradient"]):
            nlp.update(
                part,
                drop=drop,
                losses=progress.losses,
                sgd=False,  # type: ignore[arg-type]
                exclude=frozen,
                annotates=training["annotating_components"],
            )
        self.averages.seed_once()
        for name, pipe in nlp.pipeline:
            if name not in frozen and is_updated(pipe):
                pipe.finish_update(self.optimizer)  # type: ignore[attr-defined]
        self.optimizer.step_schedules()
        progress.words += sum(len(example) for example in batch)
        progress.seconds = time.monotonic() - self._began
        self._used = None
        return batch

    def evaluate(self) -> Info:
        """Score the dev set, and return spaCy's `info` for a logger.

        An evaluation between two regular ones leaves no trace in the run, which may be extended.
        """
        progress = self.progress
        is_regular = progress.step % self.training["eval_frequency"] == 0
        leaving = contextlib.nullcontext() if is_regular else self._untouched()
        with self.averages.in_place(), leaving:
            score, scores = self._score()
        progress.results.append((score, progress.step))
        self._used = self.used
        losses = progress.losses
        if is_regular:
            progress.losses = {}
        else:
            progress.extra.append(progress.step)
        if self._began is not None:
            progress.seconds = time.monotonic() - self._began
        return {
            "step": progress.step,
            "epoch": self.batches.place.epoch,
            "words": progress.words,
            "score": score,
            "other_scores": scores,
            "losses": losses,
            "scheduled": self._used,
            "checkpoints": progress.results,
            "seconds": int(progress.seconds),
        }

    @contextlib.contextmanager
    def _untouched(self) -> Iterator[None]:
        """A parser turns its dropout off to predict, and saves that with its weights."""
        layers = [node for _, pipe in self.nlp.pipeline for node in nodes(pipe)]
        rates = [(n.attrs, n.attrs["dropout_rate"]) for n in layers if "dropout_rate" in n.attrs]
        with random_state.preserved():
            yield
        for attrs, rate in rates:
            attrs["dropout_rate"] = rate

    def report(self, info: Info) -> Reductions:
        """Pass a regular evaluation's score to the plateaus."""
        if info["step"] in self.progress.extra:
            return {}
        first = whole("first_step", logger_options(self.config).get("first_step", 0))
        return self.live.report(info, self.metric, first, self.training["eval_frequency"])
