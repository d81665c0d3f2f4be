"""Changes to a config that might remove a problem with a schedule's length."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator
from typing import Any

from .._config.sections import Section
from .._core.cursor import curve_of
from .._rules.cutoffs import cutoffs
from .._rules.lengths import LENGTH_RULES
from .._rules.runs import Run
from .._rules.traces import outlook
from ..integrations.spacy.config import DEFAULTS
from .fixes import Expression, Fix, in_training, usual_rate
from .parts import Built, ComponentPart, Part, blocks_in

_STOPPING_RULES = ("early-stopping", "stopped-decay")
_DECAYS = tuple(f"schedgen.{name}.v1" for name in ("linear", "cosine", "ramp", "polynomial"))
_MOST_PLACES = 2
_SHORTEST_RUN = 100  # a schedule that ends sooner tells nothing of how long the run should be


def fixes(rule: str, part: Part, built: Built, run: Run) -> Iterator[Fix]:
    """Changes that might remove a problem, the likeliest first."""
    if rule == "unreached-phase" and any(cutoffs(curve_of(built.schedule))):
        return  # the run's length has no part in it
    if rule == "long-warmup":
        yield from _shorter_warmup(part, run)
    elif rule in LENGTH_RULES and part.is_schedule:
        yield from _matching_lengths(part, built, run)
    elif rule in _STOPPING_RULES and run.spacy and run.has_end:
        yield in_training({"patience": 0})
    elif rule in (*_STOPPING_RULES, "unknown-length") and run.spacy and not run.has_end:
        ahead = outlook(curve_of(built.schedule), 0)
        if ahead.decays and (ahead.settles or 0) >= _SHORTEST_RUN:
            yield from itertools.islice(_ending_at(ahead.settles or 0), 2)


def _is_ours(block: Section) -> bool:
    return str(block["@schedules"]).startswith("schedgen.")


def _totals(part: Part) -> list[tuple[str, str, Any]]:
    """The arguments that say when a decay ends, the last first: section, key and block."""
    found = []
    for section, block in blocks_in(part):
        keys = ["total_steps", "num_steps"]
        if block["@schedules"] in _DECAYS:
            keys.append("steps")
        found += [(section, key, block) for key in keys if key in block]
    return found[::-1][:_MOST_PLACES]


def _whole_run(part: Part, run: Run) -> Iterator[Fix]:
    """Make a decay as long as the run. Only our functions take "100%"."""
    for section, key, block in _totals(part):
        if run.spacy and _is_ours(block):
            yield {f"{section}.{key}": "100%"}
        elif run.spacy and run.length.epochs_may_end_it:
            for ours in _as_ours(block):
                yield {section: ours}
        if run.updates and not run.epochs_may_end_it:
            yield {f"{section}.{key}": run.updates - 1}


def _as_ours(block: Section) -> Iterator[Expression]:
    if block["@schedules"] == "warmup_linear.v1":
        for warmup in (json.dumps(block.get("warmup_steps")), '"10%"'):
            yield Expression(f'warmup_linear({block.get("initial_rate")}, {warmup}, "100%")')
    elif block["@schedules"] == "slanted_triangular.v1":
        yield Expression(f'warmup_linear({block.get("max_rate")}, "10%", "100%")')


def _with_an_end(part: Part, run: Run) -> Iterator[Fix]:
    """`_whole_run`, and spaCy's default length for a run that has none."""
    limits = {} if run.has_end or not run.spacy else {"max_steps": DEFAULTS["max_steps"]}
    for fix in _whole_run(part, run.changed(limits)):
        yield fix | in_training(limits)


def _matching_lengths(part: Part, built: Built, run: Run) -> Iterator[Fix]:
    ahead = outlook(curve_of(built.schedule), run.updates or 0)
    end = ahead.settles or 0
    with_schedule = end >= _SHORTEST_RUN and end - ahead.peak_step > 1 and run.spacy
    if with_schedule and not run.has_end:
        yield from _ending_at(end)
    for fix in _with_an_end(part, run):
        yield fix
        if not any(isinstance(value, Expression) for value in fix.values()):
            for shorter in _shorter_warmup(part, run):
                yield fix | shorter
    last = (run.updates or 1) - 1
    for section, key, block in _totals(part):  # a decay that begins later than step 0
        if block[key] == "100%" and end and last:
            yield {f"{section}.{key}": f"{100 - round(100 * (end / last - 1))}%"}
    if with_schedule and run.has_end:
        yield from _ending_at(end)
    if part.role == "rate" and run.spacy and not isinstance(part, ComponentPart) and ahead.peak > 0:
        yield {part.section: usual_rate(ahead.peak, run)}


def _ending_at(step: int) -> Iterator[Fix]:
    for more in ({}, {"patience": 0}, {"max_epochs": 0}):
        yield in_training({"max_steps": step, **more})


def _shorter_warmup(part: Part, run: Run) -> Iterator[Fix]:
    for section, block in blocks_in(part):
        key = "steps" if block["@schedules"] == "schedgen.warmup.v1" else "warmup_steps"
        if key in block and run.spacy and _is_ours(block):
            yield {f"{section}.{key}": "10%"}
        elif key in block and run.updates:
            yield {f"{section}.{key}": run.updates // 10}
