"""The saved state of a schedule. docs/state.md gives the format."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from ..errors import ScheduleError, brief
from . import arguments as check
from .trackers import Progress, Tracker

VERSION = 1


def dump(step: int, trackers: Sequence[Tracker]) -> dict[str, Any]:
    plateaus = [{"mode": tracker.mode, **asdict(tracker.progress)} for tracker in trackers]
    return {"version": VERSION, "step": step, "plateaus": plateaus}


def read(state: Any, trackers: Sequence[Tracker]) -> tuple[int, list[Progress]]:
    """Check a state against a schedule's plateaus, and change nothing."""
    step, plateaus = fields(state, VERSION, "step", "plateaus")
    if not isinstance(plateaus, list):
        raise check.refuse("plateaus", plateaus, "in the state is not a list.")
    if len(plateaus) != len(trackers):
        raise ScheduleError(
            f"the state has {len(plateaus)} plateaus and this schedule has {len(trackers)}. "
            "Build it with the same plateaus, or `seek` to the state's step."
        )
    return check.whole("step", step), list(map(_progress, plateaus, trackers))


def fields(state: Any, newest: int, *names: str) -> list[Any]:
    """The named entries of a state whose format version is `newest` or older."""
    version = check.whole("version", _entries(state, "version")[0], least=1)
    if version > newest:
        raise ScheduleError(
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
    return Progress(
        check.whole("cuts", cuts),
        _optional("best", best),
        check.whole("misses", misses),
        check.whole("cooling", cooling),
        check.each("pending", pending, _optional, empty=True),
    )


def _optional(name: str, value: Any) -> float | None:
    return None if value is None else check.number(name, value)
