"""The values of a spaCy config that must change to give it some settings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._config.sections import RATE_SECTION, Section, entry
from ..integrations.spacy.config import CALLBACK_SECTION, COMPONENTS, SIZE_SECTION, find_callback
from .blocks import Settings
from .outlines import Outline

_PLACES = {"rate": RATE_SECTION, "dropout": "training.dropout", "L2": "training.optimizer.L2"}
_RIVALS = {"scale": "learn_rate", "learn_rate": "scale"}  # a component takes only one of the two


def values_for(config: Section, settings: Section, outline: Outline | None) -> Settings:
    """The values, by dotted name, that must change in `config`, which is not interpolated."""
    own = outline.own if outline else {}
    settings = {name: value for name, value in settings.items() if value != own.get(name)}
    values = {place: settings[name] for name, place in _PLACES.items() if name in settings}
    if "steps" in settings:
        # A high peak scores badly until it has decayed, so patience could end the run too early.
        limits = {"training.max_steps": settings["steps"], "training.patience": 0}
        values |= {name: value for name, value in limits.items() if entry(config, name) != value}
    if "batch" in settings and outline:
        values |= _batch_size(config, outline.batch_size, settings["batch"])
    components: dict[str, Settings] = {}
    for name, value in settings.items():
        key, _, component = name.partition(":")
        if component:
            components.setdefault(component, {})[key] = value
    if components:
        values |= _components(config, components)
    return values


def _batch_size(config: Section, size: Any, factor: float) -> Settings:
    if not isinstance(size, Mapping):
        return {SIZE_SECTION: max(round(size * factor), 1)}
    ends = {key: max(round(size[key] * factor), 1) for key in ("start", "stop")}
    if entry(config, SIZE_SECTION) is None:  # spaCy's default
        return {SIZE_SECTION: {**size, **ends}}
    return {f"{SIZE_SECTION}.{key}": value for key, value in ends.items()}


def _components(config: Section, wanted: dict[str, Settings]) -> Settings:
    found = find_callback(config, COMPONENTS)
    if found is None:
        block: Settings = {"@callbacks": COMPONENTS, "components": wanted}
        if other := entry(config, CALLBACK_SECTION):
            block["before_update"] = other
        return {CALLBACK_SECTION: block}
    values = {}
    for name, settings in wanted.items():
        section = f"{found[0]}.components.{name}"
        replaced = {_RIVALS.get(key) for key in settings}
        kept = {k: v for k, v in entry(config, section, {}).items() if k not in replaced}
        values[section] = kept | settings
    return values
