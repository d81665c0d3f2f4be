"""What the rules work with: a config's schedules and their run, and what is found of them."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .._config.reading import RATE_SECTION, Section, entry, is_block, walk
from .._config.runs import ConfigRun, read_limit
from .._core import arguments
from .._core.cursor import fitted, needs
from .._core.needs import Needs
from .._rules.ranges import role_of_key
from .._rules.runs import Run
from ..configs import build
from ..errors import ScheduleError, brief
from ..integrations.spacy.config import (
    DEFAULTS,
    DROPOUT,
    NO_EVALUATIONS,
    component_blocks,
    find_callback,
    is_for_spacy,
    scheduled,
)
from ..integrations.spacy.length import counted_run
from ..integrations.spacy.settings import ComponentSettings, read_settings
from ..schedule import Schedule


@dataclass(frozen=True)
class Finding:
    """One thing to look at.

    Args:
        file: The config's path, if it came from a file.
        section: The dotted name of the place in the config.
        rule: The rule's name, as `ignore` takes it.
        severity: "error", "warning" or "note".
        message: What is wrong, with the numbers, and how to fix it.
    """

    file: str
    section: str
    rule: str
    severity: str
    message: str


class Expression(NamedTuple):
    """A whole block, as `schedgen config` takes it."""

    text: str


Fix = dict[str, Any]
"""New values by dotted name."""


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


class Built(NamedTuple):
    schedule: Schedule
    thaw: int = 0  # a component is frozen before this step


@dataclass(frozen=True)
class Part:
    """One hyperparameter: a block, a list or a number."""

    section: str
    role: str
    value: Any

    @property
    def is_schedule(self) -> bool:
        return isinstance(self.value, (Mapping, list, Schedule))

    def needs(self, run: Run) -> Needs:
        return needs(self.as_written(run))

    def as_written(self, run: Run) -> Schedule:
        return build(self.value, self.section, run.built)

    def fit(self, run: Run) -> Built:
        return Built(fitted(self.as_written(run), run.at(self.section)))


@dataclass(frozen=True)
class ComponentPart(Part):
    """A component's resulting rate, or its `L2` or `dropout`. `value` holds all its settings."""

    name: str
    home: str  # the section of the settings
    key: str | None  # `None` for the rate
    base: Any  # the optimizer's rate

    def needs(self, run: Run) -> Needs:
        return read_settings(self.value, self.home).needs | needs(self._base(run))

    def as_written(self, run: Run) -> Schedule:
        return self._of(read_settings(self.value, self.home), self._base(run))

    def fit(self, run: Run) -> Built:
        length = run.at(self.section)
        own = read_settings(self.value, self.home).fit(length)
        return Built(self._of(own, fitted(self._base(run), length)), own.frozen_steps)

    def _base(self, run: Run) -> Schedule:
        follows = self.key is None and entry(self.value, "learn_rate") is None
        return build(self.base if follows else 1, RATE_SECTION, run.built)

    def _of(self, settings: ComponentSettings, base: Schedule) -> Schedule:
        return settings.schedules[self.key] if self.key else settings.rate(base)


def read_parts(config: Section) -> list[Part]:
    """The schedules. One that is defined aside and referred to counts where it is used."""
    found = dict(scheduled(config))
    used = {name: b for name, b in found.items() if name.startswith(("training.", "pretraining."))}
    homes = tuple(f"{section}." for _, section, _ in component_blocks(config))
    return [
        Part(section, role(config, section), block)
        for section, block in found.items()
        if (section in used or block not in used.values()) and not section.startswith(homes)
    ] + list(_component_parts(config))


def _component_parts(config: Section) -> Iterator[ComponentPart]:
    base = _as_spacy_reads(entry(config, RATE_SECTION))
    known = is_block(base) or isinstance(base, (int, float, str, list))
    for name, home, settings in component_blocks(config):
        kind = "rate" if known or entry(settings, "learn_rate") is not None else "positive"
        yield ComponentPart(home, kind, settings, name, home, None, base if known else 1)
        for key in ("L2", "dropout"):
            if entry(settings, key) is not None:
                section = f"{home}.{key}"
                yield ComponentPart(section, role(config, section), settings, name, home, key, None)


def plain_parts(config: Section) -> Iterator[Part]:
    """Plain values where a schedule could stand: they have the same limits."""
    dropout, _ = find_callback(config, DROPOUT) or (None, None)
    for section, values in walk(config):
        if section in ("training", "training.optimizer", "training.batcher", dropout):
            for key, value in values.items():
                played = section == dropout and key == "schedule" and not isinstance(value, list)
                value = value if played else _as_spacy_reads(value)
                part = Part(f"{section}.{key}", role(config, f"{section}.{key}"), value)
                plain = isinstance(value, (int, float, str)) and part.role != "other"
                if plain or (played and not is_block(value)):
                    yield part


def _as_spacy_reads(value: Any) -> Any:
    """Where spaCy accepts `true` or `false` for a number, it means 1 or 0."""
    return int(value) if isinstance(value, bool) else value


def role(config: Section, section: str) -> str:
    """What the values drive, such as "rate", "batch" or "dropout". It decides their range."""
    parent, _, key = section.rpartition(".")
    optimizer = entry(config, f"{parent}.@optimizers")
    if key == "beta1" and optimizer == "Adam.v1" and entry(config, f"{parent}.beta2") != 0:
        return "adam-beta1"
    if key == "eps" and optimizer in ("Adam.v1", "RAdam.v1"):
        return "adam-eps"
    if key == "schedule" and entry(config, f"{parent}.@callbacks") == DROPOUT:
        return "dropout"
    if key == "size" and parent.endswith("batcher"):
        return "batch"
    return role_of_key(key)


def blocks_in(part: Part) -> list[tuple[str, Any]]:
    if not isinstance(part.value, Mapping):
        return []
    found = walk(part.value, part.section)
    return [(section, block) for section, block in found if is_block(block)]


def in_training(limits: Mapping[str, int]) -> Fix:
    return {f"training.{key}": value for key, value in limits.items()}


def usual_rate(peak: float, run: Run) -> Expression:
    if run.has_end:
        return Expression(f'warmup_linear({peak:.3g}, "10%", "100%")')
    return Expression(f"warmup({peak:.3g}, 250)")


def is_expression(source: object) -> bool:
    """A file wins. What is missing but looks like a path is reported as a missing file."""
    if not isinstance(source, str) or os.path.exists(source) or source.endswith(".cfg"):
        return False
    return bool(re.search(r"[(\[]|^[-+.\d\s]+(e[-+]?\d+)?$", source))
