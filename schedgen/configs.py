"""Schedules from config blocks. Nothing else in the config is built."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ._config.foreign import find_function, prepared_arguments
from ._config.runs import ConfigRun
from ._config.sections import RATE_KEYS, RATE_SECTION, ConfigSource, find_blocks, is_block, require
from ._core import arguments as check
from ._core.arguments import from_text, refuse
from ._core.calls import MAX_DEPTH, map_nested
from ._core.cursor import curve_of, fitted, needs
from ._core.curves import Array
from ._core.run_lengths import RunLength, given_run
from .combinators import skip
from .errors import ScheduleError, brief, describe_error, locating
from .expressions import parse
from .registration import lookup
from .schedule import Schedule, ScheduleLike, coerce, in_section

Source = ScheduleLike | str | Mapping[str, Any]
"""A schedule, a number, a list, an iterator, an expression or an `@schedules` dict."""


def from_config(
    config: ConfigSource,
    section: str | None = None,
    *,
    steps: float | None = None,
    steps_per_epoch: float | None = None,
) -> Schedule:
    """Build the schedule in one section of a config.

    Args:
        config: A dict, a `Config` or the path of a config file.
        section: A dotted name. By default the only schedule there, or else the learning rate.
        steps: The run's length, which percentages such as "100%" refer to. By default, what
            the config's `max_steps` and `max_epochs` give. With neither, they stay as written.
        steps_per_epoch: The updates in an epoch, for lengths such as "3 epochs".

    >>> from_config({"rate": {"@schedules": "schedgen.constant.v1", "value": 0.5}})
    constant(0.5)
    """
    if section is not None and not isinstance(section, str):
        raise refuse("from_config: section", section, "is not a dotted name.")
    run = given_run("from_config", steps, steps_per_epoch)
    from ._config.reading import load  # it imports configparser

    loaded = load(config)
    section = only_section(loaded) if section is None else section
    block = require(loaded, section) if section or not is_block(loaded) else loaded
    schedule = build(block, section)
    if steps is None and needs(schedule):
        stated = ConfigRun(loaded, run.steps_per_epoch if run else None).of_section(section)
        with locating(function="from_config"):
            if stated.is_spacys or stated.has_limit:
                run = stated.at(section)
    return fitted(schedule, run)


def only_section(loaded: Mapping[str, Any]) -> str:
    blocks = dict(find_blocks(loaded))
    rates = [name for name in blocks if name.rpartition(".")[2] in RATE_KEYS]
    for candidates in (list(blocks), rates, [name for name in rates if name == RATE_SECTION]):
        if len(candidates) == 1:
            return candidates[0]
    problem = f"name a section, one of {brief(list(blocks))}."
    if not blocks:
        problem = "the config has no @schedules block. Name a section."
    raise ScheduleError(problem, function="from_config")


def build(value: Any, section: str, built: dict[Any, Any] | None = None) -> Schedule:
    """The schedule for a block, number or list. An error names the innermost section at fault.

    `built` keeps each block's result, for a caller that builds many variants of one config.
    """
    resolved = _resolve(value, section, 0, {} if built is None else built)
    if isinstance(resolved, Mapping):
        raise ScheduleError(
            'is not a schedule: it has no @schedules = "..." line.', section=section
        )
    try:
        return coerce("value", resolved)
    except ScheduleError as error:
        raise error.located(section=section) from error.__cause__


def read_schedule(name: str, source: Any, run: RunLength | None = None) -> Schedule:
    """The schedule for any `Source`, fitted to `run`. `name` is "function: argument"."""
    is_text = isinstance(source, str) and isinstance(from_text(source), str)
    given = None if is_text or isinstance(source, Mapping) else coerce(name, source)
    try:
        if given is None:
            given = parse(source) if is_text else build(source, name.rpartition(": ")[2])
        return fitted(given, run)
    except ScheduleError as error:
        raise refuse(name, source, f"does not give a schedule. {error}") from error.__cause__


def _resolve(node: Any, section: str, depth: int, built: dict[Any, Any]) -> Any:
    if not isinstance(node, Mapping):
        return node
    if (id(node), section) in built:
        return built[id(node), section][1]
    if depth > 2 * MAX_DEPTH + 2:
        raise ScheduleError(f"the nesting is past the limit of {MAX_DEPTH} deep.", section=section)
    markers = [key for key in node if str(key).startswith("@")]
    kwargs = {
        key: _resolve(value, f"{section}.{key}".lstrip("."), depth + 1, built)
        for key, value in node.items()
        if key not in markers
    }
    if not markers:
        return kwargs
    try:
        result = _call(node, markers, kwargs)
    except ScheduleError as error:
        raise error.located(section=section) from error.__cause__
    except Exception as error:
        raise ScheduleError(describe_error(error), section=section) from error.__cause__
    if isinstance(result, Schedule) and needs(result):
        result = in_section(result, section)
    built[id(node), section] = node, result  # holding the node keeps its id from being reused
    return result


def _call(block: Mapping[str, Any], markers: list[str], arguments: dict[str, Any]) -> Any:
    """The result of one block, whose inner blocks have been built and are in `arguments`."""
    marker = markers[0]
    name = block[markers[0]]
    if len(markers) > 1 or not isinstance(name, str):
        raise ScheduleError(
            f"a block needs one name in quotes, got {brief(markers)}={brief(name)}."
        )
    if from_text(name) != name:
        raise refuse(marker, name, "is not a name. Use double quotes, with no comment after them.")
    function: Any = lookup(name) if marker == "@schedules" else find_function(marker, name)
    if marker == "@schedules" and not function.origin.foreign:
        starred = arguments.pop("*", ())
        if isinstance(starred, dict):
            starred = starred.values()
        return function(*starred, **arguments)
    declared = function.origin.function if marker == "@schedules" else function
    args, kwargs = prepared_arguments(declared, block, map_nested(_as_generator, arguments))
    return function(*args, **kwargs)


def _as_generator(value: object) -> object:
    """As the registry gives it. confection 0.1 would run through any other iterator to check it."""
    return value.generator() if isinstance(value, Schedule) else value


def for_table(
    function: str,
    source: Source,
    steps: int,
    steps_per_epoch: float | None,
    instead: str,
    stored_as: Callable[[Any], Any],
) -> tuple[Schedule, Array]:
    """The schedule from where it stands, and a table of its values up to their last change.

    `instead` says how the framework reduces a rate on a plateau, which a table cannot do.
    `stored_as` gives the framework's dtype for numpy's.
    """
    last = check.whole(f"{function}: steps", steps, least=1)
    if last >= check.MAX_VALUES:
        raise check.refuse(f"{function}: steps", steps, "must be below 10**8: each is stored.")
    name = f"{function}: schedule"
    schedule = read_schedule(name, source, given_run(function, last, steps_per_epoch))
    if curve_of(schedule).trackers:
        raise check.refuse(
            name, source, f"has a plateau, but its values are computed before the run. {instead}"
        )
    if schedule.step:
        schedule = skip(schedule, 0)
    values = schedule.values(last + 1)
    changes = values[::-1] != values[-1]
    held = int(changes.argmax()) if changes.any() else len(values)
    values = values[: len(values) - held + 1]
    dtype = np.dtype(stored_as(values.dtype))
    limits: Any = np.iinfo(dtype) if dtype.kind == "i" else np.finfo(dtype)
    if (outside := (values < limits.min) | (values > limits.max)).any():
        step = int(outside.argmax())
        raise check.refuse(
            name,
            source,
            f"is {values[step]:,.15g} at step {step}, which {dtype} cannot hold. Bound it with "
            "clip, or set the framework to 64 bits.",
        )
    return schedule, values.astype(dtype)
