"""Which schedule sets which number in each of an optimizer's parameter groups.

A rate is the schedule's value, times `initial_lr` if relative, times `lr_scale` if there is one.
Both factors are entries of the group, so they are saved with the optimizer.
"""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass, field

import torch
from torch.optim import Optimizer

from . import fields
from .fields import Group


@dataclass
class Layout:
    optimizer: Optimizer  # from `optimizers.as_one`
    names: list[str]  # of the schedules: "lr" is for all groups, "lr.1" for group 1
    keys: list[str]
    relative: bool
    original: int  # groups from this index on were added during the run
    known: int  # groups from this index on have not been looked at yet
    starts: dict[str, float] = field(default_factory=dict)  # each key's value before scheduling
    fixed: set[tuple[int, str]] = field(default_factory=set)  # (group, key) that are left alone

    @property
    def groups(self) -> list[Group]:
        return self.optimizer.param_groups

    def name(self, index: int, key: str) -> str | None:
        """The schedule for one key of one group, if there is one."""
        if (index, key) in self.fixed:
            return None
        return next((name for name in (f"{key}.{index}", key) if name in self.names), None)

    def factors(self, group: Group) -> tuple[str, ...]:
        """The entries of the group that multiply its rate."""
        scaled = "lr_scale" in group and "lr" in self.names
        if not self.relative:
            return ("lr_scale",) if scaled else ()
        if scaled and not self.is_prescaled(group):
            return ("initial_lr", "lr_scale")
        return ("initial_lr",)

    def factor(self, group: Group) -> float:
        return math.prod(float(group[key]) for key in self.factors(group))

    def is_prescaled(self, group: Group) -> bool:
        """Whether the base rate includes `lr_scale`. timm's does not, but some recipes set both."""
        scale = float(group.get("lr_scale", 1))
        full = [base_rate(g) for g in self.groups if g.get("lr_scale", 1) == 1]
        full.append(float(self.optimizer.defaults.get("lr") or 0))
        return scale != 1 and any(rate and same(base_rate(group), rate * scale) for rate in full)

    def prepare(self, index: int) -> None:
        """Give a group a base rate, and tensors of its own: groups share the defaults' tensors."""
        group, earlier = self.groups[index], self.groups[:index]
        group.setdefault("initial_lr", float(group["lr"]))
        for key in self.keys:
            held = fields.read(group, key)
            if torch.is_tensor(held) and any(fields.read(g, key) is held for g in earlier):
                fields.replace(group, key, held.clone())


def base_rate(group: Group) -> float:
    return float(group["initial_lr" if "initial_lr" in group else "lr"])


def same(a: float, b: float) -> bool:
    """Equal, but for the rounding of a float32 tensor."""
    return math.isclose(a, b, rel_tol=1e-6)


def warn(problem: str, about: str = "Scheduler") -> None:
    """`about` is the scheduler, or else the setting that is at fault."""
    warnings.warn(f"{about}: {problem}", stacklevel=2)
