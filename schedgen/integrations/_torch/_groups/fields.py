"""Reading and writing one number in a parameter group, be it a tensor or one of the `betas`."""

from __future__ import annotations

from typing import Any

import torch

Group = dict[str, Any]

_BETAS = {"beta1": 0, "beta2": 1}


def read(group: Group, key: str) -> Any:
    return group["betas"][_BETAS[key]] if _in_betas(group, key) else group.get(key)


def replace(group: Group, key: str, value: Any) -> None:
    if _in_betas(group, key):
        group["betas"] = tuple(
            value if i == _BETAS[key] else b for i, b in enumerate(group["betas"])
        )
    else:
        group[key] = value


def write(group: Group, key: str, value: float) -> None:
    if isinstance(held := read(group, key), torch.Tensor):
        held.fill_(value)  # in place, so that a compiled step is not compiled again
    else:
        replace(group, key, value)


def numbers(group: Group) -> list[str]:
    """The keys that can be scheduled."""
    found = {key: read(group, key) for key in (*group, *_BETAS)}
    return [
        key
        for key, value in found.items()
        if isinstance(value, (int, float, torch.Tensor)) and not isinstance(value, bool)
    ]


def _in_betas(group: Group, key: str) -> bool:
    return key in _BETAS and key not in group and "betas" in group
