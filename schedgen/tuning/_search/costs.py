"""How long a trial will take, from how long others took."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ...configs import build
from ...errors import ScheduleError
from .. import policy
from ..jobs import Outline
from .records import Record

_KNOWN_STEPS = 20_000  # after these, the batch size is taken to stay as it is


class Costs:
    def __init__(self, outline: Outline, startup: float, seconds_per_step: float) -> None:
        self._startup, self._seconds_per_step = startup, seconds_per_step
        self._work = np.cumsum(_relative_sizes(outline) ** policy.BATCH_POWER)

    def work(self, steps: int, batch: float = 1) -> float:
        """The work in a run, in units of the config's first update."""
        beyond = max(steps - _KNOWN_STEPS, 0) * (self._work[-1] - self._work[-2])
        return float((self._work[min(steps, _KNOWN_STEPS)] + beyond) * batch**policy.BATCH_POWER)

    def seconds(self, steps: int, batch: float = 1, records: Sequence[Record] = ()) -> float:
        """At the speed of the finished trial that is most like it, or else of the range test."""
        work = self.work(steps, batch)
        timed = [
            (self.work(r.steps, r.settings.get("batch", 1)), r.startup, r.seconds - r.startup)
            for r in reversed(records)
            if r.steps and r.seconds and r.startup
        ]
        other, startup, training = min(
            timed,
            key=lambda known: abs(math.log(known[0] / work)),
            default=(1.0, self._startup, self._seconds_per_step),
        )
        return startup + training * work / other


def _relative_sizes(outline: Outline) -> np.ndarray:
    if isinstance(outline.batch_size, Mapping):
        try:
            sizes = np.maximum(build(outline.batch_size, "size").values(_KNOWN_STEPS + 1), 1)
            return np.asarray(sizes / sizes[0])
        except ScheduleError:  # it is known only to the user's code, or depends on the run
            pass
    return np.ones(_KNOWN_STEPS + 1)
