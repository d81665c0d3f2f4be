"""The call that built a curve, from which come its repr, config, pickle and copy."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .._config.exact import protect
from ..errors import ScheduleError, UnsupportedError, brief
from .curves import Curve
from .upward import builtin

if TYPE_CHECKING:
    from ..schedule import Schedule

MAX_DEPTH = 100
MAX_PARTS = 10**6


@dataclass(frozen=True, eq=False)
class Origin:
    """A function that builds schedules."""

    title: str  # how a repr calls it
    name: str | None  # its name in the registry
    signature: inspect.Signature
    factory: Callable[..., Any]
    pickled: Any  # unpickles to `factory`
    foreign: bool = False  # not declared with `register`
    lengths: tuple[str, ...] = ()  # a built-in's arguments that count steps


class Call:
    """An origin, its arguments (child schedules as `Call`s) and the curve that they gave."""

    def __init__(self, origin: Origin, arguments: dict[str, Any], curve: Curve) -> None:
        self.origin, self.arguments, self.curve = origin, arguments, curve
        children = self.children()
        self.depth: int = max((child.depth + 1 for child in children), default=0)
        self.parts: int = 1 + sum(child.parts for child in children)
        if self.depth > MAX_DEPTH:
            raise ScheduleError(
                f"the nesting is past the limit of {MAX_DEPTH} deep. "
                "Give all the pieces to one chain, add or multiply."
            )
        if self.parts > MAX_PARTS:
            raise ScheduleError("the tree is past the limit of 10**6 parts. Use cycle to repeat.")

    def children(self) -> list[Call]:
        return [value for value in self._values() if isinstance(value, Call)]

    def _values(self) -> Iterator[Any]:
        found: list[Any] = []
        map_nested(found.append, self.arguments)
        return iter(found)

    def flatten(self) -> None:
        """Turn `add(add(a, b), c)`, just built, into `add(a, b, c)`."""
        first, second = self.arguments["schedules"]
        if isinstance(first, Call) and first.origin is self.origin:
            self.arguments = {"schedules": (*first.arguments["schedules"], second)}
            self.depth = max(first.depth, second.depth + 1 if isinstance(second, Call) else 0)

    def _split(self) -> tuple[list[Any], dict[str, Any]]:
        """The arguments as a person would pass them: the optional ones by keyword."""
        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        parameters = self.origin.signature.parameters.values()
        starred = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        for p in parameters:
            value = self.arguments.get(p.name, p.default)
            if p.kind is p.VAR_POSITIONAL:
                args += self.arguments.get(p.name, ())
            elif p.kind is p.VAR_KEYWORD:
                kwargs.update(self.arguments.get(p.name, {}))
            elif p.kind is p.POSITIONAL_ONLY or (
                p.kind is p.POSITIONAL_OR_KEYWORD and (starred or p.default is p.empty)
            ):
                args.append(value)
            elif p.name in self.arguments:
                kwargs[p.name] = value
        return args, kwargs

    def __repr__(self) -> str:
        args, kwargs = self._split()
        parts = [*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())]
        return f"{self.origin.title}({', '.join(parts)})"

    def __reduce__(self) -> tuple[Any, ...]:
        self._refuse_iterators("pickle")
        return rebuild, (self.origin.pickled, *self._split())

    def detached(self, copies: dict[int, Any]) -> Call:
        """The same tree with plateaus of its own. One that was used twice still is."""
        if not self.curve.trackers:
            return self

        def copied(value: Any) -> Any:
            return value.detached(copies) if isinstance(value, Call) else value

        if id(self) not in copies:
            copies[id(self)] = rebuild(self.origin.factory, *map_nested(copied, self._split()))
        copy: Call = copies[id(self)]
        return copy

    def to_config(self, plateaus: set[int]) -> dict[str, Any]:
        """The config block. `plateaus` collects those already written."""
        self._refuse_iterators("to_config")
        if self.origin.name is None:
            raise UnsupportedError(
                f"{self.origin.title} is not in the registry. "
                "Declare the schedule with schedgen.register.",
                function="to_config",
            )
        inherited = {tracker for child in self.children() for tracker in child.curve.trackers}
        own = {id(tracker) for tracker in self.curve.trackers if tracker not in inherited}
        if own & plateaus:
            raise UnsupportedError(
                "one plateau is used twice, and a config would build two. "
                "Put a single plateau around the whole schedule.",
                function="to_config",
            )
        plateaus |= own
        block: dict[str, Any] = {"@schedules": self.origin.name}
        kinds = {name: p.kind for name, p in self.origin.signature.parameters.items()}
        named: dict[str, Any] = {}
        for key, value in self.arguments.items():
            if kinds[key] is inspect.Parameter.VAR_KEYWORD:
                named |= value
            else:
                named["*" if kinds[key] is inspect.Parameter.VAR_POSITIONAL else key] = value
        for key, value in named.items():
            if key == "*":
                digits = len(str(len(value)))
                block["*"] = {
                    f"{index:0{digits}}": _as_call(item).to_config(plateaus)
                    for index, item in enumerate(value, 1)
                }
            elif isinstance(value, Call):
                block[key] = value.to_config(plateaus)
            else:
                block[key] = self._plain(key, value)
        return block

    def _plain(self, key: str, value: Any) -> Any:
        try:
            value = json.loads(json.dumps(value, allow_nan=False))
        except (TypeError, ValueError):
            raise UnsupportedError(
                f"{self.origin.title} was given {key}={brief(value)}, which is not "
                "JSON. Register it under @misc and write that block by hand.",
                function="to_config",
            ) from None
        return value if self.origin.foreign else protect(value)

    def _refuse_iterators(self, action: str) -> None:
        for value in self._values():
            if isinstance(value, Iterator):
                raise UnsupportedError(
                    f"the raw iterator {brief(value)} cannot be built again. Make it "
                    "with schedgen.get or schedgen.register, or save state_dict() instead.",
                    function=action,
                )


def _as_call(value: Any) -> Call:
    """Children of `*schedules` must be sections, so a number or list needs a block."""
    if isinstance(value, Call):
        return value
    return rebuild(builtin("from_values" if isinstance(value, list) else "constant"), [value], {})


def map_nested(function: Callable[[Any], Any], value: Any) -> Any:
    """A copy of nested lists, tuples and dicts, with `function` applied to all else in them."""
    if isinstance(value, list) or type(value) is tuple:
        items = [map_nested(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if type(value) is dict:
        return {key: map_nested(function, item) for key, item in value.items()}
    return function(value)


def call_of(schedule: Schedule) -> Call:
    """How a schedule was built. With `curve_of`, the only way in from outside `Schedule`."""
    return schedule._call


def curve_of(schedule: Schedule) -> Curve:
    return schedule._call.curve


def rebuild(factory: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Call:
    """Make the call again."""
    return call_of(factory(*args, **kwargs))


rebuild.__module__ = "schedgen.call"  # the name that stored pickles have for it
