"""Curves over the user's own code: iterators and functions of the step."""

from __future__ import annotations

import contextlib
import math
import numbers
import threading
import weakref
from array import array
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from ..errors import ScheduleError, brief, describe_error
from .arguments import MAX_STEP, MAX_VALUES, plain
from .curves import Array, Curve, stopped
from .numeric import floor
from .turns import wait

_NOTHING = object()


def _as_float(value: object, step: int) -> float:
    if type(value) in (int, float):
        return float(value)  # type: ignore[arg-type]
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
        self.function = function
        self.lazy = True

    def __call__(self, t: Array, left: bool = False) -> Array:
        return np.array([self.one(step) for step in floor(t, left).tolist()])

    def one(self, t: float) -> float:
        step = int(t)
        try:
            value = self.function(step)
        except StopIteration as error:
            raise stopped() from error
        return value if type(value) is float else _as_float(value, step)


class _Memory:
    """What an iterator has given. Every curve over that iterator holds the same one."""

    def __init__(self) -> None:
        self.values = array("d")
        self.limit = MAX_VALUES  # the first step that cannot be read; 0 once it has ended or failed
        self.failure: str | None = None
        self.is_free = True  # no thread is reading the iterator

    def recover(self, error: BaseException, value: object, step: int) -> None:
        """Reading `step` raised. That is for good, unless the iterator had given a number."""
        if len(self.values) == step and self.limit:
            self.limit = 0
            self.failure = describe_error(error)
            with contextlib.suppress(Exception):
                self.values.append(_as_float(value, step))
                self.limit = MAX_VALUES
                self.failure = None


_memories: weakref.WeakValueDictionary[int, _Memory] = weakref.WeakValueDictionary()  # by id
_memories_lock = threading.RLock()


def _memory_of(iterator: Iterator[object]) -> _Memory:
    with _memories_lock:
        if (memory := _memories.get(id(iterator))) is None:
            memory = _memories[id(iterator)] = _Memory()
            with contextlib.suppress(TypeError):  # itertools' iterators take no weak reference
                weakref.finalize(iterator, lambda held: None, memory)  # it lasts with the iterator
    return memory


def _steps(t: Array, left: bool = False) -> Any:
    return np.minimum(floor(t, left), MAX_STEP).astype(np.int64)


class Remembered(Curve):
    """An iterator's values, read as they are asked for. The last one holds."""

    def __init__(self, iterator: Iterator[object]) -> None:
        super().__init__()
        self.iterator = iterator
        self.memory = _memory_of(iterator)
        self.lazy = True

    def __call__(self, t: Array, left: bool = False) -> Array:
        steps = _steps(t, left)
        self.one(steps[-1])
        # Another thread could not add to the values while numpy had a view of them.
        values = self.memory.values
        known = np.minimum(steps, len(values) - 1).tolist()
        return np.fromiter(map(values.__getitem__, known), np.float64, len(known))

    def one(self, t: float) -> float:
        step = int(t)
        values = self.memory.values
        if step < len(values):
            return values[step]
        (value,) = self._read([step])
        return value

    def play_lazily(self, t: Array) -> Iterator[float]:
        steps = _steps(t)
        if (steps[1:] - steps[:-1] == 1).all():  # a range is quicker to make than a list
            return self._read(range(steps[0], steps[-1] + 1))
        return self._read(steps.tolist())

    def _read(self, steps: Iterable[int]) -> Iterator[float]:
        """The values of `steps`, each read from the iterator only when it is drawn.

        This is one function because each call would add a tenth to the cost of `next`.
        """
        memory = self.memory
        iterator = self.iterator
        values = memory.values
        value: Any
        for step in steps:
            while True:
                has_turn = memory.is_free
                memory.is_free = False
                if has_turn:
                    try:
                        count = len(values)
                        if count <= step and step < memory.limit:
                            value = _NOTHING
                            try:
                                for value in iterator:
                                    if type(value) is not float:
                                        value = _as_float(value, count)
                                    values.append(value)
                                    break
                                else:
                                    memory.limit = 0
                                    continue
                            except BaseException as error:
                                memory.recover(error, value, count)
                                raise
                            if count == step:
                                break
                            continue
                    finally:
                        memory.is_free = True
                if step < len(values):
                    value = values[step]
                    break
                if has_turn:
                    step = self._last_step(step)
                else:
                    wait("memory")
            yield value

    def _last_step(self, wanted: int) -> int:
        """The step whose value holds, where the iterator cannot be read up to `wanted`."""
        memory = self.memory
        count = len(self.memory.values)
        if memory.failure:  # a generator that raised looks finished, but must not be held
            raise ScheduleError(f"the iterator failed at step {count}: {memory.failure}")
        if memory.limit:
            raise ScheduleError(
                f"step {wanted} of an iterator is past the limit of 10**8 remembered values. "
                "Use a built-in schedule or from_function, which need no memory."
            )
        if not count:
            raise ScheduleError("the iterator is empty. It must give at least one number.")
        return count - 1
