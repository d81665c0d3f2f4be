"""`compare`: whether one pipeline is better than another, or the test set cannot tell."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...._config.files import PathLike
from ...._core.curves import Array
from ....errors import ScheduleError, brief, explained, need, suggest
from .setup import setting_up
from .warm_start import find_pipeline

_FEWEST_DOCUMENTS = 30  # under this, a bootstrap's interval is too narrow
_FEWEST_THAT_DIFFER = 10

Weights = dict[str, float]
"""A score, as the weight of each of spaCy's in it."""


@dataclass(frozen=True)
class Difference:
    """One score of one pipeline, beside the first pipeline's. These are the keys of `--json`.

    Args:
        pipeline: The pipeline, as it was named.
        baseline: The first pipeline.
        score: The score's name. "score" is the weighted one that training goes by.
        value: The pipeline's score, from 0 to 1.
        baseline_value: The first pipeline's.
        difference: The one less the other.
        low: The lower end of the difference's 95% interval, or `None` with too few documents.
        high: Its upper end.
        documents: How many documents the score rests on.
        verdict: "better", "worse", "no clear difference" or "too few documents to tell".
    """

    pipeline: str
    baseline: str
    score: str
    value: float
    baseline_value: float
    difference: float
    low: float | None
    high: float | None
    documents: int
    verdict: str


@dataclass
class _Scored:
    """What is kept of one pipeline's predictions."""

    whole: dict[str, float]
    parts: dict[str, Array]  # of each score that is a ratio of counts, or a mean of such
    left_out: list[dict[str, float]]  # the scores without each block, if any score is not


def compare(
    *pipelines: PathLike,
    data: PathLike,
    scores: Iterable[str] = (),
    gold_preproc: bool = False,
    gpu_id: int = -1,
    code: PathLike | None = None,
) -> list[Difference]:
    """Score pipelines on the same documents, and compare each with the first.

    The intervals are the noise of the test set alone. Another seed moves a score too.

    Args:
        *pipelines: Runs, whose `model-best` is taken, models' folders or installed pipelines.
        data: A `.spacy` file, or a folder of them.
        scores: Names such as "ents_f" or "ents_per_type.PER.f". By default, those that the first
            pipeline was trained for.
        gold_preproc: Use the annotated sentences and tokens, as in `spacy evaluate`.
        gpu_id: The GPU to use, or -1 for the CPU.
        code: A Python file that registers your functions.
    """
    need("spacy", "spacy")
    import spacy

    if len(pipelines) < 2:
        raise ScheduleError("needs two pipelines or more.", function="compare")
    if not os.path.exists(data):
        raise ScheduleError("does not exist. Name a .spacy file as --data.", file=data)
    models = [find_pipeline(name) for name in pipelines]
    scored: list[_Scored] = []
    wanted = {name: {name: 1.0} for name in ([scores] if isinstance(scores, str) else scores)}
    for name, model in zip(pipelines, models, strict=True):
        with setting_up(code, gpu_id), explained(f"spaCy cannot score {name} on {data}"):
            nlp = spacy.load(model)
            examples, whole = _predict(nlp, data, gold_preproc)
            wanted = _with_weighted(wanted, nlp, whole) if not scored else wanted
            keys = [key for weights in wanted.values() for key in weights]
            scored.append(_keep(_scorer(nlp), examples, _having(whole, keys, name), keys))
    return [
        Difference(
            str(name),
            str(pipelines[0]),
            score,
            *_difference(weights, own, scored[0], len(examples)),
        )
        for name, own in zip(pipelines[1:], scored[1:], strict=True)
        for score, weights in wanted.items()
    ]


def _scorer(nlp: Any) -> Callable[[list[Any]], dict[str, float]]:
    from spacy.scorer import Scorer

    scorer = Scorer(nlp)
    return lambda examples: flat(scorer.score(examples))


def _predict(nlp: Any, data: PathLike, gold_preproc: bool) -> tuple[list[Any], dict[str, float]]:
    """The examples with their predictions, and their scores, by way of `spacy evaluate`'s code."""
    from spacy.training import Corpus

    predicted: list[Any] = []

    class Keeper:
        def score(self, examples: Iterable[Any], **options: Any) -> dict[str, Any]:
            predicted.extend(examples)
            return {}

    if not (examples := list(Corpus(os.fspath(data), gold_preproc=gold_preproc)(nlp))):
        raise ScheduleError("has no documents.", file=data)
    nlp.evaluate(examples, scorer=Keeper())
    return predicted, _scorer(nlp)(predicted)


def _with_weighted(
    wanted: dict[str, Weights], nlp: Any, whole: Mapping[str, float]
) -> dict[str, Weights]:
    if wanted and "score" not in wanted:
        return wanted
    own = nlp.config["training"]["score_weights"]
    if not (weights := {key: weight for key, weight in own.items() if weight and key in whole}):
        raise ScheduleError(f"the data has no annotations for any of {brief(list(own))}.")
    default = {key: {key: 1.0} for key in weights}
    return (wanted or default) | ({"score": weights} if wanted or len(weights) > 1 else {})


def _having(whole: dict[str, float], keys: list[str], name: PathLike) -> dict[str, float]:
    for key in (key for key in keys if key not in whole):
        offer = suggest(key, whole) or f" It has {', '.join(k for k in whole if '.' not in k)}."
        raise ScheduleError(f"has no score {key!r} on this data.{offer}", file=name)
    return whole


def _keep(
    score: Callable[[list[Any]], dict[str, float]],
    examples: list[Any],
    whole: dict[str, float],
    keys: list[str],
) -> _Scored:
    ratios = {key: ratios_in(key, whole) for key in keys}
    rows: dict[str, list[Any]] = {key: [] for key in ratios}
    with keeping_counts():
        for example in examples:
            own = score([example])
            for key in ratios:
                rows[key].append(parts_of(own, ratios[key]))
    tables = {key: np.array(rows[key], np.float64) for key in ratios if ratios[key]}
    parts = {
        key: table
        for key, table in tables.items()
        if table.any() and abs(mean_ratio(table.sum(0)) - whole[key]) < 1e-9
    }
    blocks = range(BLOCKS if len(parts) < len(ratios) else 0)  # as for an AUC
    rests = ([e for i, e in enumerate(examples) if i % BLOCKS != block] for block in blocks)
    return _Scored(whole, parts, list(map(score, rests)))


def _difference(weights: Weights, own: _Scored, base: _Scored, documents: int) -> tuple[Any, ...]:
    def weighted(values: Mapping[str, Any]) -> Any:
        return sum(weight * values.get(key, 0.0) for key, weight in weights.items())

    value, before = float(weighted(own.whole)), float(weighted(base.whole))
    differing = documents
    if all(key in each.parts for key in weights for each in (own, base)):
        ours, theirs = (np.hstack([each.parts[key] for key in weights]) for each in (own, base))
        documents = int((ours.any((1, 2)) | theirs.any((1, 2))).sum())
        differing = (
            int((ours != theirs).any((1, 2)).sum()) if ours.shape == theirs.shape else documents
        )
        samples = [weighted({k: bootstrapped(e.parts[k]) for k in weights}) for e in (own, base)]
        low, high = percentile_interval(samples[0] - samples[1])
    elif own.left_out and base.left_out:
        left_out = [
            weighted(a) - weighted(b) for a, b in zip(own.left_out, base.left_out, strict=True)
        ]
        low, high = jackknife_interval(value - before, left_out)
    else:
        raise ScheduleError(f"the pipelines do not mean the same by {brief(list(weights))}.")
    verdict = "better" if low > 0 else "worse" if high < 0 else "no clear difference"
    if documents < _FEWEST_DOCUMENTS or (differing < _FEWEST_THAT_DIFFER and not low <= 0 <= high):
        return value, before, value - before, None, None, documents, "too few documents to tell"
    return value, before, value - before, low, high, documents, verdict


Scores = Mapping[str, Any]


class _Ratio(float):
    """A precision, recall or F-score that remembers its numerator and denominator."""

    parts: tuple[float, float]

    @classmethod
    def of(cls, right: float, total: float) -> _Ratio:
        ratio = cls(right / total if total else 0.0)
        ratio.parts = right, total
        return ratio


@contextlib.contextmanager
def keeping_counts() -> Iterator[None]:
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


def flat(scores: Scores, prefix: str = "") -> dict[str, float]:
    """The numbers, by dotted names such as "ents_per_type.PER.f"."""
    found: dict[str, float] = {}
    for key, value in scores.items():
        if isinstance(value, Mapping):
            found |= flat(value, f"{prefix}{key}.")
        elif isinstance(value, (int, float)) and key != "speed":
            found[f"{prefix}{key}"] = value
    return found


def ratios_in(name: str, whole: Mapping[str, float]) -> list[str]:
    """The ratios whose mean a score may be: itself, or for a classifier one for each label."""
    if not name.startswith(("cats_macro_", "cats_score")):
        return [name]
    letter = "f" if name == "cats_score" else name[-1]
    return [
        key for key in whole if key.startswith("cats_f_per_type.") and key.endswith(f".{letter}")
    ]


def parts_of(own: Mapping[str, float], ratios: list[str]) -> list[tuple[float, float]]:
    """One document's numerator and denominator for each ratio."""
    return [getattr(own.get(ratio), "parts", (0, 0)) for ratio in ratios]


def mean_ratio(sums: Array) -> Array:
    """From sums of parts, whose last two axes are the ratio and the part."""
    mean: Array = np.mean(sums[..., 0] / np.maximum(sums[..., 1], 1), axis=-1)
    return mean


SAMPLES = 2000
BLOCKS = 20
_T_FOR_BLOCKS = 2.093  # the 97.5th percentile of Student's t, with BLOCKS - 1 degrees of freedom
_BATCH = 20  # samples at a time, so that memory is a fixed multiple of the data


def bootstrapped(parts: Array) -> Array:
    """A score on each resampled set. `parts` has the axes document, ratio and part.

    The sets depend on the number of documents alone, so two pipelines' samples are paired.
    """
    count, chance, scores = len(parts), np.random.default_rng(0), []
    for _ in range(SAMPLES // _BATCH):
        drawn = chance.integers(count, size=(_BATCH, count))
        weights = np.array([np.bincount(row, minlength=count) for row in drawn], np.float64)
        scores.append(mean_ratio(np.tensordot(weights, parts, 1)))
    return np.concatenate(scores)


def percentile_interval(differences: Array) -> tuple[float, float]:
    low, high = np.percentile(differences, [2.5, 97.5])
    return float(low), float(high)


def jackknife_interval(difference: float, left_out: Sequence[float] | Array) -> tuple[float, float]:
    """From the differences with each block of documents left out in turn."""
    margin = _T_FOR_BLOCKS * float(np.sqrt((BLOCKS - 1) * np.var(left_out)))
    return difference - margin, difference + margin
