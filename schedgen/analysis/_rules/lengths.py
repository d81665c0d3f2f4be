"""Changes to a config that might fix a problem, the most likely first. `advice` tries them."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ..._config.sections import entry, is_block, walk
from ..._core.calls import curve_of
from ...configs import RATE_SECTION, build
from ...errors import ScheduleError
from ...integrations.spacy._config.layout import DEFAULTS
from .._model.parts import Built, ComponentPart, Part
from .._model.runs import Run
from .._model.traces import outlook, trace
from .plateaus import patience_needed

_LENGTH_RULES = ("zero-rate", "short-decay", "unfinished-decay", "negative-rate", "unreached-phase")
_DECAYS = tuple(f"schedgen.{name}.v1" for name in ("linear", "cosine", "ramp", "polynomial"))
_MOST_PLACES = 2
_SHORTEST_RUN = 100  # a schedule that ends sooner tells nothing of how long the run should be
_TRANSFORMER_PEAK = 5e-5


class Expression(NamedTuple):
    """A whole block, as `schedgen config` takes it."""

    text: str


Fix = dict[str, Any]
"""New values by dotted name."""


def fixes(rule: str, part: Part, run: Run) -> Iterator[Fix]:
    try:
        built, _ = next(run.attempts(part.build))
    except ScheduleError:
        if rule == "build":
            yield from _unusable_length(part, run)
        return
    if rule == "plateau-mode":
        yield {f"{s}.mode": "max" for s, b in _blocks(part) if b.get("mode") == "min"}
    elif rule == "long-warmup":
        yield from _shorter_warmup(part, run)
    elif rule in _LENGTH_RULES and part.is_schedule:
        yield from _matching_lengths(rule, part, built, run)
    elif run.spacy:
        yield from _spacy_settings(rule, part, built, run)


def _blocks(part: Part) -> list[tuple[str, Any]]:
    found = walk(part.value, part.section) if isinstance(part.value, Mapping) else ()
    return [(section, block) for section, block in found if is_block(block)]


def _is_ours(block: Mapping[str, Any]) -> bool:
    return str(block["@schedules"]).startswith("schedgen.")


def _totals(part: Part) -> list[tuple[str, str, Any]]:
    """The arguments that say when a decay ends, the last first: section, key and block."""
    found = []
    for section, block in _blocks(part):
        keys = ("total_steps", "num_steps", *["steps"] * (block["@schedules"] in _DECAYS))
        found += [(section, key, block) for key in keys if key in block]
    return found[::-1][:_MOST_PLACES]


def _steps_done(part: Part) -> int:
    """The updates before a resumed run, which its schedule's lengths include."""
    states = [b for _, b in _blocks(part) if b["@schedules"] == "schedgen.resumed.v1"]
    return sum(step for block in states if type(step := entry(block, "state.step")) is int)


def _whole_run(part: Part, run: Run) -> Iterator[Fix]:
    """Make a decay as long as the run. Only our functions take "100%"."""
    done = _steps_done(part)
    for section, key, block in _totals(part):
        if run.spacy and not done and _is_ours(block):
            yield {f"{section}.{key}": "100%"}
        elif run.spacy and not done and run.length.epochs_may_end_it:
            yield from ({section: ours} for ours in _as_ours(block))
        if run.updates and not run.epochs_may_end_it:
            yield {f"{section}.{key}": done + run.updates - 1}


def _as_ours(block: Mapping[str, Any]) -> Iterator[Expression]:
    if block["@schedules"] == "warmup_linear.v1":
        for warmup in (json.dumps(block.get("warmup_steps")), '"10%"'):
            yield Expression(f'warmup_linear({block.get("initial_rate")}, {warmup}, "100%")')
    elif block["@schedules"] == "slanted_triangular.v1":
        yield Expression(f'warmup_linear({block.get("max_rate")}, "10%", "100%")')


def _with_an_end(part: Part, run: Run) -> Iterator[Fix]:
    """`_whole_run`, and spaCy's default length for a run that has none."""
    limits = {} if run.has_end or not run.spacy else {"max_steps": DEFAULTS["max_steps"]}
    for fix in _whole_run(part, run.changed(limits)):
        yield fix | _in_training(limits)


def _unusable_length(part: Part, run: Run) -> Iterator[Fix]:
    """A total of 0, as `${training.max_steps}` gives, or a percentage that cannot be read."""
    if any(block[key] in (0, "100%") for _, key, block in _totals(part)):
        yield from _with_an_end(part, run)
        if run.spacy and not run.has_end:
            yield _in_training({"max_steps": DEFAULTS["max_steps"]})


def _matching_lengths(rule: str, part: Part, built: Built, run: Run) -> Iterator[Fix]:
    ahead = outlook(built.schedule, run.updates or 0)
    end = ahead.settles or 0
    with_schedule = end >= _SHORTEST_RUN and end - ahead.peak_step > 1 and run.spacy
    if with_schedule and not run.has_end:
        yield from _ending_at(end)
    if run.updates and rule == "unreached-phase":
        yield from _earlier_milestones(part, run.updates)
    for fix in _with_an_end(part, run):
        yield fix
        yield from (
            fix | shorter for shorter in _shorter_warmup(part, run) if _keeps_the_block(fix)
        )
    if run.updates and end and not run.epochs_may_end_it:
        for section, key, block in _totals(part):  # a decay that begins later than step 0
            if type(block[key]) is int:
                yield {f"{section}.{key}": block[key] + run.updates - 1 - end}
            elif block[key] == "100%":
                yield {f"{section}.{key}": f"{100 - round(100 * (end / (run.updates - 1) - 1))}%"}
    if with_schedule and run.has_end:
        yield from _ending_at(end)
    if part.role == "rate" and run.spacy and not isinstance(part, ComponentPart) and ahead.peak > 0:
        yield {part.section: _usual_rate(ahead.peak, run)}


def _keeps_the_block(fix: Fix) -> bool:
    return not any(isinstance(value, Expression) for value in fix.values())


def _ending_at(step: int) -> Iterator[Fix]:
    for more in ({}, {"patience": 0}, {"max_epochs": 0}):
        yield _in_training({"max_steps": step, **more})


def _in_training(limits: Mapping[str, int]) -> Fix:
    return {f"training.{key}": value for key, value in limits.items()}


def _usual_rate(peak: float, run: Run) -> Expression:
    if run.has_end:
        return Expression(f'warmup_linear({peak:.3g}, "10%", "100%")')
    return Expression(f"warmup({peak:.3g}, 250)")


def _earlier_milestones(part: Part, updates: int) -> Iterator[Fix]:
    for section, block in _blocks(part):
        steps = block.get("milestones")
        if isinstance(steps, list) and steps and all(type(step) is int for step in steps):
            last, before = steps[-1], [0, *steps][-2]
            factor = (updates + _steps_done(part)) / (2 * last - before or 1)
            yield {f"{section}.milestones": [round(step * factor) for step in steps]}


def _shorter_warmup(part: Part, run: Run) -> Iterator[Fix]:
    for section, block in _blocks(part):
        key = "steps" if block["@schedules"] == "schedgen.warmup.v1" else "warmup_steps"
        if key in block and run.spacy and _is_ours(block) and not _steps_done(part):
            yield {f"{section}.{key}": "10%"}
        elif key in block and run.updates:
            yield {f"{section}.{key}": (run.updates + _steps_done(part)) // 10}


def _spacy_settings(rule: str, part: Part, built: Built, run: Run) -> Iterator[Fix]:
    schedule = built.schedule
    if rule in ("plateau-late", "early-stopping") and curve_of(schedule).trackers:
        yield _in_training({"patience": patience_needed(schedule, run)})
    if rule == "early-stopping" and run.has_end:
        yield _in_training({"patience": 0})
    elif rule in ("early-stopping", "unknown-length") and not run.has_end:
        ahead = outlook(schedule, 0)
        if ahead.decays and (ahead.settles or 0) >= _SHORTEST_RUN:
            yield from itertools.islice(_ending_at(ahead.settles or 0), 2)
    elif rule == "transformer-rate":
        yield from _gentler_rate(part, run)


def _gentler_rate(part: Part, run: Run) -> Iterator[Fix]:
    if not isinstance(part, ComponentPart):
        yield {part.section: _usual_rate(_TRANSFORMER_PEAK, run)}
    elif part.value.get("learn_rate") is not None:
        yield {f"{part.section}.learn_rate": _TRANSFORMER_PEAK}
    else:
        base, _ = next(run.attempts(lambda run: build(part.base, RATE_SECTION, run.at(""))))
        peak = trace(base, DEFAULTS["max_steps"]).values.max()
        yield {f"{part.section}.scale": float(f"{_TRANSFORMER_PEAK / peak:.1g}")}
