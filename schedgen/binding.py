"""`bind`: drive any object's attributes with schedules."""

from __future__ import annotations

from ._core import arguments as check
from .errors import ScheduleError, suggest
from .schedule import Schedule, ScheduleLike, coerce


class Binding:
    """Attributes of one object, and the schedules that set them."""

    def __init__(self, target: object, schedules: dict[str, Schedule]) -> None:
        self._target, self._schedules = target, schedules
        self._move({name: schedule.step for name, schedule in schedules.items()})

    def step(self) -> dict[str, float]:
        """Set the next step's values, and return them by name."""
        return self._move({name: step + 1 for name, step in self._steps.items()})

    def seek(self, step: int) -> dict[str, float]:
        """Set the values of a step or epoch, and return them by name."""
        return self._move(dict.fromkeys(self._schedules, check.whole("seek: step", step)))

    def _move(self, steps: dict[str, int]) -> dict[str, float]:
        values = {name: self._schedules[name].at(step) for name, step in steps.items()}
        for name, value in values.items():
            setattr(self._target, name, value)
            self._schedules[name].seek(steps[name])
        self._steps = steps
        return values


def bind(target: object, /, **schedules: ScheduleLike) -> Binding:
    """Set attributes that `target` already has from schedules, now and at each `step()`.

    Each schedule stands at the step whose value is set, so `observe` and `state_dict` work on it.

    >>> from types import SimpleNamespace
    >>> agent = SimpleNamespace(epsilon=None)
    >>> exploration = bind(agent, epsilon=[1.0, 0.5, 0.1])
    >>> agent.epsilon, exploration.step(), exploration.seek(9)
    (1.0, {'epsilon': 0.5}, {'epsilon': 0.1})
    """
    if not schedules:
        raise ScheduleError(
            "got no schedules. Write bind(target, attribute=schedule).", function="bind"
        )
    for name in schedules:
        if not hasattr(target, name):
            raise ScheduleError(
                f"{type(target).__name__} has no attribute {name!r}, so setting it would "
                f"do nothing.{suggest(name, dir(target))}",
                function="bind",
            )
    ready = {name: coerce(f"bind: {name}", source) for name, source in schedules.items()}
    try:
        return Binding(target, ready)
    except AttributeError as error:
        raise ScheduleError(
            f"cannot set {', '.join(schedules)}: {error}", function="bind"
        ) from error
