"""`register`, `get` and `names`: between functions and thinc's `schedules` registry."""

from __future__ import annotations

import functools
import importlib.metadata
import inspect
import operator
import re
from collections.abc import Callable, Generator, Iterator
from fractions import Fraction
from typing import Annotated, Any, ParamSpec, Protocol, cast

import catalogue
import numpy as np

from ._config.writing import recover
from ._core import arguments as check
from ._core import lengths
from ._core.calls import Call, Origin, builtins, call_of, leaves, map_nested
from ._core.curves import Curve
from ._core.lazy import Remembered
from ._core.lengths import Needs, RunLength, Unfitted, curve_needs
from .errors import ScheduleError, UnfittedError, UnsupportedError, brief, describe_error, suggest
from .schedule import Schedule, coerce, unwrap

P = ParamSpec("P")

Steps = Annotated[Any, "Steps"]
"""For a registered function's argument that takes "10%" and "3 epochs", and receives a number."""

# The same table as `thinc.registry.schedules`, without the seconds that importing thinc takes.
registry = catalogue.Registry(("thinc", "schedules"), entry_points=True)

THINC_NAMES = frozenset(
    f"{name}.v1"
    for name in (
        *("compounding", "constant", "constant_then", "cyclic_triangular", "decaying"),
        *("plateau", "slanted_triangular", "warmup_linear"),
    )
)


class Factory(Protocol[P]):
    """A registered function. `registered` is its twin that returns a native generator."""

    registered: Callable[..., Generator[float, None, None]]
    origin: Origin
    __call__: Callable[P, Schedule]  # as a method, it would hide the signature from editors


def register(name: str) -> Callable[[Callable[P, Any]], Factory[P]]:
    """Put a function in thinc's registry, and make it return a `Schedule`.

    The function may be a generator, or return anything that `as_schedule` takes. Annotate
    an argument with `Steps`, and it takes lengths such as "10%" and "3 epochs".

    Args:
        name: Its name in the registry, such as "my_lab.zigzag.v1".

    >>> @register("my_lab.zigzag.v1")
    ... def zigzag(low: float, high: float):
    ...     while True:
    ...         yield low
    ...         yield high
    >>> zigzag(0, 1), zigzag(0, 1).at(7)
    (zigzag(0, 1), 1.0)
    """
    if not isinstance(name, str) or not name:
        raise check.refuse("register: name", name, 'is not a name. Write @register("lab.x.v1").')
    if name in THINC_NAMES or name in builtins or name.startswith("schedgen."):
        raise check.refuse(
            "register: name", name, 'belongs to thinc or schedgen. Use one like "lab.x.v1".'
        )
    return lambda function: _publish(_declare(function, name), name)


def builtin(name: str | None) -> Callable[[Callable[P, Any]], Factory[P]]:
    """Declare one of schedgen's own functions. With no `name` it stays out of the registry.

    A built-in may return a bare curve, and reads its arguments from config text.
    """

    def decorate(function: Callable[P, Any]) -> Factory[P]:
        factory = _declare(function, name, ours=True)
        if name is not None:
            builtins[function.__name__] = _publish(factory, name)
        return factory

    return decorate


def _publish(factory: Factory[P], name: str) -> Factory[P]:
    factory.registered = _twin(factory)
    registry.register(name, func=factory.registered)
    return factory


class _Named:
    """Pickles as a look-up by registry name, which outlives any move between modules."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __reduce__(self) -> tuple[object, ...]:
        return get, (self.name,)


def _declare(
    function: Callable[P, Any], name: str | None, *, ours: bool = False, foreign: bool = False
) -> Factory[P]:
    """Wrap a function so that its result is a `Schedule` that remembers the call."""
    label = name if foreign else getattr(function, "__name__", name)
    signature = inspect.signature(function)

    @functools.wraps(function)
    def factory(*args: Any, **kwargs: Any) -> Schedule:
        try:
            return Schedule(_build(origin, function, ours, args, kwargs))
        except ScheduleError as error:
            # A recipe answers for the built-ins it calls: the user never wrote their names.
            inner = error if ours else type(error)(error)
            raise inner.located(function=label) from error.__cause__

    origin = Origin(
        title=f"get({name!r})" if foreign else str(label),
        name=name,
        signature=signature,
        factory=factory,
        pickled=_Named(name) if name and (ours or foreign) else factory,
        foreign=foreign,
        lengths=tuple(
            k for k, p in signature.parameters.items() if re.search(r"\bSteps\b", str(p.annotation))
        ),
    )
    factory.__signature__ = signature.replace(return_annotation="Schedule")  # type: ignore[attr-defined]
    declared = cast("Factory[P]", factory)
    declared.origin = origin
    return declared


def _build(
    origin: Origin, function: Callable[..., Any], ours: bool, args: Any, kwargs: Any
) -> Call:
    parameters = origin.signature.parameters
    try:
        bound = origin.signature.bind(*args, **kwargs)
    except TypeError as error:
        near = "".join(suggest(key, parameters) for key in kwargs if key not in parameters)
        raise UnsupportedError(f"{error}. It takes {', '.join(parameters)}.{near}") from None
    freeze = _freeze if ours else _freeze_users
    given = {key: freeze(parameters[key], value) for key, value in bound.arguments.items()}
    if (run := lengths.current_run()) is not None:
        given = map_nested(_fitted, given)
    own = {key: given.get(key, parameters[key].default) for key in origin.lengths}
    children = [value.curve for value in leaves(given) if isinstance(value, Call)]
    wanted = functools.reduce(operator.or_, map(curve_needs, children), lengths.needs_of(own))
    waits = bool(wanted) and run is None  # then the call only checks the other arguments
    iterators = [Remembered(value) for value in leaves(given) if isinstance(value, Iterator)]
    numbers = lengths.unknown(own) if waits else lengths.in_steps(own, run or RunLength())
    if not ours and lengths.needs_of(own) and waits:  # the user's function takes only numbers
        call = Call(origin, _kept(origin, given), Unfitted(wanted, *children))
        call.iterators = iterators
        return call
    if not ours:
        numbers = lengths.as_numbers(numbers)
    try:
        changed = {key: value for key, value in numbers.items() if value != own[key]}
        call = _call(origin, function, ours, given | changed)
        if not waits:
            following = [child for child in call.children() if child.follows_run]
            if following:
                _follow(call, following[0])
            if run is not None and wanted.total:
                call.follows_run, call.fitted_to, call.run = True, run.total(), run
                call.written = lengths.percentages(own, numbers)
            return call
        inner, children = curve_needs(call.curve), [*children, call.curve]
    except UnfittedError as error:  # the function has asked for a value, as a generator does
        if run is not None or (ours and not waits):
            raise
        inner = error.needs or Needs()
    wanted = wanted if ours else wanted | inner
    call = Call(origin, _kept(origin, given), Unfitted(wanted, *children))
    call.iterators = iterators
    return call


def _follow(call: Call, part: Call) -> None:
    call.follows_run, call.fitted_to, call.run = True, part.fitted_to, part.run


def _fitted(value: Any) -> Any:
    is_unfitted = isinstance(value, Call) and isinstance(value.curve, Unfitted)
    return value.copied({}) if is_unfitted else value


def _kept(origin: Origin, arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments that a call remembers: those that differ from their defaults."""

    def is_default(key: str, value: Any) -> bool:
        default = origin.signature.parameters[key].default
        plain = value is None or isinstance(value, (int, float, str))
        return plain and type(value) is type(default) and bool(value == default)

    return {key: value for key, value in arguments.items() if not is_default(key, value)}


def _call(
    origin: Origin, function: Callable[..., Any], ours: bool, arguments: dict[str, Any]
) -> Call:
    def live(value: Any) -> Any:
        """The function gets copies, so that it can move or change nothing of the caller's."""
        if isinstance(value, Call):
            return Schedule(value).generator() if origin.foreign else Schedule(value)
        return value.copy() if isinstance(value, np.ndarray) else value

    bound = inspect.BoundArguments(origin.signature, map_nested(live, arguments))
    try:
        result = function(*bound.args, **bound.kwargs)
    except ScheduleError:
        raise
    except Exception as error:
        raise ScheduleError(f"failed with {describe_error(error)}") from error
    if isinstance(result, Curve):
        return Call(origin, _kept(origin, arguments), result)
    inner = _fitted(_from_here(coerce("its result", result)))
    call = Call(origin, _kept(origin, arguments), inner.curve)
    call.has_total |= inner.has_total
    if inner.follows_run:
        _follow(call, inner)
    if not ours:  # nesting inside the user's function counts too
        call.depth, call.parts = max(call.depth, inner.depth), max(call.parts, inner.parts)
    return call


def _from_here(schedule: Schedule) -> Call:
    """The call for a schedule from where it stands, and as it has been steered."""
    if schedule.changes:
        return call_of(get("resumed")(call_of(schedule), schedule.state_dict()))
    return call_of(get("skip")(call_of(schedule), schedule.step) if schedule.step else schedule)


def _freeze(parameter: inspect.Parameter, value: Any) -> Any:
    """A plain copy of a built-in's argument, which the caller can no longer change."""

    def copied(item: Any) -> Any:
        if (schedule := unwrap(item)) is not None:
            return _from_here(schedule)
        if isinstance(item, str):
            return check.from_text(item)
        if isinstance(item, Fraction):
            return check.number(parameter.name, item)
        return recover(check.plain(parameter.name, item))

    starred = parameter.kind is parameter.VAR_POSITIONAL
    return tuple(map(copied, value)) if starred else copied(value)


def _freeze_users(parameter: inspect.Parameter, value: Any) -> Any:
    """Other people's functions get copies of what they were given, and numbers where they ask."""
    wanted = getattr(parameter.annotation, "__name__", parameter.annotation)

    def copied(item: Any) -> Any:
        if (schedule := unwrap(item)) is not None:
            return _from_here(schedule)
        if isinstance(item, (np.generic, np.ndarray)):
            return item.item() if isinstance(item, np.generic) else item.copy()
        if wanted in ("float", "int") and isinstance(item, str):
            item = check.number(parameter.name, item)
        if wanted == "int" and isinstance(item, float) and item.is_integer():
            return int(item)
        return item if wanted == "str" else recover(item)

    if wanted in ("float", "int") and isinstance(value, list):
        check.number(parameter.name, value)
    return map_nested(copied, value)


def _twin(factory: Factory[Any]) -> Callable[..., Generator[float, None, None]]:
    """What the registry holds. Its arguments are `Any`: confection's checks would alter them."""

    @functools.wraps(factory)
    def twin(*args: Any, **kwargs: Any) -> Generator[float, None, None]:
        from .integrations.spacy.connection import resolve

        return resolve(factory, args, kwargs)

    signature = factory.origin.signature
    parameters = [p.replace(annotation=Any) for p in signature.parameters.values()]
    twin.__signature__ = inspect.Signature(parameters, return_annotation=Any)  # type: ignore[attr-defined]
    twin.__annotations__ = dict.fromkeys([*signature.parameters, "return"], Any)
    del twin.__wrapped__  # `spacy find-function` would give its line number in this file
    return twin


def get(name: str) -> Callable[..., Schedule]:
    """The factory of `Schedule`s for any name in the registry.

    Args:
        name: A registry name. A bare one such as "cosine" means "schedgen.cosine.v1".

    >>> get("cosine")(1.0, 0.0, 10).at(10), get("decaying.v1")(1.0, 0.5).at(2)
    (0.0, 0.5)
    """
    if not isinstance(name, str):
        raise check.refuse("get: name", name, "is not a string.")
    return builtins[name] if name in builtins else lookup(name)


def lookup(name: str) -> Callable[..., Schedule]:
    """`get` for full names only, as a config must write them."""
    short = name.removeprefix("schedgen.").removesuffix(".v1")
    if short in builtins and name == f"schedgen.{short}.v1":
        return builtins[short]
    try:
        if name not in registry:
            importlib.import_module("thinc.schedules")
        function = registry.get(name) if name in registry else None
    except Exception as error:
        raise ScheduleError(f"{brief(name)} failed to load: {describe_error(error)}") from error
    if function is None:
        stems = {full.removeprefix("schedgen.").removesuffix(".v1"): full for full in names()}
        near = suggest(short, stems) or suggest(name, names())
        for stem, full in stems.items():
            near = near.replace(repr(stem), repr(full))
        raise ScheduleError(
            f"no schedule is registered as {brief(name)}.{near} "
            "Your own must be imported first (--code)."
        )
    origin = getattr(function, "origin", None)
    return origin.factory if isinstance(origin, Origin) else _adopt(name, function)


@functools.cache
def _adopt(name: str, function: Callable[..., Any]) -> Callable[..., Schedule]:
    return _declare(function, name, foreign=True)


def names() -> list[str]:
    """Every name in the registry, thinc's own too."""
    importlib.import_module("thinc.schedules")
    loaded = {key[-1] for key in catalogue.REGISTRY if key[:-1] == registry.namespace}
    offered = importlib.metadata.entry_points(group=registry.entry_point_namespace).names
    return sorted(loaded | offered)
