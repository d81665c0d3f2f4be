"""Finding Accelerate's `prepare`, which tells a scheduler nothing of itself.

Its wrapper steps a scheduler once for each process. Plain numbers then count those steps, as for
`LambdaLR`. A unit or a run could mean either those or the updates, so it is refused.
"""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

from ..._core.stack import callers
from ...errors import ScheduleError
from .base import BaseScheduler

# All that we rely on: the modules that call a scheduler, and the attributes of `self` there.
ACCELERATOR = "accelerate.accelerator"  # it reads `optimizer` to wrap it, unless under DeepSpeed
WRAPPER = "accelerate.scheduler"  # it steps it
SELF = "self"
NAMES = {
    ACCELERATOR: ("step_scheduler_with_optimizer", "split_batches"),
    WRAPPER: ("step_with_optimizer", "split_batches"),
}

_ADVICE = (
    "Count its lengths in updates, not multiplied by the processes, and use "
    "schedgen.integrations.accelerate.per_update(accelerator, scheduler) in its place. Or pass "
    "step_scheduler_with_optimizer=False to the Accelerator."
)


def on_optimizer_read(scheduler: BaseScheduler, frame: FrameType) -> None:
    """`frame` is reading `scheduler.optimizer`. `accelerator.prepare` does, to wrap it."""
    if frame.f_globals.get("__name__") != ACCELERATOR:
        return
    if scheduler.run is not None or scheduler.rates.has_unit:
        _refuse_steps_by_process(ACCELERATOR, frame.f_locals.get(SELF))


def on_new_run(scheduler: BaseScheduler) -> None:
    """Its run is about to make its first step, perhaps in a wrapper that was not seen before."""
    for module, frame in callers():
        if module == WRAPPER:
            _refuse_steps_by_process(WRAPPER, frame.f_locals.get(SELF))


def _refuse_steps_by_process(module: str, owner: Any) -> None:
    if missing := [name for name in NAMES[module] if not hasattr(owner, name)]:
        raise ScheduleError(
            f"cannot tell how often accelerator.prepare(scheduler) would step it, as {module} has "
            f"no {missing[0]} in this version. {_ADVICE}",
            function="Scheduler",
        )
    with_optimizer, splits_batches = (getattr(owner, name) for name in NAMES[module])
    if not with_optimizer or splits_batches:
        return
    if (count := sys.modules["accelerate"].PartialState().num_processes) > 1:
        raise ScheduleError(
            f"accelerator.prepare(scheduler) would step it {count} times for each update, once "
            f"for each process. {_ADVICE}",
            function="Scheduler",
        )
