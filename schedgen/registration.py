"""`register`, `get` and `names`: between functions and thinc's `schedules` registry."""

from __future__ import annotations

import functools
import importlib.metadata
import inspect
import sys
from collections.abc import Callable, Generator
from fractions import Fraction
from typing import Any, ParamSpec, Protocol, cast

import catalogue
import numpy as np

from . import arguments as check
from .call import Call, Origin, builtin
from .curve import Curve
from .errors import ScheduleError, UnsupportedError, brief, describe_error, suggest
from .exact import recover
from .schedule import Schedule, coerce, unwrap

P = ParamSpec("P")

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

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Schedule: ...


def register(name: str) -> Callable[[Callable[P, Any]], Factory[P]]:
    """Put a function in thinc's registry, and make it return a `Schedule`.

    The function may be a generator, or return anything that `as_schedule` takes.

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

    def decorate(function: Callable[P, Any]) -> Factory[P]:
        ours = _is_ours(function)
        if not ours and (name in THINC_NAMES or name in builtin or name.startswith("schedgen.")):
            raise check.refuse(
                "register: name", name, 'belongs to thinc or schedgen. Use one like "lab.x.v1".'
            )
        factory = declare(function, name)
        factory.registered = _twin(factory)
        registry.register(name, func=factory.registered)
        if ours:
            builtin[function.__name__] = factory
        return factory

    return decorate


def _is_ours(function: Callable[..., Any]) -> bool:
    module = sys.modules.get(getattr(function, "__module__", ""))
    return (
        getattr(module, "__package__", None) == "schedgen" and module is not sys.modules[__name__]
    )


class _Named:
    """Pickles as a look-up by registry name, which outlives any move between modules."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __reduce__(self) -> tuple[Any, ...]:
        return get, (self.name,)


def declare(
    function: Callable[P, Any], name: str | None = None, foreign: bool = False
) -> Factory[P]:
    """Wrap a function so that its result is a `Schedule` that remembers the call."""
    ours = _is_ours(function)
    label = name if foreign else getattr(function, "__name__", name)

    @functools.wraps(function)
    def factory(*args: Any, **kwargs: Any) -> Schedule:
        try:
            return Schedule(_build(origin, function, ours, args, kwargs))
        except ScheduleError as error:
            # A recipe answers for the built-ins it calls: the user never wrote their names.
            cause = (ours and error.cause) or str(error)
            renamed = type(error)(f"{label}: {cause}")
            renamed.cause = cause
            raise renamed from error.__cause__

    origin = Origin(
        title=f"get({name!r})" if foreign else str(label),
        name=name,
        signature=inspect.signature(function),
        factory=factory,
        pickled=_Named(name) if name and (ours or foreign) else factory,
        foreign=foreign,
    )
    factory.__signature__ = origin.signature.replace(return_annotation="Schedule")  # type: ignore[attr-defined]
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

    def live(value: Any) -> Any:
        """A child gets a position of its own, so that the function cannot move the user's."""
        if isinstance(value, Call):
            return Schedule(value).generator() if origin.foreign else Schedule(value)
        return list(map(live, value)) if isinstance(value, list) else value

    kept = {}
    for key, given in bound.arguments.items():
        parameter = parameters[key]
        if parameter.kind is parameter.VAR_POSITIONAL:
            kept[key] = tuple(_freeze(parameter, item, ours) for item in given)
            bound.arguments[key] = tuple(map(live, kept[key]))
            continue
        value = _freeze(parameter, given, ours)
        bound.arguments[key] = live(value)
        plain = value is None or isinstance(value, (int, float, str))
        if not (plain and type(value) is type(parameter.default) and value == parameter.default):
            kept[key] = value
    try:
        result = function(*bound.args, **bound.kwargs)
    except ScheduleError:
        raise
    except Exception as error:
        raise ScheduleError(f"failed with {describe_error(error)}") from error
    if isinstance(result, Curve):
        return Call(origin, kept, result)
    inner = _from_here(coerce("its result", result))
    call = Call(origin, kept, inner.curve)
    if not ours:  # nesting inside the user's function counts too
        call.depth, call.parts = max(call.depth, inner.depth), max(call.parts, inner.parts)
    return call


def _from_here(schedule: Schedule) -> Call:
    """The call for a schedule from where it stands."""
    if schedule.step:
        schedule = builtin["skip"](schedule._call, schedule.step)
    return schedule._call


def _freeze(parameter: inspect.Parameter, value: Any, ours: bool) -> Any:
    """A plain copy of an argument, which the caller can no longer change."""
    if (schedule := unwrap(value)) is not None:
        return _from_here(schedule)
    if isinstance(value, np.generic):
        return value.item()
    if not ours:
        return _freeze_users(parameter, value)
    if isinstance(value, str):
        return check.from_text(value)
    if isinstance(value, dict):
        return recover(value)
    if isinstance(value, Fraction):
        return check.number(parameter.name, value)
    if isinstance(value, (list, tuple, range, np.ndarray)):
        if isinstance(value, np.ndarray) and value.ndim == 0:
            return value.item()
        size = value.size if isinstance(value, np.ndarray) else len(value[: check.MAX_VALUES + 1])
        if size > check.MAX_VALUES:
            raise ScheduleError(f"{parameter.name} is past the limit of 10**8 values.")
        items = value.tolist() if isinstance(value, np.ndarray) else value
        return [item.item() if isinstance(item, np.generic) else recover(item) for item in items]
    return value


def _freeze_users(parameter: inspect.Parameter, value: Any) -> Any:
    """Other people's functions get what they were given, but numbers where they ask for them."""
    wanted = getattr(parameter.annotation, "__name__", parameter.annotation)
    if wanted in ("float", "int") and isinstance(value, (str, list)):
        value = check.number(parameter.name, value)
    if wanted == "int" and isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, list):
        return [_freeze(parameter, item, ours=False) for item in value]
    return value if wanted == "str" else recover(value)


def _twin(factory: Factory[Any]) -> Callable[..., Generator[float, None, None]]:
    """What the registry holds. Its arguments are `Any`: confection's checks would alter them."""

    @functools.wraps(factory)
    def twin(*args: Any, **kwargs: Any) -> Generator[float, None, None]:
        try:
            return factory(*args, **kwargs).generator()
        except ScheduleError as error:
            raise in_section(error) from error.__cause__

    signature = factory.origin.signature
    parameters = [p.replace(annotation=Any) for p in signature.parameters.values()]
    twin.__signature__ = inspect.Signature(parameters, return_annotation=Any)  # type: ignore[attr-defined]
    twin.__annotations__ = dict.fromkeys([*signature.parameters, "return"], Any)
    del twin.__wrapped__  # `spacy find-function` would give its line number in this file
    return twin


def in_section(error: ScheduleError) -> ScheduleError:
    """The error, led by the section that confection is resolving, if it is resolving one.

    confection neither tells a function its section nor adds it to an error, so this reads it
    from the stack. Should confection's names change, only the section is lost.
    """
    path: list[str] = []
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__", "").partition(".")[0] == "confection":
            names, function = frame.f_locals, frame.f_code.co_name
            if "key_parent" in names:  # confection 0.1
                return type(error)(f"[{names['key_parent']}] {error}")
            if function == "resolve" and "self" in names and "kwargs" in names:
                path += [] if "args" in names else ["*"]
            elif function in ("resolve_promises", "_recursive_resolve", "<dictcomp>"):
                path += [str(names[key]) for key in ("key", "k") if key in names]
        frame = frame.f_back
    return type(error)(f"[{'.'.join(reversed(path))}] {error}") if path else error


def get(name: str) -> Callable[..., Schedule]:
    """The factory of `Schedule`s for any name in the registry.

    A bare name such as "cosine" means "schedgen.cosine.v1".

    >>> get("cosine")(1.0, 0.0, 10).at(10), get("decaying.v1")(1.0, 0.5).at(2)
    (0.0, 0.5)
    """
    if not isinstance(name, str):
        raise check.refuse("get: name", name, "is not a string.")
    return builtin[name] if name in builtin else lookup(name)


def lookup(name: str) -> Callable[..., Schedule]:
    """`get` for full names only, as a config must write them."""
    short = name.removeprefix("schedgen.").removesuffix(".v1")
    if short in builtin and name == f"schedgen.{short}.v1":
        return builtin[short]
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
    return declare(function, name, foreign=True)


def names() -> list[str]:
    """Every name in the registry, thinc's own too."""
    importlib.import_module("thinc.schedules")
    loaded = {key[-1] for key in catalogue.REGISTRY if key[:-1] == registry.namespace}
    offered = importlib.metadata.entry_points(group=registry.entry_point_namespace).names
    return sorted(loaded | offered)
