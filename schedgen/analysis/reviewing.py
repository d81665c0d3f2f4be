"""Applying the rules to each part of a config."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

from .._config.sections import RATE_SECTION, Section
from .._core.cursor import curve_of
from .._core.run_lengths import OPEN, OPEN_RUN
from .._rules.problems import Problem
from .._rules.ranges import in_range
from .._rules.runs import Run
from .._rules.traces import trace
from .._rules.values import judge
from ..errors import ScheduleError
from . import plateau_rules, spacy_rules
from .parts import Built, ComponentPart, Part, plain_parts, read_parts

Located = tuple[str, Problem]
"""A problem, with its section."""

Found = dict[Located, Part | None]
"""Each problem with its section, and the part that has it."""


def review(config: Section, run: Run) -> Found:
    found: Found = {}
    if run.spacy:
        found = dict.fromkeys(spacy_rules.judge_config(config, run))
    for part in [*plain_parts(config), *read_parts(config)]:
        of_the_optimizer = set()
        if isinstance(part, ComponentPart) and part.key is None:
            of_the_optimizer = {p.rule for section, p in found if section == RATE_SECTION}
        for section, problem in review_part(config, part, run.of_section(part.section)):
            repeated = problem.rule in of_the_optimizer and _follows_optimizer(part, problem)
            if not repeated or problem.rule == "transformer-rate":
                found.setdefault((section, problem), part)
    return found


def _follows_optimizer(part: Part, problem: Problem) -> bool:
    """Whether a component would have this problem just because the optimizer's rate has it."""
    return problem.rule == "unknown-length" or (
        isinstance(part.value, Mapping) and part.value.get("learn_rate") is None
    )


def review_part(config: Section, part: Part, run: Run) -> list[Located]:
    try:
        problems = list(_judge(config, part, run))
    except ScheduleError as error:
        section = part.home if isinstance(part, ComponentPart) else part.section
        message = str(error.located(section=None) if error.section == section else error)
        return [(section, Problem("build", message))]
    return [(part.section, problem) for problem in problems]


def _judge(config: Section, part: Part, run: Run) -> Iterator[Problem]:
    wanted = part.needs(run)
    if not run.lacks_epochs(wanted, part.section) and not run.lacks_total(wanted):
        yield from _judge_fitted(config, part, part.fit(run), run)
        return
    with contextlib.suppress(ScheduleError):  # what holds in a run of any length
        endless = run.with_epochs_of(OPEN_RUN.epochs(1)).lasting(OPEN)
        built = part.fit(endless)
        yield from in_range(trace(curve_of(built.schedule), OPEN, lazy_limit=1000), part.role)
        yield from spacy_rules.judge_place(config, part, built, endless)
    yield from plateau_rules.judge_plateaus(config, part.section, part.as_written(run), run)
    how = "the corpus (--paths.train) or --steps-per-epoch" if run.spacy else "--steps-per-epoch"
    yield Problem(
        "unknown-length",
        "a length here is not known, so the schedule was not checked against the run.",
        f"Pass {'--steps' if run.lacks_total(wanted) else how}.",
    )


def _judge_fitted(config: Section, part: Part, built: Built, run: Run) -> Iterator[Problem]:
    schedule = built.schedule
    yield from spacy_rules.judge_place(config, part, built, run)
    if not part.is_schedule:
        if isinstance(part.value, str) and not run.spacy:
            yield Problem("build", f"{part.value!r} arrives as text.", "Write a bare number.")
        yield from in_range(trace(curve_of(schedule), 1), part.role)
        if part.role == "rate" and schedule.value == 0:
            yield Problem("zero-rate", "the rate is zero, so nothing is learnt.", "Raise it.")
        return
    yield from plateau_rules.judge_plateaus(config, part.section, schedule, run)
    yield from judge(schedule, part.role, run, built.thaw)
