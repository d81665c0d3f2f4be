"""The hyperparameters that a config schedules, and what each one drives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._config.sections import RATE_KEYS, RATE_SECTION, entry, is_block, walk
from ..._core.calls import fitted, needs
from ...configs import build
from ...integrations.spacy._config.layout import DROPOUT, component_blocks, find_callback, scheduled
from ...integrations.spacy._hooks.settings import read_settings
from ...schedule import Schedule
from .runs import Run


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

    def fits(self, run: Run) -> Iterator[tuple[Built, Run]]:
        """It fitted to `run` or, if that lacks a length, to each run that it could be."""
        schedule = build(self.value, self.section, run.built)
        for each in run.possible(needs(schedule), self.section):
            yield Built(fitted(schedule, each.at(self.section))), each


@dataclass(frozen=True)
class ComponentPart(Part):
    """A component's resulting rate, or its `L2` or `dropout`. `value` holds all its settings."""

    name: str
    home: str  # the section of the settings
    key: str | None  # `None` for the rate
    base: Any  # the optimizer's rate

    def fits(self, run: Run) -> Iterator[tuple[Built, Run]]:
        written = read_settings(self.value, self.home)
        follows = self.key is None and "learn_rate" not in written.schedules
        base = build(self.base if follows else 1, RATE_SECTION, run.built)
        for each in run.possible(written.needs | needs(base), self.section):
            length = each.at(self.section)
            own = written.fit(length)
            schedule = own.schedules[self.key] if self.key else own.rate(fitted(base, length))
            yield Built(schedule, own.frozen_steps), each


def read_parts(config: Mapping[str, Any]) -> list[Part]:
    """The schedules. One that is defined aside and referred to counts where it is used."""
    found = dict(scheduled(config))
    used = {name: b for name, b in found.items() if name.startswith(("training.", "pretraining."))}
    homes = tuple(f"{section}." for _, section, _ in component_blocks(config))
    return [
        Part(section, role(config, section), block)
        for section, block in found.items()
        if (section in used or block not in used.values()) and not section.startswith(homes)
    ] + list(_component_parts(config))


def _component_parts(config: Mapping[str, Any]) -> Iterator[ComponentPart]:
    base = _as_spacy_reads(entry(config, RATE_SECTION))
    known = is_block(base) or isinstance(base, (int, float, str, list))
    for name, home, settings in component_blocks(config):
        kind = "rate" if known or entry(settings, "learn_rate") is not None else "positive"
        yield ComponentPart(home, kind, settings, name, home, None, base if known else 1)
        for key in ("L2", "dropout"):
            if entry(settings, key) is not None:
                section = f"{home}.{key}"
                yield ComponentPart(section, role(config, section), settings, name, home, key, None)


def plain_parts(config: Mapping[str, Any]) -> Iterator[Part]:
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


def role(config: Mapping[str, Any], section: str) -> str:
    """What the values drive, such as "rate", "batch" or "dropout". It decides their range."""
    parent, _, key = section.rpartition(".")
    if key in RATE_KEYS:
        return "rate"
    if key in ("beta1", "beta2", "momentum"):
        adam = entry(config, f"{parent}.@optimizers") == "Adam.v1"
        needed = key == "beta1" and adam and entry(config, f"{parent}.beta2") != 0
        return "adam-beta1" if needed else "beta"
    if key == "eps" and entry(config, f"{parent}.@optimizers") in ("Adam.v1", "RAdam.v1"):
        return "adam-eps"
    if key == "dropout" or (key == "schedule" and entry(config, f"{parent}.@callbacks") == DROPOUT):
        return "dropout"
    if key == "batch_size" or (key == "size" and parent.endswith("batcher")):
        return "batch"
    return "positive" if key in ("eps", "L2", "grad_clip", "weight_decay") else "other"
