"""`Cursor`: a position on a curve, and its saved state. Steering needs no more of a schedule."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np

from ..errors import UnsupportedError, brief, locating
from . import arguments as check
from . import state as states
from .calls import Call
from .changes import Change, steered
from .curves import Array, Curve, value_at
from .lengths import curve_needs
from .needs import Needs
from .run_lengths import RunLength, within
from .sampling import values_at
from .state import State
from .stream import Stream
from .trackers import Tracker

if TYPE_CHECKING:
    from typing_extensions import Self

Copier = Callable[[], object]  # a weak reference


# `itertools.chain` is a base for its `__next__` alone, which runs no Python code.
class Cursor(itertools.chain[float]):
    """The base of `Schedule`, which adds metrics, steering, configs and arithmetic."""

    _call: Call
    _curve: Curve
    _stream: Stream
    _heard: dict[Tracker, int]  # each plateau's count of metrics, when this last knew it
    _copied_by: Copier | None = None  # the last `Scheduler` or `Binding` to take it

    def __new__(cls, call: Call) -> Self:
        if not isinstance(call, Call):
            raise UnsupportedError(
                f"use as_schedule({brief(call)}) to make one.", function="Schedule"
            )
        stream = Stream(call.curve)
        self: Any = cls.from_iterable(stream.turns())
        self._call = call
        self._curve = call.curve
        self._stream = stream
        self._heard = {tracker: tracker.heard for tracker in call.curve.trackers}
        return self  # type: ignore[no-any-return]

    @property
    def step(self) -> int:
        """The position: how many values have been taken."""
        return self._stream.step

    def _require_fit(self) -> None:
        if needs(self):
            self.at(0)  # which raises

    @overload
    def at(self, step: float) -> float: ...
    @overload
    def at(self, step: Sequence[float] | np.ndarray[Any, Any]) -> Array: ...
    def at(self, step: Any) -> Any:
        """The value at `step`, which may lie between two. An array of steps gives an array."""
        if type(step) is not int and not isinstance(step, (np.ndarray, range)):
            step = check.plain("at: step", step)
        if type(step) is not int and isinstance(step, (np.ndarray, list, range)):
            return values_at(self._curve, step)
        return value_at(self._curve, check.time("at: step", step))

    def seek(self, step: int) -> Self:
        """Move to `step`, and return this schedule."""
        self._stream.seek(check.whole("seek: step", step))
        return self

    @property
    def finished(self) -> bool:
        """Whether it has got to the end that `finish` or a stall gave it."""
        return self._curve.stop is not None and self.step >= self._curve.stop

    @property
    def changes(self) -> list[Change]:
        """Each change that has steered it, with its step."""
        return [dict(change) for change in self._curve.changes]

    def _play(self, curve: Curve) -> None:
        with self._stream.lock:
            self._curve = self._stream.curve = curve
            self._stream.forget()

    def state_dict(self) -> State:
        """The position, the plateaus' progress and the changes, as plain JSON types."""
        return states.dump(self.step, self._curve)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from a saved state. One that does not fit raises and changes nothing.

        Args:
            state: What `state_dict` returned, in this release or an earlier one.
        """
        self._require_fit()
        self._load(state)

    def _load(self, state: Mapping[str, Any]) -> None:
        with locating(function="load_state_dict"):
            step, progress, curve = states.read(state, self._call)
        for tracker, seen in zip(self._curve.trackers, progress, strict=True):
            tracker.restore(seen)
            self._heard[tracker] = tracker.heard
        self._play(curve)
        self.seek(step)

    def __copy__(self) -> Self:
        return self.__deepcopy__({})

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = type(self)(self._call.copied(memo))
        twin._play(steered(twin._call, self._curve.changes))
        return twin.seek(self.step)


C = TypeVar("C", bound=Cursor)


def call_of(schedule: Cursor) -> Call:
    """How a `Schedule` was built. With `curve_of`, the only way in from outside it."""
    return schedule._call


def curve_of(schedule: Cursor) -> Curve:
    return schedule._curve


def needs(schedule: Cursor) -> Needs:
    """What a `Schedule` has to know of its run before it has values."""
    return curve_needs(schedule._curve)


def fitted(schedule: C, run: RunLength | None) -> C:
    """A `Schedule` in numbers: the same one if it needs nothing of `run`, or else a copy."""
    if run is None or not needs(schedule):
        return schedule
    with within(run):
        return copy.copy(schedule)
