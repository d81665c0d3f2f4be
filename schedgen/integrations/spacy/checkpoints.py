"""The file that the logger leaves in a checkpoint. docs/state.md gives the format."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._core import arguments as check
from ..._core import state as states
from ..._core.files import read_json, write_text
from ...errors import ScheduleError

FILE_NAME = "schedgen.json"
VERSION = 1


@dataclass(frozen=True)
class Saved:
    step: int  # the last update made, counted from the start of the first run
    epoch: int
    schedules: Mapping[str, Any]
    stale: bool  # the weights beside it are of a later evaluation


def _mark(checkpoint: Path) -> str:
    """What tells one evaluation's weights from the next's: the scores saved with them."""
    meta = read_json(checkpoint / "meta.json")
    scores = meta.get("performance") if isinstance(meta, dict) else None
    return hashlib.sha256(json.dumps(scores, sort_keys=True).encode()).hexdigest()[:16]


def save(checkpoint: Path, step: int, epoch: int, schedules: Mapping[str, Any]) -> None:
    state = {
        "version": VERSION,
        "step": step,
        "epoch": epoch,
        "evaluation": _mark(checkpoint),
        "schedules": schedules,
    }
    write_text(checkpoint / FILE_NAME, json.dumps(state, indent=2) + "\n", force=True)


def load(checkpoint: Path) -> Saved | None:
    """The checkpoint's state, or `None` if it was made without our logger."""
    path = checkpoint / FILE_NAME
    if not path.exists():
        return None
    try:
        state = read_json(path)
    except ScheduleError as error:
        raise ScheduleError(f"{error} Delete it and pass --step; plateau cuts are lost.") from None
    try:
        step, epoch, mark, schedules = states.fields(
            state, VERSION, "step", "epoch", "evaluation", "schedules"
        )
        if not isinstance(schedules, dict):
            raise check.refuse("schedules", schedules, "is not a table of states.")
        for saved in schedules.values():
            check.whole("step", states.fields(saved, states.VERSION, "step", "plateaus")[0])
        step, epoch = check.whole("step", step), check.whole("epoch", epoch)
    except ScheduleError as error:
        raise error.located(file=path) from None
    return Saved(step, epoch, schedules, stale=mark != _mark(checkpoint))
