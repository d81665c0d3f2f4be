"""Telling a folder of `train --seeds` from a run's own, without loading the trainer."""

from __future__ import annotations

import os
from pathlib import Path

from .._config.files import PathLike
from .history_files import HISTORY

STATE = "schedgen-state.npz"


def seed_runs(parent: PathLike) -> list[Path]:
    """The runs in a folder of `train --seeds`, in the order of their seeds."""
    if any(os.path.exists(Path(parent, name)) for name in (STATE, HISTORY)):
        return []
    runs = [
        run
        for run in Path(parent).glob("seed-*")
        if run.name.removeprefix("seed-").isdecimal() and run.is_dir()
    ]
    return sorted(runs, key=seed_in_name)


def seed_in_name(run: Path) -> int:
    return int(run.name.removeprefix("seed-"))
