"""Curves over the user's own code: iterators and functions of the step."""

from __future__ import annotations

import contextlib
import math
import numbers
import weakref
from array import array
from collections.abc import Callable, Iterator

import numpy as np

from ..errors import ScheduleError, brief, describe_error
from .arguments import MAX_STEP, MAX_VALUES, plain
from .curves import Array, Curve, floor


def _as_float(value: object, step: int) -> float:
    value = plain(f"step {step}", value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ScheduleError(f"step {step} gave {brief(value)}, which is not a number.")
    return float(value)


def probe(curve: Curve) -> Curve:
    """Read step 0, so that code that cannot work fails when the schedule is built."""
    try:
        first = curve.one(0.0)
    except ScheduleError:
        raise
    except Exception as error:
        raise ScheduleError(f"step 0 failed with {describe_error(error)}") from error
    if not math.isfinite(first):
        raise ScheduleError(f"step 0 gave {first}, which is not finite.")
    return curve


class Function(Curve):
    def __init__(self, function: Callable[[int], float]) -> None:
        super().__init__()
        self.function, self.lazy = function, True

    def __call__(self, t: Array, left: bool = False) -> Array:
        steps = map(int, floor(t, left).tolist())
        return np.array([_as_float(self.function(step), step) for step in steps])


class _Memory:
    """What an iterator has given. Every curve over that iterator holds the same one."""

    def __init__(self) -> None:
        self.values = array("d")
        self.ended = False
        self.failure: str | None = None


_memories: weakref.WeakValueDictionary[int, _Memory] = weakref.WeakValueDictionary()  # by id


def _memory_of(iterator: Iterator[object]) -> _Memory:
    if (memory := _memories.get(id(iterator))) is None:
        memory = _memories[id(iterator)] = _Memory()
        with contextlib.suppress(TypeError):  # itertools' iterators take no weak reference
            weakref.finalize(iterator, lambda held: None, memory)  # so it lasts with the iterator
    return memory


class Remembered(Curve):
    """An iterator's values, read as they are asked for. The last one holds."""

    def __init__(self, iterator: Iterator[object]) -> None:
        super().__init__()
        self.iterator, self.memory, self.lazy = iterator, _memory_of(iterator), True

    def __call__(self, t: Array, left: bool = False) -> Array:
        steps = np.minimum(floor(t, left), MAX_STEP).astype(np.int64)
        self._read(int(steps[-1]) + 1)
        values: Array = np.frombuffer(self.memory.values).take(steps, mode="clip")
        return values

    def one(self, t: float) -> float:
        step, values = int(t), self.memory.values
        if step >= len(values):
            self._read(step + 1)
        return values[step if step < len(values) else -1]

    def _read(self, count: int) -> None:
        memory, values = self.memory, self.memory.values
        if memory.ended or count <= len(values):
            return
        if memory.failure:  # a generator that raised looks finished, but must not be held
            raise ScheduleError(f"the iterator failed at step {len(values)}: {memory.failure}")
        if count > MAX_VALUES:
            raise ScheduleError(
                f"step {count - 1} of an iterator is past the limit of 10**8 remembered values. "
                "Use a built-in schedule or from_function, which need no memory."
            )
        try:
            for value in self.iterator:
                values.append(value if type(value) is float else _as_float(value, len(values)))
                if len(values) >= count:
                    return
        except BaseException as error:
            memory.failure = describe_error(error)
            raise
        if not values:
            raise ScheduleError("the iterator is empty. It must give at least one number.")
        memory.ended = True
