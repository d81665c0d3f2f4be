"""`register`, `get` and `names`: between functions and thinc's `schedules` registry."""

from __future__ import annotations

import functools
import importlib.metadata
import inspect
import re
from collections.abc import Callable, Generator
from typing import Annotated, Any, Literal, ParamSpec, Protocol, cast

import catalogue

from ._core import advisers
from ._core import arguments as check
from ._core.calls import Origin, Timing
from .building import build
from .errors import ScheduleError, brief, describe_error, suggest
from .schedule import Schedule, builtins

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
    (get('my_lab.zigzag.v1')(0, 1), 1.0)
    """
    if not isinstance(name, str) or not name:
        raise check.refuse("register: name", name, 'is not a name. Write @register("lab.x.v1").')
    if name in THINC_NAMES or name in builtins or name.startswith("schedgen."):
        raise check.refuse(
            "register: name", name, 'belongs to thinc or schedgen. Use one like "lab.x.v1".'
        )
    return lambda function: _publish(_declare(function, name, "registered"), name)


def builtin(
    name: str | None, timing: Timing | None = None
) -> Callable[[Callable[P, Any]], Factory[P]]:
    """Declare one of schedgen's own functions. With no `name` it stays out of the registry.

    A built-in may return a bare curve, and reads its arguments from config text. One whose
    children begin earlier or later than it does says when, with `timing`.
    """

    def decorate(function: Callable[P, Any]) -> Factory[P]:
        factory = _declare(function, name, "builtin", timing)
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
    function: Callable[P, Any],
    name: str | None,
    kind: Literal["builtin", "registered", "foreign"],
    timing: Timing | None = None,
) -> Factory[P]:
    """Wrap a function so that its result is a `Schedule` that remembers the call."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def factory(*args: Any, **kwargs: Any) -> Schedule:
        return Schedule(build(origin, args, kwargs))

    origin = Origin(
        title=function.__name__ if kind == "builtin" else f"get({name!r})",
        label=str(name if kind == "foreign" else getattr(function, "__name__", name)),
        name=name,
        kind=kind,
        function=function,
        signature=signature,
        factory=factory,
        pickled=_Named(name) if name and kind != "registered" else factory,
        timing=timing,
        lengths=tuple(
            k for k, p in signature.parameters.items() if re.search(r"\bSteps\b", str(p.annotation))
        ),
    )
    factory.__signature__ = signature.replace(return_annotation="Schedule")  # type: ignore[attr-defined]
    declared = cast("Factory[P]", factory)
    declared.origin = origin
    return declared


def _twin(factory: Factory[Any]) -> Callable[..., Generator[float, None, None]]:
    """What the registry holds. Its arguments are `Any`: confection's checks would alter them."""

    @functools.wraps(factory)
    def twin(*args: Any, **kwargs: Any) -> Generator[float, None, None]:
        return advisers.registered().resolve(factory, args, kwargs)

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
    if isinstance(origin, Origin):
        return cast(Callable[..., Schedule], origin.factory)
    return _adopt(name, function)


@functools.cache
def _adopt(name: str, function: Callable[..., Any]) -> Callable[..., Schedule]:
    return _declare(function, name, "foreign")


def names() -> list[str]:
    """Every name in the registry, thinc's own too."""
    importlib.import_module("thinc.schedules")
    loaded = {key[-1] for key in catalogue.REGISTRY if key[:-1] == registry.namespace}
    offered = importlib.metadata.entry_points(group=registry.entry_point_namespace).names
    return sorted(loaded | offered)
