"""What is known of the run that a schedule is for, and what is assumed where it is not."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ..._config.sections import entry
from ..._core import arguments
from ..._core.arguments import MAX_STEP
from ..._core.lengths import Needs, RunLength
from ...errors import ScheduleError, brief
from ...integrations.spacy._config.defaults import is_for_spacy
from ...integrations.spacy._config.layout import DEFAULTS, max_steps_for, updates_of
from ...integrations.spacy._config.mistakes import NO_EVALUATIONS
from ...integrations.spacy._length.limits import SpacyRun, counted_run

_EPOCHS_IN_A_RUN = (10, 100, 1000, 1)  # where neither length is known, the likeliest first


@dataclass(frozen=True)
class Run:
    """A run's limits. Only a spaCy config has defaults for them."""

    length: SpacyRun
    spacy: bool = False
    patience: int = 0
    eval_frequency: int = 1
    steps: int | None = None  # the length of a run that is not spaCy's, if the caller gave it
    assumed: str | None = None  # what was made up, in words
    built: dict[Any, Any] = field(default_factory=dict)  # for `build`; shared with its variants

    @property
    def max_epochs(self) -> int:
        return self.length.max_epochs

    @property
    def knows_epochs(self) -> bool:
        return self.length.nlp is not None or self.length.steps_per_epoch is not None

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

    def at(self, section: str) -> RunLength:
        """What "100%" and "1 epoch" refer to in `section`."""
        if section.startswith("pretraining."):
            return RunLength()
        if self.spacy or (self.has_end and not self.steps):
            return self.length.at(section)
        return RunLength(self.steps, self.length.steps_per_epoch)

    def of_section(self, config: Mapping[str, Any], section: str) -> Run:
        """`[distillation]` is a run of its own, with limits of its own."""
        if not section.startswith("distillation."):
            return self
        own = {key: entry(config, f"distillation.{key}", 0) for key in ("max_epochs", "max_steps")}
        return read_run({"training": own}, self.length.steps_per_epoch)  # type: ignore[arg-type]

    def lasting(self, updates: int) -> Run:
        changed = self.changed({"max_steps": max_steps_for(updates), "max_epochs": 0})
        return changed if self.spacy else replace(changed, steps=updates)

    def changed(self, limits: Mapping[str, int]) -> Run:
        """The same run with other values under `[training]`."""
        length = copy.copy(self.length)  # it keeps the epochs that were counted
        length.max_steps = limits.get("max_steps", length.max_steps)
        length.max_epochs = limits.get("max_epochs", length.max_epochs)
        return replace(self, length=length, patience=limits.get("patience", self.patience))

    def possible(self, needs: Needs, section: str = "") -> list[Run]:
        """This run, if it tells all that is needed. Otherwise some that it could be, each of
        which says what was assumed. The likeliest comes first."""
        if section.startswith("pretraining."):
            return [self]
        epoch = self.length.lacks_epochs(needs, section)
        total = needs.total and not self.spacy and not self.has_end
        if not epoch and not total:
            return [self]

        def assuming(epochs: int, steps_per_epoch: int) -> Run:
            run, words = self, []
            if total:
                run = replace(run, steps=epochs * steps_per_epoch)
                words += [f"The run is assumed to be {run.steps:,} steps; pass --steps"]
            if epoch:
                run = replace(run, length=run.length.assuming(steps_per_epoch))
                how = "--count or --steps-per-epoch" if self.spacy else "--steps-per-epoch"
                words += [f"An epoch is assumed to be {steps_per_epoch:,} steps; pass {how}"]
            return replace(run, assumed=" ".join(f"{w} for its real length." for w in words))

        def length(epochs: int, steps_per_epoch: int) -> RunLength:
            return assuming(epochs, steps_per_epoch).at(section)

        for epochs in _EPOCHS_IN_A_RUN:
            if found := needs.possible_epochs(partial(length, epochs)):
                return [assuming(epochs, steps_per_epoch) for steps_per_epoch in found]
        return [assuming(10, 1000)]


def read_run(
    config: Mapping[str, Any], steps_per_epoch: int | None = None, count: bool = False
) -> Run:
    """The run of a config from `load_filled`. With `count`, spaCy counts its epochs."""
    if steps_per_epoch is not None:
        steps_per_epoch = arguments.whole("steps_per_epoch", steps_per_epoch, least=1)
        if count:
            raise ScheduleError("got both --count and --steps-per-epoch. Choose one.")
    spacy = is_for_spacy(config)
    limits = {key: _limit(config, key, default * spacy) for key, default in DEFAULTS.items()}
    training = config.get("training")
    config = {
        **config,
        "training": {**(training if isinstance(training, Mapping) else {}), **limits},
    }
    length = counted_run(config) if count else SpacyRun(config, steps_per_epoch=steps_per_epoch)
    if not spacy:
        return Run(length)
    return Run(length, True, limits["patience"], abs(limits["eval_frequency"]) or 1)


def _limit(config: Mapping[str, Any], key: str, default: int) -> int:
    """A limit's value or, where spaCy would reject it, the one that was meant."""
    value = entry(config, f"training.{key}", default)
    if type(value) is int:
        return value
    try:
        return arguments.whole(key, arguments.from_text(value) if type(value) is str else value)
    except ScheduleError:
        return default


def rejected_limits(config: Mapping[str, Any]) -> Iterator[str]:
    for key, default in DEFAULTS.items():
        value = entry(config, f"training.{key}", default)
        if key == "eval_frequency" and type(value) is int and not value:
            yield NO_EVALUATIONS
        elif type(value) is not int:
            yield (
                f"{key}={brief(value)} is not a whole number that spaCy takes. Write plain digits, "
                "with no point, comma, underscore or comment."
            )
