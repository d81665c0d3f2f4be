"""The interface through which tuning reaches a training run. spaCy's is the one implementation.

Settings are a dict with any of these keys:

    rate             the optimizer's rate: a number or a schedule's block
    steps            the run's length, without early stopping
    dropout, L2      numbers
    batch            a factor on the batch size
    KEY:COMPONENT    a component's own value, such as "scale:transformer"
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

from .._config.files import PathLike, check_output
from ..errors import ScheduleError
from ._spacy.jobs import SpacyJob
from ._spacy.outlines import Outline

__all__ = [
    "Job",
    "Outline",
    "Progress",
    "Run",
    "Settings",
    "check_target",
    "read_job",
    "restore_job",
]

Progress = Callable[[str, int, int], None]
"""Called with a task's name, the steps done and the steps in all, or 0 if that is not known."""

Settings = dict[str, Any]


class Run(Protocol):
    """An initialized model. It can be trained once, by `losses` or by `scores`."""

    def outline(self) -> Outline:
        """What there is to know about the run before it starts."""

    def length(self) -> int | None:
        """The most steps that it makes."""

    def losses(self, rates: Iterator[float] | None = None) -> Iterator[float]:
        """Each update's loss, without end. `rates` replaces the optimizer's rate."""

    def scores(self, evaluate: bool = True) -> Iterator[float | None]:
        """For each update, its dev score if it was evaluated. NaN if the run has diverged."""

    def score(self) -> float:
        """The dev score now."""


class Job(Protocol):
    """A config as the user gave it. It is immutable, and its fields are plain JSON values."""

    def fingerprint(self) -> str:
        """A hash of all that determines the scores."""

    def values_for(self, settings: Settings, outline: Outline | None = None) -> dict[str, Any]:
        """The config values, by dotted name, that must change to give `settings`."""

    def text_with(self, values: Mapping[str, Any]) -> str:
        """The user's file with `values` in it."""

    def changed(self, values: Mapping[str, Any]) -> Job:
        """The job with `values`, which take precedence over the user's overrides."""

    def start(self) -> Run:
        """Initialize the model."""


def read_job(
    path: PathLike, overrides: Mapping[str, Any] | None, code: PathLike | None, gpu_id: int
) -> Job:
    return SpacyJob.read(path, overrides, code, gpu_id)


def check_target(job: Job, config: PathLike, output: PathLike) -> Path:
    """Find out before any training whether the result could be written."""
    target = check_output(output, force=True)
    if target.exists() and target.samefile(config):
        raise ScheduleError("is the input, which is never changed. Name another file.", file=output)
    job.text_with(job.values_for({"rate": {"@schedules": "schedgen.constant.v1", "value": 1}}))
    return target


def restore_job(fields: Mapping[str, Any]) -> Job:
    """The job whose `vars` are `fields`."""
    return SpacyJob(**fields)
