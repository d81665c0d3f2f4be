"""For hand-written thinc loops: observe, steer, save and load through the `Optimizer`.

An optimizer holds each schedule's next value already drawn. Going to the schedule itself would
act one update late.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .._config.reading import entry
from .._core.arguments import Steps
from .._core.running import ScheduleSet
from .._core.state import State
from ..errors import ScheduleError, brief
from ..schedule import Schedule, as_schedule, unwrap

if TYPE_CHECKING:
    from thinc.api import Optimizer

__all__ = ["finish", "finished", "load_state_dict", "observe", "scale", "state_dict"]

ARGUMENTS = {"b1": "beta1", "b2": "beta2"}
"""The optimizer's attributes that are named otherwise than its arguments."""

_ATTRIBUTES = {argument: attribute for attribute, argument in ARGUMENTS.items()}


def observe(optimizer: Optimizer, metric: float) -> None:
    """Report a metric to the optimizer's plateaus. A reduction affects the very next update.

    Args:
        optimizer: A thinc `Optimizer`.
        metric: The number that its plateaus watch.
    """
    running = _schedules("observe", optimizer, every=False)
    running.observe(metric)
    _set(optimizer, running)


def scale(optimizer: Optimizer, factor: float) -> None:
    """Multiply the rate of the next update, and of every later one.

    Args:
        optimizer: A thinc `Optimizer`, whose rate may be a plain number.
        factor: A number above zero.
    """
    running = _steerable("scale", optimizer)
    running.scale(factor)
    _set(optimizer, running)


def finish(optimizer: Optimizer, steps: Steps, *, end: float = 0.0, shape: str = "linear") -> None:
    """Take the rate from its current value to `end`. A second call can only bring the end nearer.

    Args:
        optimizer: A thinc `Optimizer`, whose rate may be a plain number.
        steps: How many updates it takes: a number, or a percentage of those made.
        end: The final rate, which then holds.
        shape: "linear", "cosine", "geometric", "sqrt" or "constant".
    """
    running = _steerable("finish", optimizer)
    running.finish(steps, end, shape)
    _set(optimizer, running)


def finished(optimizer: Optimizer) -> bool:
    """Whether the rate has got to the end that `finish` or a stall gave it.

    Args:
        optimizer: A thinc `Optimizer`.
    """
    return _schedules("finished", optimizer, every=False).finished


def state_dict(optimizer: Optimizer) -> State:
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
    if entry(state, "schedules.learn_rate.changes"):
        _steerable("load_state_dict", optimizer)
    running = _schedules("load_state_dict", optimizer)
    running.load_state_dict(state)
    _set(optimizer, running)


def as_own(optimizer: Optimizer, attribute: str, step: int = 0) -> Schedule:
    """Make a `Schedule` of the number or generator that the optimizer has for update `step`."""
    source = optimizer.schedules.get(attribute, ())
    if (schedule := unwrap(source)) is None:
        drawn = getattr(optimizer, attribute)
        values = itertools.chain(itertools.repeat(drawn, step + 1), source) if source else drawn
        schedule = as_schedule(values).seek(step + 1)
        optimizer.schedules[attribute] = schedule  # type: ignore[assignment]
    return schedule


def _steerable(caller: str, optimizer: Optimizer) -> ScheduleSet:
    _schedules(caller, optimizer, every=False)  # for its error
    as_own(optimizer, "learn_rate", max(optimizer.nr_update.values(), default=0))
    return _schedules(caller, optimizer, every=False)


def _schedules(caller: str, optimizer: Optimizer, every: bool = True) -> ScheduleSet:
    if not hasattr(optimizer, "schedules"):
        raise ScheduleError(
            f"optimizer={brief(optimizer)} is not an Optimizer of thinc 8 or 10. "
            "thinc 9 keeps its schedules out of reach: call the Schedule's own methods.",
            function=caller,
        )
    if hasattr(optimizer, "waiting"):  # spaCy built it, and it advances by itself
        optimizer.step_schedules()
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
    return ScheduleSet(found, rates={"learn_rate"} & set(found))


def _set(optimizer: Optimizer, running: ScheduleSet) -> None:
    for name, value in running.values().items():
        setattr(optimizer, _ATTRIBUTES.get(name, name), value)
