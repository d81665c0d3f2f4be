"""From a job and its folder to a loop that stands where the run begins or goes on."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...._config.reading import config_text
from ...._config.sections import Section, entry, is_within
from ...._core.state import State
from ...._run.seed_folders import STATE
from ....errors import ScheduleError
from ..config import load_filled
from . import branching, snapshot, warm_start
from .config_values import corpora_digests, input_digests
from .copying import held_still
from .digests import loop_digests, model_digest
from .identity import Identity, identity_of, other_data, saved_identity
from .kinds import Branched, Kind, Request, Resumed, SavedRun, Unread, Warm, choose
from .loading import initialized_loop, loop_for
from .loop import Loop
from .options import Ending, Options, Pipeline, require_code, working_in
from .planning import Job
from .preparing import setting_up
from .restoring import restore
from .saving import BEST, LAST, OutputFolder
from .snapshot import Snapshot

if TYPE_CHECKING:
    from confection import Config

Recipe = Callable[["Config", int, bool], State]
"""What `--auto` adds to a config, given the GPU and whether the pipeline is trained already."""

_OF_ITS_START = ("source model", "checkpoint", "code", "input ")  # digests that a resume keeps


@dataclass(frozen=True)
class Wanted:
    """A job, with all that it leaves unsaid filled in."""

    config: Config
    options: Options
    digests: State  # as far as files tell them

    @property
    def identity(self) -> Identity:
        return identity_of(self.config, self.options, self.digests)


@dataclass(frozen=True)
class Start:
    """A loop that stands where a run begins or goes on, and what that run is."""

    kind: Kind
    loop: Loop
    config: str  # as it was given, with the overrides
    options: Options
    digests: State
    saved: Snapshot | None = None  # that the loop was restored from
    best: Path | None = None  # a model to keep as `model-best` until it is beaten


@contextlib.contextmanager
def opened(job: Job, folder: OutputFolder, recipe: Recipe) -> Iterator[Start]:
    """Inside, the working directory is the run's. The folder must be locked."""
    # A forced job that was stopped before its first save is still forced when it is resumed.
    is_promised = job.resume and folder.is_promised(job.command)
    held = _contents(folder, is_read=job.resume and not is_promised)
    with contextlib.ExitStack() as stack:
        source = None
        if named := job.options.begins_from:
            source = stack.enter_context(held_still(Path(named), folder.work / "copy"))
        if isinstance(held, SavedRun) and not job.force:
            config, options = _as_saved(job, held.state)
        else:
            config, options = _as_given(job, source)
        stack.enter_context(working_in(options.directory))
        wanted = Wanted(config, options, file_digests(config, options, source, job.step))
        request = Request(wanted.identity, folder.name, job.resume, job.force or is_promised)
        kind = choose(held, request)
        with setting_up(job.gpu_id):
            start = None
            if isinstance(held, SavedRun) and isinstance(kind, Resumed):
                kind, start = _resume(held, request, kind, wanted, job)
            if start is None:
                folder.refuse_to_hold(_paths_in(load_filled(config)))
                folder.claim(job.command)
                start = _begin(kind, wanted, source, job, recipe)
        yield start


def _contents(folder: OutputFolder, is_read: bool) -> SavedRun | Unread | None:
    name = folder.first_to_lose()
    if name == STATE and is_read:
        state = snapshot.read(folder.state)
        has_models = all((folder.path / model).is_dir() for model in (BEST, LAST))
        return SavedRun(saved_identity(state), state, has_models)
    return Unread(name) if name else None


def _as_given(job: Job, source: Path | None) -> tuple[Config, Options]:
    """The run that the job gives in an empty folder."""
    options = job.options
    if options.origin and source:
        config, options = branching.inherited(source, options, job.overrides)
        return job.config or config, options
    if job.config is None:
        raise ScheduleError("the saved run is gone. Name a config.")
    pipeline = Pipeline.LOADED if options.source else Pipeline.INITIALIZED
    ending = Ending.STALL if options.auto else Ending.LIMITS
    return job.config, replace(options, pipeline=pipeline, ending=ending)


def _as_saved(job: Job, saved: Snapshot) -> tuple[Config, Options]:
    """What the job does not give is as it was saved."""
    old = saved.options
    new = job.options
    options = replace(
        old,
        directory=new.directory if job.config else old.directory or new.directory,
        code=new.code,
        budget=new.budget or old.budget,
        auto=new.auto or old.auto,
        source=new.source or old.source,
        origin=new.origin or old.origin,
    )
    return job.config or snapshot.stored_config(saved, job.overrides), options


def file_digests(config: Config, options: Options, source: Path | None, step: int | None) -> State:
    """The digests that need no pipeline. `source` is what the run begins from, if it is named."""
    found: State = dict(corpora_digests(config))
    if options.code:
        found["code"] = model_digest(Path(options.code))
    if step is not None:
        found["input --step"] = str(step)
    if options.pipeline is Pipeline.INITIALIZED and not options.origin:
        found |= input_digests(config)
    if source is None or not source.exists():
        return found
    if not options.origin:
        found["source model"] = model_digest(source)
    elif (source / STATE).exists():
        saved = branching.read_checkpoint(source, weights=False)
        found["checkpoint"] = snapshot.state_digest(saved)
    else:
        found["checkpoint"] = model_digest(source)
    return found


def _resume(
    held: SavedRun, request: Request, kind: Resumed, wanted: Wanted, job: Job
) -> tuple[Kind, Start | None]:
    """Only a pipeline can read the corpus, so the choice is made again once it has."""
    saved = held.state
    old = saved.options
    require_code(old, job.options)
    added = {k: v for k, v in old.added.items() if not any(is_within(n, k) for n in kind.changed)}
    options = replace(
        old,
        directory=wanted.options.directory,
        code=wanted.options.code,
        budget=wanted.options.budget,
        added=added,
        ending=Ending.LIMITS if kind.extended_by else old.ending,
    )
    loop = loop_for(saved, wanted.config, options, job.gpu_id)
    wanted = replace(wanted, digests=loop_digests(loop, wanted.digests))
    final = choose(held, replace(request, identity=wanted.identity))
    if not isinstance(final, Resumed):
        return final, None
    restore(loop, saved)
    now = {k: v for k, v in wanted.digests.items() if not k.startswith(_OF_ITS_START)}
    before = {name: held.identity.values.get(name) for name in kind.changed}
    if options.budget != old.budget:
        before["--budget"] = old.budget
    if before:
        now["earlier"] = [*held.identity.earlier, before]
    digests = saved.identity | now
    return final, Start(final, loop, config_text(wanted.config), options, digests, saved)


def _begin(kind: Kind, wanted: Wanted, source: Path | None, job: Job, recipe: Recipe) -> Start:
    config = wanted.config
    options = wanted.options
    if isinstance(kind, Branched):
        assert source is not None
        return _branch(wanted, source, job)
    if isinstance(kind, Warm):
        assert source is not None
        warm_start.compare_components(config, source)
    if options.auto:
        options = replace(options, added=recipe(config, job.gpu_id, isinstance(kind, Warm)))
    if source is not None:
        loop, options = warm_start.begin(config, options, source, job.gpu_id)
    else:
        loop = initialized_loop(config, options, job.gpu_id)
        loop.batches.open()
    return Start(kind, loop, config_text(config), options, loop_digests(loop, wanted.digests))


def _branch(wanted: Wanted, source: Path, job: Job) -> Start:
    """It keeps the source's `model-best` until that is beaten."""
    config = wanted.config
    options = wanted.options
    text = config_text(config)
    if not (source / STATE).exists():
        loop = branching.from_model(source, config, options, job.step, job.gpu_id)
        digests = loop_digests(loop, wanted.digests)
        return Start(Branched(), loop, text, options, digests, best=branching.best_beside(source))
    saved = branching.with_own_clock(branching.read_checkpoint(source, weights=True))
    loop = loop_for(saved, config, options, job.gpu_id)
    read = loop_digests(loop, {k: v for k, v in wanted.digests.items() if k != "checkpoint"})
    if other := other_data(saved_identity(saved), identity_of(config, options, read)):
        raise ScheduleError(
            f"was saved with another {other[0]}, so it cannot be continued. Leave out that "
            "override, or start a new run on it with schedgen train --from.",
            file=source,
        )
    restore(loop, saved)
    return Start(Branched(), loop, text, options, wanted.digests | read, saved, source / BEST)


def _paths_in(config: Section) -> Iterator[str]:
    """What a config reads: its paths, and the pipelines that it sources from."""
    sources = [entry(block, "source") for block in config.get("components", {}).values()]
    for value in [*config.get("paths", {}).values(), *sources]:
        if isinstance(value, str) and os.path.exists(value):
            yield value
