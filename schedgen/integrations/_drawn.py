"""Schedules whose host has already drawn the value that its next update will use.

Each such schedule stands one step ahead of its host. These functions step back for the work,
and draw again.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .. import state as states
from ..errors import ScheduleError, brief
from ..schedule import Schedule, observe_all, read_metric


def observe(schedules: Mapping[str, Schedule], metric: Any) -> dict[str, float]:
    """Report a metric, and return the values to use in place of those drawn."""
    reactive = {name: s for name, s in schedules.items() if s._curve.trackers}
    if reactive:
        value = read_metric(metric)
        observe_all([s.seek(s.step - 1) for s in reactive.values()], value)
    return {name: next(schedule) for name, schedule in reactive.items()}


def state_dict(schedules: Mapping[str, Schedule]) -> dict[str, Any]:
    saved = {name: {**s.state_dict(), "step": s.step - 1} for name, s in schedules.items()}
    return {"version": states.VERSION, "schedules": saved}


def load_state_dict(schedules: Mapping[str, Schedule], state: Any) -> dict[str, float]:
    """Load all the states or none, and return the values to use."""
    try:
        (saved,) = states.fields(state, "schedules")
        if not isinstance(saved, Mapping) or set(saved) != set(schedules):
            held = list(saved) if isinstance(saved, Mapping) else saved
            raise ScheduleError(
                f"the state is for {brief(held)}, but the schedules here are {list(schedules)}. "
                "Schedule the same keys as when it was saved."
            )
        for name, schedule in schedules.items():
            step, _ = states.read(saved[name], schedule._curve.trackers)
            schedule.at(step)
    except ScheduleError as error:
        raise ScheduleError(f"load_state_dict: {error}") from None
    for name, schedule in schedules.items():
        schedule.load_state_dict(saved[name])
    return {name: next(schedule) for name, schedule in schedules.items()}
