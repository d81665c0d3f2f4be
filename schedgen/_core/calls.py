"""The call that built a curve, from which come its repr, its pickle and its copies."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Protocol, cast

from ..errors import ScheduleError, UnsupportedError, brief, locating
from .curves import Array, Curve
from .lazy import Remembered
from .lengths import Lengths, Unfitted, curve_needs
from .needs import Needs
from .run_lengths import OPEN, Place, Resized, RunLength, at_place, current_place
from .trackers import Tracker

MAX_DEPTH = 100
MAX_PARTS = 10**6


FitChild = Callable[[Any, float], Any]
"""Fits a combinator's child that begins so many steps after the combinator does."""

Timing = Callable[[Mapping[str, Any], FitChild], dict[str, Any]]
"""From the arguments of a combinator that moves its children in time, to those children fitted."""


class Built(Protocol):
    """What a factory returns: a `Schedule`."""

    _call: Call


@dataclass(frozen=True, eq=False)
class Origin:
    """A function that builds schedules."""

    title: str  # how a repr calls it
    label: str  # how an error calls it
    name: str | None  # its name in the registry
    kind: Literal["builtin", "registered", "foreign"]  # a foreign one has not come by `register`
    function: Callable[..., Any]
    signature: inspect.Signature
    factory: Callable[..., Built]
    pickled: object  # unpickles to `factory`
    lengths: tuple[str, ...] = ()  # its arguments that count steps
    timing: Timing | None = None

    @property
    def foreign(self) -> bool:
        return self.kind == "foreign"


class Fit(NamedTuple):
    """How a call was fitted in which a length, its own or a child's, is a percentage of the run."""

    steps: float  # the run's
    run: RunLength | None  # which also knows the epochs
    written: Lengths  # its own such lengths, as they were written
    needs: Needs
    begins: float = 0.0
    is_fixed: bool = False  # as for a `Place`
    is_final: bool = False  # it keeps its numbers under a combinator, as what `fit` returns does


class Table(list[float]):
    """An argument that is a list of numbers, so that nothing needs to look inside it."""

    def __init__(self, numbers: list[float], array: Array | None = None) -> None:
        super().__init__(numbers)
        self.array = array  # the same numbers, if they came as one


@dataclass(frozen=True, eq=False, repr=False)
class Call:
    """An origin, its arguments (child schedules as `Call`s) and the curve that they gave."""

    origin: Origin
    arguments: Mapping[str, Any]
    curve: Curve
    fit: Fit | None = None
    iterators: Sequence[Curve] = ()  # these hold what the raw iterators among its arguments gave
    section: str | None = None  # of the config that it was built from
    # Of the whole tree:
    depth: int = 0
    parts: int = 1
    has_total: bool = False  # something in it takes `total_steps`
    has_unit: bool = False  # a length is in steps, in epochs or in percent of the run
    moves_rest: bool = False  # a "100%" is under a combinator that moves its children in time

    def __post_init__(self) -> None:
        if self.depth > MAX_DEPTH:
            raise ScheduleError(
                f"the nesting is past the limit of {MAX_DEPTH} deep. "
                "Give all the pieces to one chain, add or multiply."
            )
        if self.parts > MAX_PARTS:
            raise ScheduleError("the tree is past the limit of 10**6 parts. Use cycle to repeat.")

    @property
    def follows_run(self) -> bool:
        return self.fit is not None

    @property
    def fitted_to(self) -> float:
        """The steps of the run that its percentages refer to."""
        return OPEN if self.fit is None else self.fit.steps

    @property
    def needs(self) -> Needs:
        """What it asks of the run in which a combinator puts it."""
        if self.fit is not None and not self.fit.is_final:
            return self.fit.needs
        return curve_needs(self.curve)

    def children(self) -> list[Call]:
        return calls_in(self.arguments)

    def sources(self) -> list[object]:
        """The iterators that its values come from, also by way of another generator."""
        found: list[object] = []
        seen: set[object] = set()
        waiting: list[Call | Curve] = [self]
        while waiting:
            if (part := waiting.pop()) in seen:
                continue
            seen.add(part)
            if isinstance(part, Call):
                found += [value for value in leaves(part.arguments) if isinstance(value, Iterator)]
                waiting += [part.curve, *part.children()]
            elif isinstance(part, Remembered):
                found.append(part.iterator)
            elif part.lazy:
                waiting += part.children
        return found

    def flattened(self) -> Call:
        """`add(a, b, c)` for `add(add(a, b), c)`."""
        first, second = self.arguments["schedules"]
        if not isinstance(first, Call) or first.origin is not self.origin:
            return self
        if first.fit and first.fit.is_final and first.fit.needs:  # its terms alone are not final
            return self
        depth = max(first.depth, second.depth + 1 if isinstance(second, Call) else 0)
        terms = (*first.arguments["schedules"], second)
        return replace(self, arguments={"schedules": terms}, depth=depth)

    def _split(self, as_written: bool = False) -> tuple[list[Any], dict[str, Any]]:
        """The arguments as a person would pass them: the optional ones by keyword."""
        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        arguments = dict(self.arguments)
        if as_written and self.fit is not None:
            arguments.update(self.fit.written)
        parameters = self.origin.signature.parameters.values()
        starred = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        for p in parameters:
            value = arguments.get(p.name, p.default)
            if p.kind is p.VAR_POSITIONAL:
                args += self.arguments.get(p.name, ())
            elif p.kind is p.VAR_KEYWORD:
                kwargs.update(self.arguments.get(p.name, {}))
            elif p.kind is p.POSITIONAL_ONLY or (
                p.kind is p.POSITIONAL_OR_KEYWORD and (starred or p.default is p.empty)
            ):
                args.append(value)
            elif p.name in arguments:
                kwargs[p.name] = value
        return args, kwargs

    def __repr__(self) -> str:
        return self._text(*self._split())

    def _text(self, args: list[object], kwargs: dict[str, object]) -> str:
        parts = [*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())]
        return f"{self.origin.title}({', '.join(parts)})"

    def public(self) -> str:
        """Its repr, without what could be private: the user's functions, iterators and text."""

        def shown(value: object) -> object:
            if isinstance(value, Call):
                return _Text(value.public())
            is_plain = isinstance(value, (int, float, Table)) or value is None
            is_ours = isinstance(value, str) and str(self.origin.name).startswith("schedgen.")
            name = getattr(getattr(value, "func", value), "__name__", "...")  # also of a partial
            return value if is_plain or is_ours else _Text(name)

        return self._text(*map_nested(shown, self._split()))

    def __reduce__(self) -> tuple[object, ...]:
        self.refuse_iterators("pickle")
        args, kwargs = map_nested(_as_list, self._split(as_written=True))
        if self.fit is None:
            return rebuild, (self.origin.pickled, args, kwargs)
        place = (self.fit.steps, self.fit.begins, self.fit.is_final)
        names = [tracker.name for tracker in self.curve.trackers]
        return rebuild, (self.origin.pickled, args, kwargs, *place, names)

    def with_trackers(self, swaps: Mapping[Tracker, Tracker], twins: dict[Any, Any]) -> Call:
        """The same tree, counting with other plateaus. `twins` keeps each part that was copied."""

        def swapped(value: object) -> object:
            return value.with_trackers(swaps, twins) if isinstance(value, Call) else value

        if (curve := self.curve.with_trackers(swaps, twins)) is self.curve:
            return self
        if self not in twins:
            twins[self] = replace(self, arguments=map_nested(swapped, self.arguments), curve=curve)
        return cast(Call, twins[self])

    def counting_with(self, trackers: Sequence[Tracker]) -> Call:
        return self.with_trackers(dict(zip(self.curve.trackers, trackers, strict=True)), {})

    def copied(self, memo: dict[Any, Any]) -> Call:
        """The same tree with plateaus of its own, and fitted to the current run if there is one.

        A plateau that was used twice still is, also by another tree that is copied with `memo`.
        """
        swaps, twins, fits = memo.setdefault(id(Call), ({}, {}, {}))
        for tracker in self.curve.trackers:
            if tracker not in swaps:
                swaps[tracker] = tracker.copied()
        twin = self.with_trackers(swaps, twins)
        if (place := current_place()) is None or not isinstance(twin.curve, Unfitted):
            return twin
        return twin.placed(replace(place, twins=fits)).final()

    def final(self) -> Call:
        return replace(self, fit=self.fit._replace(is_final=True)) if self.fit else self

    def placed(self, place: Place) -> Call:
        """Fitted to begin at `place`. If it was fitted before, it keeps its plateaus."""
        if isinstance(self.curve, Unfitted):
            return self._moved(place)
        if (fit := self.fit) is None or (fit.is_final and not place.resizes):
            return self
        if fit.is_final:
            run = Resized(place.run.total(), fit.run)
            return self._moved(replace(place, run=run, begins=fit.begins)).final()
        wanted = (place.run.total(), place.begins, place.is_fixed)
        is_there = wanted == (fit.steps, fit.begins, fit.is_fixed) and not place.resizes
        return self if is_there else self._moved(place)

    def _moved(self, place: Place) -> Call:
        twins: dict[float, Call] = place.twins.setdefault(self, {})
        if place.begins not in twins:
            twin = self._again(self._split(as_written=True), place)
            first = self if self.fit else next(iter(twins.values()), twin)
            twins[place.begins] = twin.counting_with(first.curve.trackers)
        return twins[place.begins]

    def _again(self, arguments: tuple[list[Any], dict[str, Any]], place: Place | None) -> Call:
        with locating(section=self.section), at_place(place):
            twin = self.origin.factory(*arguments[0], **arguments[1])._call
        return replace(twin, section=self.section) if self.section else twin

    def unfitted(self, twins: dict[Call, Call]) -> Call:
        """With its percentages as they were written."""

        def unfitted(value: object) -> object:
            return value.unfitted(twins) if isinstance(value, Call) else value

        if self.fit is not None and self not in twins:
            twins[self] = self._again(map_nested(unfitted, self._split(as_written=True)), None)
        return twins.get(self, self)

    def curve_for(self, steps: float, is_fixed: bool = False) -> Curve:
        """Its curve in a run of another length, with the same plateaus."""
        if self.fit is None:
            return self.curve
        place = Place(Resized(steps, self.fit.run), self.fit.begins, is_fixed, resizes=True)
        return self.placed(place).curve

    def refuse_iterators(self, action: str) -> None:
        for value in leaves(self.arguments):
            if isinstance(value, Iterator):
                raise UnsupportedError(
                    f"the raw iterator {brief(value)} cannot be built again. Make it "
                    "with schedgen.get or schedgen.register, or save state_dict() instead.",
                    function=action,
                )


class _Text(str):
    """Text that a `repr` shows without quotes."""

    def __repr__(self) -> str:
        return str(self)


def map_nested(function: Callable[[Any], Any], value: Any) -> Any:
    """A copy of nested lists, tuples and dicts, with `function` applied to all else in them."""
    if (isinstance(value, list) and type(value) is not Table) or type(value) is tuple:
        items = [map_nested(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if type(value) is dict:
        return {key: map_nested(function, item) for key, item in value.items()}
    return function(value)


def leaves(nested: Any) -> list[Any]:
    """All that `map_nested` would apply its function to."""
    found: list[Any] = []
    map_nested(found.append, nested)
    return found


def calls_in(nested: Any) -> list[Call]:
    return [value for value in leaves(nested) if isinstance(value, Call)]


def _as_list(value: object) -> object:
    return list(value) if isinstance(value, Table) else value


def rebuild(
    factory: Callable[..., Built],
    args: list[object],
    kwargs: dict[str, object],
    steps: float | None = None,
    begins: float = 0.0,
    is_final: bool = True,
    names: Sequence[list[Tracker]] = (),
) -> Call:
    """Make the call again, to begin at step `begins` of the run of `steps` that it was fitted to.

    `names` has each plateau's `Tracker.name`, by which two calls that shared it share it again.
    """
    if steps is None:
        return factory(*args, **kwargs)._call
    with at_place(Place(RunLength(steps), begins)):
        call = factory(*args, **kwargs)._call
    if names:
        for name, tracker in zip(names, call.curve.trackers, strict=True):
            name.append(tracker)
        call = call.counting_with([name[0] for name in names])
    return call.final() if is_final else call


rebuild.__module__ = "schedgen.call"  # the name that stored pickles have for it
