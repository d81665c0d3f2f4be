"""Scoring a pipeline on a test set, with what each document adds to each score."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...._config.files import PathLike
from ...._config.reading import load
from ...._config.sections import Section, entry, put
from ...._core.curves import Array
from ....errors import ScheduleError
from .provenance import STOCK_READER
from .texts import TextRecord

if TYPE_CHECKING:
    from spacy.language import Language
    from spacy.tokens import Doc
    from spacy.training import Example

BLOCKS = 30
"""Of documents. Each is left out in turn, for a jackknife."""

Mark = tuple[float, ...]
"""What one document adds to a score: its counts, or else its categories."""


class TestSet:
    """The documents that none of `models` was trained on.

    Attributes:
        left_out: How many of the data's documents are known to have been trained on.
        unchecked: For each model whose training texts are not all known, why.
    """

    def __init__(self, data: PathLike, models: list[Path], gold_preproc: bool) -> None:
        self._data = os.fspath(data)
        self._gold_preproc = gold_preproc
        self.left_out = 0
        self._records = {model: TextRecord(model) for model in models}
        self._is_seen: dict[str, bool] = {}  # so that each pipeline gets the same documents
        self.unchecked = [
            f"{model}: {reason}."
            for model, record in self._records.items()
            for reason in record.unknown
        ]
        readers = (_own_reader(model, self._data) for model in models)
        self._reader = next(filter(None, readers), None)

    def documents(self, nlp: Language) -> list[list[Example]]:
        """Each one's examples. With `gold_preproc` these are its sentences."""
        found = list(self._read(nlp))
        kept = []
        for gold, examples in found:
            text = gold.text
            if text not in self._is_seen:
                self._is_seen[text] = any(each.has_seen(gold) for each in self._records.values())
            if not self._is_seen[text]:
                kept.append(examples)
        self.left_out = len(found) - len(kept)
        if not kept:
            why = f": a run was trained on all {len(found):,}, or on parts of them" if found else ""
            raise ScheduleError(f"has no documents to test on{why}.", file=self._data)
        return kept

    def _read(self, nlp: Language) -> Iterator[tuple[Doc, list[Example]]]:
        from spacy.training.corpus import Corpus, walk_corpus
        from spacy.util import registry

        if self._reader:
            for example in registry.resolve({"reader": dict(self._reader)})["reader"](nlp):
                yield example.reference, [example]
            return
        corpus = Corpus(self._data)
        make = corpus.make_examples_gold_preproc if self._gold_preproc else corpus.make_examples
        for gold in corpus.read_docbin(nlp.vocab, walk_corpus(self._data, ".spacy")):
            yield gold, list(make(nlp, [gold]))


def _own_reader(model: Path, data: str) -> Section | None:
    """The block of the model's dev corpus with `data` as its path, unless it is spaCy's own."""
    config = load(model / "config.cfg", interpolate=False)
    section = entry(config, "training.dev_corpus", "corpora.dev")
    if entry(config, f"{section}.@readers", STOCK_READER) == STOCK_READER:
        return None
    before = entry(config.interpolate(), section)
    put(config, "paths.dev", data.replace("$", "$$"))
    block: Section = entry(config.interpolate(), section)
    if "path" in block:
        return {**block, "path": data}
    return block if block != before or data in block.values() else None


@dataclass(frozen=True)
class Scored:
    """What is kept of one pipeline's predictions. A score that it lacks is 0."""

    names: list[str]  # of all its scores
    documents: int
    rows: dict[str, Array]  # a score, and then the same without each block
    by_document: dict[str, list[Mark]]

    def row(self, weights: Mapping[str, float]) -> Array:
        own = (weight * self.rows[key] for key, weight in weights.items() if key in self.rows)
        return sum(own, np.zeros(1 + BLOCKS))

    def marks(self, keys: Iterable[str]) -> list[Mark]:
        own = [self.by_document[key] for key in keys if key in self.by_document]
        return [sum((each[i] for each in own), ()) for i in range(self.documents)]


class Predictions:
    """A pipeline is run over the documents once, by way of `spacy evaluate`'s code."""

    def __init__(self, nlp: Language, documents: list[list[Example]]) -> None:
        from spacy.scorer import Scorer

        self._scorer = Scorer(nlp)
        predicted: list[Example] = []

        class Collector(Scorer):
            def score(self, examples: Iterable[Example], **options: object) -> dict[str, Any]:
                predicted.extend(examples)
                return {}

        nlp.evaluate([example for each in documents for example in each], scorer=Collector(nlp))
        rest = iter(predicted)
        self._documents = [[next(rest) for _ in each] for each in documents]
        self.whole = self._score(self._documents)
        if not any(example.reference.cats for example in predicted):  # spaCy would score them 0
            self.whole = {k: v for k, v in self.whole.items() if not k.startswith("cats_")}

    def _score(self, documents: list[list[Example]]) -> dict[str, float]:
        return flat(self._scorer.score([example for each in documents for example in each]))

    def keep(self, keys: list[str]) -> Scored:
        """Most scores are ratios of counts. Others, such as an AUC, must be scored again."""
        with _keeping_counts():
            alone = [self._score([each]) for each in self._documents]
        blocks = np.arange(len(alone)) % BLOCKS
        rows = {}
        marks = {}
        for key in keys:
            ratios = _ratios_in(key, self.whole)
            counts = np.array([[getattr(s.get(r), "parts", (0, 0)) for r in ratios] for s in alone])
            if counts.any() and abs(_mean_ratio(counts.sum(0)) - self.whole[key]) < 1e-9:
                left = [_mean_ratio(counts[blocks != block].sum(0)) for block in range(BLOCKS)]
                marks[key] = [tuple(each.ravel().tolist()) for each in counts]
            else:
                left = [rest.get(key, self.whole[key]) for rest in self._without_each_block]
                marks[key] = [
                    (1, own.get(key, 0), *(v for e in each for v in e.predicted.cats.values()))
                    for own, each in zip(alone, self._documents, strict=True)
                ]
            rows[key] = np.array([self.whole[key], *left], np.float64)
        return Scored(list(self.whole), len(alone), rows, marks)

    @functools.cached_property
    def _without_each_block(self) -> list[dict[str, float]]:
        return [
            self._score([each for i, each in enumerate(self._documents) if i % BLOCKS != block])
            for block in range(BLOCKS)
        ]


def flat(scores: Mapping[str, object], prefix: str = "") -> dict[str, float]:
    """The numbers, by dotted names such as "ents_per_type.PER.f"."""
    found: dict[str, float] = {}
    for key, value in scores.items():
        if isinstance(value, Mapping):
            found |= flat(value, f"{prefix}{key}.")
        elif isinstance(value, (int, float)) and key != "speed":
            found[f"{prefix}{key}"] = value
    return found


def _ratios_in(name: str, whole: Mapping[str, float]) -> list[str]:
    """The ratios whose mean a score may be: itself, or for a classifier one for each label."""
    if not name.startswith(("cats_macro_", "cats_score")):
        return [name]
    ending = ".f" if name == "cats_score" else f".{name[-1]}"
    return [key for key in whole if key.startswith("cats_f_per_type.") and key.endswith(ending)]


def _mean_ratio(sums: Array) -> float:
    return float(np.mean(sums[:, 0] / np.maximum(sums[:, 1], 1)))


class _Ratio(float):
    """A precision, recall or F-score that remembers its numerator and denominator."""

    parts: tuple[float, float]

    @classmethod
    def of(cls, right: float, total: float) -> _Ratio:
        ratio = cls(right / total if total else 0.0)
        ratio.parts = right, total
        return ratio


@contextlib.contextmanager
def _keeping_counts() -> Iterator[None]:
    """spaCy's scorers return only ratios, but all count with one class."""
    from spacy import scorer

    original: Any = scorer.PRFScore

    class Counting(original):  # type: ignore[misc]
        precision = property(lambda self: _Ratio.of(self.tp, self.tp + self.fp))
        recall = property(lambda self: _Ratio.of(self.tp, self.tp + self.fn))
        fscore = property(lambda self: _Ratio.of(2 * self.tp, 2 * self.tp + self.fp + self.fn))

    scorer.PRFScore = Counting  # type: ignore[misc]
    try:
        yield
    finally:
        scorer.PRFScore = original  # type: ignore[misc]
