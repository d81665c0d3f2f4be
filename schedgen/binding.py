"""`bind`: drive any object's attributes with schedules."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ._core import arguments as check
from ._core.lengths import RunLength
from ._core.running import ScheduleSet
from .configs import Source, read_schedule
from .errors import ScheduleError, suggest
from .schedule import Schedule


class Binding:
    """Attributes of one object, and the schedules that set them."""

    def __init__(self, target: object, schedules: dict[str, Schedule]) -> None:
        self._target, self._schedules = target, schedules
        self._move({name: schedule.step for name, schedule in schedules.items()})

    def step(self) -> dict[str, float]:
        """Set the next step's values, and return them by name."""
        return self._move({name: step + 1 for name, step in self._steps.items()})

    def seek(self, step: int) -> dict[str, float]:
        """Set the values of a step, and return them by name.

        Args:
            step: A position on the schedules, in whatever they count: steps, or epochs.
        """
        return self._move(dict.fromkeys(self._schedules, check.whole("seek: step", step)))

    def observe(self, metric: Any) -> dict[str, float]:
        """Report a metric to the plateaus, set the values anew, and return them by name.

        Args:
            metric: A number or a tensor. One that is not finite counts as no improvement.
        """
        self._running().observe(metric)
        return self._move(self._steps)

    def state_dict(self) -> dict[str, Any]:
        """The positions and the plateaus' progress, as plain JSON types."""
        return self._running().state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from a saved state. One that does not fit raises and changes nothing.

        Args:
            state: What `state_dict` returned, on a binding of the same attributes.
        """
        self._running().load_state_dict(state)
        self._move({name: schedule.step for name, schedule in self._schedules.items()})

    def _running(self) -> ScheduleSet:
        """The schedules at this binding's steps, from which another user may have moved them."""
        placed = {name: self._schedules[name].seek(step) for name, step in self._steps.items()}
        return ScheduleSet(placed, ahead=())

    def _move(self, steps: dict[str, int]) -> dict[str, float]:
        values = {name: self._schedules[name].at(step) for name, step in steps.items()}
        for name, value in values.items():
            setattr(self._target, name, value)
            self._schedules[name].seek(steps[name])
        self._steps = steps
        return values


def bind(target: object, /, **schedules: Source) -> Binding:
    """Set attributes that `target` already has from schedules, now and at each `step()`.

    The result also has `seek`, `observe`, `state_dict` and `load_state_dict`. Each schedule
    stands at the step whose value is set.

    Args:
        target: Any object.
        **schedules: For each attribute, a schedule, an expression or an `@schedules` dict.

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
    ready = {
        name: read_schedule(f"bind: {name}", source, RunLength())
        for name, source in schedules.items()
    }
    try:
        return Binding(target, ready)
    except AttributeError as error:
        raise ScheduleError(
            f"cannot set {', '.join(schedules)}: {error}", function="bind"
        ) from error
