"""Advice that works: a change is proposed only after the changed config has been checked."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..._config.overrides import command_line
from ..._config.sections import RATE_SECTION
from ...errors import ScheduleError
from ...expressions import parse
from .._model.parts import Built, Part
from .._model.runs import Run
from ..findings import RULES, Problem
from . import lengths, plateaus, spacy
from .fixes import Expression, Fix
from .review import Found, review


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
