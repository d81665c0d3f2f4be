"""`bind`: drive any object's attributes with schedules."""

from __future__ import annotations

import copy
import sys
import time
from collections.abc import Mapping
from typing import Any

from ._core import arguments as check
from ._core import attributes
from ._core.arguments import Steps
from ._core.changes import Change
from ._core.run_lengths import RunLength
from ._core.running import ScheduleSet, own_copies
from ._core.state import State, fields
from .configs import Source, read_schedule
from .errors import ScheduleError, locating, suggest
from .schedule import Schedule

VERSION = 2
"""Of a pickle."""


class Binding(attributes.Bound):
    """Attributes of one object, and the schedules that set them."""

    def __init__(self, target: object, schedules: dict[str, Schedule]) -> None:
        self._target = target
        self._running = ScheduleSet(own_copies(schedules, self), ahead=())
        self._prepare()
        self._set()

    def step(self) -> dict[str, float]:
        """Set the next step's values, and return them by name."""
        self._prepare_to_move()
        schedules = self._running.schedules.values()
        for schedule in schedules:
            schedule.at(schedule.step + 1)  # so that a failure moves none
        self._running.advance()
        return self._set()

    def seek(self, step: int) -> dict[str, float]:
        """Set the values of a step, and return them by name.

        Args:
            step: A position on the schedules, in whatever they count: steps, or epochs.
        """
        self._prepare_to_move()
        self._running.seek(check.whole("seek: step", step))
        return self._set()

    def observe(self, metric: object) -> dict[str, float]:
        """Report a metric to the plateaus, set the values anew, and return them by name.

        In a distributed torch run every rank must call this: they all observe the ranks' mean.

        Args:
            metric: A number or a tensor. One that is not finite counts as no improvement.
        """
        self._prepare_to_move()
        if self._running.trackers and "torch.distributed" in sys.modules:
            from .integrations.torch.ranks import Ranks  # torch is optional

            ranks = Ranks(lambda: self._running.position)
            metric = ranks.mean(metric, time.monotonic() - self._set_at)
        self._running.observe(metric)
        return self._set()

    def scale(self, factor: float) -> dict[str, float]:
        """Multiply every attribute from this step on, and return the values by name.

        Args:
            factor: A number above zero.
        """
        self._prepare()
        self._running.scale(factor)
        return self._set()

    def finish(self, steps: Steps, *, end: float = 0.0, shape: str = "linear") -> dict[str, float]:
        """Take the largest attribute to `end`, and the others along in proportion.

        Args:
            steps: How long it takes: a number, or a percentage of the steps made.
            end: The final value, which then holds.
            shape: "linear", "cosine", "geometric", "sqrt" or "constant".
        """
        self._prepare()
        self._running.finish(steps, end, shape)
        return self._set()

    @property
    def finished(self) -> bool:
        """Whether it has got to the end that `finish` or a stall gave it."""
        return self._running.finished

    @property
    def changes(self) -> list[Change]:
        """Each `scale` and `finish`, with its step."""
        return self._running.changes

    def state_dict(self) -> State:
        """The positions, the plateaus' progress and the changes, as plain JSON types."""
        return self._running.state_dict()

    def load_state_dict(self, state: State) -> None:
        """Continue from a saved state. One that does not fit raises and changes nothing.

        Args:
            state: What `state_dict` returned, on a binding of the same attributes.
        """
        self._prepare()
        self._running.load_state_dict(state)
        self._set()

    def _prepare(self) -> None:
        """Raise, before anything has changed, if a write would be lost."""
        if self._catch_up is not None:
            self._catch_up()
        for name in self._running.schedules:
            attributes.refuse_lost(self._target, name)

    def _prepare_to_move(self) -> None:
        self._prepare()
        if self._catch_up is not None:  # the callback knows the model, and checks that instead
            return
        for name in self._running.schedules:
            if attributes.is_outside(self._target, getattr(self._target, name, None)):
                raise ScheduleError(
                    f"on JAX, Keras compiles {name} as a constant unless the model owns it. "
                    + attributes.USE_A_VARIABLE,
                    function="bind",
                )

    def _set(self) -> dict[str, float]:
        values = self._running.values()
        for name, value in values.items():
            attributes.write(self._target, name, value)
        self._set_at = time.monotonic()
        return values

    def __getstate__(self) -> dict[str, object]:
        return {"version": VERSION, "target": self._target, "schedules": self._running.schedules}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        self._target, schedules = fields(_upgrade(state), VERSION, "target", "schedules")
        self._running = ScheduleSet(copy.deepcopy(schedules), ahead=())
        self._set_at = time.monotonic()


def _upgrade(old: Mapping[str, Any]) -> Mapping[str, Any]:
    """The first pickles held a binding's attributes, with the positions apart."""
    if "version" in old:
        return old
    schedules = {name: each.seek(old["_steps"][name]) for name, each in old["_schedules"].items()}
    return {"version": VERSION, "target": old["_target"], "schedules": schedules}


def bind(target: object, /, **schedules: Source) -> Binding:
    """Set attributes that `target` already has from schedules, now and at each `step()`.

    The result also has `seek`, `observe`, `scale`, `finish`, `state_dict` and `load_state_dict`.
    It works on copies of the schedules, from where they stand. A torch tensor is filled in place.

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
        with locating(function="bind"):
            attributes.refuse_unread(target, name)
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
