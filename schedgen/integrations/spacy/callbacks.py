"""`schedgen.dropout.v1`: a schedule for dropout, which `[training.dropout]` cannot take."""

from __future__ import annotations

import weakref
from typing import Any

from ..._core.calls import curve_of
from ...errors import ScheduleError
from ...schedule import Schedule, coerce
from .layout import DROPOUT_SECTION

_CHECKED_STEPS = 10**6


class _Update:
    """Stands in for `nlp.update` and replaces `drop`. A rate set on the models would be reset."""

    def __init__(self, nlp: Any) -> None:
        self.nlp, self.shadowed, self.update = nlp, vars(nlp).get("update"), nlp.update
        self.drop = 0.0
        nlp.update = self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.update(*args, **{**kwargs, "drop": self.drop})

    def remove(self) -> None:
        if vars(self.nlp).get("update") is self:
            del self.nlp.update
            if self.shadowed is not None:
                self.nlp.update = self.shadowed

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled pipeline gets its plain method back, and so needs no schedgen."""
        return getattr, (self.nlp, "update")


class Dropout:
    """The `before_update` callback. It leaves the pipeline as it was when training ends."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self._update: _Update | None = None
        _check(schedule.value, schedule.step)

    def __call__(self, nlp: Any, info: dict[str, Any]) -> None:
        if self._update is None or self._update.nlp is not nlp:
            self._check_run(nlp.config.interpolate()["training"]["max_steps"])
            if isinstance(stale := vars(nlp).get("update"), _Update):
                stale.remove()
            self._update = _Update(nlp)
            weakref.finalize(self, self._update.remove)
        self._update.drop = _check(next(self.schedule), self.schedule.step - 1)

    def _check_run(self, max_steps: int) -> None:
        """Refuse at the first update what would otherwise fail late in the run."""
        if max_steps > 0 and not curve_of(self.schedule).lazy:
            values = self.schedule.values(min(max_steps + 1, _CHECKED_STEPS))
            first = int(((values < 0) | (values >= 1)).argmax())
            _check(values[first], first)


def _check(value: float, step: int) -> float:
    if not 0 <= value < 1:
        raise ScheduleError(
            f"[{DROPOUT_SECTION}] dropout: schedule gives {value:g} at step {step}. "
            "A dropout rate must be at least 0 and under 1."
        )
    return float(value)


def dropout(schedule: Any) -> Dropout:
    """Make update k use value k of `schedule` as its dropout, in place of `training.dropout`."""
    return Dropout(coerce("[training.before_update] dropout: schedule", schedule))
