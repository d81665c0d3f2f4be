"""Floats that keep every bit through config text.

confection 0.1 writes ten decimals and rounds again as it reads. A float that would suffer is
written as text that JSON leaves alone and `float` reads: "+1e-12", "-0_1e-12".
"""

from __future__ import annotations

from typing import Any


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
