"""Making a model that has settings for its components keep them when it is trained further.

Outside its loop, spaCy builds nothing of `[training]` but the optimizer. Only a block of ours in
there can bring the settings along, and without schedgen it is an error.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..._config.sections import RATE_SECTION, entry
from .internals import forget_optimizer

if TYPE_CHECKING:
    from spacy.language import Language

_TO_THE_RATE = re.compile(r"\$\{training[.:]optimizer[.:]learn_rate(?=[.:}])")


def wrap_rate(nlp: Language) -> None:
    """Put a block of ours with the same values around the rate in the pipeline's config."""
    config = nlp.config
    rate = entry(config.interpolate(), RATE_SECTION)
    if rate is None:
        return
    training = config["training"]
    if not isinstance(training["optimizer"], Mapping):  # a reference
        training["optimizer"] = config.interpolate()["training"]["optimizer"]
    optimizer = training["optimizer"]
    if isinstance(rate, (Mapping, list)) and isinstance(optimizer["learn_rate"], str):
        optimizer["learn_rate"] = rate
    if isinstance(rate, Mapping) and str(rate.get("@schedules")).startswith("schedgen."):
        return
    block: dict[str, Any]
    if isinstance(rate, (Mapping, list)):
        block = {"@schedules": "schedgen.skip.v1", "steps": 0}
        key = "schedule"
    else:
        block = {"@schedules": "schedgen.constant.v1"}
        key = "value"
    for name, section in config.items():
        if name != "components":  # spaCy makes that anew from each component's own
            _redirect(section, key)
    for name in nlp.component_names:
        _redirect(nlp.get_pipe_config(name), key)
    optimizer["learn_rate"] = block | {key: optimizer["learn_rate"]}
    forget_optimizer(nlp)


def _redirect(section: Any, key: str) -> None:
    """Make each reference to the rate, or into it, follow it to `key` in its new block."""
    for name, value in list(section.items() if isinstance(section, dict) else enumerate(section)):
        if isinstance(value, str):
            section[name] = _TO_THE_RATE.sub(rf"\g<0>.{key}", value)
        elif isinstance(value, (dict, list)):
            _redirect(value, key)
