"""Blocks of other people's functions: confection checks and converts their arguments."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any

import catalogue

from .._core.arguments import refuse
from ..errors import ScheduleError, brief, explain
from .sections import Section

_BUILT = "schedgen_built"


def find_function(marker: str, name: str) -> Callable[..., Any]:
    """The function of a block such as `@misc`. thinc is slow to import, so it is asked last."""
    kind = marker[1:]
    for package in ("spacy", "thinc"):
        if name in (table := catalogue.Registry((package, kind), entry_points=True)):
            return table.get(name)  # type: ignore[no-any-return]
    for host in (sys.modules.get("spacy.util"), importlib.import_module("thinc.api")):
        if host is not None and host.registry.has(kind, name):
            return host.registry.get(kind, name)  # type: ignore[no-any-return]
    raise refuse(marker, name, "is not registered. Import the code that defines it (--code).")


def prepared_arguments(
    function: Callable[..., Any], block: Section, built: Section
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """What confection would call `function` with.

    Args:
        function: The one that `block` names.
        block: As it was written.
        built: Its arguments, with the result of each inner block in that block's place.
    """
    import confection

    (marker,) = block.keys() - built.keys()
    results: list[Any] = []
    calls: list[tuple[tuple[Any, ...], dict[str, Any]]] = []

    def with_references(written: Any, value: Any) -> Any:
        """confection treats what a block gives otherwise than a plain value."""
        if not isinstance(written, Mapping):
            return value
        if any(str(key).startswith("@") for key in written):
            results.append(value)
            return {f"@{_BUILT}": str(len(results) - 1)}
        return {key: with_references(written[key], item) for key, item in value.items()}

    @functools.wraps(function, updated=())
    def record(*args: Any, **kwargs: Any) -> None:
        calls.append((args, kwargs))

    class Registry(confection.registry):
        @classmethod
        def has(cls, registry_name: str, func_name: str) -> bool:
            return True

        @classmethod
        def get(cls, registry_name: str, func_name: str) -> Callable[..., Any]:
            return (lambda: results[int(func_name)]) if registry_name == _BUILT else record

    arguments = {key: with_references(block[key], value) for key, value in built.items()}
    try:
        Registry.resolve({"block": {marker: block[marker], **arguments}})
    except confection.ConfigValidationError as error:
        problem = f"{explain(error).replace('block.', '')}.{_hints(arguments)}"
        raise ScheduleError(problem, function=block[marker]) from None
    return calls[0]


def _hints(arguments: Section) -> str:
    """The usual cause of a refused argument, which confection's message does not name."""
    return "".join(
        f" {key}={brief(value)} arrived as text: write a number as JSON does (0.001, 10000), "
        "with no comma and no comment after it."
        for key, value in arguments.items()
        if isinstance(value, str)
    )
