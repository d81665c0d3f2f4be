"""`check`: find mistakes in a config's schedules."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from importlib.util import find_spec

import numpy as np

from .._config.sections import ConfigSource, Section, entry
from .._core import arguments
from .._rules.lengths import LENGTH_RULES
from .._rules.problems import RULES, Problem
from .._rules.runs import Run
from ..errors import ScheduleError, locating, printable
from ..expressions import parse
from ..integrations.spacy import random_state
from ..integrations.spacy.config import EMPTY_DEV_SET, load_filled
from ..integrations.spacy.length import SpacyRun
from ..schedule import Schedule
from . import asking, spacy_rules
from .advice import advice_for
from .parts import Finding, Part, is_expression, read_parts
from .reviewing import Located, review, review_part
from .runs import read_run, spacy_run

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
        problems = review_part({}, Part("", "rate", given), run)
    else:
        problems = list(_advised(loaded, run, file))
    if run.spacy:
        problems = _with_spacys(loaded, file, problems)
    findings = [_finding(file, section, problem) for section, problem in problems]
    return [finding for finding in findings if finding.rule not in ignored]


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
            advice = advice_for(training, run, found, section, problem, "")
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
    found: list[Located] = []
    if os.path.isfile(file):
        found += [("", problem) for problem in spacy_rules.judge_file(file)]
    for section, problem in asking.ask_spacy(config):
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
        advice = advice_for(config, run, found, section, problem, file)
        yield section, problem._replace(advice=advice)
