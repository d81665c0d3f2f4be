"""What the rules work with: a config's schedules, and what is found of them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._config.sections import RATE_SECTION, Section, entry, is_block, walk
from .._core.cursor import fitted, needs
from .._core.needs import Needs
from .._rules.ranges import role_of_key
from .._rules.runs import Run
from ..configs import build
from ..integrations.spacy.config import DROPOUT, component_blocks, find_callback, scheduled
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
    own = [
        Part(section, role(config, section), block)
        for section, block in found.items()
        if (section in used or block not in used.values()) and not section.startswith(homes)
    ]
    return [*own, *_component_parts(config)]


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
    callback = find_callback(config, DROPOUT)
    dropout = callback[0] if callback else None
    for section, values in walk(config):
        if section not in ("training", "training.optimizer", "training.batcher", dropout):
            continue
        for key, value in values.items():
            name = f"{section}.{key}"
            kind = role(config, name)
            if section == dropout and key == "schedule" and not isinstance(value, list):
                if not is_block(value):  # our callback takes it as it is, whatever its type
                    yield Part(name, kind, value)
            elif isinstance(value, (int, float, str)) and kind != "other":
                yield Part(name, kind, _as_spacy_reads(value))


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


def is_expression(source: object) -> bool:
    """A file wins. What is missing but looks like a path is reported as a missing file."""
    if not isinstance(source, str) or os.path.exists(source) or source.endswith(".cfg"):
        return False
    return bool(re.search(r"[(\[]|^[-+.\d\s]+(e[-+]?\d+)?$", source))
