"""The training batches, in spaCy's order, from a place that can be saved."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ....errors import ScheduleError
from ....schedule import Schedule
from .._length import randomness


@dataclass
class Place:
    """How far the data has been read. These fields are part of the saved state."""

    reading: dict[str, Any] | None = None  # the random state when the corpus was last opened
    epoch: int = -1
    order: list[int] | None = None  # of this epoch's examples, unless they are streamed
    used: int = 0  # this epoch's examples that have been trained on
    draws: int = 0  # the batch size's position when the epoch began
    # A batcher reads ahead. This is `used`, and Python's random state, before the last
    # read that drew on it, as a streamed augmenter does.
    ahead: tuple[int, list[Any]] | None = None


class Batches:
    def __init__(
        self,
        nlp: Any,
        corpus: Callable[[Any], Any],
        training: dict[str, Any],
        size: Schedule | None,
    ) -> None:
        self.nlp, self.corpus, self.training, self.size = nlp, corpus, training, size
        self.streamed = training["max_epochs"] < 0
        self.place = Place()
        self.examples: list[Any] = []  # in the corpus's order
        self._rest: Iterator[list[Any]] = iter(())

    def open(self, place: Place | None = None) -> None:
        """Read the corpus. With `place`, pass over what has been trained on."""
        self.place = place = place or Place(randomness.capture())
        randomness.restore(place.reading or {})
        if not self.streamed:
            self.examples = list(self.corpus(self.nlp))

    def catch_up(self) -> None:
        """Batch the current epoch again, up to the place."""
        place, passed = self.place, 0
        if self.size is not None:
            self.size.seek(place.draws)
        self._rest = self._epoch()
        while passed < place.used:
            if place.ahead and place.ahead[0] == passed:
                randomness.set_python_state(place.ahead[1])
            if (batch := next(self._rest, None)) is None:
                break
            passed += len(batch)

    def __iter__(self) -> Iterator[list[Any]]:
        place = self.place
        while True:
            before = randomness.python_state()
            batch = next(self._rest, None)
            if before != randomness.python_state():
                place.ahead = (place.used, before)
            if batch is not None:
                place.used += len(batch)
                yield batch
            elif place.epoch >= 0 and not place.used:
                raise ScheduleError(
                    "the training corpus gives no batches. Check its path, and the batcher's size."
                )
            elif 0 < self.training["max_epochs"] <= place.epoch + 1:
                return
            else:
                self._begin_epoch()

    def _begin_epoch(self) -> None:
        place = self.place
        place.epoch, place.used, place.ahead = place.epoch + 1, 0, None
        place.draws = 0 if self.size is None else self.size.step
        if self.streamed:
            place.reading = randomness.capture()
        else:
            place.order = place.order or list(range(len(self.examples)))
            random.shuffle(place.order)  # on top of the last shuffle, as spaCy does
        self._rest = self._epoch()

    def _epoch(self) -> Iterator[list[Any]]:
        order = self.place.order
        examples = self.corpus(self.nlp) if order is None else [self.examples[i] for i in order]
        batches: Iterator[list[Any]] = iter(self.training["batcher"](examples))
        return batches
