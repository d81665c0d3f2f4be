"""What keeps a callback's schedules from following a `fit`."""

from __future__ import annotations

import numpy as np

from ..._core.running import ScheduleSet
from ...errors import ScheduleError
from .progress import FitRun


def refuse_other_position(running: ScheduleSet, made: int) -> None:
    """A schedule must be at its start, or at the count of updates `made`."""
    for name, schedule in running.schedules.items():
        if schedule.step not in (0, made):
            raise ScheduleError(
                f"{name} stands at step {schedule.step}, but the optimizer has made {made} "
                "updates. Load the model and the state of one checkpoint, or set the optimizer's "
                "count. To begin later in a schedule, use skip(schedule, steps)."
            )


def refuse_changes_within(running: ScheduleSet, run: FitRun, together: int) -> None:
    """Keras calls no callback between the batches that it runs `together`."""
    problem = (
        f"with steps_per_execution={together}, a value can be set only every {together} batches"
    )
    ways = "Compile with steps_per_execution=1, or give the optimizer a rate from to_keras."
    if run.batches is None:
        raise ScheduleError(
            f"{problem}, and the data has no length to check that by. Pass steps_per_epoch= to "
            f"the model's fit. Or: {ways}"
        )
    batches = np.arange(run.batches)
    for epoch in range(run.epochs_left):
        steps = (run.first_batch + epoch * run.batches + batches) // run.accumulation
        for name, schedule in running.schedules.items():
            values = schedule.at(steps)
            if (values != values[batches - batches % together]).any():
                raise ScheduleError(f"{problem}, but {name} changes in between. {ways}")
