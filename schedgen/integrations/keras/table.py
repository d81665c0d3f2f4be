"""`to_keras`: a table of rates that Keras compiles, and saves with the model."""

from __future__ import annotations

from typing import Any, NoReturn

import keras

from ..._core import arguments as check
from ..._core import state as states
from ..._core.calls import Call
from ..._core.cursor import call_of
from ..._core.curves import Array
from ...configs import Source, for_table
from ...errors import ScheduleError
from ...schedule import Schedule

_VERSION = 1
"""Of the config in a saved model."""


@keras.saving.register_keras_serializable("schedgen", "Schedule")  # saved models have this name
class _Table(keras.optimizers.schedules.LearningRateSchedule):  # type: ignore[misc]
    def __init__(self, schedule: Schedule, values: Array, steps: int) -> None:
        self.steps = steps
        self._last = len(values) - 1
        self._table = keras.ops.convert_to_tensor(values)
        self._block = _block_of(schedule)

    def __call__(self, step: Any) -> Any:
        index = keras.ops.clip(keras.ops.convert_to_tensor(step), 0, self._last)
        return keras.ops.take(self._table, keras.ops.cast(index, "int32"), axis=0)

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise ScheduleError(
            "was given where Keras wants a number: it takes a schedule only as learning_rate. "
            "AdamW multiplies its weight_decay by the learning rate, so that follows the schedule.",
            function="to_keras",
        )

    def get_config(self) -> dict[str, Any]:
        block = self._block
        if block is None:
            values = keras.ops.convert_to_numpy(self._table).tolist()
            block = {"@schedules": "schedgen.from_values.v1", "values": values}
        return {"version": _VERSION, "schedule": block, "steps": self.steps}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        return to_keras(*states.fields(config, _VERSION, "schedule", "steps"))


def _block_of(schedule: Schedule) -> dict[str, Any] | None:
    """Its config, if that is sure to give the same values in any process."""
    if not _is_built_in(call_of(schedule)):
        return None
    try:
        return schedule.to_config()
    except ScheduleError:  # it holds a function or an iterator
        return None


def _is_built_in(call: Call) -> bool:
    return call.origin.kind == "builtin" and all(map(_is_built_in, call.children()))


def to_keras(
    schedule: Source, steps: int, *, steps_per_epoch: float | None = None
) -> keras.optimizers.schedules.LearningRateSchedule:
    """Make a Keras `LearningRateSchedule`, which `model.save` and `load_model` keep.

    Args:
        schedule: A schedule with no plateau, an expression or an `@schedules` dict.
        steps: The run's length, which "100%" refers to. Past it, the value at `steps` holds.
        steps_per_epoch: The batches in an epoch, for lengths such as "3 epochs".
    """
    instead = "Give the optimizer a number, and the schedule to a ScheduleCallback."
    dtype = "float64" if keras.config.floatx() == "float64" else "float32"
    ready, values = for_table(
        "to_keras", schedule, steps, steps_per_epoch, instead, lambda _: dtype
    )
    return _Table(ready, values, check.whole("to_keras: steps", steps))
