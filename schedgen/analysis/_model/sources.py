"""From what the user names (a config, an expression, a schedule) to the series to show."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..._config.reading import ConfigSource
from ..._config.sections import RATE_SECTION, entry, require
from ..._core import arguments
from ..._core.calls import curve_of, fitted, needs
from ...errors import ScheduleError
from ...expressions import parse
from ...integrations.spacy._config.defaults import load_filled
from ...schedule import Schedule, ScheduleLike, as_schedule
from .parts import ComponentPart, Part, read_parts, role
from .runs import Run, read_run
from .traces import Trace, natural_steps, trace

Drawable = ConfigSource | ScheduleLike

_LAZY_STEPS = 10**7 + 1


@dataclass(frozen=True)
class Series:
    source: str
    section: str  # empty for an expression
    schedule: Schedule
    role: str = "other"
    updates: int | None = None  # the run's length
    assumed: str | None = None  # the length that was made up, in words
    component: str | None = None

    @property
    def unit(self) -> str:
        """A batcher draws sizes at a pace of its own."""
        return "draw" if self.role == "batch" else "step"

    @property
    def quantity(self) -> str:
        """Series of one quantity share a panel."""
        named = {"batch": "batch size", "dropout": "dropout", "rate": "learn_rate"}
        return named.get(self.role, self.section.rpartition(".")[2])

    def trace(self, steps: int | None = None, *, thin: bool = True) -> Trace:
        """Its first `steps` values: by default the run's, or else as many as it takes."""
        total = self.updates if steps is None else arguments.whole("steps", steps, least=1)
        curve = curve_of(self.schedule)
        found = trace(curve, total or natural_steps(curve), lazy_limit=_LAZY_STEPS, thin=thin)
        if found.failure:
            raise ScheduleError(found.failure, file=self.source, section=self.section)
        return found


def read_series(
    sources: Iterable[Drawable],
    *,
    section: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    steps: int | None = None,
    steps_per_epoch: int | None = None,
    count: bool = False,
) -> list[Series]:
    """Each source's series. An expression's lengths refer to `steps`, or the first config's run."""
    steps = None if steps is None else arguments.whole("steps", steps, least=1)
    sources, by_place, runs = list(sources), {}, []
    for place, source in enumerate(sources):
        if isinstance(source, (str, os.PathLike, Mapping)) and not _is_expression(source):
            name = "config" if isinstance(source, Mapping) else str(source)
            config = load_filled(source, overrides)
            try:
                run = read_run(config, steps_per_epoch, count)
                runs.append(
                    run.lasting(steps) if steps and not run.has_end and not run.spacy else run
                )
                by_place[place] = list(_of_config(name, config, runs[-1], section))
            except ScheduleError as error:
                raise error.located(file=name) from None
    if count and not runs:
        raise ScheduleError("--count needs a spaCy config. Name one, or pass --steps-per-epoch.")
    run = next((run for run in runs if run.has_end), None) or read_run({}, steps_per_epoch)
    run = run.lasting(steps) if steps and not run.has_end else run
    return [
        each
        for place, source in enumerate(sources)
        for each in by_place.get(place) or [_of_schedule(source, run)]
    ]


def _of_schedule(source: Any, run: Run) -> Series:
    schedule = parse(source) if isinstance(source, str) else as_schedule(source)
    run = run.possible(needs(schedule))[0]
    name = source if isinstance(source, str) else repr(schedule)
    return Series(name, "", fitted(schedule, run.at("")), assumed=run.assumed)


def _of_config(
    name: str, config: Mapping[str, Any], run: Run, section: str | None
) -> Iterator[Series]:
    for part in sorted(_chosen(config, section), key=lambda part: part.role != "rate"):
        built, used = next(part.fits(run))
        updates = None if part.section.startswith("pretraining.") else used.updates
        component = part.name if isinstance(part, ComponentPart) else None
        yield Series(
            name, part.section, built.schedule, part.role, updates, used.assumed, component
        )


def _chosen(config: Mapping[str, Any], section: str | None) -> list[Part]:
    parts, rate = read_parts(config), entry(config, RATE_SECTION)
    if isinstance(rate, (int, float)) and any(isinstance(part, ComponentPart) for part in parts):
        parts.insert(0, Part(RATE_SECTION, "rate", rate))  # for the other components
    if section is not None:
        inside = [part for part in parts if f"{part.section}.".startswith(f"{section}.")]
        return inside or [Part(section, role(config, section), require(config, section))]
    if not parts:
        raise ScheduleError("has no @schedules block. To see a plain value, pass --section.")
    return parts


def _is_expression(source: object) -> bool:
    """A file wins. What is missing but looks like a path is reported as a missing file."""
    if not isinstance(source, str) or os.path.exists(source) or source.endswith(".cfg"):
        return False
    return bool(re.search(r"[(\[]|^[-+.\d\s]+(e[-+]?\d+)?$", source))
