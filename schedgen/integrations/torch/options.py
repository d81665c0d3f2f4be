"""A `Scheduler`'s options, checked."""

from __future__ import annotations

import os
from dataclasses import dataclass

from ..._core import arguments as check
from ..._core.lengths import steps_of
from ..._core.run_lengths import GivenRun, given_run
from ..._run.folder import RunFolder
from ..._run.history_files import check_is_ours
from ...errors import locating


@dataclass(frozen=True)
class Options:
    """A scheduler's arguments. These fields are part of its pickle."""

    relative: bool = False
    steps: float | None = None
    steps_per_epoch: float | None = None
    budget: float | None = None
    control: str | None = None

    @property
    def asks_for_run(self) -> bool:
        return self != Options(self.relative)


def read_options(
    function: str,
    relative: object,
    budget: object,
    control: object,
    steps: object = None,
    steps_per_epoch: object = None,
) -> Options:
    """Check the options. The control folder is marked as a run's, so that it takes requests."""
    if isinstance(steps, str) and "epoch" in steps:
        epochs = given_run(function, None, steps_per_epoch) or GivenRun()
        with locating(function=function):
            steps = steps_of("steps", steps, epochs)
    run = given_run(function, steps, steps_per_epoch) or GivenRun()
    relative = check.flag(f"{function}: relative", relative)
    seconds = None if budget is None else check.duration(f"{function}: budget", budget)
    if control is None:
        return Options(relative, run.steps, run.steps_per_epoch, seconds)
    if not isinstance(control, (str, os.PathLike)):
        raise check.refuse(f"{function}: control", control, "is not the path of a folder.")
    folder = RunFolder(control)
    check_is_ours(folder.path, "Move it away, or name another folder as control.")
    folder.create()
    return Options(relative, run.steps, run.steps_per_epoch, seconds, str(folder.path))
