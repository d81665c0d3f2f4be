"""The run that a config describes: its length, its patience and its evaluations."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from .._config.runs import ConfigRun, read_limit
from .._config.sections import Section, entry
from .._core import arguments
from .._rules.runs import Run
from ..errors import ScheduleError, brief
from ..integrations.spacy.config import DEFAULTS, NO_EVALUATIONS, is_for_spacy
from ..integrations.spacy.length import counted_run


def read_run(config: Section, steps_per_epoch: int | None = None, count: bool = False) -> Run:
    """The run of a config from `load_filled`. With `count`, spaCy counts its epochs."""
    if steps_per_epoch is not None:
        steps_per_epoch = arguments.whole("steps_per_epoch", steps_per_epoch, least=1)
        if count:
            raise ScheduleError("got both --count and --steps-per-epoch. Choose one.")
    length = counted_run(config) if count else ConfigRun(config, steps_per_epoch)
    if not is_for_spacy(config):
        return Run(length)
    run = spacy_run(config, length)
    if length.is_described:
        return run
    return replace(run.changed({"max_steps": DEFAULTS["max_steps"]}), is_assumed=True)


_SPACYS_OWN = ("nlp", "training.batcher", "training.before_update", "training.eval_frequency")


def spacy_run(config: Section, length: ConfigRun) -> Run:
    # Any loop may have a limit and an optimizer, so those alone do not suggest spaCy's patience.
    stops_early = any(entry(config, name) is not None for name in _SPACYS_OWN)
    patience = _setting(config, "patience", DEFAULTS["patience"] if stops_early else 0)
    every = _setting(config, "eval_frequency", DEFAULTS["eval_frequency"])
    return Run(length, True, patience, abs(every) or 1)


def _setting(config: Section, key: str, default: int) -> int:
    """One that cannot be read counts as switched off, and `rejected_limits` reports it."""
    with contextlib.suppress(ScheduleError):
        return read_limit(key, entry(config, f"training.{key}", default))
    return 0


def rejected_limits(config: Section) -> Iterator[str]:
    for key, default in DEFAULTS.items():
        value = entry(config, f"training.{key}", default)
        if key == "eval_frequency" and type(value) is int and not value:
            yield NO_EVALUATIONS
        elif type(value) is not int:
            yield (
                f"{key}={brief(value)} is not a whole number that spaCy takes. Write plain digits, "
                "with no point, comma, underscore or comment."
            )
