"""`check`: find mistakes in a config's schedules."""

from __future__ import annotations

import contextlib
import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from .._config.reading import RATE_SECTION, ConfigSource, Section, entry
from .._core import arguments
from .._core.cursor import curve_of
from .._core.run_lengths import OPEN, OPEN_RUN
from .._core.shell import command_line
from .._rules.lengths import LENGTH_RULES
from .._rules.problems import RULES, Problem
from .._rules.ranges import in_range
from .._rules.runs import Run
from .._rules.traces import trace
from .._rules.values import judge
from ..errors import ScheduleError, locating, printable
from ..expressions import parse
from ..integrations.spacy import random_state
from ..integrations.spacy.config import EMPTY_DEV_SET, load_filled
from ..integrations.spacy.length import SpacyRun
from ..schedule import Schedule
from . import rate_fixes, spacy_rules
from .parts import (
    Built,
    ComponentPart,
    Expression,
    Finding,
    Fix,
    Part,
    is_expression,
    plain_parts,
    read_parts,
    read_run,
    spacy_run,
)

TRAINERS = ("spacy", "schedgen")


@np.errstate(over="ignore")
def check(
    config: ConfigSource | Schedule,
    *,
    overrides: Section | None = None,
    steps: int | None = None,
    steps_per_epoch: int | None = None,
    count: bool = False,
    trainer: str = "spacy",
    ignore: Iterable[str] = (),
) -> list[Finding]:
    """Find mistakes, such as a decay that ends before training does.

    A file that cannot be read raises `ScheduleError`.

    Args:
        config: A path, a dict or a `Config`; or a `Schedule` or an expression, judged as a rate.
        overrides: Values by dotted name, as in spaCy.
        steps: The number of updates, in place of the config's.
        steps_per_epoch: The updates in an epoch.
        count: Insist on counting the epochs from the corpus. By default they are counted where
            the answer depends on them and the corpus is there.
        trainer: "spacy" for `spacy train`, or "schedgen" for `schedgen train`, which evaluates
            the last step, and cools a decay down before it stops early.
        ignore: Rules to leave out.

    >>> from schedgen import warmup_linear
    >>> [finding.rule for finding in check(warmup_linear(1e-3, 10, 100), steps=1000)]
    ['zero-rate']
    """
    ignored = {arguments.choice("check: ignore", rule, RULES) for rule in ignore}
    trainer = arguments.choice("check: trainer", trainer, TRAINERS)
    file = "" if isinstance(config, (Mapping, Schedule)) else str(config)
    given = parse(file) if is_expression(config) else config
    loaded = {} if isinstance(given, Schedule) else load_filled(given, overrides)
    with locating(file=file or None):
        run = read_run(loaded, steps_per_epoch, count)
    if steps is not None:
        run = run.lasting(arguments.whole("check: steps", steps, least=1))
    try:
        run.length.read_limits()
    except ScheduleError as error:
        problem = Problem("build", f"the config {error.problem}")
        return [] if problem.rule in ignored else [_finding(file, "training", problem)]
    if _is_worth_counting(loaded, run):
        with contextlib.suppress(ScheduleError):  # the epochs then stay unknown, and a note says so
            run = read_run(loaded, count=True)
    run = replace(run, is_ours=trainer == "schedgen")
    if isinstance(given, Schedule):
        problems = list(review_part({}, Part("", "rate", given), run))
    else:
        problems = list(_advised(loaded, run, file))
    if run.spacy:
        problems = _with_spacys(loaded, file, problems)
    return [_finding(file, *each) for each in problems if each[1].rule not in ignored]


@np.errstate(over="ignore")
def check_training(config: Section, length: SpacyRun, has_dev_set: bool) -> None:
    """Before a run of `schedgen train`: raise at an error, and warn of each warning.

    Args:
        config: Its whole config, interpolated.
        length: Its length, with the pipeline that counts its epochs.
        has_dev_set: Whether its dev set has any documents.
    """
    if not has_dev_set:
        raise ScheduleError(EMPTY_DEV_SET, section="training")
    run = replace(spacy_run(config, length), is_ours=True)
    training = {key: part for key, part in config.items() if key != "pretraining"}
    is_timed = length.is_open_ended and not length.has_limit  # so its length is not known yet
    with random_state.preserved():  # the user's own schedules are run
        found = review(training, run)
        for section, problem in sorted(found, key=lambda each: RULES[each[1].rule]):
            severity = RULES[problem.rule]
            is_moot = is_timed and severity == "warning" and problem.rule in LENGTH_RULES
            if severity == "note" or is_moot:
                continue
            advice = _advice(training, run, found, (section, problem), "")
            message = f"{problem.rule}: {problem.message} {advice}".rstrip()
            if severity == "error":
                raise ScheduleError(message, section=section)
            warnings.warn(printable(f"[{section}] {message}"), stacklevel=2)


def _finding(file: str, section: str, problem: Problem) -> Finding:
    message = f"{problem.message} {problem.advice}".rstrip()
    return Finding(file, section, problem.rule, RULES[problem.rule], message)


def _is_worth_counting(config: Section, run: Run) -> bool:
    """Whether the verdict depends on the length of an epoch, and the corpus is there."""
    corpus = entry(config, "corpora.train.path") or entry(config, "paths.train")
    if run.knows_epochs or not isinstance(corpus, str) or not os.path.exists(corpus):
        return False
    parts = read_parts(config)
    is_cut_short = run.epochs_may_end_it and any(part.role == "rate" for part in parts)
    counts_epochs = any("epoch" in str(part.value).lower() for part in parts)
    return (is_cut_short or counts_epochs) and find_spec("spacy") is not None


def _with_spacys(config: Section, file: str, problems: list[Located]) -> list[Located]:
    """Add spaCy's own objections, but for a block whose fault has been named already."""
    faulty = [f"{section}." for section, problem in problems if RULES[problem.rule] == "error"]
    found = [("", each) for each in spacy_rules.judge_file(file)] if os.path.isfile(file) else []
    for section, problem in spacy_rules.ask_spacy(config):
        if problem.rule != "build" or not any(each.startswith(f"{section}.") for each in faulty):
            found.append((section, problem))
    return found + problems


def _advised(config: Section, run: Run, file: str) -> Iterator[Located]:
    found = review(config, run)
    unknown = set()
    for section, problem in found:
        if problem in unknown:
            continue
        if problem.rule == "unknown-length":
            unknown.add(problem)
        advice = _advice(config, run, found, (section, problem), file)
        yield section, problem._replace(advice=advice)


Located = tuple[str, Problem]
"""A problem, with its section."""

Found = dict[Located, Part | None]
"""Each problem with its section, and the part that has it."""


def review(config: Section, run: Run) -> Found:
    found: Found = {}
    if run.spacy:
        found = dict.fromkeys(spacy_rules.judge_config(config, run))
    for part in [*plain_parts(config), *read_parts(config)]:
        inherits = isinstance(part, ComponentPart) and part.key is None
        of_the_optimizer = {p.rule for section, p in found if section == RATE_SECTION and inherits}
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


def review_part(config: Section, part: Part, run: Run) -> Iterator[Located]:
    try:
        problems = list(_judge(config, part, run))
    except ScheduleError as error:
        section = part.home if isinstance(part, ComponentPart) else part.section
        message = str(error.located(section=None) if error.section == section else error)
        yield section, Problem("build", message)
        return
    yield from ((part.section, problem) for problem in problems)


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
    yield from spacy_rules.judge_plateaus(config, part.section, part.as_written(run), run)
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
    yield from spacy_rules.judge_plateaus(config, part.section, schedule, run)
    yield from judge(schedule, part.role, run, built.thaw)


def _advice(config: Section, run: Run, found: Found, located: Located, file: str) -> str:
    """The first change that removes the problem and adds none, or else the rule's own words."""
    (section, problem) = located
    part = found[located]
    others = {(place, each.rule) for place, each in found} - {(section, problem.rule)}
    if part is None:
        return problem.advice
    for fix in _fixes(problem.rule, part, run):
        changed = config
        with contextlib.suppress(ScheduleError):
            for name, value in fix.items():
                new = parse(value.text).to_config() if isinstance(value, Expression) else value
                changed = _with(changed, name.split("."), new)
            limits = {name.removeprefix("training."): value for name, value in fix.items()}
            after = review(changed, run.changed(limits))
            if {(place, each.rule) for place, each in after} <= others:
                return _in_words(fix, section, file)
    return problem.advice


def _in_words(fix: Fix, section: str, file: str) -> str:
    settings, commands = [], []
    for name, value in fix.items():
        parent, _, key = name.rpartition(".")
        if isinstance(value, Expression):
            words = [value.text, "--into", file or "CONFIG", "--section", name]
            commands.append(f"To fix it, run: schedgen config {command_line(words)}")
        else:
            place = "" if parent == section else f" in [{parent}]"
            settings.append(f"{key} = {json.dumps(value)}{place}")
    if settings:
        commands.insert(0, f"Set {' and '.join(settings)}.")
    return " ".join(commands)


def _fixes(rule: str, part: Part, run: Run) -> Iterator[Fix]:
    try:
        built = part.fit(run)
    except ScheduleError:  # it does not build, or a length is not known
        return
    for fixes in (spacy_rules.plateau_fixes, rate_fixes.fixes, spacy_rules.rate_fixes):
        for fix in fixes(rule, part, built, run):
            yield fix
            if run.patience:  # a longer decay may need early stopping turned off
                yield fix | {"training.patience": 0}


def _with(config: Any, keys: list[str], value: Any) -> Any:
    """A copy of `config` with one value changed."""
    if not keys:
        return value
    return {**config, keys[0]: _with(config.get(keys[0], {}), keys[1:], value)}
