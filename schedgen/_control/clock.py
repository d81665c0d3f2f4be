"""The time that a run has used, and how many more steps fit before a deadline."""

from __future__ import annotations

import collections
import math
import time
from typing import NamedTuple

MARGIN = 0.03
"""Of a time limit: left over for what has not been timed, such as a last, slow save."""

_LONGEST_LOOK_BACK = 600.0  # seconds


class Reading(NamedTuple):
    """The clock at one moment. All ranks act on the first one's."""

    used: float  # seconds
    speed: float | None  # recent steps a second, evaluations included
    reserve: float  # seconds kept back for evaluating and saving


class Clock:
    """It starts at `began` on `time.monotonic`, which is moved back when a run is resumed."""

    outside = 0.0  # seconds that the process takes to start and to end, if they count

    def __init__(self) -> None:
        self.began = time.monotonic() - self.outside
        self.longest = 0.0  # pause between two steps
        self._samples: collections.deque[tuple[float, int]] = collections.deque()

    @property
    def used(self) -> float:
        return time.monotonic() - self.began

    @property
    def reserve(self) -> float:
        """A regular evaluation can come just before the last."""
        return 2 * self.longest

    def read(self, step: int, deadline: float) -> Reading:
        """Steps change in length, so the nearer the deadline, the less far it looks back."""
        used, samples = self.used, self._samples
        if samples and step < samples[-1][1]:
            samples.clear()
        samples.append((used, step))
        since = used - min((deadline - used) / 4, _LONGEST_LOOK_BACK)
        while len(samples) > 3 and samples[1][0] < since:
            samples.popleft()
        seconds, steps = used - samples[0][0], step - samples[0][1]
        return Reading(used, steps / seconds if steps and seconds else None, self.reserve)

    def forget_speed(self) -> None:
        self._samples.clear()


def clock_time(seconds: float) -> str:
    """Such as "4:05" or "1:02:03"."""
    minutes, rest = divmod(max(math.ceil(seconds), 0), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}".removeprefix("0:").removeprefix("0")
