"""The forms in which an integration takes a schedule, which include what a YAML file can hold."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._core import arguments as check
from .._core.calls import curve_of
from .._core.lengths import RunLength, given_run, within
from ..combinators import skip
from ..configs import build
from ..errors import ScheduleError
from ..expressions import parse
from ..schedule import Schedule, ScheduleLike, coerce

Source = ScheduleLike | str | Mapping[str, Any]
"""A schedule, a number, a list, an iterator, an expression or an `@schedules` dict."""


def is_per_group(source: object) -> bool:
    """Whether this is a dict of schedules, rather than the dict that describes one."""
    return isinstance(source, Mapping) and "@schedules" not in source


def read_schedule(name: str, source: Any, run: RunLength | None = None) -> Schedule:
    """The schedule for any `Source`. `name` is "function: argument", for errors."""
    try:
        if isinstance(source, Mapping):
            return build(source, name.rpartition(": ")[2], run)
        if isinstance(source, str) and isinstance(check.from_text(source), str):
            with within(run):
                return parse(source)
    except ScheduleError as error:
        raise check.refuse(name, source, f"does not give a schedule. {error}") from error.__cause__
    return coerce(name, source)


def for_table(
    function: str, source: Source, steps: int, steps_per_epoch: float | None, instead: str
) -> tuple[Schedule, int]:
    """The schedule from where it stands, and the last step, for a table that a compiler reads.

    `instead` says how the framework reduces a rate on a plateau, which a table cannot do.
    """
    last = check.whole(f"{function}: steps", steps, least=1)
    if last >= check.MAX_VALUES:
        raise check.refuse(f"{function}: steps", steps, "must be below 10**8: each is stored.")
    name = f"{function}: schedule"
    schedule = read_schedule(name, source, given_run(function, last, steps_per_epoch))
    if curve_of(schedule).trackers:
        raise check.refuse(
            name, source, f"has a plateau, but its values are computed before the run. {instead}"
        )
    return skip(schedule, 0) if schedule.step else schedule, last
