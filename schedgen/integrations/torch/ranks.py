"""One value for all the processes of a distributed run."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, TypeVar

import torch

from ..._core.running import read_metric
from ...errors import ScheduleError

T = TypeVar("T")

PATIENCE = 60.0
"""The seconds that the first rank waits for the others at the first metric, beside its own."""

_meetings = itertools.count()


def _is_initialized() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


class Ranks:
    """The default process group, whenever there is one. Messages go by way of `parameters`."""

    def __init__(self, parameters: Iterable[torch.Tensor] = ()) -> None:
        self._parameter = next(iter(parameters), None)
        self._has_met = False

    def several(self) -> bool:
        return _is_initialized() and torch.distributed.get_world_size() > 1

    def is_first(self) -> bool:
        return not self.several() or torch.distributed.get_rank() == 0

    def gathered(self, value: Any, read: Callable[[Any], T]) -> list[T]:
        """What `read` gives on each rank. If it raises on one, all raise, so that none waits."""
        if not _is_initialized():
            return [read(value)]
        own: tuple[T | None, str | None]
        try:
            own = read(value), None
        except ScheduleError as error:
            own = None, f"rank {torch.distributed.get_rank()}: {error}"
        found: list[Any] = [None] * torch.distributed.get_world_size()
        # NCCL sends from the current device, which is GPU 0 unless the script has set another.
        parameter = self._parameter
        on_gpu = parameter is not None and parameter.is_cuda
        with torch.cuda.device_of(parameter) if on_gpu else contextlib.nullcontext():
            torch.distributed.all_gather_object(found, own)
        for _, problem in found:
            if problem:
                raise ScheduleError(problem)
        return [each for each, _ in found]

    def from_first(self, value: T) -> T:
        return self.gathered(value, lambda each: each)[0]  # type: ignore[no-any-return]

    def mean(self, metric: object, waited: float = 0.0) -> float:
        """The mean of a metric over the ranks: the same bits on each.

        `waited` is how long this rank took to work it out, which the others may need too.
        """
        if self.several() and not self._has_met:
            self._meet(PATIENCE + waited)
        metrics = self.gathered(metric, read_metric)
        return math.fsum(metrics) / len(metrics)

    def _meet(self, seconds: float) -> None:
        """A collective call that only the first rank makes would wait for ever."""
        store = torch.distributed.distributed_c10d._get_default_store()
        key = f"schedgen/{next(_meetings)}"
        if store.add(key, 1) == torch.distributed.get_world_size():
            store.set(f"{key}/all", "")
        try:
            if self.is_first():  # the others may have to wait long while it evaluates
                store.wait([f"{key}/all"], timedelta(seconds=seconds))
        except RuntimeError:
            raise ScheduleError(
                f"not every rank has reported a metric after {seconds:.0f} seconds. Call this on "
                "every rank, and not only on the first: they all use the mean of what they pass.",
                function="observe",
            ) from None
        self._has_met = True
