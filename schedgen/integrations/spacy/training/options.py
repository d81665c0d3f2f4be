"""How a run was started, beside its config."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import NamedTuple

from ...._config.reading import parse_text
from ...._config.sections import Section
from ...._core.shell import command_line
from ...._core.state import State
from ....errors import ScheduleError
from ..config import load_filled
from ..length import SpacyRun


class Pipeline(str, Enum):
    """How a run's pipeline is made, at its start and at each resume."""

    INITIALIZED = "initialized"
    LOADED = "loaded"


class Ending(str, Enum):
    """What ends a run, if no request or budget does."""

    LIMITS = "limits"
    STALL = "stall"  # of the score, or else its limits
    COOLDOWN = "cooldown"  # of another run, whose limits no longer count


class Origin(NamedTuple):
    """The checkpoint that a run goes on from."""

    path: str
    steps: str | None  # of the cooldown, for `finish`


@dataclass(frozen=True)
class Options:
    """These fields are part of the saved state."""

    directory: str | None = None  # that its relative paths are from
    code: str | None = None  # only ever shown to the user
    budget: float | None = None
    auto: bool = False
    source: str | None = None  # the pipeline of `--from`
    to_beat: float | None = None  # its score on this run's dev set
    added: State = field(default_factory=dict)  # to the config, by dotted name
    origin: Origin | None = None
    pipeline: Pipeline = Pipeline.INITIALIZED
    ending: Ending = Ending.LIMITS

    @property
    def begins_from(self) -> str | None:
        """The checkpoint or the pipeline that its first weights are from."""
        return self.origin.path if self.origin else self.source

    @property
    def is_open_ended(self) -> bool:
        return bool(self.budget) or self.ending is Ending.COOLDOWN

    def without_clock(self, estimate: int | None, config: str) -> Options:
        """For a copy of the run that has no budget. Percentages keep the length that they had."""
        added = self.added
        if estimate and '%"' in config and not SpacyRun(load_filled(parse_text(config))).has_limit:
            added = added | {"training.max_steps": estimate}
        ending = Ending.LIMITS if self.ending is Ending.STALL else self.ending
        return replace(self, budget=None, added=added, ending=ending)

    def overrides_from_here(self, overrides: Section) -> State:
        """Overrides whose paths still lead where they do now, once the run is in its directory."""
        given = dict(overrides)
        for name, value in given.items():
            is_path = name.startswith("paths.") and isinstance(value, str) and os.path.exists(value)
            if is_path and self.directory not in (None, os.getcwd()):
                given[name] = os.path.abspath(value)
        return given


def read_options(saved: State) -> Options:
    typed: State = {
        "origin": Origin(*saved["origin"]) if saved.get("origin") else None,
        "pipeline": Pipeline(saved["pipeline"]),
        "ending": Ending(saved["ending"]),
    }
    return Options(**saved | typed)


def require_code(old: Options, new: Options) -> None:
    """A file that only a run's folder names is never run."""
    if old.code and not new.code:
        raise ScheduleError(
            f"the run began with {command_line(['--code', old.code])}: pass that again."
        )


@contextlib.contextmanager
def working_in(directory: str | None) -> Iterator[None]:
    """A stored config's paths are relative to the folder that its run began in."""
    here = os.getcwd()
    if directory and os.path.isdir(directory):
        os.chdir(directory)
    try:
        yield
    finally:
        os.chdir(here)
