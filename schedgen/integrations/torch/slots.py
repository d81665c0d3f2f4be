"""The numbers that schedules set in an optimizer's groups, and what was last written to each."""

from __future__ import annotations

import weakref
from dataclasses import dataclass

import torch
from torch.optim import Optimizer

from .optimizers import Group


@dataclass(slots=True)
class Mark:
    """What was last written to one number, by any `Scheduler`."""

    group: Group | None = None
    value: float | None = None
    version: int | None = None  # of a tensor, which saves reading it back from the GPU


marks: weakref.WeakKeyDictionary[Optimizer, dict[tuple[int, str], Mark]]
marks = weakref.WeakKeyDictionary()


@dataclass(slots=True)
class Slot:
    """One number that a schedule sets."""

    index: int
    optimizer: Optimizer
    position: int  # among that optimizer's groups
    key: str
    column: int  # of its schedule, among the names
    mark: Mark


def version(held: object) -> int | None:
    """A count of the writes to a tensor. One that was made in inference mode keeps none."""
    if isinstance(held, torch.Tensor) and not held.is_inference():
        return int(held._version)
    return None
