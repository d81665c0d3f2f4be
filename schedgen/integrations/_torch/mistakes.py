"""The rules of `schedgen check` about values, as warnings about a `Scheduler`."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping

import numpy as np

from ..._core.arguments import MAX_STEP
from ..._core.calls import curve_of
from ..._core.curves import evaluate
from ...combinators import skip
from ...schedule import Schedule
from ._groups.layout import Layout, base_rate

_SMALL = 0.01  # a multiplier that never passes this, on a base under ten times it, is a rate


def in_values(
    schedules: Mapping[str, Schedule], origins: Mapping[str, int], steps: int | None
) -> Iterator[tuple[str, str]]:
    """Each problem and its schedule's name. With no `steps`, only the values that are out of range.

    The user's own generators are not read, because that would run their code early.
    """
    from ...analysis._rules.values import warnings_about

    for name, schedule in schedules.items():
        if not curve_of(schedule).lazy:
            played = skip(copy.copy(schedule).seek(0), origins[name])
            yield from ((each, name) for each in warnings_about(played, name.split(".")[0], steps))


def peak(schedule: Schedule, steps: float | None = None) -> float:
    """The highest value, near enough."""
    curve = curve_of(schedule)
    last = 1 if curve.lazy else min(steps or curve.length or 10**5, MAX_STEP)
    times = [0, *np.geomspace(1, max(last, 1), 50), *(b.t for b in curve.breaks() if b.t <= last)]
    return float(
        np.nanmax(evaluate(curve, np.unique(np.floor(times[: 1 if curve.lazy else None]))))
    )


def rate_as_multiplier(schedules: Mapping[str, Schedule], layout: Layout) -> Iterator[str]:
    rates = [s for name, s in schedules.items() if name.startswith("lr") and not curve_of(s).lazy]
    base = max(map(base_rate, layout.groups))
    if layout.relative and rates and 0 < (top := max(map(peak, rates))) <= _SMALL > base / 10:
        yield (
            f"with relative=True the schedule multiplies the base rate of {base:g}, so its peak "
            f"of {top:g} gives a rate of {base * top:g}. Give it a peak of 1, or leave out "
            "relative=True."
        )
