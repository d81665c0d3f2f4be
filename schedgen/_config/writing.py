"""Writing config text: blocks, and floats that keep every bit."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from .._core.calls import Call
from ..errors import UnsupportedError, brief
from .sections import REFERENCE


def _mark(value: float) -> str:
    return f"+{value!r}" if value > 0 else f"-0_{-value!r}"


def protect(value: Any) -> Any:
    """`value`, with each float in it that config text would change turned into a string."""
    from confection import try_dump_json, try_load_json

    if isinstance(value, dict):
        return {key: protect(item) for key, item in value.items()}
    if isinstance(value, list):
        return [protect(item) for item in value]
    if isinstance(value, float) and not (
        round(value, 10) == value == try_load_json(try_dump_json(value))
    ):
        return _mark(value)
    return value


def recover(value: Any) -> Any:
    """Undo `protect`."""
    if isinstance(value, dict):
        return {key: recover(item) for key, item in value.items()}
    if isinstance(value, list):
        return [recover(item) for item in value]
    if isinstance(value, str) and value.startswith(("+", "-0_")):
        try:
            return float(value) if _mark(float(value)) == value else value
        except ValueError:
            return value
    return value


def block_of(call: Call, plateaus: set[int] | None = None) -> dict[str, Any]:
    """The block that makes a call again. `plateaus` collects those already written."""
    call.refuse_iterators("to_config")
    plateaus = set() if plateaus is None else plateaus
    if call.origin.name is None:
        raise UnsupportedError(
            f"{call.origin.title} is not in the registry. "
            "Declare the schedule with schedgen.register.",
            function="to_config",
        )
    inherited = {tracker for child in call.children() for tracker in child.curve.trackers}
    own = {id(tracker) for tracker in call.curve.trackers if tracker not in inherited}
    if own & plateaus:
        raise UnsupportedError(
            "one plateau is used twice, and a config would build two. "
            "Put a single plateau around the whole schedule.",
            function="to_config",
        )
    plateaus |= own

    def written(key: str, value: Any) -> Any:
        if isinstance(value, Call):
            return block_of(value, plateaus)
        if key != "*":
            return _plain(call, key, value)
        # A child of `*schedules` must be a section, so a number or a list needs a block.
        name, key = ("from_values", "values") if isinstance(value, list) else ("constant", "value")
        return {"@schedules": f"schedgen.{name}.v1", key: _plain(call, key, value)}

    block: dict[str, Any] = {"@schedules": call.origin.name}
    for key, value in call.arguments.items():
        parameter = call.origin.signature.parameters[key]
        if parameter.kind is parameter.VAR_POSITIONAL:
            digits = len(str(len(value)))
            block["*"] = {f"{i:0{digits}}": written("*", item) for i, item in enumerate(value, 1)}
        else:
            named = value if parameter.kind is parameter.VAR_KEYWORD else {key: value}
            block |= {name: written(name, item) for name, item in named.items()}
    return block


def _plain(call: Call, key: str, value: Any) -> Any:
    try:
        value = json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        raise UnsupportedError(
            f"{call.origin.title} was given {key}={brief(value)}, which is not "
            "JSON. Register it under @misc and write that block by hand.",
            function="to_config",
        ) from None
    return value if call.origin.foreign else protect(value)


def format_block(section: str, block: Mapping[str, Any]) -> str:
    """A block as text to paste: each section before its children, and no parent headers."""
    lines = [
        f"{key} = {format_value(value)}"
        for key, value in block.items()
        if not isinstance(value, Mapping)
    ]
    parts = [] if section.endswith(".*") and not lines else ["\n".join([f"[{section}]", *lines])]
    for key, value in block.items():
        if isinstance(value, Mapping):
            parts.append(format_block(f"{section}.{key}", value))
    return "\n\n".join(parts)


def format_value(value: Any) -> str:
    if isinstance(value, str) and REFERENCE.search(value):
        return value
    # spaCy reads "$$" as two signs and confection alone rejects one; both read this escape.
    return json.dumps(value).replace("$", "\\u0024")
