"""From a config to an initialized pipeline, as `spacy train` makes it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ...._config.reading import ConfigSource, Section, config_text, load, parse_text
from ....errors import ScheduleError, explained, need
from ..connection import restore_logger
from .snapshot import Snapshot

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

    nlp = init_nlp(load_config_from_str(config_text(config)), use_gpu=gpu_id)
    restore_logger(nlp)  # our loop reports the score itself
    return nlp


def stored_config(saved: Snapshot, overrides: Section | None = None) -> Config:
    """A run's config. Paths among the overrides are from here, and not from where it began."""
    given = plain_overrides(overrides)
    for name, value in given.items():
        is_path = name.startswith("paths.") and isinstance(value, str) and os.path.exists(value)
        if is_path and saved.options.directory not in (None, os.getcwd()):
            given[name] = os.path.abspath(value)
    config: Config = load(parse_text(saved.config), given, interpolate=False)
    return config


@contextlib.contextmanager
def working_in(directory: str | None) -> Iterator[None]:
    """A stored config's paths are relative to the folder that its run began in."""
    here = os.getcwd()
    if directory and os.path.isdir(directory):
        os.chdir(directory)
    try:
        yield
    finally:
        os.chdir(here)
