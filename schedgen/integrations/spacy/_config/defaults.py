"""Loading a config with the defaults that spaCy would fill in, without importing spaCy."""

from __future__ import annotations

import difflib
import os
from collections.abc import Mapping
from typing import Any

from ...._config.reading import ConfigSource, load
from ...._config.sections import entry
from ....errors import ScheduleError
from .layout import DEFAULTS, SIZE_SECTION

BLOCK_KEYS = ("optimizer", "batcher", "logger", "before_update")
TRAINING_KEYS = (
    *DEFAULTS,
    *BLOCK_KEYS,
    *("seed", "gpu_allocator", "dropout", "accumulate_gradient", "score_weights"),
    *("frozen_components", "annotating_components", "dev_corpus", "train_corpus", "before_to_disk"),
)

_REFERRED_TO: dict[str, dict[str, Any]] = {
    "paths": dict.fromkeys(("train", "dev", "vectors", "init_tok2vec")),
    "system": {"seed": 0, "gpu_allocator": None},
    "training": {**DEFAULTS, "dropout": 0.1, "accumulate_gradient": 1},
}
_OPTIMIZER = {"@optimizers": "Adam.v1", "learn_rate": 0.001}
_BATCHER = {"@batchers": "spacy.batch_by_words.v1", "discard_oversize": False, "tolerance": 0.2}
_SIZE = {"@schedules": "compounding.v1", "start": 100, "stop": 1000, "compound": 1.001}


def is_for_spacy(config: Mapping[str, Any]) -> bool:
    """Whether this is a spaCy config or a part of one, and not one for a loop of the user's own."""
    if "nlp" in config:
        return True
    training = config.get("training")
    if not isinstance(training, Mapping) or {"model", "optimizer"} & {*config} - {*training}:
        return False
    if not all(difflib.get_close_matches(str(key), TRAINING_KEYS, cutoff=0.85) for key in training):
        return False
    return bool({*BLOCK_KEYS, "max_steps", "eval_frequency"} & set(training))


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
        # A size that the user left out stays out: building the default would import thinc.
        size = {} if entry(config, SIZE_SECTION) is None else {"size": _SIZE}
        filled["batcher"] = _merged(training["batcher"], _BATCHER | size)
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
