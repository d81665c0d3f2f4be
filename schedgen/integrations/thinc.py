"""For hand-written thinc loops: observe, save and load through the `Optimizer`.

An optimizer holds each schedule's next value already drawn. Going to the schedule itself would
act one update late.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..errors import ScheduleError, brief
from ..schedule import Schedule, unwrap
from . import _drawn

if TYPE_CHECKING:
    from thinc.api import Optimizer

__all__ = ["load_state_dict", "observe", "state_dict"]

ARGUMENTS = {"b1": "beta1", "b2": "beta2"}
"""The optimizer's attributes that are named otherwise than its arguments."""

_ATTRIBUTES = {argument: attribute for attribute, argument in ARGUMENTS.items()}


def observe(optimizer: Optimizer, metric: float) -> None:
    """Report a metric to the optimizer's plateaus. A cut affects the very next update."""
    _set(optimizer, _drawn.observe(_schedules("observe", optimizer, every=False), metric))


def state_dict(optimizer: Optimizer) -> dict[str, Any]:
    """The state of all its schedules, as plain JSON types. Adam's moments are not in it."""
    return _drawn.state_dict(_schedules("state_dict", optimizer))


def load_state_dict(optimizer: Optimizer, state: Mapping[str, Any]) -> None:
    """Make the next update use the values that it would have used when `state` was saved."""
    _set(optimizer, _drawn.load_state_dict(_schedules("load_state_dict", optimizer), state))


def _schedules(caller: str, optimizer: Optimizer, every: bool = True) -> dict[str, Schedule]:
    if not hasattr(optimizer, "schedules"):
        raise ScheduleError(
            f"{caller}: optimizer={brief(optimizer)} is not an Optimizer of thinc 8 or 10. "
            "thinc 9 keeps its schedules out of reach: call the Schedule's own methods."
        )
    found = {}
    for attribute, source in optimizer.schedules.items():
        name = ARGUMENTS.get(attribute, attribute)
        if (schedule := unwrap(source)) is not None:
            found[name] = schedule
        elif every:
            raise ScheduleError(
                f"{caller}: {name} is a plain iterator, which does not know its position. Give "
                "the optimizer as_schedule(it) or, in a config, wrap it in schedgen.skip.v1 with "
                "steps = 0."
            )
    return found


def _set(optimizer: Optimizer, values: Mapping[str, float]) -> None:
    for name, value in values.items():
        setattr(optimizer, _ATTRIBUTES.get(name, name), value)
