"""Where each setting that tuning can change goes in a spaCy config.

Settings are a dict with any of these keys:

    rate             the optimizer's rate: a number or a schedule's block
    steps            the run's length, without early stopping
    dropout, L2      numbers
    batch            a factor on the batch size
    KEY:COMPONENT    a component's own value, such as "scale:transformer"
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._config.sections import RATE_SECTION, entry
from ...integrations.spacy._config.layout import (
    CALLBACK_SECTION,
    COMPONENTS,
    SIZE_SECTION,
    find_callback,
)
from ...recipes import inverse_sqrt
from .. import _policy as policy
from .outlines import Outline

Settings = dict[str, Any]

_PLACES = {"rate": RATE_SECTION, "dropout": "training.dropout", "L2": "training.optimizer.L2"}
_RIVALS = {"scale": "learn_rate", "learn_rate": "scale"}  # a component takes only one of the two


def rate_block(
    peak: float,
    total_steps: int | str | None,
    shape: str = "warmup_linear",
    warmup: float = policy.WARMUP,
) -> dict[str, Any]:
    """The block of a warmup and a decay. `warmup` is a fraction of the run."""
    if total_steps is None:  # a run with no end has nothing to decay towards
        return inverse_sqrt(peak, policy.ENDLESS_WARMUP).to_config()
    return {
        "@schedules": f"schedgen.{shape}.v1",
        "peak": peak,
        "warmup_steps": f"{warmup:.0%}",
        **({"decay_steps": policy.WSD_DECAY} if shape == "wsd" else {}),
        "total_steps": total_steps,
    }


def values_for(
    config: Mapping[str, Any], settings: Mapping[str, Any], outline: Outline | None
) -> dict[str, Any]:
    """The values, by dotted name, that must change in `config`, which is not interpolated."""
    own = outline.own if outline else {}
    settings = {name: value for name, value in settings.items() if value != own.get(name)}
    values = {place: settings[name] for name, place in _PLACES.items() if name in settings}
    if "steps" in settings:
        # A high peak scores badly until it has decayed, so patience could end the run too early.
        limits = {"training.max_steps": settings["steps"], "training.patience": 0}
        if outline and settings["steps"] % outline.eval_frequency:  # or the end is not evaluated
            limits["training.eval_frequency"] = settings["steps"]
        values |= {name: value for name, value in limits.items() if entry(config, name) != value}
    if "batch" in settings and outline:
        values |= _batch_size(config, outline.batch_size, settings["batch"])
    components: dict[str, dict[str, Any]] = {}
    for name, value in settings.items():
        key, _, component = name.partition(":")
        if component:
            components.setdefault(component, {})[key] = value
    return values | (_components(config, components) if components else {})


def _batch_size(config: Mapping[str, Any], size: Any, factor: float) -> dict[str, Any]:
    if not isinstance(size, Mapping):
        return {SIZE_SECTION: max(round(size * factor), 1)}
    ends = {key: max(round(size[key] * factor), 1) for key in ("start", "stop")}
    if entry(config, SIZE_SECTION) is None:  # spaCy's default
        return {SIZE_SECTION: {**size, **ends}}
    return {f"{SIZE_SECTION}.{key}": value for key, value in ends.items()}


def _components(config: Mapping[str, Any], wanted: dict[str, dict[str, Any]]) -> dict[str, Any]:
    found = find_callback(config, COMPONENTS)
    if found is None:
        block = {"@callbacks": COMPONENTS, "components": wanted}
        other = entry(config, CALLBACK_SECTION)
        return {CALLBACK_SECTION: block | ({"before_update": other} if other else {})}
    values = {}
    for name, settings in wanted.items():
        section = f"{found[0]}.components.{name}"
        replaced = {_RIVALS.get(key) for key in settings}
        kept = {k: v for k, v in entry(config, section, {}).items() if k not in replaced}
        values[section] = kept | settings
    return values
