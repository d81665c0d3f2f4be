"""`from_config`: build one schedule block, and nothing else in the config."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import catalogue

from ._config.reading import ConfigSource, load
from ._config.sections import entry, find_blocks, is_block, require
from ._core.arguments import from_text, refuse
from ._core.calls import MAX_DEPTH
from ._core.lengths import RunLength, given_run, within
from ._core.upward import run_in_config
from .errors import ScheduleError, brief, describe_error, explain
from .registration import lookup, registry
from .schedule import Schedule, coerce

RATE_KEYS = ("learn_rate", "learning_rate", "lr")
RATE_SECTION = "training.optimizer.learn_rate"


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
            the config's `max_steps` and `max_epochs` give.
        steps_per_epoch: The updates in an epoch, for lengths such as "3 epochs".

    >>> from_config({"rate": {"@schedules": "schedgen.constant.v1", "value": 0.5}})
    constant(0.5)
    """
    if section is not None and not isinstance(section, str):
        raise refuse("from_config: section", section, "is not a dotted name.")
    run = given_run("from_config", steps, steps_per_epoch)
    loaded = load(config)
    section = _only_section(loaded) if section is None else section
    limits = [entry(loaded, f"training.{key}") for key in ("max_steps", "max_epochs")]
    if steps is None and section.startswith("training.") and ("nlp" in loaded or any(limits)):
        run = run_in_config(loaded, section, run.steps_per_epoch if run else None)
    return build(
        require(loaded, section) if section or not is_block(loaded) else loaded, section, run
    )


def _only_section(loaded: Mapping[str, Any]) -> str:
    blocks = dict(find_blocks(loaded))
    rates = [name for name in blocks if name.rpartition(".")[2] in RATE_KEYS]
    for candidates in (list(blocks), rates, [name for name in rates if name == RATE_SECTION]):
        if len(candidates) == 1:
            return candidates[0]
    problem = f"name a section, one of {brief(list(blocks))}."
    if not blocks:
        problem = "the config has no @schedules block. Name a section."
    raise ScheduleError(problem, function="from_config")


def build(value: Any, section: str, run: RunLength | None = None) -> Schedule:
    """The schedule for a block, number or list. An error names the innermost section at fault."""
    with within(run):
        resolved = _resolve(value, section, 0)
    if isinstance(resolved, Mapping):
        raise ScheduleError(
            'is not a schedule: it has no @schedules = "..." line.', section=section
        )
    try:
        return coerce("value", resolved)
    except ScheduleError as error:
        raise error.located(section=section) from error.__cause__


def _resolve(node: Any, section: str, depth: int) -> Any:
    if not isinstance(node, Mapping):
        return node
    if depth > 2 * MAX_DEPTH + 2:
        raise ScheduleError(f"the nesting is past the limit of {MAX_DEPTH} deep.", section=section)
    markers = [key for key in node if str(key).startswith("@")]
    kwargs = {
        key: _resolve(value, f"{section}.{key}".lstrip("."), depth + 1)
        for key, value in node.items()
        if key not in markers
    }
    if not markers:
        return kwargs
    starred = kwargs.pop("*", ())
    try:
        function = _function(node, markers)
        return function(*(starred.values() if isinstance(starred, dict) else starred), **kwargs)
    except ScheduleError as error:
        raise error.located(section=section) from error.__cause__
    except Exception as error:
        raise ScheduleError(describe_error(error), section=section) from error.__cause__


def _function(block: Mapping[str, Any], markers: list[str]) -> Any:
    marker, name = markers[0], block[markers[0]]
    if len(markers) > 1 or not isinstance(name, str):
        raise ScheduleError(
            f"a block needs one name in quotes, got {brief(markers)}={brief(name)}."
        )
    if from_text(name) != name:
        raise refuse(marker, name, "is not a name. Use double quotes, with no comment after them.")
    if marker == "@schedules":
        factory: Any = lookup(name)
        if factory.origin.foreign:
            _validate(name, block)
        return factory
    for package in ("spacy", "thinc"):
        table = catalogue.Registry((package, marker[1:]), entry_points=True)
        if name in table:
            return table.get(name)
    raise refuse(marker, name, "is not registered. Import the code that defines it (--code).")


def _validate(name: str, block: Mapping[str, Any]) -> None:
    """Reject what confection would: other people's functions get its checks, not ours."""
    import confection

    class Registry(confection.registry):
        schedules = registry

    try:
        Registry.fill({"block": dict(block)})
    except confection.ConfigValidationError as error:
        texts = [
            f" {key}={brief(value)} arrived as text: write a number as JSON does (0.001, 10000), "
            "with no comma and no comment after it."
            for key, value in block.items()
            if isinstance(value, str) and key != "@schedules"
        ]
        raise ScheduleError(
            f"{explain(error).replace('block.', '')}.{''.join(texts)}", function=name
        ) from None
