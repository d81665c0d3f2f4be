"""What the `PlateauCallback`s of Transformers and Lightning have in common."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import Any


class Reporter:
    """Passes one logged metric to a trainer's schedulers. It warns, once, if it cannot."""

    metric: str
    _warned = False

    def _report(self, schedulers: Iterable[Any], metrics: Mapping[str, Any]) -> None:
        unwrapped = [getattr(each, "scheduler", each) for each in schedulers]  # Accelerate wraps
        ours = [each for each in unwrapped if hasattr(each, "observe")]
        if not ours:  # Lightning's weight averaging swaps it out
            self._warn("the trainer has no schedgen Scheduler now, so nothing is reported.")
        elif self.metric not in metrics:
            self._warn(
                f"metric={self.metric!r} was not logged, so the plateaus did not receive it. "
                f"The logged metrics are: {', '.join(metrics) or 'none'}."
            )
        else:
            for scheduler in ours:
                scheduler.observe(metrics[self.metric])

    def _warn(self, problem: str) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(f"PlateauCallback: {problem}", stacklevel=2)
