"""Scoring a pipeline on another's labels too, so that their scores can be compared."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .loop import Loop

if TYPE_CHECKING:
    from spacy.language import Language


def score_of(model: Path, loop: Loop) -> float:
    """Another pipeline's score on a run's dev set, and on the run's categories."""
    import spacy
    from spacy.training.loop import create_evaluation_callback

    nlp = spacy.load(model)
    score_on_labels(nlp, loop.nlp.pipe_labels)
    return float(create_evaluation_callback(nlp, loop.dev, loop.training["score_weights"])()[0])


def score_on_labels(nlp: Language, labels: Mapping[str, Iterable[str]]) -> None:
    """Have each text classifier scored on these labels too. spaCy scores it only on its own."""
    for name in nlp.pipe_names:
        pipe: Any = nlp.get_pipe(name)
        if nlp.get_pipe_meta(name).factory.startswith("textcat") and pipe.scorer:
            every = list(dict.fromkeys([*pipe.labels, *labels.get(name, ())]))
            pipe.scorer = functools.partial(_score_with, pipe.scorer, every)


def _score_with(
    scorer: Callable[..., object], every: list[str], examples: object, **options: object
) -> object:
    return scorer(examples, **options | {"labels": every})
