"""For frameworks that compile a schedule into the training step, as a table of its values."""

from __future__ import annotations

from .._core import arguments as check
from .._core.calls import curve_of
from .._core.lengths import given_run
from ..combinators import skip
from ..configs import Source, read_schedule
from ..schedule import Schedule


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
