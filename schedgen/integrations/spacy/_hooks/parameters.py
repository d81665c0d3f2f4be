"""Finding a pipeline's parameters, and a transformer's layers."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

Key = tuple[int, str]
"""What thinc calls the optimizer with: the id of a layer or a shim, and a parameter's name."""


def nodes(pipe: Any) -> list[Any]:
    """The thinc layers of a component, in an order that is the same in every process."""
    model: Any = getattr(pipe, "model", None)
    return list(model.walk()) if hasattr(model, "walk") else []


def torch_modules(pipe: Any) -> Iterator[tuple[Any, Any]]:
    """Each shim that wraps a torch module, and that module."""
    for node in nodes(pipe):
        for shim in node.shims:
            if hasattr(module := getattr(shim, "_model", None), "named_parameters"):
                yield shim, module


def has_weights(pipe: Any) -> bool:
    return any(node.param_names or node.shims for node in nodes(pipe))


def layer_depths(pipe: Any) -> dict[Key, int]:
    """How far below the top layer each parameter of a transformer is. Empty if there is none.

    The layers are the longest numbered list in the module, whatever its name. The embeddings,
    and all else that comes before the list, are one below its first layer.
    """
    depths = {}
    for shim, module in torch_modules(pipe):
        names = [name for name, _ in module.named_parameters()]
        lists: dict[str, dict[str, int]] = defaultdict(dict)
        for name in names:
            if found := re.match(r"((?:.*?\.)??)(\d+)\.", name):
                lists[found[1]][name] = int(found[2])
        layers = max(lists.values(), key=lambda each: len(set(each.values())), default={})
        order = sorted(set(layers.values()), reverse=True)
        if len(order) < 2:
            continue
        first = names.index(next(iter(layers)))
        for index, name in enumerate(names):
            below = index < first or "embed" in name
            depths[shim.id, name] = (
                order.index(layers[name]) if name in layers else len(order) * below
            )
    return depths
