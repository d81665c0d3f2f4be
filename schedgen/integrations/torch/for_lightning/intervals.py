"""Whether Lightning steps a scheduler once an update or once an epoch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...._core import arguments as check
from ...._core.calls import Call
from ...._core.cursor import call_of, curve_of
from ...._core.lengths import without_steps
from ...._core.run_lengths import OPEN
from ....errors import ScheduleError
from ....schedule import Schedule
from ..rates import Rates
from .lengths import LightningRun

_CHOICES = (
    'Say which with "interval": "step" or "epoch", beside "scheduler" in what '
    'configure_optimizers returns. Or give a length a unit, as in "500 steps", "3 epochs" or "10%".'
)


def interval_without_data(rates: Rates, trainer: Any) -> str | None:
    """For a scheduler that was given none. If `None`, only `require_whole_run` can allow it.

    A length that is within `max_epochs` is the run's number of updates only where an epoch is one
    update. Then both intervals are the same, so the data need not be counted first.
    """
    if rates.has_unit or all(map(_is_flat, rates.written.values())):
        return "step"
    return "epoch" if _counts_epochs(rates, trainer) else None


def require_whole_run(rates: Rates, trainer: Any) -> None:
    """Refuse plain numbers, unless their length is exactly the run's number of updates."""
    lengths = [curve_of(schedule).length for schedule in rates.written.values()]
    length = max(filter(None, lengths), default=None)
    updates = None if length is None else LightningRun(trainer).limit()
    if updates is None or updates != length:
        run = f" Its length is {length:,.15g}, in a run of {updates:,} updates." if updates else ""
        raise ScheduleError(
            f"cannot tell whether the schedule's steps are updates or epochs.{run} {_CHOICES}",
            function="Scheduler",
        )


def require_no_choice(rates: Rates, trainer: Any) -> None:
    """The interval is "epoch", and may have been given or not. Refuse it where that matters."""
    if rates.has_unit or interval_without_data(rates, trainer) is None:
        raise unseen()


def unseen() -> ScheduleError:
    return ScheduleError(
        'cannot see whether configure_optimizers gave an "interval" under this version of '
        'Lightning, so not even a length such as "500 steps" tells how often to step. Return '
        "per_update(scheduler), and give the Trainer a StopCallback(). Both are in "
        "schedgen.integrations.lightning.",
        function="Scheduler",
    )


def refuse_updates_by_epoch(rates: Rates) -> None:
    """The interval was given as "epoch", which a length in updates contradicts."""
    for schedule in rates.written.values():
        for name, value in _lengths(call_of(schedule)):
            if without_steps(name, value) != value:
                raise ScheduleError(
                    f'{name}={value!r} counts updates, but its "interval" is "epoch". Make that '
                    '"step" for lengths such as "500 steps", or write them as in "3 epochs".',
                    function="Scheduler",
                )


def _is_flat(schedule: Schedule) -> bool:
    curve = curve_of(schedule)
    if curve.lazy:
        return False
    turns = [point.step for point in curve.breaks() if 0 <= point.t <= OPEN]
    steps = np.unique([*range(100), *np.rint(np.geomspace(100, OPEN, 100)), *turns])
    try:
        values = schedule.at(steps)
    except ScheduleError:  # it overflows
        return False
    return bool((values == values[0]).all())


def _counts_epochs(rates: Rates, trainer: Any) -> bool:
    if trainer.max_steps >= 0:
        return False
    marks = [mark for schedule in rates.written.values() for mark in _marks(schedule)]
    if not 0 < max(marks, default=0) <= trainer.max_epochs:
        return False
    return any(rates.written[name].at(rates.origins[name]) for name in rates.running.rates)


def _marks(schedule: Schedule) -> Iterator[float]:
    """Its lengths and milestones, as they were written and as its combinators have moved them."""
    curve = curve_of(schedule)
    yield curve.length or 0
    yield from (point.t for point in curve.breaks() if point.kind != "restart")
    for _, value in _lengths(call_of(schedule)):
        number = check.from_text(value) if isinstance(value, str) else value
        if isinstance(number, (int, float)):
            yield number


def _lengths(call: Call) -> Iterator[tuple[str, object]]:
    for name in call.origin.lengths:
        given = call.arguments.get(name)
        for value in given if isinstance(given, list) else [given]:
            yield name, value
    for child in call.children():
        yield from _lengths(child)
