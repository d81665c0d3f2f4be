"""The rules about plateaus: whether a score reaches them, and in time."""

from __future__ import annotations

import gc
import inspect
import math
from collections.abc import Iterator, Mapping
from typing import Any

from ..._core.calls import Call, call_of, curve_of
from ..._core.curves import Curve
from ..._core.lazy import Remembered
from ...integrations.spacy._config.layout import LOGGER, find_logger
from ...schedule import Schedule
from .._model.parts import Built, Part
from .._model.runs import Run
from ..findings import Problem
from .fixes import Fix, blocks_in, in_training

_MOST_OBJECTS = 1000


def hidden(schedule: Schedule) -> Iterator[Problem]:
    where = _hider(call_of(schedule))
    if where or _in_iterator(curve_of(schedule)):
        yield Problem(
            "plateau-hidden",
            f"a plateau is inside {f'{where}, ' if where else ''}a plain generator, where no score "
            "can reach it.",
            "Put the plateau outside, or join the parts with schedgen.chain.v1.",
        )


def _hider(call: Call) -> str | None:
    children = call.children()
    if len(call.curve.trackers) < len({t for child in children for t in child.curve.trackers}):
        return call.origin.name
    return next(filter(None, map(_hider, children)), None)


def _in_iterator(curve: Curve) -> bool:
    """Whether a raw iterator holds a plateau that the schedule around it does not know of."""
    curves, held = [curve], []
    while curves:
        part = curves.pop()
        curves += [child for child in part.children if child.lazy]
        held += [part.iterator] if isinstance(part, Remembered) else []
    for _, item in zip(range(_MOST_OBJECTS), held, strict=False):  # `held` grows on the way
        if isinstance(item, Schedule):
            if set(curve_of(item).trackers) - set(curve.trackers):
                return True
        elif inspect.isgenerator(item):
            held += inspect.getgeneratorlocals(item).values()
        elif isinstance(item, (Iterator, tuple, list)):
            held += gc.get_referents(item)[:_MOST_OBJECTS]
    return False


def _patience_needed(schedule: Schedule, run: Run) -> int:
    """A value for `training.patience` that lets every plateau reduce the value and see a gain."""
    misses = max(tracker.patience * tracker.average for tracker in curve_of(schedule).trackers)
    return (misses + 2) * run.eval_frequency


def in_spacy(
    config: Mapping[str, Any], section: str, schedule: Schedule, run: Run, trainer: str
) -> Iterator[Problem]:
    if not curve_of(schedule).trackers or not section.startswith(("training.", "pretraining.")):
        return
    _, logger = find_logger(config) or ("", None)
    if section.startswith("pretraining."):
        yield Problem(
            "plateau-unfed", "spacy pretrain reports no score to a plateau.", "Remove it."
        )
        return
    if logger is None and trainer == "spacy":
        yield Problem(
            "plateau-unfed",
            "under spacy train no score reaches this plateau, so it never reduces the value.",
            f'Either put @loggers = "{LOGGER}" under [training.logger], or train with schedgen '
            "train and check with --trainer schedgen.",
        )
    on_score = (logger or {}).get("metric", "score") == "score"
    for tracker in curve_of(schedule).trackers:
        if tracker.mode == "min" and on_score:
            yield Problem(
                "plateau-mode",
                'mode = "min" waits for the score to fall, so it reduces the value while the '
                "model improves.",
                'Write mode = "max".',
            )
        misses = tracker.patience * tracker.average
        wait = misses * run.eval_frequency
        if tracker.ending:
            yield from _cooldown_cut_short(tracker.ending[0], wait, run, trainer)
        elif 0 < run.patience <= wait:
            # With a margin or another metric, the plateau can miss while spaCy sees a gain.
            always = on_score and not (tracker.atol or tracker.rtol)
            yield Problem(
                "plateau-late" if always else "early-stopping",
                f"the first reduction takes {misses} evaluations without a gain, or {wait:,} "
                f"steps, but training.patience = {run.patience} "
                f"{'always stops' if always else 'can stop'} the run by then.",
                f"Raise that to {_patience_needed(schedule, run)} or more.",
            )


def _cooldown_cut_short(fraction: float, wait: int, run: Run, trainer: str) -> Iterator[Problem]:
    """`schedgen train` turns early stopping off during a cooldown. `spacy train` cannot."""
    longest = 0 if trainer == "schedgen" else fraction * (run.updates or math.inf) + 1
    if 0 < run.patience < wait + longest:
        is_sure = run.patience < wait + min(longest, 1)
        when = "ends the run before it begins" if is_sure else "can end the run in the middle of it"
        yield Problem(
            "plateau-late" if is_sure else "early-stopping",
            f"the cooldown begins after {wait:,} steps without a gain, and training.patience = "
            f"{run.patience} {when}.",
            "Set that to 0: the cooldown ends the run.",
        )


def fixes(rule: str, part: Part, built: Built | None, run: Run) -> Iterator[Fix]:
    if built is None or not curve_of(built.schedule).trackers:
        return
    if rule == "plateau-mode":
        yield {f"{s}.mode": "max" for s, block in blocks_in(part) if block.get("mode") == "min"}
    elif rule in ("plateau-late", "early-stopping") and run.spacy:
        if any(tracker.ending for tracker in curve_of(built.schedule).trackers):
            yield in_training({"patience": 0})
        yield in_training({"patience": _patience_needed(built.schedule, run)})
