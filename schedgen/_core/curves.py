"""Curves: numpy functions from an array of times to values."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

import numpy as np

from ..errors import ScheduleError
from .numeric import fit_int64
from .trackers import Tracker

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[np.float64]
else:
    Array = np.ndarray

_CHUNK = 1 << 15  # small enough for the temporaries of a formula to stay in cache


class Break(NamedTuple):
    """A time at which a curve changes course.

    A "phase" joins two schedules, a "milestone" is one that a shape was given, a "restart"
    begins a cycle, and a "hold" begins the flat tail.
    """

    t: float
    kind: Literal["phase", "milestone", "restart", "hold"]

    @property
    def step(self) -> int:
        """The first whole step on the new course."""
        return math.ceil(self.t - 1e-9)


class Curve:
    """An immutable function of time. Only a plateau's reductions ever change its values."""

    length: float | None = None
    integral = False  # it gives ints
    whole = False  # its values are whole numbers, so beside ints they are ints
    multiple = 1  # whole values are multiples of this
    minimum = 1  # steering takes ints no lower than this
    changes: Sequence[dict[str, Any]] = ()  # made by steering

    def __init__(self, *children: Curve) -> None:
        self.children = children
        # A lazy curve runs the user's code, so it is never read ahead.
        self.lazy: bool = any(child.lazy for child in children)
        stops = [child.stop for child in children if child.stop is not None]
        self.stop: float | None = min(stops, default=None)  # the step at which steering ends it
        self.trackers: tuple[Tracker, ...] = tuple(
            dict.fromkeys(tracker for child in children for tracker in child.trackers)
        )

    def keep_ints(self, *parts: Curve) -> None:
        """Give ints if one of `parts` does, and the others' values are whole."""
        self.whole = all(part.whole for part in parts)
        self.integral = self.whole and any(part.integral for part in parts)
        if self.whole:
            self.multiple = math.gcd(*(part.multiple for part in parts))
        if self.integral:
            self.minimum = min(part.minimum if part.integral else self.multiple for part in parts)

    def nearest(self, values: Any) -> Any:
        """Round to its own multiples, ties up. What is not finite stays so."""
        multiple = self.multiple
        if isinstance(values, float):
            if not math.isfinite(values):
                return values
            count = math.floor(values / multiple + 0.5) * float(multiple)
            return fit_int64(count if count > self.minimum else float(self.minimum))
        counts = np.maximum(np.floor(values / multiple + 0.5) * multiple, self.minimum)
        return np.where(np.isfinite(values), fit_int64(counts), values)

    def __call__(self, t: Array, left: bool = False) -> Array:
        """The values at `t`, which is sorted, not empty and not negative.

        With `left`, the values that the curve is heading for just before `t`.
        """
        raise NotImplementedError

    def one(self, t: float) -> float:
        """The value at one time. An override must give the same bits as `__call__`."""
        return float(evaluate(self, np.array([t]))[0])

    def play(self, t: Array) -> Iterator[float]:
        """The values at `t`, in any order, with the same bits as `__call__`.

        The user's code runs only as each value is drawn. All else is worked out at once.
        """
        if self.lazy:
            return self.play_lazily(t)
        if (t[1:] >= t[:-1]).all():
            values = evaluate(self, t)
        else:
            times, back = np.unique(t, return_inverse=True)
            values = evaluate(self, times)[back]
        played: Iterator[float] = iter(values.tolist())
        return played

    def play_lazily(self, t: Array) -> Iterator[float]:
        """`play` for a lazy curve. An override builds it from its children's `play`."""
        return map(self.one, t.tolist())

    def in_force(self, t: float) -> Iterable[tuple[Curve, float]]:
        """The children that an observation at `t` reaches, each with its own time."""
        return [(child, t) for child in self.children]

    def breaks(self) -> list[Break]:
        """Where it changes course, in order."""
        return sorted({point for child in self.children for point in child.breaks()})

    def with_trackers(self, swaps: Mapping[Tracker, Tracker], twins: dict[Any, Any]) -> Curve:
        """The same curve, counting with other plateaus. `twins` keeps each part that was copied.

        So a curve holds another only in `children`, or directly as an attribute.
        """
        if all(swaps.get(tracker, tracker) is tracker for tracker in self.trackers):
            return self
        if self not in twins:
            twin = twins[self] = copy.copy(self)
            twin.trackers = tuple(swaps.get(tracker, tracker) for tracker in self.trackers)
            twin.children = tuple([child.with_trackers(swaps, twins) for child in self.children])
            for name, value in vars(self).items():
                if isinstance(value, Curve):
                    setattr(twin, name, value.with_trackers(swaps, twins))
        return cast(Curve, twins[self])

    def listening(self, t: float) -> list[Tracker]:
        """The plateaus that are active at `t`."""
        return [
            tracker
            for child, time in self.in_force(t)
            if child.trackers
            for tracker in child.listening(time)
        ]


class Constant(Curve):
    def __init__(self, value: float, length: float | None = None) -> None:
        super().__init__()
        self.value = value
        self.length = length
        self.whole = are_whole(value)
        if self.whole:
            self.multiple = abs(int(value))

    def __call__(self, t: Array, left: bool = False) -> Array:
        return np.full(len(t), self.value)

    def one(self, t: float) -> float:
        return self.value

    def play(self, t: Array) -> Iterator[float]:
        return itertools.repeat(self.value, len(t))


class Mapped(Curve):
    """A function of another curve's value at the same time."""

    def __init__(self, curve: Curve) -> None:
        super().__init__(curve)
        self.curve = curve
        self.length = curve.length

    def apply(self, values: Any) -> Any:
        """Its own values from the child's, for a float or an array."""
        raise NotImplementedError

    def __call__(self, t: Array, left: bool = False) -> Array:
        values: Array = self.apply(self.curve(t, left))
        return values

    def one(self, t: float) -> float:
        value: float = self.apply(self.curve.one(t))
        return value

    def play_lazily(self, t: Array) -> Iterator[float]:
        return map(self.apply, self.curve.play(t))


def interleave(
    parts: NDArray[Any], t: Array, play: Callable[[int, Array], Iterator[float]]
) -> Iterator[float]:
    """Play times that each belong to one of some numbered `parts`. `play` gets a part's times."""
    if (parts == parts[0]).all():
        return play(int(parts[0]), t)
    players = {part: play(part, t[parts == part]) for part in np.unique(parts).tolist()}
    return map(next, map(players.__getitem__, parts.tolist()))


def evaluate(curve: Callable[[Array], Array], t: Array, out: Array | None = None) -> Array:
    """Run a curve on sorted times. Overflow shows in the result, never as a warning.

    `out` is room that a long result may take, and may be `t` itself.
    """
    with np.errstate(all="ignore"):
        try:
            if 0 < len(t) <= _CHUNK:
                return curve(t)
            values = np.empty(len(t)) if out is None else out
            for first in range(0, len(t), _CHUNK):
                values[first : first + _CHUNK] = curve(t[first : first + _CHUNK])
            return values
        except StopIteration as error:
            raise stopped() from error


def stopped() -> ScheduleError:
    """In place of a `StopIteration`, which thinc would take for the end, and say nothing."""
    return ScheduleError("a function inside the schedule raised StopIteration.")


def value_at(curve: Curve, t: float) -> float:
    return checked(curve, t, curve.one(float(t)))


def checked(curve: Curve, t: float, value: float) -> float:
    """A value as the user gets it: finite, and an int where the curve gives ints."""
    if not math.isfinite(value):
        raise not_finite(t, value)
    return int(value) if curve.integral else value


def not_finite(step: float, value: float) -> ScheduleError:
    return ScheduleError(
        f"the value at step {step:.0f} is {value}, which is not finite. "
        "Bound the schedule with `end` or `clip`, or fix the code that gives it."
    )


def are_whole(values: Any) -> bool:
    """Whether these could be counts, such as batch sizes."""
    return bool(np.all((np.floor(values) == values) & (np.abs(values) < 2**31)))


def longest(curves: Sequence[Curve]) -> float | None:
    return max((curve.length for curve in curves if curve.length is not None), default=None)
