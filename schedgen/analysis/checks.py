"""`check`: find mistakes in a config's schedules."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from .._config.reading import ConfigSource
from .._core import arguments
from ..errors import ScheduleError
from ..integrations.spacy._config.defaults import load_filled
from ..schedule import Schedule
from ._model.parts import Part
from ._model.runs import Run, read_run
from ._rules import spacy as spacy_rules
from ._rules.advice import Adviser
from ._rules.review import review, review_part
from .findings import RULES, Finding, Problem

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
