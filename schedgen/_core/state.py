"""The saved state of a schedule. docs/formats.md gives the format."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from typing import Any

from ..errors import NewerFormatError, ScheduleError, brief
from . import arguments as check
from .calls import Call
from .changes import read_change, steered
from .curves import Curve
from .trackers import Tracker

VERSION = 4

State = dict[str, Any]
"""Plain JSON types."""


def dump(step: int, curve: Curve) -> State:
    plateaus = [{"mode": tracker.mode, **tracker.dump()} for tracker in curve.trackers]
    changes = [dict(change) for change in curve.changes]
    return {"version": VERSION, "step": step, "plateaus": plateaus, "changes": changes}


def read(state: Any, call: Call) -> tuple[int, list[Any], Curve]:
    """A state's step, its plateaus' progress and the steered curve. It changes nothing."""
    step, plateaus = fields(state, VERSION, "step", "plateaus")
    step = check.whole("step", step)
    trackers = call.curve.trackers
    if not isinstance(plateaus, list):
        raise check.refuse("plateaus", plateaus, "in the state is not a list.")
    if len(plateaus) != len(trackers):
        raise ScheduleError(
            f"the state has {len(plateaus)} plateaus and this schedule has {len(trackers)}. "
            "Build it with the same plateaus, or `seek` to the state's step."
        )
    changes = check.each("changes", _upgrade(state, call)["changes"], read_change, empty=True)
    return step, list(map(_progress, plateaus, trackers)), steered(call, changes)


def keeps_whole(state: Mapping[str, Any], moves_rest: bool) -> bool:
    """Whether a "100%" that begins later than the run is the whole run in it, as before version 4.

    `moves_rest` is that of the schedule's `Call`.
    """
    is_marked = any(change["kind"] == "whole" for change in state["changes"])
    return is_marked or (moves_rest and state["version"] < 4)


def _upgrade(old: Mapping[str, Any], call: Call) -> Mapping[str, Any]:
    """Version 1 has no changes. Before version 4, "100%" was the whole run at any depth.

    Version 2 has changes of pace, with which a budget hurried a curve. Those become the fit that
    gives the same value at the state's step or, failing that, a cooldown from that value to the
    same end.
    """
    changes = check.each("changes", old.get("changes", []), lambda _, each: each, empty=True)
    if check.whole("version", old["version"]) < 4 and call.moves_rest:
        changes.insert(0, {"step": 0, "kind": "whole"})
    if not (paces := [c for c in changes if isinstance(c, Mapping) and c.get("kind") == "pace"]):
        return {**old, "changes": changes}
    step = old["step"]
    kept = [read_change("changes", c) for c in changes if c not in paces]
    finishes = [change for change in kept if change["kind"] == "finish"]
    # Each pace played the next `of` steps in `steps`. This undoes those in force, the last first.
    time = float(step)
    since = changes.index(finishes[-1]) if finishes else 0
    for pace in reversed([change for change in changes[since:] if change in paces]):
        at, of, steps = (check.whole(key, pace.get(key)) for key in ("step", "of", "steps"))
        if time >= at:
            time = at + (time - at) * of / steps if time < at + steps else time - steps + of
    first = paces[0]
    stop = check.whole("stop", paces[-1].get("stop"))
    total = check.whole("stop", first.get("stop")) - first["steps"] + first["of"]
    meaning = [change for change in kept if change["kind"] == "whole"]
    kept = [change for change in kept if change not in meaning]
    unhurried = [{"step": 0, "kind": "fit", "steps": total}] if call.follows_run else []
    before = steered(call, [*meaning, *unhurried, *kept])
    value = before.one(time)
    end = before.one(float(before.stop or total))
    head = first["step"]
    lengths: list[float] = []
    if call.follows_run and not finishes:
        lengths = [
            step * total / max(time, 1),
            head + (step - head) * total / max(time - head, 1),
            stop,
        ]
    for length in lengths:
        fit = {"step": 0, "kind": "fit", "steps": max(round(length), 1), "by": "clock"}
        with contextlib.suppress(ScheduleError):  # its lengths in steps do not fit in that run
            refitted = [*meaning, fit, *kept]
            if math.isclose(steered(call, refitted).one(float(step)), value, rel_tol=0.005):
                return {**old, "changes": refitted}
    # An optimizer's schedule stands one step past the value in use, so the line begins there.
    back = 1 if 0 < step < stop else 0
    start = value + back * (value - end) / max(stop - step, 1)
    fall = {"steps": max(stop - step, 0) + back, "start": start, "end": end, "shape": "linear"}
    finish = {"step": step - back, "kind": "finish", **fall, "by": "clock"}
    return {**old, "changes": [*meaning, *kept, finish]}


def carried_over(saved: Mapping[str, Any], fresh: Mapping[str, Any]) -> State:
    """A saved state for a schedule whose own is `fresh`, without plateaus that do not fit it."""

    def kinds(state: Mapping[str, Any]) -> list[Any]:
        return [(plateau.get("mode"), _kind(plateau)) for plateau in state["plateaus"]]

    return {**saved, **({} if kinds(saved) == kinds(fresh) else {"plateaus": fresh["plateaus"]})}


def fields(state: object, newest: int, *names: str) -> list[Any]:
    """The named entries of a state whose format version is `newest` or older."""
    version = check.whole("version", _entries(state, "version")[0], least=1)
    if version > newest:
        raise NewerFormatError(
            f"the state has format version {version}, and this schedgen reads up to {newest}. "
            "It is from a newer release: upgrade schedgen."
        )
    return _entries(state, *names)


def _entries(state: Any, *names: str) -> list[Any]:
    missing = [name for name in names if not isinstance(state, Mapping) or name not in state]
    if missing:
        raise ScheduleError(
            f"the state {brief(state)} lacks {missing[0]!r}. Pass what `state_dict` returned."
        )
    return [state[name] for name in names]


def _kind(saved: Mapping[str, Any]) -> str:
    """The function whose tracker wrote an entry."""
    if "metrics" in saved:
        return "adaptive"
    return "greedy" if "level" in saved else "plateau"


def _progress(saved: State, tracker: Tracker) -> object:
    (mode,) = _entries(saved, "mode")
    if mode != tracker.mode:
        raise check.refuse(
            "mode", mode, f"in the state does not fit a plateau with mode={tracker.mode!r}."
        )
    own = tracker.dump()
    if _kind(saved) != _kind(own):
        raise ScheduleError(f"the state is of {_kind(saved)} where this schedule has {_kind(own)}.")
    return tracker.read(dict(zip(own, _entries(saved, *own), strict=True)))
