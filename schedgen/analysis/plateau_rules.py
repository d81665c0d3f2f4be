"""The rules about schedules that follow a score, and their fixes."""

from __future__ import annotations

from collections.abc import Iterator

from .._config.sections import Section
from .._core.calls import Call
from .._core.cursor import call_of, curve_of
from .._core.trackers import PlateauTracker, RuleTracker, Tracker
from .._rules.problems import Problem
from .._rules.runs import Run
from ..integrations.spacy.config import logger_options
from ..schedule import Schedule
from .fixes import Fix, in_training
from .parts import Built, Part, blocks_in


def _hidden(schedule: Schedule) -> Iterator[Problem]:
    if where := _hider(call_of(schedule)):
        yield Problem(
            "plateau-hidden",
            f"a plateau or an adaptive rule is inside {where}, where no score can reach it.",
            "Put it outside, or join the parts with schedgen.chain.v1.",
        )


def _hider(call: Call) -> str | None:
    children = call.children()
    if len(call.curve.trackers) < len({t for child in children for t in child.curve.trackers}):
        return call.origin.name
    for child in children:
        if name := _hider(child):
            return name
    return None


def _plateaus(schedule: Schedule) -> list[PlateauTracker]:
    """Those of its trackers that wait for a stall. An `adaptive` rule has no patience."""
    return [each for each in curve_of(schedule).trackers if isinstance(each, PlateauTracker)]


def _patience_needed(schedule: Schedule, run: Run) -> int:
    """A value for `training.patience` that lets every plateau reduce the value and see a gain."""
    misses = max(tracker.patience * tracker.average for tracker in _plateaus(schedule))
    return (misses + 2) * run.eval_frequency


def _wrong_mode(tracker: Tracker) -> Problem:
    if isinstance(tracker, RuleTracker):
        return Problem(
            "plateau-mode",
            'mode = "min" says that the rule follows a loss, but it is sent the score, which '
            "rises as the model improves.",
            'Give it a rule for which higher is better, and write mode = "max".',
        )
    return Problem(
        "plateau-mode",
        'mode = "min" waits for the score to fall, so it reduces the value while the '
        "model improves.",
        'Write mode = "max".',
    )


def judge_plateaus(
    config: Section, section: str, schedule: Schedule, run: Run
) -> Iterator[Problem]:
    yield from _hidden(schedule)
    trackers = curve_of(schedule).trackers
    if trackers and section.startswith("pretraining."):
        yield Problem("plateau-unfed", "spacy pretrain has no score to report.", "Remove it.")
    if not run.spacy or not section.startswith("training."):
        return
    on_score = logger_options(config).get("metric", "score") == "score"
    for tracker in trackers:
        if tracker.mode == "min" and on_score:
            yield _wrong_mode(tracker)
    for tracker in _plateaus(schedule):
        misses = tracker.patience * tracker.average
        wait = misses * run.eval_frequency
        if 0 < run.patience <= wait and not tracker.ending:  # early stopping begins a cooldown
            # With a margin or another metric, the plateau can miss while spaCy sees a gain.
            always = on_score and not (tracker.atol or tracker.rtol)
            yield Problem(
                "plateau-late" if always else "early-stopping",
                f"the first reduction takes {misses} evaluations without a gain, or {wait:,} "
                f"steps, but training.patience = {run.patience} "
                f"{'always stops' if always else 'can stop'} the run by then.",
                f"Raise that to {_patience_needed(schedule, run)} or more.",
            )


def plateau_fixes(rule: str, part: Part, built: Built, run: Run) -> Iterator[Fix]:
    if not _plateaus(built.schedule):
        return
    if rule == "plateau-mode":
        yield {
            f"{section}.mode": "max"
            for section, block in blocks_in(part)
            # Another mode would not change what the user's rule does with a score.
            if block.get("mode") == "min" and block["@schedules"] != "schedgen.adaptive.v1"
        }
    elif rule in ("plateau-late", "early-stopping") and run.spacy:
        yield in_training({"patience": _patience_needed(built.schedule, run)})
