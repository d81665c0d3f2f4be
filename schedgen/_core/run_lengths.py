"""How long a run is, and the place in it to which schedules are being fitted."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

from ..errors import ScheduleError
from . import arguments as check

OPEN = 2**50
"""Stands for "100%" while a run's end is not known: every percentage is still to come."""


class RunLength:
    """How long a run is. A framework's subclass works it out when asked."""

    # What the user can do about a length that is not known. These hold for any caller.
    give_steps = "use a schedule that is fitted, as in schedgen.cosine(...).fit(steps=...)"
    give_epochs = (
        "use a schedule that is fitted, as in schedgen.cosine(...).fit(steps_per_epoch=...)"
    )

    def __init__(self, steps: float | None = None, steps_per_epoch: float | None = None) -> None:
        self.steps = steps
        self.steps_per_epoch = steps_per_epoch

    def limit(self) -> float | None:
        """The steps at which the run is set to end, if it is."""
        return self.steps

    def total(self) -> float:
        """The steps that "100%" stands for."""
        if self.steps is None:
            raise ScheduleError(
                "is a percentage of the run, but there is no total to take it of. Give a number "
                f"of steps, or {self.give_steps}."
            )
        return self.steps

    def epochs(self, count: float) -> float:
        """The updates in the first `count` epochs."""
        if self.steps_per_epoch is None:
            raise ScheduleError(
                "counts epochs, but their length is not known. Give a number of steps, or "
                f"{self.give_epochs}."
            )
        return count * self.steps_per_epoch

    def at(self, section: str) -> RunLength:
        """The run as the schedule in a config's `section` sees it."""
        return self


class GivenRun(RunLength):
    """The run of a function that takes `steps=` and `steps_per_epoch=`."""

    give_steps = "pass the run's length as steps="
    give_epochs = "pass steps_per_epoch="


class Resized(RunLength):
    """A run of another length, with the same epochs."""

    def __init__(self, steps: float, run: RunLength | None) -> None:
        super().__init__(steps)
        self.run = run or RunLength()

    def epochs(self, count: float) -> float:
        return self.run.epochs(count)


OPEN_RUN = RunLength(OPEN, 2**30)
"""For questions whose answer is the same in a run of any length."""


@dataclass(frozen=True, eq=False, repr=False)
class Place:
    """The run that schedules are being fitted to, and the step of it at which they begin."""

    run: RunLength
    begins: float = 0.0
    is_fixed: bool = False  # every part counts as beginning here, as in states before version 4
    resizes: bool = False  # parts that were fitted on their own take this run's length too
    twins: dict[Any, Any] = field(default_factory=dict)  # what each call has become, by `begins`

    def later(self, steps: float) -> Place:
        return self if self.is_fixed or not steps else replace(self, begins=self.begins + steps)

    def rest(self) -> float:
        """What is left of the run, which is never more than all of it."""
        return check.nearest_step(Fraction(self.run.total())) - max(self.begins, 0)


_current: ContextVar[Place | None] = ContextVar("place", default=None)


def given_run(function: str, steps: object, steps_per_epoch: object) -> RunLength | None:
    """The run that a caller's `steps` and `steps_per_epoch` describe, if either is given."""
    if steps is None and steps_per_epoch is None:
        return None
    total = check.optional(check.length)(f"{function}: steps", steps)
    epoch = check.optional(check.positive)(f"{function}: steps_per_epoch", steps_per_epoch)
    return GivenRun(total, epoch)


def current_place() -> Place | None:
    return _current.get()


def current_run() -> RunLength | None:
    place = _current.get()
    return None if place is None else place.run


def within(run: RunLength | None) -> contextlib.AbstractContextManager[None]:
    """Fit the schedules that are built in this block to `run`. With `None`, to none."""
    return at_place(None if run is None else Place(run))


@contextlib.contextmanager
def at_place(place: Place | None) -> Iterator[None]:
    token = _current.set(place)
    try:
        yield
    finally:
        _current.reset(token)
