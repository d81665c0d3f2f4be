"""One optimizer or several, as one list of parameter groups."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch.optim import Optimizer

from ...._core import arguments as check
from .fields import Group


def listed(given: Any) -> list[Optimizer]:
    """The optimizers that make the updates. GaLore's layer-wise one only stands for its own."""
    own = getattr(given, "optimizer_dict", None) or getattr(
        innermost(given), "optimizer_dict", None
    )
    found = list(own.values()) if own else list(given) if isinstance(given, Sequence) else [given]
    if not found or not all(isinstance(each, Optimizer) for each in found):
        raise check.refuse(
            "Scheduler: optimizer", given, "is not a torch Optimizer, or a list of them."
        )
    if len({id(innermost(each)) for each in found}) < len(found):
        raise check.refuse("Scheduler: optimizer", given, "has one optimizer twice.")
    return found


def innermost(optimizer: Any) -> Any:
    """Wrappers such as Accelerate's and timm's `Lookahead` take no hooks. What they wrap does."""
    if isinstance(optimizer, Optimizer) and not takes_hooks(optimizer):
        for inner in vars(optimizer).values():
            if isinstance(inner, Optimizer) and inner.param_groups is optimizer.param_groups:
                return innermost(inner)
    return optimizer


def takes_hooks(optimizer: Optimizer) -> bool:
    return "_optimizer_load_state_dict_post_hooks" in vars(optimizer)


class Several:
    """Stands for several optimizers. A group that is added to any of them is numbered last."""

    def __init__(self, optimizers: list[Optimizer], order: list[tuple[int, int]]) -> None:
        self.optimizers, self.order = list(map(innermost, optimizers)), order
        self.defaults = self.optimizers[0].defaults

    @property
    def param_groups(self) -> list[Group]:
        own = [optimizer.param_groups for optimizer in self.optimizers]
        if sum(map(len, own)) > len(self.order):
            places = [(i, j) for i, groups in enumerate(own) for j in range(len(groups))]
            self.order += [place for place in places if place not in self.order]
        return [own[i][j] for i, j in self.order]


def as_one(optimizers: list[Optimizer], order: list[tuple[int, int]]) -> Any:
    """`order` is kept up to date with each group's optimizer and its place there."""
    return Several(optimizers, order) if len(optimizers) > 1 else innermost(optimizers[0])
