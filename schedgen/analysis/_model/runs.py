"""What is known of the run that a schedule is for, and what is assumed where it is not."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from ..._config.sections import entry
from ..._core import arguments
from ..._core.arguments import MAX_STEP
from ..._core.lengths import RunLength
from ...errors import ScheduleError, brief
from ...integrations.spacy._config.defaults import is_for_spacy
from ...integrations.spacy._config.layout import DEFAULTS, max_steps_for, updates_of
from ...integrations.spacy._length.limits import SpacyRun, counted_run
from ...schedule import Schedule

T = TypeVar("T")

_ASSUMED_EPOCHS = (1000, 100, 10, 1, 10**4, 10**5)  # in steps. An assumed run has ten of them.


@dataclass(frozen=True)
class Run:
    """A run's limits. Only a spaCy config has defaults for them."""

    length: SpacyRun
    spacy: bool = False
    patience: int = 0
    eval_frequency: int = 1
    steps: int | None = None  # the length of a run that is not spaCy's, if the caller gave it
    assumed: str | None = None  # what was made up, in words
    built: dict[str, Schedule] = field(default_factory=dict)  # shared with the runs made from it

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

    def lasting(self, updates: int) -> Run:
        changed = self.changed({"max_steps": max_steps_for(updates), "max_epochs": 0})
        return changed if self.spacy else replace(changed, steps=updates)

    def changed(self, limits: Mapping[str, int]) -> Run:
        """The same run with other values under `[training]`."""
        length = copy.copy(self.length)  # it keeps the epochs that were counted
        length.max_steps = limits.get("max_steps", length.max_steps)
        length.max_epochs = limits.get("max_epochs", length.max_epochs)
        return replace(self, length=length, patience=limits.get("patience", self.patience))

    def attempts(self, make: Callable[[Run], T]) -> Iterator[tuple[T, Run]]:
        """`make(self)`. If that needs an unknown length, `make` of each assumed run that fits."""
        try:
            made = make(self)
        except ScheduleError as error:
            yield from self._assumed(make, error)
        else:
            yield made, self

    def _assumed(self, make: Callable[[Run], T], error: ScheduleError) -> Iterator[tuple[T, Run]]:
        errors, fitted = [], False
        for epoch in _ASSUMED_EPOCHS:
            for run in self._assuming(epoch):
                try:
                    made = make(run)
                except ScheduleError as failure:
                    errors.append(failure)
                    continue
                fitted = True
                yield made, run
                break
        if not fitted:  # the error that remains when every length is known
            raise errors[len(self._assuming(1)) - 1] if errors else error

    def _assuming(self, epoch: int) -> list[Run]:
        """The ways to fill in what is unknown, from the least assumed to the most."""
        runs = [self]
        if not self.knows_epochs:
            length = copy.copy(self.length)
            length.steps_per_epoch, length.counted = epoch, {}
            how = "--count or " * self.spacy + "--steps-per-epoch"
            words = f"An epoch is assumed to be {epoch:,} steps; pass {how} for its real length."
            runs.append(replace(self, length=length, assumed=words))
        if not self.spacy and not self.has_end:
            steps = 10 * int(self.length.steps_per_epoch or epoch)
            words = f"The run is assumed to be {steps:,} steps; pass --steps for its real length."
            runs += [
                replace(run, steps=steps, assumed=f"{words} {run.assumed or ''}".strip())
                for run in runs
            ]
        return runs[1:]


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
        if type(value) is not int or (key == "eval_frequency" and not value):
            yield (
                f"{key}={brief(value)} is not a whole number that spaCy takes. Write plain digits, "
                "with no point, comma, underscore or comment."
            )
