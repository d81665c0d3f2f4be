"""Reading a curve one value at a time, at the cost of a list iterator."""

from __future__ import annotations

import itertools
import operator
import threading
from collections.abc import Iterator
from typing import NoReturn

import numpy as np

from .arguments import MAX_STEP, whole
from .curves import Curve, checked, evaluate, value_at

# Blocks start small, so that a seek or a reduction wastes little, and grow while reading goes on.
_FIRST_BLOCK = 64
_LARGEST_BLOCK = 8192


class Stream:
    """A position on a curve, and a block of values computed ahead of it."""

    def __init__(self, curve: Curve) -> None:
        self.curve = curve
        self.block: list[float] = []
        self.rest = iter(self.block)
        self.end = 0  # the step after the block
        self.size = _FIRST_BLOCK
        self.lock = threading.RLock()
        for tracker in curve.trackers:
            tracker.readers.add(self)

    @property
    def step(self) -> int:
        return self.end - operator.length_hint(self.rest)

    def seek(self, step: int) -> None:
        with self.lock:
            self.block.clear()
            self.end, self.size = step, _FIRST_BLOCK

    def forget(self) -> None:
        """Drop what was computed ahead, because a plateau has changed it."""
        self.seek(self.step)

    def turns(self) -> Iterator[Iterator[float]]:
        """Iterators for `itertools.chain`: the block, a refill, the next block, and so on.

        A chain ends for good if its source raises, but survives an exception from one of the
        iterators that it was given. So the source runs no Python code, and the refill, which
        can fail or be interrupted, is an iterator of its own that never gives a value.
        """
        if self.curve.lazy:
            return itertools.repeat(map(Stream._next, itertools.repeat(self)))
        blocks = map(operator.attrgetter("rest"), itertools.repeat(self))
        refill = map(Stream._refill, itertools.repeat(self))
        return itertools.chain.from_iterable(zip(blocks, itertools.repeat(refill)))

    def _next(self) -> float:
        """One value of a curve that runs the user's code, and so is never read ahead."""
        with self.lock:
            step, curve = self.end, self.curve
            value = curve.one(float(step))
            if value - value or curve.integral or step > MAX_STEP:  # inf - inf is not 0
                value = checked(curve, whole("step", step), value)
            self.end = step + 1
        return value

    def _refill(self) -> NoReturn:
        with self.lock:
            if not operator.length_hint(self.rest):  # another thread may have come first
                step = whole("step", self.end)
                block = self._compute(step) or [value_at(self.curve, step)]
                self.block, self.rest, self.end = block, iter(block), step + len(block)
                self.size = min(self.size * 4, _LARGEST_BLOCK)
        raise StopIteration

    def _compute(self, step: int) -> list[float]:
        """Values from `step` on, up to any that fails: a failure waits for its own step."""
        t = np.arange(min(self.size, MAX_STEP + 1 - step), dtype=np.float64) + step
        try:
            values = evaluate(self.curve, t)
        except Exception:
            return []
        if not (finite := np.isfinite(values)).all():
            values = values[: finite.argmin()]
        block: list[float] = (values.astype(np.int64) if self.curve.integral else values).tolist()
        return block
