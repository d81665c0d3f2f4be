"""What the lower layers ask of those above them. `schedgen._wiring` registers the answers."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any, NamedTuple


class Advisers(NamedTuple):
    check: Callable[[Any, Any, bool], None]  # as `analysis.check_training`
    recipe: Callable[[Any, int, bool], dict[str, Any]]  # as `tuning.auto.recipe`
    resolve: Callable[[Any, Any, Any], Generator[float, Any, None]]  # as `connection.resolve`
    thumbnail: Callable[[Any, str], bytes | None]  # as `analysis.pictures.thumbnail`


_registered: Advisers


def register(advisers: Advisers) -> None:
    global _registered
    _registered = advisers


def registered() -> Advisers:
    return _registered
