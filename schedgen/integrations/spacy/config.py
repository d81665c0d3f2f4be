"""What a spaCy config says, read without importing spaCy."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterator, Mapping
from typing import Any

from ..._config.reading import load
from ..._config.runs import SPACY_LIMITS
from ..._config.sections import ConfigSource, Section, entry, find_blocks, walk
from ...errors import ScheduleError

LOGGER = "schedgen.Logger.v1"
DROPOUT = "schedgen.dropout.v1"
COMPONENTS = "schedgen.components.v1"
CALLBACK_SECTION = "training.before_update"
SIZE_SECTION = "training.batcher.size"
DEFAULTS = {**SPACY_LIMITS, "patience": 1600, "eval_frequency": 200}
OPTIMIZER_KEYS = ("learn_rate", "beta1", "beta2", "eps", "L2", "grad_clip")
COMPONENT_KEYS = ("scale", "learn_rate", "L2", "dropout")  # those that take a schedule


def callbacks(config: Section) -> Iterator[tuple[str, Any]]:
    """The chain of `before_update` callbacks, from the outside in: each section and its block."""
    section = CALLBACK_SECTION
    while isinstance(block := entry(config, section), Mapping):
        yield section, block
        section += ".before_update"


def find_callback(config: Section, name: str) -> tuple[str, Any] | None:
    """The section and block of the callback `name`, wherever it is in the chain."""
    return next(((s, b) for s, b in callbacks(config) if b.get("@callbacks") == name), None)


def component_blocks(config: Section) -> Iterator[tuple[str, str, Any]]:
    """Each component that has settings of its own: its name, its section and the settings."""
    if (found := find_callback(config, COMPONENTS)) is None:
        return
    section, block = found
    if isinstance(components := block.get("components"), Mapping):
        for name, settings in components.items():
            yield name, f"{section}.components.{name}", settings


def find_logger(config: Section) -> tuple[str, dict[str, Any]] | None:
    """The section and block of our logger, which may be inside another."""
    for section, block in walk(config):
        if section.startswith("training.logger") and block.get("@loggers") == LOGGER:
            return section, block
    return None


def logger_options(config: Section) -> Section:
    """The arguments of our logger, if the config has it."""
    found = find_logger(config)
    return found[1] if found else {}


def scheduled(config: Section) -> Iterator[tuple[str, Any]]:
    """Each `@schedules` block, and each list that is played as a schedule, with its section."""
    yield from find_blocks(config)
    sections = [f"training.optimizer.{key}" for key in OPTIMIZER_KEYS]
    if found := find_callback(config, DROPOUT):
        sections.append(f"{found[0]}.schedule")
    for _, section, _ in component_blocks(config):
        sections += [f"{section}.{key}" for key in COMPONENT_KEYS]
    for section in sections:
        if isinstance(value := entry(config, section), list):
            yield section, value


BLOCK_KEYS = ("optimizer", "batcher", "logger", "before_update")
TRAINING_KEYS = (
    *DEFAULTS,
    *BLOCK_KEYS,
    "seed",
    "gpu_allocator",
    "dropout",
    "accumulate_gradient",
    "score_weights",
    "frozen_components",
    "annotating_components",
    "dev_corpus",
    "train_corpus",
    "before_to_disk",
)

_LOOPS = ("training.", "pretraining.", "distillation.")
_REFERRED_TO: dict[str, dict[str, Any]] = {
    "paths": dict.fromkeys(("train", "dev", "vectors", "init_tok2vec")),
    "system": {"seed": 0, "gpu_allocator": None},
    "training": {**DEFAULTS, "dropout": 0.1, "accumulate_gradient": 1},
}
_OPTIMIZER = {"@optimizers": "Adam.v1", "learn_rate": 0.001}
_BATCHER = {"@batchers": "spacy.batch_by_words.v1", "discard_oversize": False, "tolerance": 0.2}
STOCK_SIZE = {"@schedules": "compounding.v1", "start": 100, "stop": 1000, "compound": 1.001}


def is_for_spacy(config: Section) -> bool:
    """Whether this is a spaCy config or a part of one, and not one for a loop of the user's own."""
    if "nlp" in config:
        return True
    training = config.get("training")
    if not isinstance(training, Mapping):
        return False
    has_own_parts = any(key in config and key not in training for key in ("model", "optimizer"))
    if has_own_parts or not all(map(_is_like_spacys_key, training)):
        return False
    if any(key in training for key in BLOCK_KEYS):
        return True
    has_own_schedules = any(not name.startswith(_LOOPS) for name, _ in find_blocks(config))
    return not has_own_schedules and ("max_steps" in training or "eval_frequency" in training)


def _is_like_spacys_key(key: object) -> bool:
    """A slip in typing one does not make it another loop's."""
    return bool(difflib.get_close_matches(str(key), TRAINING_KEYS, cutoff=0.85))


def load_filled(source: ConfigSource, overrides: Mapping[str, Any] | None = None) -> Any:
    """An interpolated config. One for spaCy gets spaCy's optimizer and batcher settings."""
    try:
        config = load(source, overrides)
    except ScheduleError as error:
        config = _load_base_config(source, overrides, error)
    training = config.get("training", {})
    if not is_for_spacy(config) or not isinstance(training, Mapping):
        return config
    filled = {"optimizer": _merged(training.get("optimizer", {}), _OPTIMIZER)}
    if "batcher" in training:
        batcher: dict[str, Any] = dict(_BATCHER)
        # A size that the user left out stays out: building the default would import thinc.
        if entry(config, SIZE_SECTION) is not None:
            batcher["size"] = STOCK_SIZE
        filled["batcher"] = _merged(training["batcher"], batcher)
    return {**config, "training": {**training, **filled}}


def _load_base_config(
    source: ConfigSource, overrides: Mapping[str, Any] | None, error: ScheduleError
) -> Any:
    """A base config may refer to values that `spacy init fill-config` has yet to add."""
    if isinstance(source, Mapping) or os.path.isfile(source):  # a pipe cannot be read again
        try:
            raw = load(source, overrides, interpolate=False).copy()
            if is_for_spacy(raw):
                raw.update({k: {**v, **raw.get(k, {})} for k, v in _REFERRED_TO.items()})
                return load(raw)
        except ScheduleError:
            pass
    raise error


def _merged(block: Any, default: Any) -> Any:
    """spaCy fills in a block that names the default's function, or names none."""
    if not isinstance(block, Mapping) or not isinstance(default, Mapping):
        return block
    if any(str(key).startswith("@") and default.get(key) != block[key] for key in block):
        return block
    return {**default, **{key: _merged(value, default.get(key)) for key, value in block.items()}}


NO_EVALUATIONS = "eval_frequency = 0 makes spaCy divide by zero. Set it to 1 or more."
EMPTY_DEV_SET = (
    "the dev set is empty, so every score is 0 and model-best means nothing. Check paths.dev."
)
