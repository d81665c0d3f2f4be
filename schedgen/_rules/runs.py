"""The run that a schedule is judged against."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from .._config.runs import ConfigRun, max_steps_for, updates_of
from .._core.arguments import MAX_STEP
from .._core.needs import Needs
from .._core.run_lengths import RunLength


@dataclass(frozen=True)
class Run:
    """A run's limits. Only a spaCy config has defaults for them."""

    length: ConfigRun
    spacy: bool = False  # whether the config looks like spaCy's, or like a part of one
    patience: int = 0
    eval_frequency: int = 1
    is_ours: bool = False  # whether `schedgen train` runs it, and not `spacy train`
    steps: int | None = None  # the length of a run that is not spaCy's, if the caller gave it
    is_assumed: bool = False  # its config states no limit, so no percentage refers to this one
    built: dict[object, Any] = field(default_factory=dict)  # for `build`; shared with its variants

    @property
    def max_epochs(self) -> int:
        return self.length.max_epochs

    @property
    def knows_epochs(self) -> bool:
        return self.length.knows_epochs

    @property
    def epochs_may_end_it(self) -> bool:
        """Whether it may stop before `updates`, at the end of epochs of unknown length."""
        return self.length.epochs_may_end_it and not self.knows_epochs

    @property
    def updates(self) -> int | None:
        """The most updates that it is known to make."""
        if self.epochs_may_end_it:
            found = updates_of(self.length.max_steps)
        else:
            found = self.steps or self.length.updates()
        return found and min(found, MAX_STEP)

    @property
    def has_end(self) -> bool:
        return self.updates is not None or self.max_epochs > 0

    @property
    def endless(self) -> bool:
        return self.spacy and not self.has_end and not self.patience

    @property
    def is_unknown(self) -> bool:
        """Whether only the caller can say how long it is."""
        return self.is_assumed or not (self.spacy or self.has_end)

    def at(self, section: str) -> RunLength:
        """What "100%" and "1 epoch" refer to in `section`."""
        if self.spacy or (self.has_end and not self.steps):
            return self.length.at(section)
        return RunLength(self.steps, self.length.steps_per_epoch)

    def of_section(self, section: str) -> Run:
        """`[pretraining]` and `[distillation]` are runs of their own, with their own limits."""
        own = self.length.of_section(section)
        return self if own is self.length else Run(own)

    def lasting(self, updates: int) -> Run:
        changed = self.changed({"max_steps": max_steps_for(updates), "max_epochs": 0})
        return changed if self.spacy else replace(changed, steps=updates)

    def changed(self, limits: Mapping[str, int]) -> Run:
        """The same run with other values under `[training]`."""
        length = copy.copy(self.length)  # it keeps the epochs that were counted
        if "max_steps" in limits:
            length.max_steps = limits["max_steps"]
        if "max_epochs" in limits:
            length.max_epochs = limits["max_epochs"]
        patience = limits.get("patience", self.patience)
        is_assumed = self.is_assumed and "max_steps" not in limits
        return replace(self, length=length, patience=patience, is_assumed=is_assumed)

    def with_epochs_of(self, steps: float) -> Run:
        length = copy.copy(self.length)
        length.steps_per_epoch = steps
        return replace(self, length=length)

    def lacks_epochs(self, wanted: Needs, section: str) -> bool:
        return self.length.lacks_epochs(wanted, section)

    def lacks_total(self, wanted: Needs) -> bool:
        """In a spaCy config that is an error, which fitting reports."""
        return wanted.total and self.is_unknown
