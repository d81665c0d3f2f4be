"""Combinators that arrange schedules in time."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ._core import arguments as check
from ._core import state as states
from ._core.arguments import Steps
from ._core.calls import Call, FitChild
from ._core.cursor import curve_of
from ._core.curves import Constant, Curve, value_at
from ._core.easings import Blend, Ramp, Shape, easing
from ._core.needs import UnfittedError
from ._core.numeric import snap
from ._core.timing import Held, Phases, Skip, Stretch
from .errors import ScheduleError, brief
from .registration import builtin
from .schedule import ScheduleLike, child, children, coerce


def _after_warmup(arguments: Mapping[str, Any], fit: FitChild) -> dict[str, Any]:
    overlap = check.flag("overlap", arguments.get("overlap", False))
    steps = check.length("steps", arguments["steps"], zero=True)
    return {"schedule": fit(arguments["schedule"], 0 if overlap else steps)}


@builtin("schedgen.warmup.v1", _after_warmup)
def warmup(
    schedule: ScheduleLike,
    steps: Steps,
    *,
    start: float = 0.0,
    shape: Shape = "linear",
    overlap: bool = False,
) -> Curve:
    """Ease from `start` to the schedule's first value, then run it from its step 0.

        value(t) = shape(start, schedule(0), t / steps), then schedule(t - steps)

    A "100%" in the schedule is what the warmup leaves of the run.

    Args:
        schedule: A schedule, a number, a list or an iterator.
        steps: The warmup's length. 0 is no warmup.
        start: The value at step 0.
        shape: "linear", "cosine", "geometric", "sqrt", "constant" or a function on [0, 1).
        overlap: Whether the schedule runs during the warmup, which then aims at its current value.

    >>> warmup([1.0, 0.5], 2).values(5).tolist()
    [0.0, 0.5, 1.0, 0.5, 0.5]
    """
    body = child("schedule", schedule)
    steps = check.length("steps", steps, zero=True)
    start = check.number("start", start)
    overlap = check.flag("overlap", overlap)
    easing(shape)
    first = float(value_at(body, 0))
    length = 0.0 if isinstance(schedule, (int, float, str)) else body.length
    if length is not None:
        length = max(length, steps) if overlap else length + steps
    if not steps:
        return Phases([body], [0], length)
    ease = easing(shape, start, first, names="start and the schedule's first value")
    if overlap:
        rise = Blend(Constant(start), body, steps, ease)
        return Phases([rise, Skip(body, steps)], [0, steps], length)
    if body.trackers:
        rise = Blend(Constant(start), Held(body, 0.0), steps, ease)
        return Phases([rise, body], [0, steps], length)
    return Phases([Ramp(start, first, steps, ease), body], [0, steps], length)


@builtin("schedgen.cooldown.v1")
def cooldown(
    schedule: ScheduleLike,
    steps: Steps,
    total_steps: Steps,
    *,
    end: float = 0.0,
    shape: Shape = "linear",
) -> Curve:
    """Run the schedule, then ease to `end` over the last `steps` of `total_steps`.

        value(t) = schedule(t) until s = total_steps - steps,
                   then shape(schedule(s), end, (t - s) / steps)

    Put it outermost, so that `total_steps` counts the whole run.

    Args:
        schedule: A schedule, a number, a list or an iterator.
        steps: The cooldown's length. A percentage is of `total_steps`.
        total_steps: The step at which it reaches `end`. "100%" is the end of the run.
        end: The final value, which then holds.
        shape: "linear", "cosine", "geometric", "sqrt", "constant" or a function on [0, 1).

    >>> cooldown(1.0, "50%", total_steps=4).values(6).tolist()
    [1.0, 1.0, 1.0, 0.5, 0.0, 0.0]
    """
    body = child("schedule", schedule)
    end = check.number("end", end)
    total = check.length("total_steps", total_steps)
    steps = check.length("steps", steps, zero=True, total=total)
    easing(shape)
    begin = float(snap(check.remainder(total, zero=True, steps=steps), total))
    names = "end and the schedule's last value"
    tail: Curve
    if not steps:
        tail = Constant(end)
    elif body.lazy or body.trackers:  # the value at `begin` is not known yet
        known = [end] if body.lazy else [value_at(body, begin), end]
        ease = easing(shape, *known, names=names)
        tail = Blend(Held(body, begin), Constant(end), total - begin, ease)
    else:
        last = float(value_at(body, begin))
        tail = Ramp(last, end, total - begin, easing(shape, last, end, names=names))
    return Phases([body, tail], [0, begin], total)


def _in_turn(arguments: Mapping[str, Any], fit: FitChild) -> dict[str, Any]:
    schedules = arguments["schedules"]
    starts = _given_starts(len(schedules), arguments["milestones"], arguments["durations"])
    if starts is not None:
        return {"schedules": tuple(map(fit, schedules, starts))}
    fitted = [fit(schedules[0], 0)]
    start = 0.0
    for index, schedule in enumerate(schedules[1:]):
        last = fitted[-1]
        curve = last.curve if isinstance(last, Call) else child(f"schedules[{index}]", last)
        start = float(snap(start + _own_length(index, curve)))
        fitted.append(fit(schedule, start))
    return {"schedules": tuple(fitted)}


@builtin("schedgen.chain.v1", _in_turn)
def chain(
    *schedules: ScheduleLike,
    milestones: Sequence[Steps] | None = None,
    durations: Sequence[Steps] | None = None,
) -> Curve:
    """Run schedules one after another, each from its own step 0. The last runs for ever.

        value(t) = schedules[i](t - the step at which i begins)

    A "100%" in one of them is what is left of the run when it begins.

    Args:
        *schedules: Schedules, numbers, lists or iterators.
        milestones: The steps at which the second, the third and so on begin.
        durations: How long each but the last runs. With neither, each runs for its own length.

    >>> chain(0.5, 0.3, milestones=[3]).values(5).tolist()
    [0.5, 0.5, 0.5, 0.3, 0.3]
    """
    curves = children(schedules)
    starts = _given_starts(len(curves), milestones, durations)
    if starts is None:
        starts = _added_up([_own_length(i, curve) for i, curve in enumerate(curves[:-1])])
    last = curves[-1].length
    return Phases(curves, starts, None if last is None else starts[-1] + last)


def _given_starts(count: int, milestones: Any, durations: Any) -> list[float] | None:
    """When each of a chain's `count` schedules begins, unless their own lengths decide that."""
    if milestones is not None and durations is not None:
        raise ScheduleError("got both milestones and durations. Give one of them.")
    if milestones is not None:
        marks = check.each("milestones", milestones, lambda n, v: check.whole(n, v, 1), empty=True)
        _need_one_fewer(count, "milestones", marks)
        return [0, *check.rising("milestones", marks)]
    if durations is not None:
        spans = check.each(
            "durations", durations, lambda n, v: check.length(n, v, zero=True), empty=True
        )
        _need_one_fewer(count, "durations", durations)
        return _added_up(spans)
    return None


def _added_up(spans: Sequence[float]) -> list[float]:
    """Long doubles keep the sum of many fractional spans within an ulp."""
    starts: list[float] = np.cumsum([0, *spans], dtype=np.longdouble).astype(np.float64).tolist()
    return starts


def _need_one_fewer(count: int, name: str, given: Sequence[Steps]) -> None:
    if len(given) != count - 1:
        raise ScheduleError(
            f"{count} schedules need {count - 1} {name}, got {len(given)}: "
            f"{brief(given)}. The last schedule runs for ever."
        )


def _own_length(index: int, curve: Curve) -> float:
    if curve.length is not None:
        return curve.length
    if curve.lazy:
        raise ScheduleError(
            f"schedules[{index}] has no length that can be known ahead, as it holds an iterator or "
            "a function. Give milestones or durations, or a list in place of an iterator that ends."
        )
    raise ScheduleError(
        f"schedules[{index}] is endless, so the next would never begin. "
        "Give milestones or durations."
    )


def _skipped(arguments: Mapping[str, Any], fit: FitChild) -> dict[str, Any]:
    steps = check.length("steps", arguments["steps"], zero=True)
    return {"schedule": fit(arguments["schedule"], -steps)}


@builtin("schedgen.skip.v1", _skipped)
def skip(schedule: ScheduleLike, steps: Steps) -> Curve:
    """Begin at the schedule's step `steps`.

        value(t) = schedule(t + steps)

    Args:
        schedule: A schedule, a number, a list or an iterator.
        steps: How many steps to leave out.

    >>> skip([1, 2, 3], 1).values(3).tolist()
    [2.0, 3.0, 3.0]
    """
    return Skip(child("schedule", schedule), check.length("steps", steps, zero=True))


@builtin("schedgen.stretch.v1")
def stretch(schedule: ScheduleLike, factor: float, *, staircase: bool = False) -> Curve:
    """Run the schedule `factor` times slower.

        value(t) = schedule(t / factor)    (floored if staircase)

    Args:
        schedule: A schedule, a number, a list or an iterator.
        factor: How many steps each of the schedule's own takes.
        staircase: Whether each value holds for that long, as for an epoch.

    >>> stretch([1, 2], 2).values(5).tolist()
    [1.0, 1.0, 2.0, 2.0, 2.0]
    """
    body = child("schedule", schedule)
    by = check.positive("factor", factor)
    if not 1 / check.MAX_STEP <= by <= check.MAX_STEP:
        raise check.refuse("factor", factor, "is past the limit of 2**53 steps either way.")
    return Stretch(body, by, check.flag("staircase", staircase))


def _from_state(arguments: Mapping[str, Any], fit: FitChild) -> dict[str, Any]:
    (step,) = states.fields(arguments["state"], states.VERSION, "step")
    return {"schedule": fit(arguments["schedule"], -check.whole("step", step))}


@builtin("schedgen.resumed.v1", _from_state)
def resumed(schedule: ScheduleLike, state: Mapping[str, Any]) -> Curve:
    """Begin where a saved state stood, with its plateaus and changes.

        value(t) = schedule(t + state["step"])

    Args:
        schedule: A schedule, a number, a list or an iterator.
        state: What the schedule's `state_dict` returned.

    >>> resumed([1, 2, 3], {"version": 1, "step": 1, "plateaus": []}).values(3).tolist()
    [2.0, 3.0, 3.0]
    """
    body = copy.copy(coerce("schedule", schedule))
    try:
        body.load_state_dict(state)
    except UnfittedError:
        raise
    except ScheduleError as error:
        raise ScheduleError(f"state does not fit: {error.problem}") from None
    return Skip(curve_of(body), float(body.step))
