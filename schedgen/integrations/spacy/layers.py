"""The layers and parameters of a spaCy component."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..._core.layer_depths import layer_depths
from .internals import wrapped_model

if TYPE_CHECKING:
    from thinc.api import Model


Key = tuple[int, str]
"""What thinc calls the optimizer with: the id of a layer or a shim, and a parameter's name."""


def nodes(pipe: object) -> list[Model[Any, Any]]:
    """The thinc layers of a component, in an order that is the same in every process."""
    model: Any = getattr(pipe, "model", None)
    return list(model.walk()) if hasattr(model, "walk") else []


def is_updated(pipe: object) -> bool:
    """Whether spaCy's loop calls a component's `finish_update`, unless it is frozen."""
    has_model = getattr(pipe, "model", None) not in (True, False, None)
    return has_model and bool(getattr(pipe, "is_trainable", False))


def torch_modules(pipe: object) -> Iterator[tuple[Any, Any]]:
    """Each shim that wraps a torch module, and that module."""
    for node in nodes(pipe):
        for shim in node.shims:
            if hasattr(module := wrapped_model(shim), "named_parameters"):
                yield shim, module


def parameter_depths(pipe: object) -> dict[Key, int]:
    """How far below the top layer each parameter of a transformer is. Empty if there is none."""
    depths = {}
    for shim, module in torch_modules(pipe):
        names = [name for name, _ in module.named_parameters()]
        for name, depth in layer_depths(names).items():
            depths[shim.id, name] = depth
    return depths
