"""The schedules of the spaCy run that is under way."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterator
from typing import Any

from ..._core.running import observe_all
from ...errors import ScheduleError
from ...schedule import Schedule, as_schedule, unwrap
from ..thinc import ARGUMENTS
from .callbacks import Dropout
from .layout import DROPOUT_SECTION


def _resolved_training() -> dict[str, Any]:
    """The `[training]` block that the caller's loop has resolved.

    spaCy gives a logger no way to its optimizer or batcher, and builds both twice. The live ones
    are in a local of the function that sets the logger up, so this looks for them on the stack,
    by their shape and not by a name. That also reaches thinc's own generators, and keeps two
    trainings in one process apart.
    """
    frame = inspect.currentframe()
    while frame is not None:
        for value in list(frame.f_locals.values()):
            if isinstance(value, dict) and hasattr(value.get("optimizer"), "step_schedules"):
                return value
        frame = frame.f_back
    raise ScheduleError(
        "schedgen.Logger.v1 found no training loop round it. In a loop of your own, keep the "
        "resolved [training] block in a variable while you set the logger up."
    )


class LiveSchedules:
    """Each schedule by its section. thinc's own generators are wrapped, to know their position."""

    def __init__(self) -> None:
        training = _resolved_training()
        self._optimizer = optimizer = training["optimizer"]
        self.schedules: dict[str, Schedule] = {}
        self._attributes: dict[str, str] = {}  # the optimizer holds these one value ahead
        for attribute in sorted(optimizer.schedules, key=lambda name: name != "learn_rate"):
            source = optimizer.schedules[attribute]
            if (schedule := unwrap(source)) is None:
                drawn = [getattr(optimizer, attribute)]
                schedule = as_schedule(itertools.chain(drawn, source)).seek(1)
                optimizer.schedules[attribute] = schedule
            section = f"training.optimizer.{ARGUMENTS.get(attribute, attribute)}"
            self.schedules[section], self._attributes[section] = schedule, attribute
        keywords = getattr(training.get("batcher"), "keywords", {})  # spaCy's are partials
        if isinstance(keywords.get("size"), Iterator):
            keywords["size"] = self.schedules["training.batcher.size"] = as_schedule(
                keywords["size"]
            )
        if isinstance(callback := training.get("before_update"), Dropout):
            self.schedules[DROPOUT_SECTION] = callback.schedule
        self._held = self._optimizer_values()

    def _optimizer_values(self) -> dict[str, float]:
        return {name: getattr(self._optimizer, attr) for name, attr in self._attributes.items()}

    def advance(self) -> None:
        """Take note that an update has been made."""
        self._used, self._held = self._held, self._optimizer_values()

    def used(self) -> dict[str, float]:
        """The values of the last update."""
        return {
            section: self._used[section] if section in self._used else s.at(max(s.step - 1, 0))
            for section, s in self.schedules.items()
        }

    def observe(self, metric: float) -> dict[str, tuple[float, float]]:
        """Feed the plateaus. For each schedule that is cut: its next value, before and after."""
        for section in self._attributes:
            self.schedules[section].seek(self.schedules[section].step - 1)
        before = {section: s.value for section, s in self.schedules.items()}
        observe_all(self.schedules.values(), metric)
        after = {section: s.value for section, s in self.schedules.items()}
        for section, attribute in self._attributes.items():
            setattr(self._optimizer, attribute, next(self.schedules[section]))
        self._held = self._optimizer_values()
        return {name: (before[name], after[name]) for name in before if before[name] != after[name]}

    def states(self, updates: int) -> dict[str, Any]:
        """Each schedule's state after `updates`. Only the batcher keeps a count of its own."""
        return {
            section: s.state_dict() | ({} if "batcher" in section else {"step": updates})
            for section, s in self.schedules.items()
        }
