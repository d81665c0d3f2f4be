"""The saved state of a schedule. docs/formats.md gives the format."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from ..errors import NewerFormatError, ScheduleError, brief
from . import arguments as check
from .curves import Curve
from .steering import Change, read_change
from .trackers import GreedyProgress, GreedyTracker, Progress, Tracker

VERSION = 2


def dump(step: int, curve: Curve) -> dict[str, Any]:
    plateaus = [{"mode": tracker.mode, **asdict(tracker.progress)} for tracker in curve.trackers]
    changes = [dict(change) for change in curve.changes]
    return {"version": VERSION, "step": step, "plateaus": plateaus, "changes": changes}


def read(state: Any, trackers: Sequence[Tracker]) -> tuple[int, list[Progress], list[Change]]:
    """Check a state against a schedule's plateaus, and change nothing."""
    step, plateaus = fields(state, VERSION, "step", "plateaus")
    if not isinstance(plateaus, list):
        raise check.refuse("plateaus", plateaus, "in the state is not a list.")
    if len(plateaus) != len(trackers):
        raise ScheduleError(
            f"the state has {len(plateaus)} plateaus and this schedule has {len(trackers)}. "
            "Build it with the same plateaus, or `seek` to the state's step."
        )
    changes = check.each("changes", state.get("changes", []), read_change, empty=True)
    return check.whole("step", step), list(map(_progress, plateaus, trackers)), changes


def carried_over(saved: Mapping[str, Any], fresh: Mapping[str, Any]) -> dict[str, Any]:
    """A saved state for a schedule whose own is `fresh`, without plateaus that do not fit it."""

    def kinds(state: Mapping[str, Any]) -> list[Any]:
        return [(plateau.get("mode"), "level" in plateau) for plateau in state["plateaus"]]

    return {**saved, **({} if kinds(saved) == kinds(fresh) else {"plateaus": fresh["plateaus"]})}


def fields(state: Any, newest: int, *names: str) -> list[Any]:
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


def _progress(saved: Any, tracker: Tracker) -> Progress:
    mode, cuts, best, misses, cooling, pending = _entries(
        saved, "mode", "cuts", "best", "misses", "cooling", "pending"
    )
    if mode != tracker.mode:
        raise check.refuse(
            "mode", mode, f"in the state does not fit a plateau with mode={tracker.mode!r}."
        )
    if ("level" in saved) != isinstance(tracker, GreedyTracker):
        raise ScheduleError(
            "the state has a greedy where this schedule has a plateau, or the reverse."
        )
    progress = Progress(
        check.whole("cuts", cuts),
        _optional("best", best),
        check.whole("misses", misses),
        check.whole("cooling", cooling),
        check.each("pending", pending, _optional, empty=True),
    )
    if "level" not in saved:
        return progress
    gains, level = _entries(saved, "gains", "level")
    more = check.whole("gains", gains), check.non_negative("level", level)
    return GreedyProgress(**asdict(progress), gains=more[0], level=more[1])


def _optional(name: str, value: Any) -> float | None:
    return None if value is None else check.number(name, value)
