"""Running every rule over a config."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ..._config.sections import RATE_SECTION
from ..._core.calls import curve_of
from ...errors import ScheduleError
from ...integrations.spacy._config.schema import foreign_arguments
from .._model.parts import Built, ComponentPart, Part, plain_parts, read_parts
from .._model.runs import Run, read_run
from .._model.traces import trace
from ..findings import Problem
from . import plateaus as plateau_rules
from . import spacy as spacy_rules
from .values import in_range, judge

Found = dict[tuple[str, Problem], Part | None]
"""Each problem with its section, and the part that has it."""


def review(config: Mapping[str, Any], run: Run, trainer: str) -> Found:
    found: Found = dict.fromkeys(spacy_rules.judge_config(config, run) if run.spacy else ())
    rejected = {section for section, problem in found if problem.rule == "build"}
    for part in [*plain_parts(config), *read_parts(config)]:
        if part.section in rejected:
            continue
        inherits = isinstance(part, ComponentPart) and part.key is None
        of_the_optimizer = {p.rule for section, p in found if section == RATE_SECTION and inherits}
        for section, problem in review_part(
            config, part, run.of_section(config, part.section), trainer
        ):
            repeated = problem.rule in of_the_optimizer and _follows_optimizer(part, problem)
            if not repeated or problem.rule == "transformer-rate":
                found.setdefault((section, problem), part)
    return found


def _follows_optimizer(part: Part, problem: Problem) -> bool:
    """Whether a component would have this problem just because the optimizer's rate has it."""
    return problem.rule == "unknown-length" or (
        isinstance(part.value, Mapping) and part.value.get("learn_rate") is None
    )


def review_part(
    config: Mapping[str, Any], part: Part, run: Run, trainer: str
) -> Iterator[tuple[str, Problem]]:
    try:
        problems = _in_any_run(config, part, run, trainer)
    except ScheduleError as error:
        section = part.home if isinstance(part, ComponentPart) else part.section
        message = str(error.located(section=None) if error.section == section else error)
        yield section, Problem("build", message)
        return
    if run.spacy:
        problems += map(spacy_rules.as_problem, foreign_arguments(part.section, part.value))
    yield from ((part.section, problem) for problem in problems)


def _in_any_run(config: Mapping[str, Any], part: Part, run: Run, trainer: str) -> list[Problem]:
    """Where a length has to be assumed, only the problems that every assumption gives."""
    attempts = part.fits(run)
    built, first = next(attempts)
    problems = list(_judge(config, part, built, first, trainer))
    if first.assumed is None:
        return problems
    while problems and (attempt := next(attempts, None)):
        rules = {problem.rule for problem in _judge(config, part, *attempt, trainer)}
        problems = [problem for problem in problems if problem.rule in rules]
    problems = [problem for problem in problems if problem.rule != "unknown-length"]
    return [*problems, Problem("unknown-length", f"a length here is not known. {first.assumed}")]


def _judge(
    config: Mapping[str, Any], part: Part, built: Built, run: Run, trainer: str
) -> Iterator[Problem]:
    schedule = built.schedule
    yield from spacy_rules.judge_place(config, part, built, run)
    if not part.is_schedule:
        if isinstance(part.value, str) and not run.spacy:
            yield Problem("build", f"{part.value!r} arrives as text.", "Write a bare number.")
        yield from in_range(trace(curve_of(schedule), 1), part.role)
        if part.role == "rate" and schedule.value == 0:
            yield Problem("zero-rate", "the rate is zero, so nothing is learnt.", "Raise it.")
        return
    yield from plateau_rules.hidden(schedule)
    if run.spacy:
        yield from plateau_rules.in_spacy(config, part.section, schedule, run, trainer)
    if not part.section.startswith("pretraining."):
        yield from judge(schedule, part.role, run, built.thaw)
    elif not part.section.startswith("pretraining.optimizer."):  # those never leave step 0
        yield from judge(schedule, part.role, read_run({}))
