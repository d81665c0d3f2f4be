"""What a run last said of itself. It is for onlookers, so a damaged status counts as none."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path

from .._config.files import read_json
from .._core import arguments as check
from .._core.changes import read_change
from .._core.state import State, fields
from .rows import check_axes, check_rates

VERSION = 1


def write_status(path: Path, status: State) -> None:
    draft = path.with_name(f".schedgen-status-{os.getpid()}.tmp")
    try:
        draft.write_text(json.dumps({"version": VERSION, **status}), encoding="utf-8")
        draft.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise


def read_status(path: Path) -> State:
    """It is empty if there is none that can be read."""
    with contextlib.suppress(OSError, ValueError, TypeError, AttributeError, KeyError):
        if path.is_file():
            return _checked(read_json(path))
    return {}


def _checked(status: State) -> State:
    step, seconds, finished, taken = fields(status, VERSION, "step", "seconds", "finished", "taken")
    check_axes(status)
    check_rates(status.get("rates", {}))
    return status | {
        "step": check.whole("step", step),
        "seconds": check.non_negative("seconds", seconds),
        "finished": check.flag("finished", finished),
        "taken": check.each("taken", taken, lambda _, name: str(name), empty=True),
        "changes": check.each("changes", status.get("changes", []), read_change, empty=True),
    }
