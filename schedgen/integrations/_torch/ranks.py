"""One metric for all the processes of a distributed run."""

from __future__ import annotations

import math
from typing import Any

import torch

from ..._core.running import read_metric
from ...errors import ScheduleError


def agreed(metric: Any) -> float:
    """The metric or, in a distributed run, its mean over the ranks: the same bits on each."""
    distributed = torch.distributed
    if not (distributed.is_available() and distributed.is_initialized()):
        return read_metric(metric)
    own: Any
    try:
        own = read_metric(metric)
    except ScheduleError as error:  # every rank must raise, or the others would wait for ever
        own = f"rank {distributed.get_rank()}: {error}"
    gathered: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(gathered, own)
    for value in gathered:
        if isinstance(value, str):
            raise ScheduleError(value)
    return math.fsum(gathered) / len(gathered)
