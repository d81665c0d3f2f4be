"""From a config to an initialized pipeline, as `spacy train` makes it."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from ...._config.files import PathLike, import_code
from ...._config.overrides import command_line
from ...._config.reading import ConfigSource, config_text, load, parse_text, put
from ....errors import ScheduleError, explained, need
from .snapshot import Saved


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


def initialize(config: Any, gpu_id: int, added: Mapping[str, Any] | None = None) -> Any:
    """`added` are values by dotted name, which take the place of the config's own."""
    from spacy.training.initialize import init_nlp
    from spacy.util import load_config_from_str

    changed = config.copy()
    for name, value in (added or {}).items():
        put(changed, name, value)
    return init_nlp(load_config_from_str(config_text(changed)), use_gpu=gpu_id)


def stored_config(saved: Saved, overrides: Mapping[str, Any] | None = None) -> Any:
    """A run's config. Paths among the overrides are from here, and not from where it began."""
    given = plain_overrides(overrides)
    for name, value in given.items():
        is_path = name.startswith("paths.") and isinstance(value, str) and os.path.exists(value)
        if is_path and saved.options.directory not in (None, os.getcwd()):
            given[name] = os.path.abspath(value)
    return load(parse_text(saved.config), given, interpolate=False)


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


@contextlib.contextmanager
def needing_code(saved: Saved | None, code: PathLike | None) -> Iterator[None]:
    """Say that a run had `--code`. What only its folder names is never run."""
    if code is not None or saved is None or saved.options.code is None:
        yield
        return
    advice = f"The run began with {command_line(['--code', saved.options.code])}: pass that again."
    try:
        yield
    except ScheduleError as error:
        raise ScheduleError(f"{error} {advice}") from error.__cause__
    warnings.warn(f"going on without --code. {advice}", stacklevel=2)
