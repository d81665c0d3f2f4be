"""Advice that has been tried: a change is offered only if it removes the problem."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from .._config.sections import Section
from .._core.shell import command_line
from .._rules.problems import Problem
from .._rules.runs import Run
from ..errors import ScheduleError
from ..expressions import parse
from . import plateau_rules, rate_fixes, spacy_rules
from .fixes import Expression, Fix
from .parts import Part
from .reviewing import Found, review


def advice_for(
    config: Section, run: Run, found: Found, section: str, problem: Problem, file: str
) -> str:
    """The first change that removes the problem and adds none, or else the rule's own words."""
    part = found[section, problem]
    if part is None:
        return problem.advice
    others = {(place, each.rule) for place, each in found} - {(section, problem.rule)}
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
    settings = []
    commands = []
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
    for fixes in (plateau_rules.plateau_fixes, rate_fixes.fixes, spacy_rules.rate_fixes):
        for fix in fixes(rule, part, built, run):
            yield fix
            if run.patience:  # a longer decay may need early stopping turned off
                yield fix | {"training.patience": 0}


def _with(config: Any, keys: list[str], value: Any) -> Any:
    """A copy of `config` with one value changed."""
    if not keys:
        return value
    return {**config, keys[0]: _with(config.get(keys[0], {}), keys[1:], value)}
