"""The time that a call of `tune` has, and child processes that end within it."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable
from typing import TypeVar

from ..errors import ScheduleError
from ..integrations.spacy.training.child import Child

T = TypeVar("T")
_RUNS = 8  # that a budget must hold: the range test, the baseline, a trial, and five repeats


class TimedOutError(ScheduleError):
    """A child process was ended because its time was up."""


class Budget:
    """The time of one call of `tune`.

    Args:
        seconds: Infinite if there is no limit.
        began: When the call did, by `time.monotonic`.
    """

    def __init__(self, seconds: float, began: float) -> None:
        self.seconds = seconds
        self.is_limited = seconds < math.inf
        self.longest_run = seconds / _RUNS
        self._deadline = began + seconds - min(0.05 * seconds, 2)  # to write the result

    def left(self) -> float:
        return self._deadline - time.monotonic()

    def call_in_child(self, call: Callable[[], T], seconds: float, show: Callable[[], None]) -> T:
        """Call `show` while it runs, and end it after `seconds` or with the budget."""
        deadline = min(time.monotonic() + seconds, self._deadline)
        with contextlib.closing(Child(call)) as child:
            while not child.has_ended(wait=0.2):
                if time.monotonic() > deadline:
                    raise TimedOutError("timed out.")
                show()
            return child.result()
