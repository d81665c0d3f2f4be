"""A run's batches, in spaCy's order, from any place in its corpus."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...._config.sections import Section
from ...._core.cursor import Cursor
from ...._core.state import State
from ....errors import ScheduleError
from .. import random_state

if TYPE_CHECKING:
    from spacy.language import Language
    from spacy.training import Example


@dataclass
class Place:
    """How far the data has been read. These fields are part of the saved state."""

    reading: State | None = None  # the random state when the corpus was last opened
    epoch: int = -1
    order: list[int] | None = None  # of this epoch's examples, unless they are streamed
    used: int = 0  # this epoch's examples that have been trained on
    draws: int = 0  # the batch size's position when the epoch began
    # A batcher reads ahead. This is `used`, and Python's random state, before the last
    # read that drew on it, as a streamed augmenter does.
    ahead: tuple[int, list[Any]] | None = None


class Batches:
    """The batches of all epochs, and the `place` that has been reached in them.

    Args:
        nlp: The pipeline.
        corpus: The training corpus's reader.
        training: The resolved `[training]` block.
        size: The batcher's size, if that is a schedule.
    """

    def __init__(
        self,
        nlp: Language,
        corpus: Callable[[Language], Iterable[Example]],
        training: Section,
        size: Cursor | None,
    ) -> None:
        self.nlp = nlp
        self.corpus = corpus
        self.training = training
        self.size = size
        self.streamed = training["max_epochs"] < 0
        self.place = Place()
        self.examples: list[Example] = []  # in the corpus's order
        self._rest: Iterator[list[Example]] = iter(())

    def open(self, place: Place | None = None) -> None:
        """Read the corpus. With a saved `place`, `catch_up` then passes over what was used."""
        self.place = place or Place(random_state.capture())
        random_state.restore(self.place.reading or {})
        if not self.streamed:
            self.examples = list(self.corpus(self.nlp))

    def catch_up(self) -> None:
        """Batch the current epoch again, up to the place."""
        place = self.place
        passed = 0
        if self.size is not None:
            self.size.seek(place.draws)
        self._rest = self._epoch()
        while passed < place.used:
            if place.ahead and place.ahead[0] == passed:
                random_state.set_python_state(place.ahead[1])
            if (batch := next(self._rest, None)) is None:
                break
            passed += len(batch)

    def skip(self, count: int) -> None:
        """Pass over the first batches of a run, as if it had trained on them."""
        for _ in range(count):
            if self.next() is None:
                break

    def next(self, has_last_epoch: bool = True) -> list[Example] | None:
        """The next batch, or `None` after `max_epochs`."""
        place = self.place
        while True:
            before = random_state.python_state()
            batch = next(self._rest, None)
            if before != random_state.python_state():
                place.ahead = (place.used, before)
            if batch is not None:
                place.used += len(batch)
                return batch
            if place.epoch >= 0 and not place.used:
                raise ScheduleError(
                    "the training corpus gives no batches. Check its path, and the batcher's size."
                )
            if has_last_epoch and 0 < self.training["max_epochs"] <= place.epoch + 1:
                return None
            self._begin_epoch()

    def _begin_epoch(self) -> None:
        place = self.place
        place.epoch += 1
        place.used = 0
        place.ahead = None
        place.draws = 0 if self.size is None else self.size.step
        if self.streamed:
            place.reading = random_state.capture()
        else:
            place.order = place.order or list(range(len(self.examples)))
            random.shuffle(place.order)  # on top of the last shuffle, as spaCy does
        self._rest = self._epoch()

    def _epoch(self) -> Iterator[list[Example]]:
        order = self.place.order
        examples = self.corpus(self.nlp) if order is None else [self.examples[i] for i in order]
        batches: Iterator[list[Example]] = iter(self.training["batcher"](examples))
        return batches
