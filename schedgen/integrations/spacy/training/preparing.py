"""Reading a spaCy config, and initializing its pipeline."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ...._config.reading import config_text, load
from ...._config.sections import ConfigSource, Section
from ....errors import ScheduleError, explained, need

if TYPE_CHECKING:
    from confection import Config
    from spacy.language import Language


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

    return init_nlp(load_config_from_str(config_text(config)), use_gpu=gpu_id)
