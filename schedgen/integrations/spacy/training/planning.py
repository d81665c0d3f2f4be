"""From the arguments of `train` and `finish` to a job for each folder."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...._config.files import PathLike
from ...._config.reading import config_text
from ...._config.sections import Section
from ...._run.clock import Clock
from ...._run.seed_folders import STATE, seed_in_name, seed_runs
from ....errors import ScheduleError
from ..config import load_filled
from ..length import SpacyRun
from . import snapshot
from .finding import find_checkpoint
from .options import Options, Origin, require_code
from .preparing import read_spacy_config
from .seeds import seed_of, with_seed
from .snapshot import Snapshot, stored_config

if TYPE_CHECKING:
    from confection import Config


@dataclass(frozen=True)
class Job:
    """What the user has asked for."""

    options: Options
    overrides: Section
    resume: bool
    force: bool
    gpu_id: int
    clock: Clock
    config: Config | None = None  # unless it comes from a saved run or a checkpoint
    inputs: tuple[PathLike, ...] = ()  # files and folders that must not be replaced
    step: int | None = None

    @property
    def command(self) -> object:
        """What stays the same when the job is given again, with --resume for --force."""
        return self.config and config_text(self.config), self.options

    @property
    def read(self) -> list[PathLike]:
        """All that it reads, and so must not replace."""
        return [*self.inputs, self.options.source] if self.options.source else [*self.inputs]


def plan(job: Job, config: PathLike | None, output: PathLike | None) -> tuple[Job, PathLike | None]:
    """What to run, and in which folder."""
    if config is not None and os.path.isdir(config):
        return _from_folder(job, config, output)
    return _from_config(job, config), output


def _from_folder(job: Job, run: PathLike, output: PathLike | None) -> tuple[Job, PathLike]:
    if not job.resume:
        raise ScheduleError(
            "is a folder, not a config. To continue a run or a checkpoint, pass --resume. To "
            "start a new run from its weights, put --from before it.",
            file=run,
        )
    if output is not None and Path(output).resolve() != Path(run).resolve():
        return branch(job, run, None), output
    if not Path(run, STATE).exists():
        raise ScheduleError(
            "has no saved run to continue in place. Name a config or, to continue a checkpoint "
            "of spacy train, a new folder as --output.",
            file=run,
        )
    if job.force:  # which may have to begin it again
        job = _as_begun(job, snapshot.read(Path(run, STATE), weights=False))
    return job, run


def _from_config(job: Job, config: PathLike | None) -> Job:
    if job.step is not None:
        raise ScheduleError("--step is for continuing a checkpoint. Leave it out.")
    if config is not None:
        return replace(job, config=read_spacy_config(config, job.overrides), inputs=(config,))
    if job.options.source is None:
        raise ScheduleError("got no config. Name one, or a run to --resume, or pass --from.")
    return _with_config_of_source(job, Path(job.options.source))


def plan_seeds(
    job: Job, config: PathLike | None, output: PathLike | None, count: int | None
) -> dict[Path, Job]:
    """The job for each seed's folder, in order. Without `count`, as many as are there already."""
    if config is not None and os.path.isdir(config):
        return _seeds_from_folder(job, config, Path(output or config), count)
    if output is None:
        raise ScheduleError("--seeds needs an --output for the runs.")
    job = _from_config(job, config)
    earlier = seed_runs(output)
    if earlier and count is None and not job.resume:
        raise ScheduleError("holds seeds. Pass --resume, or name another folder.", file=output)
    assert job.config is not None
    return _new_seeds(job, Path(output), seed_of(job.config), count or len(earlier))


def _seeds_from_folder(
    job: Job, folder: PathLike, output: Path, count: int | None
) -> dict[Path, Job]:
    """The seeds that were saved go on, and the others begin as the first of those did."""
    earlier = seed_runs(folder)
    count = count or len(earlier)
    begun = [run for run in earlier if (run / STATE).exists()]
    if not begun:
        raise ScheduleError("has no saved seeds to continue. Name a config.", file=folder)
    going_on = {output / run.name: _from_folder(job, run, output / run.name)[0] for run in begun}
    first = _as_begun(job, snapshot.read(begun[0] / STATE, weights=False))
    if first.options.origin and len(begun) < count:
        raise ScheduleError("goes on from other runs. Repeat the command that began it.")
    jobs = _new_seeds(first, output, seed_in_name(earlier[0]), count) | going_on
    return {run: jobs[run] for run in sorted(jobs, key=seed_in_name)}


def _new_seeds(job: Job, output: Path, first: int, count: int) -> dict[Path, Job]:
    assert job.config is not None
    return {
        output / f"seed-{seed}": replace(job, config=with_seed(job.config, seed))
        for seed in range(first, first + count)
    }


def branch(job: Job, checkpoint: PathLike, steps: str | None) -> Job:
    """The job that goes on from a checkpoint, and with `steps` cools it down over those."""
    if job.options.source or job.options.auto:
        raise ScheduleError("a run that is continued keeps its own --from and --auto.")
    source = find_checkpoint(Path(checkpoint))
    if job.step is not None and (source / STATE).exists():
        raise ScheduleError("knows its own step. Leave out --step.", file=checkpoint)
    origin = Origin(str(source.resolve()), steps)
    return replace(job, options=replace(job.options, origin=origin), inputs=(source,))


def _as_begun(job: Job, saved: Snapshot) -> Job:
    """The job that would begin a saved run again, with what the user has given now."""
    old = saved.options
    new = job.options
    require_code(old, new)
    options = replace(
        new,
        directory=old.directory or new.directory,
        budget=new.budget or old.budget,
        origin=old.origin,
    )
    if old.origin is None:
        options = replace(options, auto=new.auto or old.auto, source=new.source or old.source)
    return replace(job, options=options, config=stored_config(saved, job.overrides))


def _with_config_of_source(job: Job, model: Path) -> Job:
    if not model.with_name(STATE).exists():
        return replace(job, config=read_spacy_config(model / "config.cfg", job.overrides))
    saved = snapshot.read(model.with_name(STATE), "Name a config too.", weights=False)
    config = stored_config(saved, job.overrides)
    old = saved.options
    require_code(old, job.options)
    options = replace(job.options, directory=old.directory or job.options.directory)
    if not options.budget and not SpacyRun(load_filled(config)).has_limit:
        options = replace(options, budget=old.budget)  # it is what ended that run
    return replace(job, config=config, options=options)
