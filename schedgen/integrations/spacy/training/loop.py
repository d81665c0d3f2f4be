"""Setting up and training a pipeline: spaCy's loop, step for step, in a form that can be saved."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ...._config.reading import ConfigSource, Section, config_text, load, put
from ...._core.arguments import from_text, whole
from ...._core.run_lengths import within
from ....errors import ScheduleError, explained, need
from .. import random_state
from ..callbacks import Info
from ..config import NO_EVALUATIONS, SIZE_SECTION, logger_options
from ..layers import nodes, torch_modules
from ..length import SpacyRun
from ..live import LiveSchedules, Reductions, best_step
from .batches import Batches

if TYPE_CHECKING:
    from confection import Config
    from spacy.language import Language
    from spacy.training import Example


def read_spacy_config(source: ConfigSource, overrides: Section | None) -> Config:
    """A whole config with its overrides, not interpolated."""
    need("spacy", "spacy")
    config: Config = load(source, plain_overrides(overrides), interpolate=False)
    if not {"nlp", "training"} <= set(config):
        problem = "is not a whole spaCy config: it needs [nlp] and [training]."
        raise ScheduleError(problem, file=None if isinstance(source, Mapping) else source)
    return config


def plain_overrides(overrides: Section | None) -> dict[str, Any]:
    return {k: str(v) if isinstance(v, os.PathLike) else v for k, v in (overrides or {}).items()}


@contextlib.contextmanager
def setting_up(gpu_id: int) -> Iterator[None]:
    """Whatever spaCy raises before the first update becomes one line."""
    import spacy

    with explained("spaCy cannot set up this run"):
        if gpu_id >= 0:
            spacy.require_gpu(gpu_id)
        yield


def initialize(config: Config, gpu_id: int) -> Language:
    from spacy.training.initialize import init_nlp
    from spacy.util import load_config_from_str

    nlp = init_nlp(load_config_from_str(config_text(config)), use_gpu=gpu_id)
    return nlp


@dataclass
class Tally:
    """These fields are part of the saved state."""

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
        self.progress = Tally()
        self.metric = from_text(logger_options(self.config).get("metric", "score"))
        self.out_of_epochs = False  # known only once it has asked for one more batch
        self._used: dict[str, float] | None = None  # kept, because a plateau then changes them
        # Where we have turned averaging on, it covers a torch model too, which thinc leaves out.
        self._averages_torch = "training.optimizer.use_averages" in (added or {})
        self._trained, self._seeds_averages = trained, bool(trained) or self._averages_torch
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
        if not patience or not (results := self.progress.regular_results):
            return False
        return bool(self.progress.step - best_step(results) >= patience)

    @contextlib.contextmanager
    def averaged(self) -> Iterator[None]:
        """Put the averages in place of the weights, if the optimizer keeps any."""
        from thinc.api import xp2torch

        averages = self.optimizer.averages
        raw = []
        try:
            if self._averages_torch and averages:
                for key, weights in self._torch_weights():
                    if key in averages:
                        raw.append((weights, weights.clone()))
                        weights.copy_(xp2torch(averages[key]).reshape(weights.shape))
            with self.nlp.use_params(averages):
                yield
        finally:
            for weights, kept in raw:
                weights.copy_(kept)

    def _torch_weights(self) -> Iterator[tuple[tuple[int, str], Any]]:
        for _, pipe in self.nlp.pipeline:
            for shim, module in torch_modules(pipe):
                for name, weights in module.named_parameters():
                    yield (shim.id, name), weights.data

    def _seed_averages(self) -> None:
        """thinc's averages start from zero, which would shrink weights that are trained already."""
        from thinc.api import torch2xp

        averages = self.optimizer.averages
        self._seeds_averages = False
        if averages is None:
            return
        for name, pipe in self.nlp.pipeline:
            if name in self._trained:
                for node in nodes(pipe):
                    for key in filter(node.has_param, node.param_names):
                        averages.setdefault((node.id, key), node.get_param(key).copy())
        if self._averages_torch:
            for place, weights in self._torch_weights():
                averages.setdefault(place, torch2xp(weights.float().clone()))

    def update(self, has_last_epoch: bool = True) -> list[Example] | None:
        """Make an update, and return its batch. `None` if the epochs are over."""
        from spacy.training.loop import subdivide_batch

        nlp = self.nlp
        training = self.training
        progress = self.progress
        self._began = self._began or time.monotonic() - progress.seconds
        batch = self.batches.next(has_last_epoch)
        self.out_of_epochs = batch is None
        if batch is None:
            return None
        progress.step += 1
        frozen, dropout = training["frozen_components"], training["dropout"]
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
        if self._seeds_averages:
            self._seed_averages()
        for name, pipe in nlp.pipeline:
            is_trained = name not in frozen and getattr(pipe, "is_trainable", False)
            if is_trained and getattr(pipe, "model", None) not in (True, False, None):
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
        with self.averaged(), contextlib.nullcontext() if is_regular else self._untouched():
            score, scores = self._score()
        progress.results.append((score, progress.step))
        self._used = self.used
        losses = progress.losses
        if is_regular:
            progress.losses = {}
        else:
            progress.extra.append(progress.step)
        progress.seconds = time.monotonic() - self._began if self._began else progress.seconds
        where = {"step": progress.step, "epoch": self.batches.place.epoch, "words": progress.words}
        found = {"score": score, "other_scores": scores, "losses": losses, "scheduled": self._used}
        return where | found | {"checkpoints": progress.results, "seconds": int(progress.seconds)}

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
