"""Hashes by which a text is recognised, however it is cut into documents and sentences."""

from __future__ import annotations

import functools
import hashlib
import itertools
import unicodedata
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from spacy.tokens import Doc

_ENDINGS = tuple(".!?…。！？؟।\n")  # noqa: RUF001
_FEWEST_WORDS = 3  # shorter sentences, such as "Thanks!", are in two documents by chance
_SEEN_SHARE = 0.05  # of a document's words, from which it counts as trained on
_RUN_ON = 20  # words without punctuation, among which a sentence may end unmarked
_WINDOW = 8  # the most words in one hash of a run-on
_LONGEST_SENTENCE = 80  # in words, that is looked for in a run-on
_BASE = 0x9E3779B97F4A7C15  # of the windows' hashes. It is odd, so it has an inverse modulo 2**64
_INVERSE = pow(_BASE, -1, 2**64)

Span = tuple[int, int]


def text_hash(text: str) -> int:
    return _digest("".join(text.split()).encode(errors="surrogatepass"))


def token_texts(doc: Doc) -> list[str]:
    """Without making a `Token` of each, which takes several times as long."""
    return list(map(doc.vocab.strings.__getitem__, doc.to_array("ORTH").tolist()))


def _digest(letters: bytes) -> int:
    return int.from_bytes(hashlib.sha256(letters).digest()[:8], "big")


@functools.lru_cache(maxsize=2**16)
def _plain(token: str) -> bytes:
    """Without case, spaces and punctuation, which augmenters and converters change."""
    kept = (c for c in token if not c.isspace() and not unicodedata.category(c).startswith("P"))
    return "".join(kept).casefold().encode(errors="surrogatepass")


class Passages:
    """A document as a whole, and its sentences: those annotated, and those that it punctuates."""

    def __init__(self, doc: Doc) -> None:
        tokens = token_texts(doc)
        plain = list(map(_plain, tokens))
        words = list(filter(None, plain))
        self._count = len(words)
        self._letters = b"".join(words)
        self._offsets = [0, *itertools.accumulate(map(len, words))]  # of each word's letters
        before = [0, *itertools.accumulate(map(bool, plain))]  # how many words precede each token
        annotated = {
            before[i] for i, mark in enumerate(doc.to_array("SENT_START").tolist()) if mark == 1
        }
        punctuated = {before[i + 1] for i, text in enumerate(tokens) if text.endswith(_ENDINGS)}
        self._pauses = {before[i] for i, word in enumerate(plain) if not word}
        self._pieces = self._between(annotated | punctuated)
        self._spans = {*self._between(set()), *self._between(annotated)}
        self._spans |= {*self._between(punctuated), *self._pieces}

    def _between(self, cuts: set[int]) -> list[Span]:
        return list(itertools.pairwise(sorted({0, *cuts, self._count})))

    def _hash(self, start: int, end: int) -> int:
        return _digest(self._letters[self._offsets[start] : self._offsets[end]])

    def _run_ons(self) -> Iterator[Span]:
        for first, last in self._pieces:
            if last - first >= _RUN_ON:
                cuts = [first, *filter(self._pauses.__contains__, range(first, last)), last]
                if any(end - start >= _RUN_ON for start, end in itertools.pairwise(cuts)):
                    yield first, last

    def _parts_of_run_ons(self) -> Iterator[Span]:
        for first, last in self._run_ons():
            for start in range(first, last):
                for end in range(start + _FEWEST_WORDS, min(start + _LONGEST_SENTENCE, last) + 1):
                    yield start, end

    @functools.cached_property
    def _polynomial(self) -> tuple[Any, Any]:
        """For each word, the sum of the letters before it times powers of the base, and the
        inverse of its own power. Windows are many, and these give all their hashes at once."""
        letters = np.frombuffer(self._letters, np.uint8).astype(np.uint64)
        powers = np.full(len(letters) + 1, _BASE, np.uint64).cumprod()
        inverses = np.full(len(letters) + 1, _INVERSE, np.uint64).cumprod()
        sums = np.concatenate([np.zeros(1, np.uint64), (letters * powers[:-1]).cumsum()])
        return sums[self._offsets], inverses[self._offsets]

    def _windows(self, first: int, last: int, size: int) -> list[int]:
        """The hashes of every `size` words in a row, from the word `first` up to `last`."""
        sums, inverses = self._polynomial
        starts = slice(first, last - size + 1)
        ends = slice(first + size, last + 1)
        hashes: list[int] = ((sums[ends] - sums[starts]) * inverses[starts]).tolist()
        return hashes

    def sentences(self) -> set[int]:
        """The hashes of the document and of its sentences."""
        return {self._hash(*span) for span in self._spans}

    def windows(self) -> set[int]:
        """The hashes of every few words, where nothing says where the sentences end."""
        found: set[int] = set()
        for first, last in self._run_ons():
            for size in range(_FEWEST_WORDS, _WINDOW + 1):
                found.update(self._windows(first, last, size))
        return found

    def is_among(self, sentences: set[int], windows: set[int]) -> bool:
        """Whether all of it is among those, or more than chance would explain."""
        parts = self._parts_of_run_ons()
        found = [span for span in (*self._spans, *parts) if self._hash(*span) in sentences]
        if windows:
            found += [span for span in self._spans if self._is_covered(*span, windows)]
        if not found:
            return False
        seen = {i for start, end in found for i in range(start, end)}
        telling = {i for a, b in found if b - a >= _FEWEST_WORDS for i in range(a, b)}
        return len(seen) == self._count or len(telling) >= _SEEN_SHARE * self._count

    def _is_covered(self, start: int, end: int, windows: set[int]) -> bool:
        return windows.issuperset(self._windows(start, end, min(_WINDOW, end - start)))
