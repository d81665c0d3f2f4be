"""The saved state of a run's limits, clock and requests. docs/formats.md gives the format."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from .._core import arguments as check
from .._core.state import State
from ..errors import ScheduleError
from .estimate import MARGIN, Pace, Sample
from .limits import Limits

VERSION = 2


def read_control(state: object) -> State:
    """A controller's saved state, checked. What it lacks is as for a run that was never timed."""
    if not isinstance(state, Mapping):
        raise ScheduleError("the clock and the requests in the state are damaged.")
    found: State = {
        "version": check.whole("version", state.get("version", 1)),
        "used": check.non_negative("used", state.get("used", 0)),
        "estimate": check.optional(check.whole)("estimate", state.get("estimate")),
        "stride": check.positive("stride", state.get("stride", 1)),
        "unit": check.choice("unit", state.get("unit", "step"), ("step", "token")),
        "taken": check.each("taken", state.get("taken", []), lambda _, n: str(n), empty=True),
        "pace": state.get("pace"),
    }
    within = state.get("within")
    if isinstance(within, (int, float)):  # version 1 has only the end
        within = [within, max(within - found["used"], 1e-3)]
    given = {**state, "within": within}
    for key, size in {"limits": 3, "within": 2, "origin": 2, "countdown": 5}.items():
        found[key] = given.get(key) and check.each(key, given[key], check.optional(check.number))
        if found[key] and len(found[key]) != size:
            raise check.refuse(key, given[key], f"in the state must have {size} numbers.")
    if found["pace"] is not None:
        read_pace(found["pace"])
    return found


def read_pace(saved: Any) -> Pace:
    try:
        seconds, strides = (_read_sample(key, saved[key]) for key in ("seconds", "strides"))
        cooling = saved["cooling"] and _read_sample("cooling", saved["cooling"])
        closing = check.non_negative("closing", saved["closing"])
        evaluations = _read_sample("evaluations", saved["evaluations"])
        evaluated = check.each("evaluated", saved["evaluated"], check.whole, empty=True)
        return Pace(seconds, strides, closing, cooling, evaluations, sorted(set(evaluated)))
    except (TypeError, KeyError):
        raise check.refuse("pace", saved, "in the state is damaged.") from None


def _read_sample(name: str, saved: Mapping[str, Any]) -> Sample:
    sample = Sample(
        check.whole(name, saved["count"]),
        check.non_negative(name, saved["rest"]),
        check.each(name, saved["largest"], check.non_negative, empty=True),
        check.optional(check.non_negative)(name, saved["least"]),
    )
    if len(sample.largest) != min(sample.count, 4):
        raise check.refuse(name, saved, "in the state is damaged.")
    return sample


def upgrade(old: State, step: int, last_fit: int | None, limits: Limits) -> State:
    """Version 1 has no step times. It gets the steady ones that give the estimate in force.

    Args:
        old: What `read_control` gave.
        step: The position that was saved with it.
        last_fit: The length that its schedules were last fitted to, which stood for the estimate.
        limits: The run's own. A decay to a floor did not count as one, so is not newly given.
    """
    if old["version"] >= VERSION:
        return old
    estimate = old["estimate"] or last_fit
    stride = old["stride"]
    used = old["used"]
    saved = Limits(*old["limits"]) if old["limits"] else limits
    began, first = old["origin"] or (0.0, 0)
    left = (saved.budget or 0) * (1 - MARGIN) - used
    seconds = None
    if estimate and estimate > step and left > 0:
        seconds = left / (estimate - step) * stride
    elif step > first and used > began:
        seconds = (used - began) / (step - first) * stride
    count = round(step / stride)
    pace = seconds and Pace(Sample.steady(seconds, count), Sample.steady(stride, count))
    return old | {
        "version": VERSION,
        "estimate": estimate,
        "pace": dump_pace(pace) if pace else None,
        "limits": old["limits"] and list(saved._replace(own_end=saved.own_end or limits.own_end)),
        "unit": "step" if stride == 1 else "token",
    }


def dump_pace(pace: Pace) -> State:
    return dataclasses.asdict(pace)
