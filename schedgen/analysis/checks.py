"""`check`: run every rule over a config."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from .._core import arguments
from .._core.config_text import ConfigSource, entry, load, walk
from ..configs import build
from ..errors import ScheduleError
from ..integrations.spacy.layout import DROPOUT_SECTION
from ..schedule import Schedule
from .findings import RULES, Finding, Problem
from .runs import Run, blocks, read_run, role
from .spacy_rules import judge_hooks, judge_place
from .traces import trace
from .value_rules import in_range, judge


@np.errstate(over="ignore")
def check(
    config: ConfigSource | Schedule,
    *,
    overrides: Mapping[str, Any] | None = None,
    steps: int | None = None,
    steps_per_epoch: int | None = None,
    ignore: Iterable[str] = (),
) -> list[Finding]:
    """What is wrong with the schedules of a config, or with one `Schedule` as a rate.

    `steps` is the number of updates, in place of the config's. A file that cannot be read raises
    `ScheduleError`.

    >>> from schedgen import warmup_linear
    >>> [finding.rule for finding in check(warmup_linear(1e-3, 10, 100), steps=1000)]
    ['zero-rate']
    """
    ignored = {arguments.choice("check: ignore", rule, RULES) for rule in ignore}
    if steps_per_epoch is not None:
        steps_per_epoch = arguments.whole("check: steps_per_epoch", steps_per_epoch, least=1)
    loaded = {} if isinstance(config, Schedule) else load(config, overrides)
    run = read_run(loaded, steps_per_epoch)
    if steps is not None:
        run = run.lasting(arguments.whole("check: steps", steps, least=1))
    problems: Iterable[tuple[str, Problem]]
    if isinstance(config, Schedule):
        problems = (("", problem) for problem in judge(config, "rate", run))
    else:
        problems = _problems(loaded, run)
    file = "" if isinstance(config, (Mapping, Schedule)) else str(config)
    return [
        Finding(file, section, rule, RULES[rule], message)
        for section, (rule, message) in problems
        if rule not in ignored
    ]


def _problems(config: Mapping[str, Any], run: Run) -> Iterator[tuple[str, Problem]]:
    yield from (("training", ("build", problem)) for problem in run.problems)
    yield from judge_hooks(config)
    for section, value in {**_numbers(config), **blocks(config)}.items():
        try:
            schedule = build(value, section)
        except ScheduleError as error:
            yield (
                section,
                ("build", str(error.located(section=None) if error.section == section else error)),
            )
            continue
        part = role(config, section)
        parent, _, key = section.rpartition(".")
        adam = entry(config, f"{parent}.@optimizers") == "Adam.v1"
        if key == "beta1" and adam and entry(config, f"{parent}.beta2") != 0:
            part = "adam-beta1"
        if isinstance(value, (Mapping, list)):
            problems = list(judge_place(config, section, schedule, run))
            if not section.startswith("pretraining.optimizer."):  # those never leave step 0
                problems += judge(
                    schedule, part, Run() if section.startswith("pretraining.") else run
                )
        elif isinstance(value, str) and section != DROPOUT_SECTION:
            problems = [("build", f"{value!r} arrives as text. Write a bare number such as 0.001.")]
        else:
            problems = list(in_range(trace(schedule, 1), part))
            if part == "rate" and value == 0:
                problems.append(("zero-rate", "the rate is zero, so nothing is learnt. Raise it."))
        yield from ((section, problem) for problem in problems)


def _numbers(config: Mapping[str, Any]) -> dict[str, Any]:
    """Plain values where a schedule could stand: they have the same limits."""
    places = ("training", "training.optimizer", "training.batcher", "training.before_update")
    return {
        f"{section}.{key}": value
        for section, values in walk(config)
        if section in places
        for key, value in values.items()
        if isinstance(value, (int, float, str)) and role(config, f"{section}.{key}") != "other"
    }
