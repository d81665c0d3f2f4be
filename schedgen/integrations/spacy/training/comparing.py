"""`compare`: telling a difference between pipelines, or between configs, from noise."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np

from ...._config.files import PathLike, read_json
from ...._config.reading import load
from ...._config.user_code import import_code
from ...._run.history_files import read_history
from ...._run.seed_folders import seed_runs
from ....errors import ScheduleError, brief, explained, need, suggest
from .finding import find_pipeline
from .intervals import interval
from .preparing import setting_up
from .same_labels import score_on_labels
from .scoring import BLOCKS, Predictions, Scored, TestSet
from .seeds import require_alike

FEWEST_SEEDS = 3
_FEWEST_THAT_DIFFER = 10  # documents, for a verdict


Weights = dict[str, float]
"""A score, as the weight of each of spaCy's in it."""


@dataclass(frozen=True)
class Difference:
    """One score of one pipeline, beside the first pipeline's. These are the keys of `--json`.

    Args:
        pipeline: The pipeline or the folder of seeds, as it was named.
        baseline: The first one.
        score: The score's name. "score" is the weighted one that training goes by.
        value: The pipeline's score from 0 to 1, or the mean over its seeds.
        baseline_value: The first pipeline's.
        difference: The one less the other.
        low: The lower end of the difference's 95% interval, or `None` if there is no telling.
        high: Its upper end.
        documents: How many documents the score rests on.
        verdict: "better", "worse", "no clear difference", "too few documents to tell" or "too few
            seeds to tell". Without seeds it is about the two models, and not their configs.
        seeds: How many runs the pipeline has.
        baseline_seeds: And the first pipeline.
        seconds: Its mean training time, if that is known.
        baseline_seconds: The first pipeline's.
        left_out: How many documents were left out because a run was trained on them, or `None`
            if that could not be checked in full.
        known_left_out: How many were left out, whether or not the check was complete.
        unchecked: What could not be checked: a model, and why its training texts are not known.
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
    seeds: int
    baseline_seeds: int
    seconds: float | None
    baseline_seconds: float | None
    left_out: int | None
    known_left_out: int = 0
    unchecked: tuple[str, ...] = ()


@dataclass
class _Side:
    name: str
    models: list[Path]
    has_seeds: bool
    scored: list[Scored]

    def seconds(self) -> float | None:
        histories = [read_history(model.parent) for model in self.models]
        times = [rows[-1]["seconds"] for rows in histories if rows and rows[-1]["seconds"]]
        return fmean(times) if len(times) == len(histories) else None


def compare(
    *pipelines: PathLike,
    data: PathLike,
    scores: Iterable[str] = (),
    gold_preproc: bool = False,
    gpu_id: int = -1,
    code: PathLike | None = None,
) -> list[Difference]:
    """Score pipelines on the same documents, and compare each with the first.

    Args:
        *pipelines: Folders of `train(seeds=...)`, for a verdict on their configs. Or runs, whose
            `model-best` is taken, models' folders or installed pipelines.
        data: A `.spacy` file, a folder of them, or what the run's own corpus reader takes.
        scores: Names such as "ents_f", "ents_per_type.PER.f" or, for each label, "ents_per_type".
            By default, those that the first pipeline was trained for.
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
    import_code(code)
    sides = list(map(_side, pipelines))
    models = [model for side in sides for model in side.models]
    labels = _all_labels(models)
    asked = [scores] if isinstance(scores, str) else list(scores)
    weights = None
    with setting_up(gpu_id), explained(f"spaCy cannot score on {data}"):
        test = TestSet(data, models, gold_preproc)
        for side in sides:
            for model in side.models:
                nlp = spacy.load(model)
                score_on_labels(nlp, labels)
                predicted = Predictions(nlp, test.documents(nlp))
                if weights is None:
                    weights = _weights(model, predicted.whole, asked)
                side.scored.append(predicted.keep(_keys([*asked, *weights], predicted.whole)))
    assert weights is not None
    wanted = _wanted(asked, weights, sides)
    return [
        _difference(score, own, side, sides[0], test.left_out, test.unchecked)
        for side in sides[1:]
        for score, own in wanted.items()
    ]


def _side(name: PathLike) -> _Side:
    """A run that has not finished, or is of another config, would bend the mean."""
    runs = seed_runs(name)
    require_alike(runs)
    models = [find_pipeline(run) for run in runs] if runs else [find_pipeline(name)]
    return _Side(str(name), models, has_seeds=bool(runs), scored=[])


def _all_labels(models: list[Path]) -> dict[str, list[str]]:
    """Those that any of the models has, by component."""
    labels: dict[str, list[str]] = {}
    for model in models:
        for component, own in read_json(model / "meta.json").get("labels", {}).items():
            labels.setdefault(component, []).extend(own)
    return labels


def _weights(model: Path, whole: dict[str, float], asked: list[str]) -> Weights:
    """Those of the scores that a model was trained for, if they are wanted."""
    if asked and "score" not in asked:
        return {}
    own = load(model / "config.cfg")["training"]["score_weights"]
    if not (weights := {key: weight for key, weight in own.items() if weight and key in whole}):
        raise ScheduleError(f"the data has no annotations for any of {brief(list(own))}.")
    return weights


def _keys(names: list[str], known: Iterable[str]) -> list[str]:
    """A name such as "ents_per_type" stands for each label's F-score, or its only score."""
    return [
        key
        for name in names
        for key in sorted(known)
        if key == name or (key.startswith(f"{name}.") and not key.endswith((".p", ".r")))
    ]


def _wanted(asked: list[str], weights: Weights, sides: list[_Side]) -> dict[str, Weights]:
    """A pipeline that lacks a label scores 0 on it. One that lacks a kind of score is an error."""
    wanted: dict[str, Weights] = {}
    names = {key for side in sides for run in side.scored for key in run.names}
    trained_for = [*weights, "score"] if len(weights) > 1 else [*weights]
    for name in asked or trained_for:
        keys = list(weights) if name == "score" else _keys([name], names)
        for side in sides:
            own = side.scored[0].names
            if not keys or any("." not in key and key not in own for key in keys):
                kinds = ", ".join(dict.fromkeys(key.partition(".")[0] for key in own))
                offer = suggest(name, own) or f" It has {kinds or 'none'}."
                raise ScheduleError(f"has no score {name!r} on this data.{offer}", file=side.name)
        if name == "score":
            wanted[name] = weights
        else:
            wanted |= {key: {key: 1.0} for key in keys}
    return wanted


def _difference(
    score: str,
    weights: Weights,
    own: _Side,
    base: _Side,
    left_out: int,
    unchecked: Sequence[str] = (),
) -> Difference:
    ours = np.array([run.row(weights) for run in own.scored])
    theirs = np.array([run.row(weights) for run in base.scored])
    value = float(ours[:, 0].mean())
    before = float(theirs[:, 0].mean())
    marks = [run.marks(weights) for run in (*own.scored, *base.scored)]
    if len(set(map(len, marks))) > 1:
        raise ScheduleError("the corpus reader gives each pipeline other documents.")
    documents = sum(any(map(any, each)) for each in zip(*marks, strict=True))
    differing = sum(len(set(each)) > 1 for each in zip(*marks, strict=True))
    low, high = interval(ours, theirs)
    is_clear = not low <= 0 <= high
    can_tell = False
    if (own.has_seeds or base.has_seeds) and min(len(ours), len(theirs)) < FEWEST_SEEDS:
        verdict = "too few seeds to tell"
    elif documents < BLOCKS or (is_clear and differing < _FEWEST_THAT_DIFFER):
        verdict = "too few documents to tell"
    else:
        verdict = _verdict(low, high)
        can_tell = True
    return Difference(
        pipeline=own.name,
        baseline=base.name,
        score=score,
        value=value,
        baseline_value=before,
        difference=value - before,
        low=low if can_tell else None,
        high=high if can_tell else None,
        documents=documents,
        verdict=verdict,
        seeds=len(ours),
        baseline_seeds=len(theirs),
        seconds=own.seconds(),
        baseline_seconds=base.seconds(),
        left_out=None if unchecked else left_out,
        known_left_out=left_out,
        unchecked=tuple(unchecked),
    )


def _verdict(low: float, high: float) -> str:
    if low > 0:
        return "better"
    return "worse" if high < 0 else "no clear difference"
