"""The schedules that `show` and `plot` draw, each fitted to its run."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeGuard

from .._config.sections import RATE_SECTION, ConfigSource, Section, entry, is_block, require
from .._core import arguments
from .._core.cursor import curve_of
from .._rules.runs import Run
from .._rules.traces import QUICK, Trace, natural_steps, trace
from ..configs import build
from ..errors import ScheduleError, brief, locating
from ..expressions import parse
from ..integrations.spacy.config import load_filled
from ..schedule import Schedule, ScheduleLike, as_schedule
from .parts import Built, ComponentPart, Part, is_expression, read_parts, role
from .runs import read_run

Drawable = ConfigSource | ScheduleLike

_LAZY_STEPS = 10**7 + 1
_MOST_ROWS = 2 * 10**7
# Lengths to assume, the likeliest first. Lengths in both steps and epochs may fit no round one.
_EPOCH_STEPS = (1000, 100, 10, 1, 10**4, 10**5, *sorted({round(1.03**n) for n in range(500)}))
_RUN_EPOCHS = (10, 100, 1000, 1)


@dataclass(frozen=True)
class Series:
    source: str
    section: str  # empty for an expression
    schedule: Schedule
    role: str = "other"
    updates: int | None = None  # the run's length
    assumed: str | None = None  # the length that was made up, in words
    component: str | None = None
    name: str = ""  # that the caller gave it
    unknown: tuple[str, str] | None = None  # why the run's length is not known, and what gives it

    @property
    def unit(self) -> str:
        """A batcher draws sizes at a pace of its own."""
        return "draw" if self.role == "batch" else "step"

    @property
    def quantity(self) -> str:
        """Series of one quantity share a panel."""
        named = {"batch": "batch size", "dropout": "dropout", "rate": "learn_rate"}
        return self.name or named.get(self.role, self.section.rpartition(".")[2])

    def assumption(self, seen: Trace) -> str | None:
        """What was made up to fit it or to draw it, in words."""
        if self.assumed or not self.unknown:
            return self.assumed
        why, how = self.unknown
        return (
            f"{why}, the run is assumed to be {seen.total:,} {self.unit}s; pass {how} for its "
            "real length."
        )

    def trace(self, steps: int | None = None, *, every: bool = False) -> Trace:
        """Its first `steps` values: by default the run's, or else as many as it takes."""
        total = self.updates if steps is None else arguments.whole("steps", steps, least=1)
        curve = curve_of(self.schedule)
        limit = _MOST_ROWS if every else QUICK
        found = trace(curve, total or natural_steps(curve), limit=limit, lazy_limit=_LAZY_STEPS)
        if found.failure:
            raise ScheduleError(found.failure, file=self.source, section=self.section)
        return found


def read_series(
    sources: Iterable[Drawable],
    section: str | None,
    overrides: Section | None,
    steps: int | None,
    steps_per_epoch: int | None,
    count: bool,
) -> list[Series]:
    """Each source's series. An expression's lengths refer to `steps`, or the first config's run."""
    if steps is not None:
        steps = arguments.whole("steps", steps, least=1)
    sources = list(sources)
    by_place = {}
    runs = []
    for place, source in enumerate(sources):
        if _is_config(source):
            name = "config" if isinstance(source, Mapping) else str(source)
            config = load_filled(source, overrides)
            try:
                own = _run_of_config(config, steps, steps_per_epoch, count)
                by_place[place] = list(_of_config(name, config, own, section, steps))
            except ScheduleError as error:
                raise error.located(file=name) from None
            runs.append(own)
    if count and not runs:
        raise ScheduleError("--count needs a spaCy config. Name one, or pass --steps-per-epoch.")
    run = _run_for_expressions(runs, steps, steps_per_epoch)
    found: list[Series] = []
    for place, source in enumerate(sources):
        if place in by_place:
            found += by_place[place]
        elif isinstance(source, Mapping):
            found += _of_names(source, run, section)
        else:
            found.append(_of_schedule(source, run))
    return found


def _run_of_config(
    config: Section, steps: int | None, steps_per_epoch: int | None, count: bool
) -> Run:
    run = read_run(config, steps_per_epoch, count)
    run.length.read_limits()
    return run.lasting(steps) if steps and run.is_unknown else run


def _run_for_expressions(runs: list[Run], steps: int | None, steps_per_epoch: int | None) -> Run:
    """The first of the configs' runs that has a set end, or else one of `steps`."""
    for run in runs:
        if run.has_end and not run.is_assumed:
            return run
    endless = read_run({}, steps_per_epoch)
    return endless.lasting(steps) if steps else endless


def _is_config(source: object) -> TypeGuard[ConfigSource]:
    """A dict that has no sections, such as `{"lr": a, "wd": b}`, gives names to schedules."""
    if not isinstance(source, Mapping):
        return isinstance(source, (str, os.PathLike)) and not is_expression(source)
    sections = [value for value in source.values() if isinstance(value, Mapping)]
    if not source or is_block(source) or not all(map(is_block, sections)):
        return True
    has_schedules = any(isinstance(v, Iterator) or is_expression(v) for v in source.values())
    return bool(sections) and not has_schedules


def _of_names(named: Section, run: Run, section: str | None) -> Iterator[Series]:
    if section is not None and section not in named:
        raise arguments.refuse("section", section, f"is not one of {brief(list(named))}.")
    for name, source in named.items():
        if section in (None, name):
            with locating(section=str(name)):
                given = build(source, str(name)) if is_block(source) else source
                yield replace(_of_schedule(given, run), name=str(name))


def _of_schedule(source: Any, run: Run) -> Series:
    schedule = parse(source) if isinstance(source, str) else as_schedule(source)
    built, _, assumed = _fit(Part("", "other", schedule), run)
    name = source if isinstance(source, str) else repr(schedule)
    return Series(name, "", built.schedule, assumed=assumed)


def _fit(part: Part, run: Run) -> tuple[Built, Run, str | None]:
    """The part fitted to its run, that run, and what had to be assumed of it, in words.

    Only here is a schedule fitted to a length that is made up, as a picture needs one.
    """
    wanted = part.needs(run)
    no_epochs = run.lacks_epochs(wanted, part.section)
    no_total = run.lacks_total(wanted)
    if not no_epochs and not no_total:
        return part.fit(run), run, None

    def assuming(epochs: int, epoch: int) -> Run:
        known = run.with_epochs_of(epoch) if no_epochs else run
        return known.lasting(epochs * epoch) if no_total else known

    how = _options_for_epochs(run)
    run_epochs = _RUN_EPOCHS if no_total else [1]
    for epoch, epochs in itertools.product(_EPOCH_STEPS, run_epochs):
        with contextlib.suppress(ScheduleError):
            part.fit(assuming(epochs, epoch + 1))  # so that no phase has shrunk to nothing
            assumed = assuming(epochs, epoch)
            words = []
            if no_total:
                words.append(f"The run is assumed to be {epochs * epoch:,} steps; pass --steps")
            if no_epochs:
                words.append(f"An epoch is assumed to be {epoch:,} steps; pass {how}")
            said = " ".join(f"{each} for its real length." for each in words)
            return part.fit(assumed), assumed, said
    return part.fit(run), run, None  # which raises


def _of_config(
    name: str, config: Section, run: Run, section: str | None, steps: int | None
) -> Iterator[Series]:
    for part in sorted(_chosen(config, section), key=lambda part: part.role != "rate"):
        built, used, assumed = _fit(part, run.of_section(part.section))
        unknown = None if steps else _unknown_length(used)
        component = part.name if isinstance(part, ComponentPart) else None
        yield Series(
            name,
            part.section,
            built.schedule,
            part.role,
            used.updates,
            assumed,
            component,
            unknown=unknown,
        )


def _unknown_length(run: Run) -> tuple[str, str] | None:
    """Why the config does not tell how long its run is, and the options that would."""
    if run.epochs_may_end_it:
        why = f"With max_epochs = {run.max_epochs} and no count of an epoch's steps"
        return why, _options_for_epochs(run)
    if run.is_assumed or (run.spacy and not run.has_end):
        return "With no limit in the config", "--steps"
    return None


def _options_for_epochs(run: Run) -> str:
    return "--count or --steps-per-epoch" if run.spacy else "--steps-per-epoch"


def _chosen(config: Section, section: str | None) -> list[Part]:
    parts = read_parts(config)
    rate = entry(config, RATE_SECTION)
    if isinstance(rate, (int, float)):
        parts.insert(0, Part(RATE_SECTION, "rate", rate))
    if section is not None:
        inside = [part for part in parts if f"{part.section}.".startswith(f"{section}.")]
        return inside or [Part(section, role(config, section), require(config, section))]
    if not parts:
        raise ScheduleError("has no @schedules block. To see a plain value, pass --section.")
    return parts
