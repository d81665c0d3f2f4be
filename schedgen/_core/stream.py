"""Reading a curve one value at a time, at the cost of a list iterator."""

from __future__ import annotations

import contextlib
import itertools
import operator
import threading
from collections.abc import Iterator
from typing import NoReturn

import numpy as np

from .arguments import MAX_STEP, whole
from .curves import Array, Curve, evaluate, not_finite, value_at
from .turns import wait

# Blocks start small, so that a seek or a reduction wastes little, and grow while reading goes on.
_FIRST_BLOCK = 64
_LARGEST_BLOCK = 8192
_LARGEST_LAZY_BLOCK = 2048  # each part of a lazy curve holds a list of this size
_NOTHING: Iterator[float] = iter(())


class Stream:
    """A position on a curve, and a block of values computed ahead of it."""

    def __init__(self, curve: Curve) -> None:
        self.curve = curve
        self.rest = _NOTHING  # of the block
        self.end = 0  # the step after the block
        self.size = _FIRST_BLOCK
        self.playing = _NOTHING  # in place of a block, for a lazy curve: its values from `end` on
        self.integral = curve.integral
        self.is_free = True  # no thread is drawing from `playing`
        self.lock = threading.RLock()
        for tracker in curve.trackers:
            tracker.readers.add(self)

    @property
    def step(self) -> int:
        return self.end - operator.length_hint(self.rest)

    def seek(self, step: int) -> None:
        with self.lock:
            self.forget()
            self.end = step

    def forget(self) -> None:
        """Drop what was computed ahead, because a plateau has changed it."""
        with self.lock:
            # Drawing from a block takes no lock. So it is emptied, counted and given back with no
            # call of Python's between, at which another thread or an interrupt could come in.
            for unread in map(len, map(list, [self.rest])):
                self.end -= unread
            self.playing = _NOTHING
            self.size = _FIRST_BLOCK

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
        while True:
            has_turn = self.is_free
            self.is_free = False
            if has_turn:
                try:
                    step = self.end
                    for value in self.playing:
                        if value < 1e999 and value > -1e999:  # `math.isfinite` would cost a call
                            if self.end == step:  # or there has been a seek meanwhile
                                self.end = step + 1
                            return int(value) if self.integral else value
                        raise not_finite(step, value)
                    with self.lock:
                        self.integral = self.curve.integral
                        self.playing = self._play(whole("step", self.end))
                        self.size = min(self.size * 4, _LARGEST_LAZY_BLOCK)
                except BaseException:
                    self.playing = _NOTHING  # to try the same step again
                    self.size = _FIRST_BLOCK
                    raise
                finally:
                    self.is_free = True
            else:
                wait("self")

    def _play(self, step: int) -> Iterator[float]:
        """Values from `step` on. Just after a seek, they are too few to be worth numpy's while."""
        if self.size > _FIRST_BLOCK:
            with contextlib.suppress(Exception), np.errstate(all="ignore"):
                return self.curve.play(self._times(step))  # a failure waits for its own step
        return map(self.curve.one, map(float, range(step, min(step + self.size, MAX_STEP + 1))))

    def _times(self, step: int) -> Array:
        return np.arange(min(self.size, MAX_STEP + 1 - step), dtype=np.float64) + step

    def _refill(self) -> NoReturn:
        with self.lock:
            if not operator.length_hint(self.rest):  # another thread may have come first
                step = whole("step", self.end)
                block = self._compute(step) or [value_at(self.curve, step)]
                # In one statement, so that no interrupt comes between the two.
                self.end, self.rest = step + len(block), iter(block)
                self.size = min(self.size * 4, _LARGEST_BLOCK)
        raise StopIteration

    def _compute(self, step: int) -> list[float]:
        """Values from `step` on, up to any that fails: a failure waits for its own step."""
        try:
            values = evaluate(self.curve, self._times(step))
        except Exception:
            return []
        if not (finite := np.isfinite(values)).all():
            values = values[: finite.argmin()]
        block: list[float] = (values.astype(np.int64) if self.curve.integral else values).tolist()
        return block
