"""The run that a config describes, and the part that each of its schedules plays."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from .._core.arguments import MAX_STEP, from_text
from ..configs import RATE_KEYS
from ..errors import brief
from ..integrations.spacy.layout import (
    DEFAULTS,
    DROPOUT_SECTION,
    has_dropout_callback,
    max_steps_for,
    scheduled,
    updates_of,
)

_SPACY_KEYS = {*DEFAULTS, "optimizer", "batcher", "logger", "before_update"}


@dataclass(frozen=True)
class Run:
    """spaCy's limits, with its defaults filled in. A config of another kind has none."""

    spacy: bool = False
    max_steps: int = 0
    max_epochs: int = 0
    patience: int = 0
    eval_frequency: int = 1
    steps_per_epoch: int | None = None
    problems: list[str] = field(default_factory=list)

    @property
    def updates(self) -> int | None:
        """The most updates that it makes."""
        limits = [by_steps] if (by_steps := updates_of(self.max_steps)) else []
        if self.max_epochs > 0 and self.steps_per_epoch:
            limits.append(self.max_epochs * self.steps_per_epoch)
        return min(*limits, MAX_STEP) if limits else None

    def lasting(self, updates: int) -> Run:
        return replace(self, max_steps=max_steps_for(updates), max_epochs=0)

    @property
    def epochs_may_end_it(self) -> bool:
        unknown = self.max_epochs > 0 and not self.steps_per_epoch
        return unknown and (not self.max_steps or self.max_epochs <= self.max_steps)

    @property
    def endless(self) -> bool:
        return self.spacy and not (self.max_steps or self.max_epochs > 0 or self.patience)


def read_run(config: Mapping[str, Any], steps_per_epoch: int | None = None) -> Run:
    training = config.get("training")
    training = training if isinstance(training, Mapping) else {}
    if "nlp" not in config and not _SPACY_KEYS & set(training):
        return Run()
    limits, problems = {}, []
    for key, default in DEFAULTS.items():
        value = training.get(key, default)
        if type(value) is not int or (key == "eval_frequency" and value < 1):
            problems.append(
                f"{key}={brief(value)} is not a whole number that spaCy takes. Write plain digits, "
                "with no point, comma, underscore or comment."
            )
            meant = from_text(value) if isinstance(value, str) else value
            usable = type(meant) in (int, float) and 1 <= meant <= MAX_STEP
            value = int(meant) if usable else default
        limits[key] = value
    return Run(True, **limits, steps_per_epoch=steps_per_epoch, problems=problems)


def blocks(config: Mapping[str, Any]) -> dict[str, Any]:
    """The schedules by section. One defined aside and referred to counts where it is used."""
    found = dict(scheduled(config))
    used = {name: b for name, b in found.items() if name.startswith(("training.", "pretraining."))}
    return {name: b for name, b in found.items() if name in used or b not in used.values()}


def role(config: Mapping[str, Any], section: str) -> str:
    """What the values drive: "rate", "beta", "dropout", "batch", "positive" or "other"."""
    parent, _, key = section.rpartition(".")
    if key in RATE_KEYS:
        return "rate"
    if key in ("beta1", "beta2", "momentum"):
        return "beta"
    if key == "dropout" or (section == DROPOUT_SECTION and has_dropout_callback(config)):
        return "dropout"
    if key == "batch_size" or (key == "size" and parent.endswith("batcher")):
        return "batch"
    return "positive" if key in ("eps", "L2", "grad_clip", "weight_decay") else "other"
