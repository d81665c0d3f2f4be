"""What the callbacks for Transformers and Lightning have in common."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

_NEVER = 10**9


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


class Stopper:
    """Ends a trainer's run when a scheduler has finished."""

    def _ours(self, schedulers: Iterable[Any]) -> list[Any]:
        unwrapped = [getattr(each, "scheduler", each) for each in schedulers]
        return [each for each in unwrapped if hasattr(each, "finished")]

    def _hold_early_stopping(self, callbacks: Iterable[Any], counter: str) -> None:
        """Much of a cooldown's gain comes last, so nothing may end it for a lack of gains."""
        for callback in (each for each in callbacks if hasattr(each, counter)):
            setattr(callback, counter, -_NEVER)
