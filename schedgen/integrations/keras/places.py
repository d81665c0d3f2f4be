"""Where a callback's values go: the optimizer, the model or a binding's target."""

from __future__ import annotations

from typing import Any

from ...errors import ScheduleError, suggest
from .progress import updater

RATE = "learning_rate"


def holder(model: Any, name: str) -> object:
    """The optimizer or the model, whichever has an attribute of this name."""
    optimizer = updater(model)
    holders = [each for each in (optimizer, model) if hasattr(each, name)]
    if name == RATE or len(holders) == 1:
        return holders[0]
    if holders:
        raise ScheduleError(
            f"both the optimizer and the model have {name!r}. Say which, with "
            f"{name}=bind(target, {name}=schedule)."
        )
    raise ScheduleError(
        f"neither the optimizer nor the model has an attribute {name!r}."
        f"{suggest(name, [*dir(optimizer), *dir(model)])} For a layer's or a loss's variable, "
        f"pass {name}=bind(layer, attribute=schedule)."
    )
