"""One value for all the processes of a distributed run."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from ..._core.running import read_metric
from ...errors import ScheduleError


def several() -> bool:
    distributed = torch.distributed
    return (
        distributed.is_available()
        and distributed.is_initialized()
        and distributed.get_world_size() > 1
    )


def is_first() -> bool:
    return not several() or torch.distributed.get_rank() == 0


def gathered(value: Any, read: Callable[[Any], Any] = lambda value: value) -> list[Any]:
    """What `read` gives on each rank. If it raises on one, all raise, so that none waits."""
    distributed = torch.distributed
    if not (distributed.is_available() and distributed.is_initialized()):
        return [read(value)]
    own: tuple[Any, str | None]
    try:
        own = read(value), None
    except ScheduleError as error:
        own = None, f"rank {distributed.get_rank()}: {error}"
    found: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(found, own)
    for _, problem in found:
        if problem:
            raise ScheduleError(problem)
    return [each for each, _ in found]


def agreed(metric: Any) -> float:
    """The metric or, in a distributed run, its mean over the ranks: the same bits on each."""
    metrics = gathered(metric, read_metric)
    return math.fsum(metrics) / len(metrics)


def from_first(value: Any) -> Any:
    return gathered(value)[0]
