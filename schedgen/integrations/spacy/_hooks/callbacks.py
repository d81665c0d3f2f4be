"""The `before_update` callbacks of a run: dropout, and settings for each component."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from ...._core import arguments as check
from ...._core.calls import curve_of
from ....errors import ScheduleError
from ....schedule import Schedule
from .._length.callers import resolving_section
from .settings import ComponentSettings
from .updates import ComponentUpdate, DropoutUpdate, Update

_CHECKED_STEPS = 10**6


BeforeUpdate = Callable[[Any, dict[str, Any]], None]


class Callback:
    """Stands in for `nlp.update` during a run, and leaves the pipeline as it was afterwards.

    `schedules` are named by their sections, counted from the callback's own.
    """

    schedules: dict[str, Schedule]

    def __init__(self, before_update: Any) -> None:
        if before_update is not None and not callable(before_update):
            raise check.refuse("before_update", before_update, "must be a @callbacks block.")
        self.before_update: BeforeUpdate | None = before_update
        self._update: Any = None
        self._section = f"training.{resolving_section() or 'before_update'}"

    def __call__(self, nlp: Any, info: dict[str, Any]) -> None:
        if self._update is None or self._update.nlp is not nlp:
            self._check_run(nlp.config.interpolate()["training"]["max_steps"])
            self._update = self._stand_in(nlp)
            weakref.finalize(self, self._update.remove)
        values = {key: next(schedule) for key, schedule in self.schedules.items()}
        for key, value in values.items():
            self._check(key, value, self.schedules[key].step - 1)
        self._apply(values, info)
        if self.before_update is not None:
            self.before_update(nlp, info)

    def _stand_in(self, nlp: Any) -> Update:
        raise NotImplementedError

    def _apply(self, values: dict[str, float], info: dict[str, Any]) -> None:
        raise NotImplementedError

    def _check_run(self, max_steps: int) -> None:
        """Raise before the first update for a value that would otherwise fail late in the run."""
        for key, schedule in self.schedules.items():
            steps = 1 if curve_of(schedule).lazy else min(max(max_steps, 0) + 1, _CHECKED_STEPS)
            values = schedule.values(steps)
            first = int(((values < 0) | (values >= _limit(key))).argmax())
            self._check(key, values[first], first)

    def _check(self, key: str, value: float, step: int) -> None:
        if not 0 <= value < _limit(key):
            rule = "A dropout rate must be at least 0 and under 1."
            raise ScheduleError(
                f"gives {value:g} at step {step}. "
                + (rule if _limit(key) == 1 else "It must be at least 0."),
                section=f"{self._section}.{key}",
            )


def _limit(key: str) -> float:
    return 1 if key == "schedule" or key.endswith(".dropout") else float("inf")


class Dropout(Callback):
    def __init__(self, schedule: Schedule, before_update: Any = None) -> None:
        super().__init__(before_update)
        self.schedule, self.schedules = schedule, {"schedule": schedule}
        self._check("schedule", schedule.value, schedule.step)

    def _stand_in(self, nlp: Any) -> Update:
        return DropoutUpdate(nlp)

    def _apply(self, values: dict[str, float], info: dict[str, Any]) -> None:
        self._update.drop = float(values["schedule"])


class Components(Callback):
    def __init__(self, settings: dict[str, ComponentSettings], before_update: Any = None) -> None:
        super().__init__(before_update)
        self.settings = settings
        self.schedules = {
            f"components.{name}.{key}": schedule
            for name, own in settings.items()
            for key, schedule in own.schedules.items()
        }
        self._check_run(0)

    def _stand_in(self, nlp: Any) -> Update:
        return ComponentUpdate(nlp, self.settings, f"{self._section}.components")

    def _apply(self, values: dict[str, float], info: dict[str, Any]) -> None:
        for name, own in self.settings.items():
            current = {key: values[f"components.{name}.{key}"] for key in own.schedules}
            # Under a budget the schedules can get past `frozen_steps` before the run does.
            moves = current.get("scale") or current.get("learn_rate")
            self._update.prepare(name, current, info["step"] < own.frozen_steps and not moves)
