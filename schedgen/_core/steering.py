"""Making and undoing changes. Whatever decides on one, be it a clock or a request, calls these."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable

from ..errors import ScheduleError
from . import arguments as check
from .changes import Change, Steered, steered
from .cursor import Cursor, call_of, curve_of
from .curves import Curve
from .ends import own_curve
from .lengths import needs_of, steps_of
from .run_lengths import OPEN, RunLength


def steer(schedule: Cursor, step: int, kind: str, by: str | None, **details: object) -> None:
    """Change a schedule from `step` on."""
    change = {"step": step, "kind": kind, **details} | ({"by": by} if by else {})
    curve = curve_of(schedule)
    before = curve if isinstance(curve, Steered) and curve.changes else Steered(call_of(schedule))
    schedule._play(before.after([change]))


def undo(schedule: Cursor, is_undone: Callable[[Change], bool]) -> None:
    """Drop some changes, as if they had never been made."""
    kept = [change for change in curve_of(schedule).changes if not is_undone(change)]
    schedule._play(steered(call_of(schedule), kept))


def resize_finish(schedule: Cursor, steps: int) -> None:
    """Give its last `finish` another length."""
    changes = list(curve_of(schedule).changes)
    last = max(index for index, change in enumerate(changes) if change["kind"] == "finish")
    changes[last] = changes[last] | {"steps": steps}
    schedule._play(steered(call_of(schedule), changes))


def fit(schedule: Cursor, step: int, steps: int) -> bool:
    """Take "100%" to be `steps` from `step` on, unless a milestone would then be passed again.

    Where its lengths in steps do not fit in so short a run, it takes a longer one that they fit.
    """
    call = call_of(schedule)
    curve = None
    steps = max(steps, 1)
    if not call.follows_run or curve_of(schedule).stop is not None:
        return True
    is_whole = any(change["kind"] == "whole" for change in curve_of(schedule).changes)
    while curve is None and steps < OPEN:
        try:
            curve = call.curve_for(steps, is_whole)
        except ScheduleError:
            steps *= 2
    fits = [c["steps"] or OPEN for c in curve_of(schedule).changes if c["kind"] == "fit"]
    is_longer = steps > (fits[-1] if fits else call.fitted_to)
    if curve is None or (is_longer and _passed(own_curve(schedule), step) - _passed(curve, step)):
        return False
    if not fits:  # so that the changes alone give every value again
        first = None if call.fitted_to >= OPEN else math.ceil(call.fitted_to)
        steer(schedule, 0, "fit", "clock", steps=first)
    steer(schedule, step, "fit", "clock", steps=steps)
    return True


def _passed(curve: Curve, step: int) -> Counter[str]:
    return Counter(each.kind for each in curve.breaks() if each.kind != "hold" and each.step < step)


def steps_to_finish(steps: object, made: int, stride: float = 1) -> int:
    """A cooldown's length, from a percentage of the steps `made`, or a number of updates.

    `stride` is how many steps an update advances, as where a schedule counts tokens.
    """
    wanted = needs_of({"steps": steps})
    if wanted.epochs:
        raise check.refuse("steps", steps, 'must be a number, or a share such as "10%".')
    count = steps_of("steps", steps, RunLength(made))
    return count if wanted.total else round(count * stride)
