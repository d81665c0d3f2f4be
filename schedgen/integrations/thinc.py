"""For hand-written thinc loops: observe, steer, save and load through the `Optimizer`.

An optimizer holds each schedule's next value already drawn. Going to the schedule itself would
act one update late.
"""

from __future__ import annotations

import abc
import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from .._config.sections import entry
from .._core.arguments import Steps
from .._core.cursor import call_of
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
_WRAP_IT = (
    "is a plain iterator, which does not know its position. Give the optimizer as_schedule(it) "
    "or, in a config, wrap it in schedgen.skip.v1 with steps = 0."
)


class _Rest(itertools.chain[float]):
    """What was left of a plain iterator when it was first steered. What it gave before is lost."""


class SelfAdvancing(abc.ABC):
    """An optimizer that draws an update's values only as that update begins."""

    __slots__ = ()

    @property
    @abc.abstractmethod
    def has_drawn_next(self) -> bool:
        """Whether it holds the next update's values, as it does before its first."""

    @abc.abstractmethod
    def prepare(self) -> None:
        """Fit the schedules whose lengths have yet to be counted."""

    @abc.abstractmethod
    def component_schedules(self) -> dict[str, dict[str, Schedule]]:
        """Once it is prepared, those that only a part of the model has, by its name and key."""


def observe(optimizer: Optimizer, metric: float) -> None:
    """Report a metric to the optimizer's plateaus. A reduction affects the very next update.

    Args:
        optimizer: A thinc `Optimizer`.
        metric: The number that its plateaus watch.
    """
    with _changing(optimizer, _schedules("observe", optimizer)) as running:
        running.observe(metric)


def scale(optimizer: Optimizer, factor: float) -> None:
    """Multiply the rate of the next update, and of every later one.

    Args:
        optimizer: A thinc `Optimizer`, whose rate may be a plain number.
        factor: A number above zero.
    """
    with _changing(optimizer, _with_rate("scale", optimizer)) as running:
        running.scale(factor)


def finish(optimizer: Optimizer, steps: Steps, *, end: float = 0.0, shape: str = "linear") -> None:
    """Take the rate from its current value to `end`. A second call can only bring the end nearer.

    Args:
        optimizer: A thinc `Optimizer`, whose rate may be a plain number.
        steps: How many updates it takes: a number, or a percentage of those made.
        end: The final rate, which then holds.
        shape: "linear", "cosine", "geometric", "sqrt" or "constant".
    """
    schedules = _with_rate("finish", optimizer)
    if isinstance(steps, str) and "%" in steps and not _knows_position(schedules["learn_rate"]):
        raise ScheduleError(
            f"steps={brief(steps)} is a share of the steps made, but learn_rate {_WRAP_IT} "
            "Or give a number of steps.",
            function="finish",
        )
    with _changing(optimizer, schedules) as running:
        running.finish(steps, end, shape)


def finished(optimizer: Optimizer) -> bool:
    """Whether the rate has got to the end that `finish` or a stall gave it.

    Args:
        optimizer: A thinc `Optimizer`.
    """
    return _running(optimizer, _schedules("finished", optimizer)).finished


def state_dict(optimizer: Optimizer) -> State:
    """The state of all its schedules, as plain JSON types. Adam's moments are not in it.

    Args:
        optimizer: A thinc `Optimizer` whose schedules are all schedgen's.
    """
    schedules = _schedules("state_dict", optimizer)
    _require_positions("state_dict", optimizer)
    return _running(optimizer, schedules).state_dict()


def load_state_dict(optimizer: Optimizer, state: Mapping[str, Any]) -> None:
    """Make the next update use the values that it would have used when `state` was saved.

    Args:
        optimizer: A thinc `Optimizer` with schedules for the same arguments as then.
        state: What `state_dict` returned.
    """
    if entry(state, "schedules.learn_rate.changes"):  # it may be a number that was steered
        schedules = _with_rate("load_state_dict", optimizer)
    else:
        schedules = _schedules("load_state_dict", optimizer)
    _require_positions("load_state_dict", optimizer)
    running = _running(optimizer, schedules)
    running.load_state_dict(state)
    _put(optimizer, running, running.values())


def as_own(optimizer: Optimizer, attribute: str) -> Schedule:
    """Put a `Schedule` in place of a number or a generator, in an optimizer that is yet to step."""
    schedule = unwrap(optimizer.schedules.get(attribute))
    if schedule is None:
        schedule = _from_now(optimizer, attribute)
        optimizer.schedules[attribute] = schedule  # type: ignore[assignment]
    return schedule


def put_value(optimizer: object, attribute: str, value: float) -> None:
    """Set a scheduled value. To a `SelfAdvancing`, a plain assignment ends the schedule."""
    object.__setattr__(optimizer, attribute, value)


def _from_now(optimizer: Optimizer, attribute: str) -> Schedule:
    """A number or a plain iterator, with the value that the optimizer has drawn as its step 0."""
    drawn = getattr(optimizer, attribute)
    if attribute in optimizer.schedules:
        return as_schedule(_Rest([drawn], optimizer.schedules[attribute])).seek(1)
    return as_schedule(drawn).seek(1)


def _schedules(caller: str, optimizer: Optimizer) -> dict[str, Schedule]:
    """Those of the optimizer's schedules that are ours, by its arguments' names."""
    if not hasattr(optimizer, "schedules"):
        raise ScheduleError(
            f"optimizer={brief(optimizer)} is not an Optimizer of thinc 8 or 10. "
            "thinc 9 keeps its schedules out of reach: call the Schedule's own methods.",
            function=caller,
        )
    if isinstance(optimizer, SelfAdvancing):
        optimizer.prepare()
    found = _of_components(optimizer)
    for attribute, source in optimizer.schedules.items():
        if (schedule := unwrap(source)) is not None:
            found[ARGUMENTS.get(attribute, attribute)] = schedule
    return found


def _of_components(optimizer: object) -> dict[str, Schedule]:
    found: dict[str, Schedule] = {}
    if isinstance(optimizer, SelfAdvancing):
        for name, schedules in optimizer.component_schedules().items():
            found |= {f"components.{name}.{key}": each for key, each in schedules.items()}
    return found


def _with_rate(caller: str, optimizer: Optimizer) -> dict[str, Schedule]:
    """Its schedules, and one for a rate that is none. The optimizer gets that only from `_put`."""
    schedules = _schedules(caller, optimizer)
    if "learn_rate" not in schedules:
        rate = _from_now(optimizer, "learn_rate")
        schedules["learn_rate"] = rate
        if "learn_rate" not in optimizer.schedules:
            # A number is the same at every step. `finish` takes a percentage of this count.
            updates = max(optimizer.nr_update.values(), default=0)
            rate.seek(updates + 1 if _has_drawn_next(optimizer) else updates)
    return schedules


def _knows_position(source: object) -> bool:
    schedule = unwrap(source)
    return schedule is not None and not isinstance(call_of(schedule).arguments.get("source"), _Rest)


def _require_positions(caller: str, optimizer: Optimizer) -> None:
    for attribute, source in optimizer.schedules.items():
        if not _knows_position(source):
            name = ARGUMENTS.get(attribute, attribute)
            raise ScheduleError(f"{name} {_WRAP_IT}", function=caller)


def _has_drawn_next(optimizer: Optimizer) -> bool:
    return not isinstance(optimizer, SelfAdvancing) or optimizer.has_drawn_next


def _running(optimizer: Optimizer, schedules: Mapping[str, Schedule]) -> ScheduleSet:
    components = _of_components(optimizer)
    own = [name for name in schedules if name not in components]
    rates = [name for name in [*own, *components] if name.rpartition(".")[2] == "learn_rate"]
    return ScheduleSet(schedules, own if _has_drawn_next(optimizer) else [], rates)


@contextlib.contextmanager
def _changing(optimizer: Optimizer, schedules: Mapping[str, Schedule]) -> Iterator[ScheduleSet]:
    """Hand the optimizer the values that the block has changed, and nothing if it raises."""
    running = _running(optimizer, schedules)
    before = running.values()
    yield running
    changed = {name: value for name, value in running.values().items() if value != before[name]}
    _put(optimizer, running, changed)


def _put(optimizer: Optimizer, running: ScheduleSet, values: Mapping[str, float]) -> None:
    rate = running.schedules.get("learn_rate")
    if rate is not None and unwrap(optimizer.schedules.get("learn_rate")) is not rate:
        optimizer.schedules["learn_rate"] = rate  # type: ignore[assignment]
    components = _of_components(optimizer)
    for name, value in values.items():
        if name not in components:
            put_value(optimizer, _ATTRIBUTES.get(name, name), value)
