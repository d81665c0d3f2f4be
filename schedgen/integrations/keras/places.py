"""Where a callback's values go: the optimizer, the model or a binding's target."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import keras

from ..._core import attributes
from ...errors import ScheduleError, suggest
from .progress import updater

RATE = "learning_rate"


Place = tuple[object, str]
"""An object, and the name of one of its attributes."""


def check_places(model: Any, places: Iterable[Place]) -> None:
    """Raise for a value that training would not read, or that two schedules would set."""
    seen = set()
    for target, attribute in places:
        attributes.refuse_unread(target, attribute)
        held = getattr(target, attribute)
        if attributes.is_outside(model, held) and attributes.is_outside(model.optimizer, held):
            raise ScheduleError(
                f"{attribute} is not one of this model's variables, so JAX would compile it as "
                f"a constant. {attributes.USE_A_VARIABLE} A loss can read that variable."
            )
        identity = id(held) if isinstance(held, keras.Variable) else (id(target), attribute)
        if identity in seen:
            raise ScheduleError(f"two schedules would set {attribute}. Keep one.")
        seen.add(identity)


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
