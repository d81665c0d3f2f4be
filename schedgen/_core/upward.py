"""The only imports that point from the core to the layers above it. Each runs on first use."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..schedule import Schedule
    from .lengths import RunLength


def builtin(name: str) -> Callable[..., Schedule]:
    """A built-in by its bare name. Numbers, lists and operators are shorthand for built-ins."""
    from .. import registration

    return registration.get(name)


def thumbnail(schedule: Schedule) -> bytes | None:
    """The plot that a notebook shows."""
    from ..analysis import pictures

    return pictures.thumbnail(schedule)


def run_in_config(config: Mapping[str, Any], section: str, per_epoch: float | None) -> RunLength:
    """The run that a config's `[training]` describes, for the schedule in `section`."""
    from ..integrations.spacy._length import limits as run_length

    return run_length.SpacyRun(config, steps_per_epoch=per_epoch).at(section)


def resolve_in_spacy(
    factory: Callable[..., Schedule], args: Any, kwargs: Any
) -> Generator[float, None, None]:
    """Build a config block for spaCy, whose run gives "100%" and "1 epoch" their meaning."""
    from ..integrations.spacy._length import callers as resolving

    return resolving.resolve(factory, args, kwargs)
