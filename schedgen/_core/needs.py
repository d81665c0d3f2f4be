"""What a schedule has yet to learn of its run."""

from __future__ import annotations

from typing import NamedTuple

from ..errors import ScheduleError


class Needs(NamedTuple):
    """What a schedule's lengths ask of a run. It is false if they ask nothing."""

    example: str = ""  # one of the lengths, for messages
    total: bool = False
    epochs: bool = False
    rest: bool = False  # one is "100%", which depends on where its schedule begins

    def __bool__(self) -> bool:
        return bool(self.example)

    def __or__(self, other: Needs) -> Needs:
        return Needs(
            self.example or other.example,
            self.total or other.total,
            self.epochs or other.epochs,
            self.rest or other.rest,
        )


class UnfittedError(ScheduleError):
    """A value was asked of a schedule whose lengths still need the run."""

    needs: Needs | None = None
