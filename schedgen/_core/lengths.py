"""Lengths in terms of the run, such as "25%" and "3 epochs". They become numbers once."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextvars import ContextVar
from fractions import Fraction
from typing import Any

from ..errors import ScheduleError
from . import arguments as check

_LENGTH = re.compile(r"(\S+?)\s*(%|epochs?)", re.IGNORECASE)


class RunLength:
    """How long a run is. A framework's subclass works it out when asked."""

    def __init__(self, steps: float | None = None, steps_per_epoch: float | None = None) -> None:
        self.steps, self.steps_per_epoch = steps, steps_per_epoch

    def total(self) -> float:
        """The steps that "100%" stands for."""
        if self.steps is None:
            raise ScheduleError(
                "is a percentage of the run, but there is no total to take it of. Give a number "
                "of steps, or pass steps= to parse or from_config."
            )
        return self.steps

    def epochs(self, count: float) -> float:
        """The updates in the first `count` epochs."""
        if self.steps_per_epoch is None:
            raise ScheduleError(
                "counts epochs, but their length is not known. Give a number of steps, or pass "
                "steps_per_epoch= to parse or from_config."
            )
        return count * self.steps_per_epoch


_current: ContextVar[RunLength | None] = ContextVar("run", default=None)


def given_run(function: str, steps: Any, steps_per_epoch: Any) -> RunLength | None:
    """The run that a caller's `steps` and `steps_per_epoch` describe, if either is given."""
    if steps is None and steps_per_epoch is None:
        return None
    return RunLength(
        None if steps is None else check.length(f"{function}: steps", steps),
        None
        if steps_per_epoch is None
        else check.positive(f"{function}: steps_per_epoch", steps_per_epoch),
    )


def current_run() -> RunLength | None:
    return _current.get()


@contextlib.contextmanager
def within(run: RunLength | None) -> Iterator[None]:
    """Make `run` the one that schedules built in this block refer to. `None` changes nothing."""
    token = _current.set(run or _current.get())
    try:
        yield
    finally:
        _current.reset(token)


def _exact(name: str, value: Any, total: Callable[[], float]) -> Fraction | None:
    """The steps that a text stands for, before rounding. `None` for any other value."""
    if not isinstance(value, str) or not (found := _LENGTH.fullmatch(value)):
        return None
    if "," in value:
        check.number(name, found[1])  # it has the message about commas
    try:
        amount = check.non_negative(name, found[1])
    except ScheduleError:
        raise check.refuse(name, value, 'is not a length such as "10%" or "3 epochs".') from None
    if found[2] == "%" and amount > 100:
        raise check.refuse(name, value, 'is not a percentage from "0%" to "100%".')
    try:
        if found[2] == "%":
            return Fraction(repr(amount)) * Fraction(total()) / 100
        return Fraction(min((_current.get() or RunLength()).epochs(amount), 2 * check.MAX_STEP))
    except ScheduleError as error:
        raise check.refuse(name, value, error.problem) from error.__cause__


def in_steps(arguments: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """`arguments`, with numbers for those of the lengths `names` that refer to the run.

    A percentage of the function's own `total_steps` does not, and stays as it is.
    """
    total = (_current.get() or RunLength()).total
    result = dict(arguments)
    for name in sorted(set(names) & set(arguments)):
        value = arguments[name]
        own = "total_steps" in names and name != "total_steps"
        if isinstance(value, list):
            result[name] = _list_in_steps(name, value, total)
        elif own and str(value).endswith("%"):
            continue
        elif (steps := _exact(name, value, total)) is not None:
            result[name] = check.nearest_step(steps)
    return result


def steps_of(name: str, value: Any) -> int:
    """One length that is not a built-in's argument, as a whole number of steps."""
    given = check.from_text(value) if isinstance(value, str) else value
    return check.whole(name, in_steps({name: given}, [name])[name])


def _list_in_steps(name: str, values: list[Any], total: Callable[[], float]) -> list[Any]:
    result: list[Any] = []
    last = None
    for index, value in enumerate(values):
        steps = _exact(f"{name}[{index}]", value, total)
        if steps is not None:
            value = check.nearest_step(steps)
            if name == "milestones" and last is not None and steps > last:
                value = max(value, result[-1] + 1)  # in a tiny run, rounding must not join two
        result.append(value)
        last = steps
    return result


def squeezed(arguments: Mapping[str, Any], names: Collection[str]) -> dict[str, Any] | None:
    """Shorter phases, if they fit in `total_steps` as written and only rounding made them not."""
    if "total_steps" not in names:
        return None
    given = arguments["total_steps"]
    whole = _exact("total_steps", given, (_current.get() or RunLength()).total)
    total = check.length("total_steps", given) if whole is None else check.nearest_step(whole)
    exact = {
        name: _exact(name, arguments[name], lambda: float(whole or total))
        for name in names
        if name != "total_steps"
    }
    phases = {name: steps for name, steps in exact.items() if steps}
    fixed = sum(check.length(n, arguments[n], zero=True) for n in exact if exact[n] is None)
    spare = (whole or total) - fixed - sum(phases.values())
    if not phases or spare < 0 or (spare == 0 and len(exact) == 1):
        return None
    return {name: max(min(math.floor(s), math.ceil(total) - 1), 0) for name, s in phases.items()}
