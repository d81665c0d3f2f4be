"""For hand-written thinc loops: observe, save and load through the `Optimizer`.

An optimizer holds each schedule's next value already drawn. Going to the schedule itself would
act one update late.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .._core.running import ScheduleSet
from ..errors import ScheduleError, brief
from ..schedule import unwrap

if TYPE_CHECKING:
    from thinc.api import Optimizer

__all__ = ["load_state_dict", "observe", "state_dict"]

ARGUMENTS = {"b1": "beta1", "b2": "beta2"}
"""The optimizer's attributes that are named otherwise than its arguments."""

_ATTRIBUTES = {argument: attribute for attribute, argument in ARGUMENTS.items()}


def observe(optimizer: Optimizer, metric: float) -> None:
    """Report a metric to the optimizer's plateaus. A reduction affects the very next update.

    Args:
        optimizer: A thinc `Optimizer`.
        metric: The number that its plateaus watch.
    """
    _set(optimizer, _schedules("observe", optimizer, every=False).observe(metric))


def state_dict(optimizer: Optimizer) -> dict[str, Any]:
    """The state of all its schedules, as plain JSON types. Adam's moments are not in it.

    Args:
        optimizer: A thinc `Optimizer` whose schedules are all schedgen's.
    """
    return _schedules("state_dict", optimizer).state_dict()


def load_state_dict(optimizer: Optimizer, state: Mapping[str, Any]) -> None:
    """Make the next update use the values that it would have used when `state` was saved.

    Args:
        optimizer: A thinc `Optimizer` with schedules for the same arguments as then.
        state: What `state_dict` returned.
    """
    _set(optimizer, _schedules("load_state_dict", optimizer).load_state_dict(state))


def _schedules(caller: str, optimizer: Optimizer, every: bool = True) -> ScheduleSet:
    if not hasattr(optimizer, "schedules"):
        raise ScheduleError(
            f"optimizer={brief(optimizer)} is not an Optimizer of thinc 8 or 10. "
            "thinc 9 keeps its schedules out of reach: call the Schedule's own methods.",
            function=caller,
        )
    found = {}
    for attribute, source in optimizer.schedules.items():
        name = ARGUMENTS.get(attribute, attribute)
        if (schedule := unwrap(source)) is not None:
            found[name] = schedule
        elif every:
            raise ScheduleError(
                f"{name} is a plain iterator, which does not know its position. Give "
                "the optimizer as_schedule(it) or, in a config, wrap it in schedgen.skip.v1 with "
                "steps = 0.",
                function=caller,
            )
    return ScheduleSet(found)


def _set(optimizer: Optimizer, values: Mapping[str, float]) -> None:
    for name, value in values.items():
        setattr(optimizer, _ATTRIBUTES.get(name, name), value)
