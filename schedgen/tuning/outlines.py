"""What tuning needs to know about a spaCy run before it starts."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from .._config.sections import RATE_SECTION, Section, entry
from .._core.cursor import fitted
from ..configs import build
from ..errors import ScheduleError
from ..integrations.spacy.config import DROPOUT, SIZE_SECTION, component_blocks, find_callback
from ..integrations.spacy.layers import nodes
from ..integrations.spacy.length import SpacyRun
from ..integrations.spacy.pipelines import has_foreign_layers, is_trained, pretrained_encoders
from ..integrations.spacy.training.loop import Loop

DEFAULT_RATE = 0.001  # spaCy's, for a config whose own cannot be read
_DECAY_EPOCHS = 6  # a decay over these came within half a point of early stopping on a parser


@dataclass(frozen=True)
class Outline:
    """Plain JSON values, because a study stores them."""

    steps: int | None  # what "100%" stands for; `None` if the run has no set end
    decay_steps: int | None  # a length to use in place of early stopping, if that ends the run
    eval_frequency: int
    plain_sgd: bool
    mean_rate: float  # the config's own, over `decay_steps` or `steps`
    peak_rate: float
    batch_size: Any  # a number or a schedule's block; `None` if the batcher has no `size`
    trained: list[str]  # the components that are updated
    pretrained: list[str]  # those of them that are pretrained encoders
    own: dict[str, float]  # the config's value for each setting that can be searched
    is_linear: bool = False  # whether all that it trains is a bag of words


def outline_of(loop: Loop) -> Outline:
    nlp = loop.nlp
    config = loop.config
    run = loop.length
    optimizer = loop.optimizer
    training = config["training"]
    steps = run.limit()
    decay_steps = _decay_steps(run, steps)
    trained = [
        name
        for name, pipe in nlp.pipeline
        if getattr(pipe, "is_trainable", False) and is_trained(config, name)
    ]
    layers = {
        node.name for name in trained for node in nodes(nlp.get_pipe(name)) if node.param_names
    }
    mean, peak = _mean_and_peak(config, run, decay_steps or steps)
    return Outline(
        steps=steps,
        decay_steps=decay_steps,
        eval_frequency=training["eval_frequency"],
        plain_sgd=not optimizer.b2,
        mean_rate=mean if mean > 0 else DEFAULT_RATE,
        peak_rate=peak if peak > 0 else DEFAULT_RATE,
        batch_size=entry(config, SIZE_SECTION),
        trained=trained,
        pretrained=[name for name in trained if _is_pretrained(config, name, nlp.get_pipe(name))],
        own=_own_settings(config, trained),
        is_linear=layers == {"sparse_linear"},
    )


def _mean_and_peak(config: Section, run: SpacyRun, steps: int | None) -> tuple[float, float]:
    try:
        rate = fitted(build(entry(config, RATE_SECTION), RATE_SECTION), run)
        rates = rate.values(min(steps or 10_000, 10_000))
    except ScheduleError:  # the user's own optimizer has no `learn_rate`
        return 0.0, 0.0
    return float(rates.mean()), float(rates.max())


def _decay_steps(run: SpacyRun, steps: int | None) -> int | None:
    """A few epochs, but no fewer steps than patience, and ending on an evaluation."""
    patience = run.config["training"]["patience"]
    every = run.config["training"]["eval_frequency"]
    if patience <= 0 or run.max_epochs < 0 or (steps or math.inf) <= 2 * patience:
        return None
    wanted: int = math.ceil(max(run.epochs(_DECAY_EPOCHS), patience) / every) * every
    return wanted if wanted + patience < (steps or math.inf) else None


def _is_pretrained(config: Section, name: str, pipe: Any) -> bool:
    """Whether it is a shared encoder that wraps a torch model which came with weights."""
    wraps = hasattr(pipe, "listening_components") and any(node.shims for node in pipe.model.walk())
    return wraps and (name in pretrained_encoders(config) or has_foreign_layers(config, name))


def _own_settings(config: Section, trained: list[str]) -> dict[str, float]:
    """A value that a schedule sets is left alone, except for spaCy's growing batch size."""
    size = entry(config, SIZE_SECTION)
    own = {
        "dropout": None if find_callback(config, DROPOUT) else config["training"]["dropout"],
        "L2": entry(config, "training.optimizer.L2"),
        "batch": 1 if type(size) is int or entry(size, "@schedules") == "compounding.v1" else None,
    }
    blocks = {name: block for name, _, block in component_blocks(config)}
    if len(trained) > 1:
        for name in trained:
            block = blocks.get(name, {})
            if "learn_rate" not in block:
                own[f"scale:{name}"] = block.get("scale", 1)
    return {name: float(value) for name, value in own.items() if isinstance(value, (int, float))}
