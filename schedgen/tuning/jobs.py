"""What tuning needs to know about a spaCy run before it starts."""

from __future__ import annotations

import gc
import hashlib
import itertools
import json
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .._config.editing import with_values
from .._config.files import PathLike, check_output, import_code, read_text
from .._config.reading import RATE_SECTION, Section, entry, parse_text, read_config
from .._core.arguments import refuse
from .._core.cursor import fitted
from .._core.state import State
from ..configs import build
from ..errors import ScheduleError, explained
from ..integrations.spacy.config import (
    CALLBACK_SECTION,
    COMPONENTS,
    DROPOUT,
    SIZE_SECTION,
    component_blocks,
    find_callback,
    has_foreign_layers,
    is_trained,
    pretrained_encoders,
)
from ..integrations.spacy.layers import nodes
from ..integrations.spacy.length import SpacyRun
from ..integrations.spacy.training.digests import files_digest
from ..integrations.spacy.training.identity import config_digest, corpora_digests, path_values
from ..integrations.spacy.training.loop import (
    Loop,
    initialize,
    plain_overrides,
    read_spacy_config,
    setting_up,
)
from ..recipes import inverse_sqrt

Settings = dict[str, Any]

DEFAULT_RATE = 0.001  # spaCy's, for a config whose own cannot be read
WARMUP = 0.1  # of the run. Scores were flat from 3% to 25%
ENDLESS_WARMUP = 200  # steps, for a run with no end: spaCy's first evaluation after step 0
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
    try:
        rate = fitted(build(entry(config, RATE_SECTION), RATE_SECTION), run)
        rates = rate.values(min(decay_steps or steps or 10_000, 10_000))
        mean, peak = float(rates.mean()), float(rates.max())
    except ScheduleError:  # the user's own optimizer has no `learn_rate`
        mean = peak = 0.0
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


def _decay_steps(run: SpacyRun, steps: int | None) -> int | None:
    """A few epochs, but no fewer steps than patience, and ending on an evaluation."""
    patience, every = (run.config["training"][key] for key in ("patience", "eval_frequency"))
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


_PLACES = {"rate": RATE_SECTION, "dropout": "training.dropout", "L2": "training.optimizer.L2"}
_RIVALS = {"scale": "learn_rate", "learn_rate": "scale"}  # a component takes only one of the two


def rate_block(
    peak: float, total_steps: int | str | None, shape: str = "warmup_linear", warmup: float = WARMUP
) -> Settings:
    """The block of a warmup and a decay. `warmup` is a fraction of the run."""
    if total_steps is None:  # a run with no end has nothing to decay towards
        return inverse_sqrt(peak, ENDLESS_WARMUP).to_config()
    return {
        "@schedules": f"schedgen.{shape}.v1",
        "peak": peak,
        "warmup_steps": f"{warmup:.0%}",
        **({"decay_steps": "30%"} if shape == "wsd" else {}),
        "total_steps": total_steps,
    }


def values_for(config: Section, settings: Section, outline: Outline | None) -> Settings:
    """The values, by dotted name, that must change in `config`, which is not interpolated."""
    own = outline.own if outline else {}
    settings = {name: value for name, value in settings.items() if value != own.get(name)}
    values = {place: settings[name] for name, place in _PLACES.items() if name in settings}
    if "steps" in settings:
        # A high peak scores badly until it has decayed, so patience could end the run too early.
        limits = {"training.max_steps": settings["steps"], "training.patience": 0}
        values |= {name: value for name, value in limits.items() if entry(config, name) != value}
    if "batch" in settings and outline:
        values |= _batch_size(config, outline.batch_size, settings["batch"])
    components: dict[str, Settings] = {}
    for name, value in settings.items():
        key, _, component = name.partition(":")
        if component:
            components.setdefault(component, {})[key] = value
    return values | (_components(config, components) if components else {})


def _batch_size(config: Section, size: Any, factor: float) -> Settings:
    if not isinstance(size, Mapping):
        return {SIZE_SECTION: max(round(size * factor), 1)}
    ends = {key: max(round(size[key] * factor), 1) for key in ("start", "stop")}
    if entry(config, SIZE_SECTION) is None:  # spaCy's default
        return {SIZE_SECTION: {**size, **ends}}
    return {f"{SIZE_SECTION}.{key}": value for key, value in ends.items()}


def _components(config: Section, wanted: dict[str, Settings]) -> Settings:
    found = find_callback(config, COMPONENTS)
    if found is None:
        block = {"@callbacks": COMPONENTS, "components": wanted}
        other = entry(config, CALLBACK_SECTION)
        return {CALLBACK_SECTION: block | ({"before_update": other} if other else {})}
    values = {}
    for name, settings in wanted.items():
        section = f"{found[0]}.components.{name}"
        replaced = {_RIVALS.get(key) for key in settings}
        kept = {k: v for k, v in entry(config, section, {}).items() if k not in replaced}
        values[section] = kept | settings
    return values


def losses(loop: Loop, rates: Iterator[float] | None = None) -> Iterator[float]:
    """Each update's loss, without end. `rates` replaces the optimizer's rate.

    It is per word, because spaCy's losses are sums over batches of changing size.
    """
    loop.batches.open()
    if rates is not None:
        loop.optimizer.schedules["learn_rate"], loop.optimizer.learn_rate = rates, next(rates)
    # What a shared encoder reports as its loss is the size of its gradient.
    encoders = {name for name, pipe in loop.nlp.pipeline if hasattr(pipe, "listening_components")}
    with explained("training failed"):
        try:
            while batch := loop.update(has_last_epoch=False):
                reported = loop.progress.losses
                loop.progress.losses = {}
                own = [loss for name, loss in reported.items() if name not in encoders]
                if not own:
                    raise ScheduleError("no component reports a loss. Are they all frozen?")
                yield float(sum(own)) / max(sum(len(example) for example in batch), 1)
        except (ValueError, ArithmeticError) as error:
            if isinstance(error, ScheduleError) or loop.progress.step < 10:
                raise
            yield from itertools.repeat(math.nan)  # some raise when their weights overflow


@dataclass(frozen=True)
class Job:
    """The file is read once, as `text`."""

    text: str  # verbatim
    overrides: Settings
    code: str | None
    gpu_id: int

    @classmethod
    def read(
        cls, path: PathLike, overrides: Section | None, code: PathLike | None, gpu_id: int
    ) -> Job:
        if not isinstance(path, (str, os.PathLike)):
            raise refuse("config", path, "is not the path of a config file.")
        read_spacy_config(path, overrides)  # for its errors
        text = read_config(path, verbatim=True)
        return cls(text, plain_overrides(overrides), None if code is None else str(code), gpu_id)

    def identity(self) -> State:
        """That of its runs, and its code. Where their files are is no part of it."""
        config = parse_text(self.text, self.overrides)
        code = self.code and read_text(self.code).splitlines()
        inputs = {}
        for name, value in path_values(config).items():
            if value is None or name.startswith(("paths.", "training.logger.")):
                continue
            if not os.path.exists(value):  # such as a package's name
                inputs[name] = value
            elif not name.startswith("corpora."):
                inputs[name] = files_digest({"path": value})
        return {
            "config": config_digest(config),
            "code": code and hashlib.sha256(json.dumps(code).encode()).hexdigest(),
            "data": corpora_digests(config),
            "inputs": inputs,
        }

    def values_for(self, settings: Section, outline: Outline | None = None) -> Settings:
        """The config values, by dotted name, that must change to give `settings`."""
        return values_for(parse_text(self.text, self.overrides), settings, outline)

    def text_with(self, values: Section) -> str:
        return with_values(self.text, values)

    @property
    def trained_overrides(self) -> Settings:
        """Those that a trial's score depends on. Paths and the logger belong to one machine."""
        local = ("paths.", "training.logger.")
        return {k: v for k, v in self.overrides.items() if not f"{k}.".startswith(local)}

    def text_as_trained(self, values: Section) -> str:
        """The config of a trial with `values`, the user's overrides included."""
        job = self.changed(values)
        return job.text_with(job.trained_overrides)

    def changed(self, values: Section) -> Job:
        """The job with `values`, which take precedence over the user's overrides."""
        replaced = tuple(f"{name}." for name in values)
        kept = {k: v for k, v in self.overrides.items() if not f"{k}.".startswith(replaced)}
        return replace(self, text=self.text_with(values), overrides=kept)

    def reseeded(self, more: int) -> Job:
        """The job with `more` added to its seed."""
        seed = entry(parse_text(self.text, self.overrides).interpolate(), "training.seed")
        return self.changed({"training.seed": seed + more}) if more and seed is not None else self

    def start(self) -> Loop:
        while gc.collect():  # a pipeline is full of cycles, and the last one may fill the GPU
            pass
        import_code(self.code)
        with setting_up(self.gpu_id):
            return Loop(initialize(parse_text(self.text, self.overrides), self.gpu_id))

    def check_target(self, config: PathLike, output: PathLike) -> Path:
        """Find out before any training whether the result could be written."""
        target = check_output(output, force=True)
        if target.exists() and target.samefile(config):
            raise ScheduleError(
                "is the input, which is never changed. Name another file.", file=output
            )
        self.text_with(self.values_for({"rate": rate_block(1, "100%")}))
        return target
