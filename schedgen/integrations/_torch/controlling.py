"""A `Scheduler`'s budget and control folder, in one process or in several."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from ..._config.files import PathLike, failing
from ..._control.clock import Clock
from ..._control.controller import Controller
from ..._control.requests import Inbox
from ..._core import arguments as check
from ..._core.running import ScheduleSet
from . import ranks


def prepare(folder: PathLike) -> str:
    """Mark a folder as a run's, so that `schedgen scale` and `schedgen finish` accept it."""
    if not isinstance(folder, (str, os.PathLike)):
        raise check.refuse("Scheduler: control", folder, "is not the path of a folder.")
    with failing(folder, "written"):
        Inbox(folder).work.mkdir(parents=True, exist_ok=True)
    return os.path.abspath(folder)


def start(
    running: ScheduleSet, budget: float | None, folder: str | None, total: float | None
) -> tuple[Controller, Any]:
    """The controller, and a lock that shows the run to be going for as long as it is kept."""
    inbox, lock = None if folder is None else Inbox(folder), None
    share = ranks.from_first if ranks.several() and (budget or folder) else None
    controller = Controller(running, Clock(), budget, inbox, lambda: total, share, ranks.is_first())
    if inbox is not None:
        controller.earlier = inbox.names()
        with contextlib.suppress(OSError):  # another scheduler of the same run holds it
            lock = inbox.lock()
            lock.acquire(timeout=0)
    return controller, lock
