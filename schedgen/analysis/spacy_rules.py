"""The rules about how spaCy treats a schedule where it stands in the config."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .._core.calls import Call, call_of, curve_of
from .._core.config_text import entry
from ..errors import ScheduleError, suggest
from ..integrations.spacy import dropout, logger
from ..integrations.spacy.layout import DROPOUT, LOGGER, find_logger, has_dropout_callback
from ..schedule import Schedule
from .findings import Problem
from .runs import Run


def judge_place(
    config: Mapping[str, Any], section: str, schedule: Schedule, run: Run
) -> Iterator[Problem]:
    if section.startswith("pretraining.optimizer."):
        yield (
            "pretraining",
            f"spacy pretrain never advances a schedule, so this stays at {schedule.value:.4g}. "
            "Write a plain number.",
        )
    if section == "training.dropout":
        yield (
            "build",
            f'spaCy takes only a number here. Put @callbacks = "{DROPOUT}" under '
            "[training.before_update], and this block under [training.before_update.schedule].",
        )
    by_words = "batch_by_words" in str(
        entry(config, "training.batcher.@batchers", "batch_by_words")
    )
    if section == "training.batcher.size" and by_words and schedule.value < 10:
        yield (
            "small-batches",
            f"batch_by_words counts words, so at a size of {schedule.value:.4g} most "
            "documents make a batch of their own. To count documents use batch_by_sequence.",
        )
    if hider := _hider(call_of(schedule)):
        yield (
            "plateau-hidden",
            f"a plateau is inside {hider}, a plain generator, where no score can reach it. "
            "Put the plateau outside, or join the parts with schedgen.chain.v1.",
        )
    if curve_of(schedule).trackers and section.startswith(("training.", "pretraining.")):
        yield from _plateaus(config, section, schedule, run)


def _hider(call: Call) -> str | None:
    children = call.children()
    if len(call.curve.trackers) < len({t for child in children for t in child.curve.trackers}):
        return call.origin.name
    return next(filter(None, map(_hider, children)), None)


def _plateaus(
    config: Mapping[str, Any], section: str, schedule: Schedule, run: Run
) -> Iterator[Problem]:
    found = find_logger(config)
    if found is None or section.startswith("pretraining."):
        yield (
            "plateau-unfed",
            "nothing reports a score to this plateau, so it never cuts. In spacy train, "
            f'@loggers = "{LOGGER}" under [training.logger] does.',
        )
        return
    on_score = found[1].get("metric", "score") == "score"
    for tracker in curve_of(schedule).trackers:
        if tracker.mode == "min" and on_score:
            yield (
                "plateau-mode",
                'mode = "min" waits for the score to fall, so it cuts while the model improves. '
                'Write mode = "max".',
            )
        misses = tracker.patience * tracker.average
        wait = misses * run.eval_frequency
        if 0 < run.patience <= wait:
            # With a margin or another metric, the plateau can miss while spaCy sees a gain.
            always = on_score and not (tracker.atol or tracker.rtol)
            yield (
                "plateau-late" if always else "early-stopping",
                f"the first cut takes {misses} misses, or {wait:,} steps, but training.patience = "
                f"{run.patience} {'always stops' if always else 'can stop'} the run by then. "
                f"Raise that to {wait + 2 * run.eval_frequency} or more, or lower the plateau's.",
            )


def judge_hooks(config: Mapping[str, Any]) -> Iterator[tuple[str, Problem]]:
    """The arguments of our logger and our dropout callback, each problem with its section."""
    if found := find_logger(config):
        section, block = found
        problems = list(_misnamed(LOGGER, logger, block))
        if not problems:
            try:  # a nested logger is another package's, and is left unbuilt
                logger(
                    **{k: v for k, v in block.items() if k[0] != "@" and not isinstance(v, Mapping)}
                )
            except ScheduleError as error:
                problems = [str(error.located(section=None))]
        yield from ((section, ("build", problem)) for problem in problems)
    if has_dropout_callback(config):
        for problem in _misnamed(DROPOUT, dropout, entry(config, "training.before_update")):
            yield "training.before_update", ("build", problem)


def _misnamed(name: str, function: Callable[..., Any], block: Mapping[str, Any]) -> Iterator[str]:
    parameters = inspect.signature(function).parameters
    for key in block:
        if not key.startswith("@") and key not in parameters:
            yield f"{name} has no argument {key!r}.{suggest(key, parameters)}"
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in block:
            yield f"{name} needs the argument {key!r}."
