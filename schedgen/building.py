"""From a function and its arguments to a `Call`: bind, wait if it is unfitted, or else call."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from ._config.writing import recover
from ._core import arguments as check
from ._core import lengths
from ._core.calls import Call, Fit, Origin, Table, calls_in, leaves, map_nested
from ._core.cursor import call_of
from ._core.curves import Curve
from ._core.lazy import Remembered
from ._core.lengths import Lengths, Unfitted
from ._core.needs import Needs, UnfittedError
from ._core.run_lengths import Place, RunLength, at_place, current_place
from .errors import ScheduleError, UnsupportedError, describe_error, locating, suggest
from .schedule import Schedule, builtins, coerce, unwrap

Arguments = Mapping[str, Any]


def build(origin: Origin, args: Sequence[Any], kwargs: Arguments) -> Call:
    """Call the function, with its lengths and its children fitted to the current run."""
    place = current_place()
    with _answering(origin):
        arguments = _bind(origin, args, kwargs)
        own = _own_lengths(origin, arguments)
        needs = lengths.needs_of(own)
        for child in (children := calls_in(arguments)):
            needs |= child.needs
        is_unfitted = any(isinstance(child.curve, Unfitted) for child in children)
        if place is None and (is_unfitted or lengths.needs_of(own)):
            return _waiting(origin, arguments, own, needs)
        numbers = _in_numbers(origin, arguments, own, place)
    fitted = {key: value for key, value in numbers.items() if value != own[key]}
    if place is not None:  # outside `_answering`, as each child answers for itself
        fitted |= _fit_children(origin, arguments, numbers, place)
    with _answering(origin):
        kept = {**arguments, **fitted}
        try:
            result = _run(origin, kept, numbers, place)
        except UnfittedError as error:  # a generator has asked one of its own for a value
            if place is not None or origin.kind == "builtin":
                raise
            result = Unfitted(error.needs or Needs(), *(c.curve for c in calls_in(kept)))
        fit = _fit(kept, result, lengths.percentages(own, numbers), needs, place)
        return _record(origin, arguments, kept, result, fit)


@contextlib.contextmanager
def _answering(origin: Origin) -> Iterator[None]:
    """Put its name to an error. A recipe answers for the built-ins that the user never wrote."""
    try:
        yield
    except ScheduleError as error:
        inner = error if origin.kind == "builtin" else type(error)(error)
        raise inner.located(function=origin.label) from error.__cause__


def _bind(origin: Origin, args: Sequence[Any], kwargs: Arguments) -> dict[str, Any]:
    parameters = origin.signature.parameters
    try:
        bound = origin.signature.bind(*args, **kwargs)
    except TypeError as error:
        near = "".join(suggest(key, parameters) for key in kwargs if key not in parameters)
        raise UnsupportedError(f"{error}. It takes {', '.join(parameters)}.{near}") from None
    freeze = _freeze if origin.kind == "builtin" else _freeze_users
    return {key: freeze(parameters[key], value) for key, value in bound.arguments.items()}


def _as_written(origin: Origin, arguments: Arguments) -> Lengths:
    parameters = origin.signature.parameters
    return {key: arguments.get(key, parameters[key].default) for key in origin.lengths}


def _own_lengths(origin: Origin, arguments: Arguments) -> Lengths:
    written = _as_written(origin, arguments)
    return {key: lengths.without_steps(key, value) for key, value in written.items()}


def _waiting(origin: Origin, arguments: Arguments, own: Lengths, needs: Needs) -> Call:
    """The call without values. The function runs where it can, to check its other arguments."""
    curves = [child.curve for child in calls_in(arguments)]
    iterators = [Remembered(value) for value in leaves(arguments) if isinstance(value, Iterator)]
    is_builtin = origin.kind == "builtin"
    if is_builtin or not lengths.needs_of(own):  # the user's function takes only numbers
        numbers = lengths.unknown(own) if is_builtin else lengths.as_numbers(own)
        try:
            result = _run(origin, arguments, numbers, None)
            curves.append(result.curve if isinstance(result, Call) else result)
            inner = lengths.curve_needs(curves[-1])
        except UnfittedError as error:  # it has asked a child for a value
            inner = error.needs or Needs()
        if not is_builtin:
            needs |= inner
    call = _record(origin, arguments, arguments, Unfitted(needs, *curves), None)
    return replace(call, iterators=iterators)


def _in_numbers(origin: Origin, arguments: Arguments, own: Lengths, place: Place | None) -> Lengths:
    numbers = lengths.in_steps_at(
        own, place or Place(RunLength()), leaves_a_step=_moves_rest(origin, arguments)
    )
    return numbers if origin.kind == "builtin" else lengths.as_numbers(numbers)


def _moves_rest(origin: Origin, arguments: Arguments) -> bool:
    return origin.timing is not None and any(child.needs.rest for child in calls_in(arguments))


def _fit_children(
    origin: Origin, arguments: Arguments, numbers: Lengths, place: Place
) -> dict[str, Any]:
    def fit(value: Any, later: float = 0.0) -> Any:
        return value.placed(place.later(later)) if isinstance(value, Call) else value

    if origin.timing is not None and any(c.needs or c.fit for c in calls_in(arguments)):
        with at_place(None), locating(function=origin.label):
            return origin.timing({**arguments, **numbers}, fit)
    return {key: map_nested(fit, value) for key, value in arguments.items() if calls_in(value)}


def _run(
    origin: Origin, arguments: Arguments, numbers: Lengths, place: Place | None
) -> Call | Curve:
    """What the function gives. It gets copies, so that it can change nothing of the caller's."""

    def live(value: Any) -> Any:
        if isinstance(value, Call):
            return Schedule(value).generator() if origin.foreign else Schedule(value)
        if isinstance(value, Table):
            is_played = value.array is not None and origin is builtins["from_values"].origin  # type: ignore[attr-defined]
            return value.array if is_played else list(value)
        return value.copy() if isinstance(value, np.ndarray) else value

    bound = inspect.BoundArguments(origin.signature, map_nested(live, {**arguments, **numbers}))
    inside = None if place is None else replace(place, resizes=False, twins={})
    with at_place(inside):
        try:
            result = origin.function(*bound.args, **bound.kwargs)
        except ScheduleError:
            raise
        except Exception as error:
            raise ScheduleError(f"failed with {describe_error(error)}") from error
        if isinstance(result, Curve):
            return result
        inner = _from_here(coerce("its result", result))
    return inner if inside is None or inner.fit else inner.placed(inside)


def _fit(
    arguments: Arguments, result: Call | Curve, written: Lengths, needs: Needs, place: Place | None
) -> Fit | None:
    """How the call follows its run: by lengths of its own, or through its parts."""
    parts = calls_in([arguments, result])
    if isinstance(result, Call):
        needs |= result.needs
    if place is not None and needs.total:
        return Fit(place.run.total(), place.run, written, needs, place.begins, place.is_fixed)
    if isinstance(result.curve if isinstance(result, Call) else result, Unfitted):
        return None
    for part in parts:
        if part.fit is not None:
            return Fit(part.fit.steps, part.fit.run, {}, needs, is_final=True)
    return None


def _record(
    origin: Origin, given: Arguments, arguments: Arguments, result: Call | Curve, fit: Fit | None
) -> Call:
    """The call with these `arguments`, which are the `given` ones fitted."""
    children = calls_in(arguments)
    parts = [*children, result] if isinstance(result, Call) else children
    depth = max((child.depth + 1 for child in children), default=0)
    size = 1 + sum(child.parts for child in children)
    if isinstance(result, Call) and origin.kind != "builtin":  # the user's nesting counts too
        depth = max(depth, result.depth)
        size = max(size, result.parts)
    return Call(
        origin,
        {key: value for key, value in arguments.items() if not _is_default(origin, key, value)},
        result.curve if isinstance(result, Call) else result,
        fit,
        depth=depth,
        parts=size,
        has_total="total_steps" in given or any(part.has_total for part in parts),
        has_unit=lengths.has_unit(_as_written(origin, given)) or any(p.has_unit for p in parts),
        moves_rest=_moves_rest(origin, given) or any(part.moves_rest for part in parts),
    )


def _is_default(origin: Origin, key: str, value: object) -> bool:
    default = origin.signature.parameters[key].default
    is_plain = value is None or isinstance(value, (int, float, str))
    return is_plain and type(value) is type(default) and bool(value == default)


def _from_here(schedule: Schedule) -> Call:
    """The call for a schedule from where it stands, and as it has been steered."""
    if schedule.changes:
        return call_of(builtins["resumed"](call_of(schedule), schedule.state_dict()))
    if schedule.step:
        return call_of(builtins["skip"](call_of(schedule), schedule.step))
    return call_of(schedule)


def _freeze(parameter: inspect.Parameter, value: Any) -> Any:
    """A plain copy of a built-in's argument, which the caller can no longer change."""

    def copied(item: Any) -> Any:
        if (schedule := unwrap(item)) is not None:
            return _from_here(schedule)
        if isinstance(item, str):
            return check.from_text(item)
        if isinstance(item, Fraction):
            return check.number(parameter.name, item)
        if isinstance(item, Table):
            return item
        plain = check.plain(parameter.name, item)
        if isinstance(item, np.ndarray) and item.ndim == 1 and item.dtype.kind in "iuf":
            return Table(plain, item.astype(np.float64))
        if isinstance(plain, list) and set(map(type, plain)) <= {int, float}:
            return Table(plain)
        return recover(plain)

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
