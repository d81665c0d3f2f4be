"""Curves over the user's own code: iterators and functions of the step."""

from __future__ import annotations

import math
import numbers
import sys
from array import array
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .arguments import MAX_STEP, MAX_VALUES
from .curve import Array, Curve, floor
from .errors import ScheduleError, brief, describe_error


def _as_float(value: Any, step: int) -> float:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ScheduleError(f"step {step} gave {brief(value)}, which is not a number.")
    return float(value)


def probe(curve: Curve) -> Curve:
    """Read step 0, so that code that cannot work is refused when the schedule is built."""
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
    """An iterator, and what it has given."""

    def __init__(self, iterator: Iterator[Any]) -> None:
        self.iterator = iterator
        self.values = array("d")
        self.ended = False
        self.failure: str | None = None


_memories: dict[int, _Memory] = {}


def _memory_of(iterator: Iterator[Any]) -> _Memory:
    """The one memory of an iterator, which lasts while anyone else holds the iterator.

    Most iterators take no weak reference, so the forgotten ones are found by their counts.
    """
    if id(iterator) not in _memories:
        unused = _Memory(iter(()))
        for key, memory in list(_memories.items()):
            if sys.getrefcount(memory.iterator) <= sys.getrefcount(unused.iterator):
                _memories.pop(key, None)
    return _memories.setdefault(id(iterator), _Memory(iterator))


class Remembered(Curve):
    """An iterator's values, read as they are asked for. The last one holds."""

    def __init__(self, iterator: Iterator[Any]) -> None:
        super().__init__()
        self.iterator, self.memory, self.lazy = iterator, _memory_of(iterator), True

    def __call__(self, t: Array, left: bool = False) -> Array:
        steps = np.minimum(floor(t, left), MAX_STEP).astype(np.int64)
        self._read(int(steps[-1]) + 1)
        values: Array = np.frombuffer(self.memory.values).take(steps, mode="clip")
        return values

    def one(self, t: float) -> float:
        self._read(int(t) + 1)
        return self.memory.values[min(int(t), len(self.memory.values) - 1)]

    def _read(self, count: int) -> None:
        memory, values = self.memory, self.memory.values
        if count <= len(values) or memory.ended:
            return
        if memory.failure:  # a generator that raised looks finished, but must not be held
            raise ScheduleError(f"the iterator failed at step {len(values)}: {memory.failure}")
        if count > MAX_VALUES:
            raise ScheduleError(
                f"step {count - 1} of an iterator is past the limit of 10**8 remembered values. "
                "Use a built-in schedule or from_function, which need no memory."
            )
        try:
            for step, value in zip(range(len(values), count), self.iterator, strict=False):
                values.append(value if type(value) is float else _as_float(value, step))
        except BaseException as error:
            memory.failure = describe_error(error)
            raise
        if not values:
            raise ScheduleError("the iterator is empty. It must give at least one number.")
        memory.ended = len(values) < count
