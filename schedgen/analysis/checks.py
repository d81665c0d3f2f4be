"""`check`: find mistakes in a config's schedules."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._config.overrides import command_line
from .._config.reading import RATE_SECTION, ConfigSource
from .._core import arguments
from .._core.calls import curve_of
from ..errors import ScheduleError
from ..expressions import parse
from ..integrations.spacy.config import load_filled
from ..integrations.spacy.schema import foreign_arguments
from ..schedule import Schedule
from . import rate_rules as lengths
from . import spacy_rules
from . import spacy_rules as plateau_rules
from . import spacy_rules as plateaus
from . import spacy_rules as spacy
from .findings import RULES, Finding, Problem
from .parts import (
    Built,
    ComponentPart,
    Expression,
    Fix,
    Part,
    Run,
    plain_parts,
    read_parts,
    read_run,
)
from .rate_rules import in_range, judge
from .traces import trace

TRAINERS = ("spacy", "schedgen")


@np.errstate(over="ignore")
def check(
    config: ConfigSource | Schedule,
    *,
    overrides: Mapping[str, Any] | None = None,
    steps: int | None = None,
    steps_per_epoch: int | None = None,
    count: bool = False,
    trainer: str = "spacy",
    ignore: Iterable[str] = (),
) -> list[Finding]:
    """Find mistakes, such as a decay that ends before training does.

    A file that cannot be read raises `ScheduleError`.

    Args:
        config: A path, a dict or a `Config`; or one `Schedule`, which is judged as a rate.
        overrides: Values by dotted name, as in spaCy.
        steps: The number of updates, in place of the config's.
        steps_per_epoch: The updates in an epoch.
        count: Whether to count the epochs from the config's corpus. This imports spaCy.
        trainer: "spacy" for `spacy train`, or "schedgen" for `schedgen train`, which feeds
            plateaus without our logger.
        ignore: Rules to leave out.

    >>> from schedgen import warmup_linear
    >>> [finding.rule for finding in check(warmup_linear(1e-3, 10, 100), steps=1000)]
    ['zero-rate']
    """
    ignored = {arguments.choice("check: ignore", rule, RULES) for rule in ignore}
    trainer = arguments.choice("check: trainer", trainer, TRAINERS)
    file = "" if isinstance(config, (Mapping, Schedule)) else str(config)
    loaded = {} if isinstance(config, Schedule) else load_filled(config, overrides)
    try:
        run = read_run(loaded, steps_per_epoch, count)
    except ScheduleError as error:
        raise error.located(file=file or None) from error.__cause__
    if steps is not None:
        run = run.lasting(arguments.whole("check: steps", steps, least=1))
    problems: Iterable[tuple[str, Problem]]
    if isinstance(config, Schedule):
        problems = review_part({}, Part("", "rate", config), run, trainer)
    else:
        problems = _advised(loaded, run, trainer, file, ignored)
    return [
        Finding(file, section, rule, RULES[rule], f"{message} {advice}".rstrip())
        for section, (rule, message, advice) in problems
        if rule not in ignored
    ]


def _advised(
    config: Mapping[str, Any], run: Run, trainer: str, file: str, ignored: set[str]
) -> Iterator[tuple[str, Problem]]:
    if run.spacy and os.path.isfile(file):
        yield from (("", problem) for problem in spacy_rules.judge_file(file))
    found = review(config, run, trainer)
    adviser, assumptions = Adviser(config, run, trainer, found, file), set()
    for section, problem in found:
        if problem.rule in ignored or problem in assumptions:
            continue
        if problem.rule == "unknown-length":
            assumptions.add(problem)
        yield section, problem._replace(advice=adviser.advice(section, problem))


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


@dataclass
class Adviser:
    config: Mapping[str, Any]
    run: Run
    trainer: str
    found: Found
    file: str
    _tried: dict[str, set[tuple[str, str]] | None] = field(default_factory=dict)

    def advice(self, section: str, problem: Problem) -> str:
        """The first change that removes the problem and adds none, or else the rule's own words."""
        part = self.found[section, problem]
        before = {(place, each.rule) for place, each in self.found}
        for fix in _fixes(problem.rule, part, self.run) if part else ():
            after = self._after(fix)
            if after is None or (section, problem.rule) in after:
                continue
            # A block that did not build has not been judged yet, so it may have notes to come.
            new = [r for _, r in after - before if problem.rule != "build" or RULES[r] != "note"]
            if not new:
                return self._words(fix, section)
        return problem.advice

    def _after(self, fix: Fix) -> set[tuple[str, str]] | None:
        """The sections and rules that are found once `fix` is made."""
        if repr(fix) not in self._tried:
            try:
                config = self.config
                for name, value in fix.items():
                    new = parse(value.text).to_config() if isinstance(value, Expression) else value
                    config = _with(config, name.split("."), new)
                limits = {name.removeprefix("training."): value for name, value in fix.items()}
                found = review(config, self.run.changed(limits), self.trainer)
                self._tried[repr(fix)] = {(section, problem.rule) for section, problem in found}
            except ScheduleError:
                self._tried[repr(fix)] = None
        return self._tried[repr(fix)]

    def _words(self, fix: Fix, section: str) -> str:
        settings, commands = [], []
        for name, value in fix.items():
            parent, _, key = name.rpartition(".")
            if isinstance(value, Expression):
                words = [value.text, "--into", self.file or "CONFIG"]
                words += ["--section", name] * (name != RATE_SECTION)
                commands.append(f"To fix it, run: schedgen config {command_line(words)}")
            else:
                place = f" in [{parent}]" * (parent != section)
                settings.append(f"{key} = {json.dumps(value)}{place}")
        return " ".join([f"Set {' and '.join(settings)}."] * bool(settings) + commands)


def _fixes(rule: str, part: Part, run: Run) -> Iterator[Fix]:
    try:
        built: Built | None = next(part.fits(run))[0]
    except ScheduleError:
        built = None
    for rules in (plateaus, lengths, spacy):
        yield from rules.fixes(rule, part, built, run)


def _with(config: Any, keys: list[str], value: Any) -> Any:
    """A copy of `config` with one value changed."""
    if not keys:
        return value
    return {**config, keys[0]: _with(config.get(keys[0], {}), keys[1:], value)}
