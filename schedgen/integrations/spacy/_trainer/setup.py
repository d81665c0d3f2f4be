"""From a config to an initialized pipeline, as `spacy train` makes it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

from ...._config.files import PathLike
from ...._config.reading import ConfigSource, load
from ...._config.user_code import import_code
from ....errors import ScheduleError, explained, need


def read_spacy_config(source: ConfigSource, overrides: Mapping[str, Any] | None) -> Any:
    """A whole config with its overrides, not interpolated."""
    need("spacy", "spacy")
    config = load(source, plain_overrides(overrides), interpolate=False)
    if not {"nlp", "training"} <= set(config):
        problem = "is not a whole spaCy config: it needs [nlp] and [training]."
        raise ScheduleError(problem, file=None if isinstance(source, Mapping) else source)
    return config


def plain_overrides(overrides: Mapping[str, Any] | None) -> dict[str, Any]:
    return {k: str(v) if isinstance(v, os.PathLike) else v for k, v in (overrides or {}).items()}


@contextlib.contextmanager
def setting_up(code: PathLike | None, gpu_id: int) -> Iterator[None]:
    """Whatever spaCy raises before the first update becomes one line."""
    import spacy

    import_code(code)
    with explained("spaCy cannot set up this run"):
        if gpu_id >= 0:
            spacy.require_gpu(gpu_id)
        yield


def initialize(config: Any, gpu_id: int) -> Any:
    from spacy.training.initialize import init_nlp
    from spacy.util import load_config_from_str

    text = config.to_str(interpolate=False)
    return init_nlp(load_config_from_str(text), use_gpu=gpu_id)
