"""`Schedule`: an infinite generator that knows where it is."""

from __future__ import annotations

import copy
import functools
import inspect
import sys
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import GeneratorType
from typing import Any, Union

import numpy as np

from ._config.writing import block_of, protect
from ._core import advisers
from ._core import arguments as check
from ._core.arguments import Steps
from ._core.calls import Call, Origin
from ._core.cursor import Copier, Cursor, curve_of
from ._core.curves import Array, Curve
from ._core.lazy import Remembered, probe
from ._core.needs import UnfittedError
from ._core.run_lengths import GivenRun, given_run, within
from ._core.running import ScheduleSet, read_metric
from ._core.sampling import values_at
from .errors import ScheduleError, UnsupportedError, brief

ScheduleLike = Union["Schedule", float, Array, Iterable[float]]

behind: weakref.WeakKeyDictionary[Iterator[float], Schedule] = weakref.WeakKeyDictionary()
"""For each native generator that we have handed out, the schedule that it draws from."""

builtins: dict[str, Callable[..., Schedule]] = {}
"""The catalogue by bare name. Operators, and numbers that stand for a schedule, look it up."""


class Schedule(Cursor, Generator[float, Any, None]):
    """An infinite generator of hyperparameter values, with random access and a saved state.

    Get one from a function such as `cosine`, or from `as_schedule`. Like any generator it has
    one position, so each consumer needs a `copy.copy` of its own.

    >>> from schedgen import linear
    >>> rate = linear(1.0, 0.0, 4)
    >>> next(rate), next(rate), rate.step, rate.value, rate.at(100)
    (1.0, 0.75, 2, 0.5, 0.0)
    """

    __array_ufunc__ = None  # so that `numpy.float64(2) * schedule` comes to `__rmul__`

    @property
    def value(self) -> float:
        """What `next` would return."""
        return self.at(self.step)

    @property
    def length(self) -> float | None:
        """The steps that it naturally takes, or `None` if it is endless."""
        self._require_fit()
        length = self._curve.length
        return int(length) if length is not None and float(length).is_integer() else length

    def fit(self, steps: float | None = None, steps_per_epoch: float | None = None) -> Schedule:
        """A copy with numbers in place of lengths such as "100%" and "1 epoch".

        Args:
            steps: The run's length, which percentages refer to.
            steps_per_epoch: The updates in an epoch.

        >>> from schedgen import warmup_cosine
        >>> warmup_cosine(1e-3, "1 epoch", "100%").fit(steps=900, steps_per_epoch=90)
        warmup_cosine(0.001, 90, 900)
        """
        with within(given_run("fit", steps, steps_per_epoch) or GivenRun()):
            return copy.copy(self)

    def values(self, n: int) -> Array:
        """The values of the first `n` steps."""
        count = check.whole("values: n", n)
        if count > check.MAX_VALUES:
            raise check.refuse("values: n", n, "is past the limit of 10**8. Sample with at().")
        return values_at(self._curve, range(count))

    def generator(self) -> Generator[float, Any, None]:
        """A native generator with this one's position and `send`, for those who take no other."""

        def schedule() -> Generator[float, Any, None]:
            if (metric := (yield 0.0)) is not None:
                self._receive(metric)
            for value in self:  # `yield from` is slower
                if (metric := (yield value)) is not None:
                    self._receive(metric)

        native = schedule()
        next(native)  # a generator that has not started takes no `send`
        behind[native] = self
        return native

    def observe(self, metric: float) -> None:
        """Report a metric to the active plateaus. It does nothing where there is none.

        Args:
            metric: A finite number, or an array or tensor that holds one.
        """
        self._require_fit()
        if trackers := self._curve.trackers:
            if any(tracker.copied_by for tracker in trackers):
                self._alone("observe", [tracker.copied_by for tracker in trackers])
            self._as_set.observe(read_metric(metric, strict=True))

    def send(self, metric: float | None) -> float:
        """`observe` the `metric`, unless it is `None`, and then give `next`."""
        if metric is not None:
            self._receive(metric)
        return next(self)

    def _receive(self, metric: float) -> None:
        if not self._curve.trackers and (deaf := self._users_generator):
            raise ScheduleError(
                f"the metric would not reach the generator {deaf}, which only gives values. Write "
                "a rule that receives each metric and yields a factor, and use "
                "adaptive(schedule, rule, mode=...).",
                function="send",
            )
        self.observe(metric)

    @functools.cached_property
    def _users_generator(self) -> str | None:
        """The name of a generator in it that is not one of thinc's."""
        thincs = getattr(sys.modules.get("thinc.schedules"), "__file__", None)
        for source in self._call.sources():
            if isinstance(source, GeneratorType) and source.gi_code.co_filename != thincs:
                return source.__name__
        return None

    def throw(self, typ: Any, val: Any = None, tb: Any = None) -> float:
        """Raise the exception. The schedule goes on, as it does after `close`."""
        return Generator.throw(self, typ, val, tb)

    def scale(self, factor: float) -> None:
        """Multiply every value from the current step on. Earlier ones stay as they were.

        Args:
            factor: A number above zero.

        >>> rate = as_schedule(1.0).seek(2)
        >>> rate.scale(0.5)
        >>> rate.values(4).tolist(), rate.changes
        ([1.0, 1.0, 0.5, 0.5], [{'step': 2, 'kind': 'scale', 'factor': 0.5}])
        """
        self._alone("scale", [self._copied_by]).scale(factor)

    def finish(self, steps: Steps, *, end: float = 0.0, shape: str = "linear") -> None:
        """Go from the current value to `end`. A second call can only bring the end nearer.

        Args:
            steps: How long it takes: a number, or a percentage of the steps made. A decay that
                would have ended sooner still does.
            end: The final value, which then holds.
            shape: "linear", "cosine", "geometric", "sqrt" or "constant".

        >>> rate = as_schedule(1.0).seek(1)
        >>> rate.finish(2)
        >>> next(rate), next(rate), rate.finished, rate.value
        (1.0, 0.5, True, 0.0)
        """
        self._alone("finish", [self._copied_by]).finish(steps, end, shape)

    def _alone(self, method: str, copies: Iterable[Copier | None]) -> ScheduleSet:
        """Itself as a set to act on, unless the user more likely meant a copy of it."""
        self._require_fit()
        for copied_by in copies:
            if copied_by and (owner := copied_by()) is not None:
                kind = type(owner).__name__
                raise ScheduleError(
                    f"a {kind} has its own copy of this schedule, which would stay as it is. "
                    f"Call the {kind}'s {method}().",
                    function=method,
                )
        return self._as_set

    @functools.cached_property
    def _as_set(self) -> ScheduleSet:
        return ScheduleSet({"": self}, ahead=())

    def to_config(self) -> dict[str, Any]:
        """The `@schedules` block that gives the same values from step 0."""
        if not self._curve.changes:
            return block_of(self._call)
        block = block_of(self._written())
        state = protect(self.state_dict() | {"step": 0})
        return {"@schedules": "schedgen.resumed.v1", "schedule": block, "state": state}

    def __repr__(self) -> str:
        if not self._curve.changes:
            return repr(self._call)
        return f"resumed({self._written()!r}, {self.state_dict() | {'step': 0}!r})"

    def _written(self) -> Call:
        """The call that its changes apply to. A fit needs the lengths as they were written."""
        has_fits = any(change["kind"] == "fit" for change in self._curve.changes)
        return self._call.unfitted({}) if has_fits else self._call

    def _repr_png_(self) -> bytes | None:
        return advisers.registered().thumbnail(self._curve, repr(self))

    def __reduce__(self) -> tuple[object, ...]:
        return restore, (self._call, self.state_dict())

    def _fold(self, operator: str, other: Schedule | float) -> Schedule:
        _refuse_jax_array(other)
        factory = builtins[operator]
        pair = (self, other)
        if isinstance(other, Schedule) and self._call.origin.factory is not factory:
            # Both operators commute exactly, so a long sum can always be the one extended.
            pair = (other, self) if other._call.origin.factory is factory else pair
        return Schedule(factory(*pair)._call.flattened())

    def __add__(self, other: Schedule | float) -> Schedule:
        return self._fold("add", other)

    def __mul__(self, other: Schedule | float) -> Schedule:
        return self._fold("multiply", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __pow__(self, exponent: float) -> Schedule:
        _refuse_jax_array(exponent)
        return builtins["power"](self, exponent)

    def __neg__(self) -> Schedule:
        return self * -1

    def __sub__(self, other: Schedule | float) -> Schedule:
        _refuse_jax_array(other)
        if isinstance(other, (int, float, np.number)):
            return self + -check.number("subtract: other", other)
        return self + -as_schedule(other)

    def __rsub__(self, other: Schedule | float) -> Schedule:
        return -self + other

    def __truediv__(self, other: float) -> Schedule:
        _refuse_jax_array(other)
        if isinstance(other, Schedule):
            raise UnsupportedError(
                f"divisor={brief(other)} must be a nonzero number.", function="divide"
            )
        return builtins["divide"](self, other)


def _refuse_jax_array(operand: object) -> None:
    """optax takes what it cannot call for a number, and multiplies the gradients by it."""
    if isinstance(operand, getattr(sys.modules.get("jax"), "Array", ())):
        raise UnsupportedError(
            "a Schedule cannot be combined with a JAX array. Give optax to_optax(schedule, steps), "
            "from schedgen.integrations.optax. For arithmetic, use the array's tolist()."
        )


def restore(call: Call, state: Mapping[str, Any]) -> Schedule:
    """A schedule in a saved state. Stored pickles name this function: it must not move."""
    schedule = Schedule(call)
    schedule._load(state)
    return schedule


def in_section(schedule: Schedule, section: str) -> Schedule:
    """A schedule that was just built, which names a config's `section` if it cannot be fitted."""
    return Schedule(replace(schedule._call, section=section))


def unwrap(value: object) -> Schedule | None:
    """The `Schedule` that `value` is, or that stands behind it if it is our generator."""
    if isinstance(value, GeneratorType):
        return behind.get(value)
    return value if isinstance(value, Schedule) else None


def as_schedule(source: ScheduleLike) -> Schedule:
    """Make a `Schedule` of a number, a list or any iterator.

    A `Schedule` comes back as it is, and a generator from the registry gives the one behind it.

    Args:
        source: A number to hold, or a list or iterator to play. Its last value holds.

    >>> as_schedule(iter([3, 2, 1])).values(5).tolist()
    [3.0, 2.0, 1.0, 1.0, 1.0]
    """
    return coerce("as_schedule: source", source)


def coerce(name: str, source: Any) -> Schedule:
    """`as_schedule`, with errors that name the argument."""
    if (schedule := unwrap(source)) is not None:
        return schedule
    if isinstance(source, str):
        source = check.from_text(source)
    if hasattr(source, "to_generator"):  # thinc 9's own schedules
        source = source.to_generator()
    if not isinstance(source, Iterator):
        source = check.plain(name, source)
    if not isinstance(source, (Iterator, list)):
        if callable(source) or (isinstance(source, Iterable) and not isinstance(source, str)):
            raise check.refuse(
                name,
                source,
                "is not a schedule, a number, a list or an iterator. "
                "For a function of the step, use from_function.",
            )
        return builtins["constant"](check.number(name, source))
    try:
        if isinstance(source, Iterator):
            return Schedule(Call(_AS_SCHEDULE, {"source": source}, probe(Remembered(source))))
        return builtins["from_values"](source)
    except UnfittedError:
        raise
    except ScheduleError as error:
        raise check.refuse(name, source, f"does not work: {error.problem}") from error.__cause__


def child(name: str, source: object) -> Curve:
    """The curve of a combinator's argument, which `register` has already set to its step 0."""
    return curve_of(coerce(name, source))


def children(schedules: Sequence[object]) -> list[Curve]:
    """The curves of a `*schedules` argument."""
    if not schedules:
        raise ScheduleError(
            "got no schedules. Give at least one; in a config, as sections named [<this>.*.name]."
        )
    return [child(f"schedules[{i}]", schedule) for i, schedule in enumerate(schedules)]


_AS_SCHEDULE = Origin(
    title="as_schedule",
    label="as_schedule",
    name=None,
    kind="builtin",
    function=as_schedule,
    signature=inspect.signature(as_schedule),
    factory=as_schedule,
    pickled=as_schedule,
)
