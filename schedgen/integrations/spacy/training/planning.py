"""From the arguments of `train` and `finish` to a job for each folder."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...._config.files import PathLike
from ...._config.reading import Section, config_text
from ...._run.clock import Clock
from ....errors import ScheduleError
from ..config import load_filled
from ..length import SpacyRun
from . import snapshot
from .finding import find_checkpoint
from .loop import read_spacy_config
from .options import Options, Origin, require_code
from .saving import STATE, seed_runs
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
        return [*self.inputs, self.options.source] if self.options.source else [*self.inputs]


def plan(job: Job, config: PathLike | None, output: PathLike | None) -> tuple[Job, PathLike | None]:
    """What to run, and in which folder."""
    if config is not None and os.path.isdir(config):
        if not job.resume:
            raise ScheduleError(
                "is a folder, not a config. To continue a run or a checkpoint, pass --resume. To "
                "start a new run from its weights, put --from before it.",
                file=config,
            )
        if output is not None and Path(output).resolve() != Path(config).resolve():
            return branch(job, config, None), output
        if not Path(config, STATE).exists():
            raise ScheduleError(
                "has no saved run to continue in place. Name a config or, to continue a checkpoint "
                "of spacy train, a new folder as --output.",
                file=config,
            )
        if job.force:  # which may have to begin it again
            job = _as_begun(job, snapshot.read(Path(config, STATE), weights=False))
        return job, config
    if job.step is not None:
        raise ScheduleError("--step is for continuing a checkpoint. Leave it out.")
    if config is not None:
        read = read_spacy_config(config, job.overrides)
        return replace(job, config=read, inputs=(config,)), output
    if job.options.source is None:
        raise ScheduleError("got no config. Name one, or a run to --resume, or pass --from.")
    return _with_config_of_source(job, Path(job.options.source)), output


def plan_seeds(
    job: Job, config: PathLike | None, output: PathLike | None, count: int | None
) -> dict[Path, Job]:
    plans: dict[str, Job] = {}
    if config is not None and os.path.isdir(config):
        parent = Path(output or config)
        earlier = seed_runs(config)
        begun = [run for run in earlier if (run / STATE).exists()]
        if not begun:
            raise ScheduleError("has no saved seeds to continue. Name a config.", file=config)
        plans = {run.name: plan(job, run, parent / run.name)[0] for run in begun}
        job = _as_begun(job, snapshot.read(begun[0] / STATE, weights=False))  # for the others
        first = int(earlier[0].name.removeprefix("seed-"))
        if job.options.origin and len(begun) < (count or len(earlier)):
            raise ScheduleError("goes on from other runs. Repeat the command that began it.")
    elif output is None:
        raise ScheduleError("--seeds needs an --output for the runs.")
    else:
        job = plan(job, config, output)[0]
        parent = Path(output)
        earlier = seed_runs(output)
        if earlier and count is None and not job.resume:
            raise ScheduleError("holds seeds. Pass --resume, or name another folder.", file=output)
        assert job.config is not None
        first = seed_of(job.config)
    assert job.config is not None
    for seed in range(first, first + (count or len(earlier))):
        plans.setdefault(f"seed-{seed}", replace(job, config=with_seed(job.config, seed)))
    names = sorted(plans, key=lambda name: int(name.removeprefix("seed-")))
    return {parent / name: plans[name] for name in names}


def branch(job: Job, checkpoint: PathLike, steps: str | None) -> Job:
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
    options = replace(new, directory=old.directory or new.directory, origin=old.origin)
    options = replace(options, budget=new.budget or old.budget)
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
