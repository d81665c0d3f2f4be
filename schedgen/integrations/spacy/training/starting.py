"""`train` and `finish`: from what the user asks for to a run that stands where it should begin."""

from __future__ import annotations

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ...._config.files import PathLike, import_code
from ...._config.reading import Section, config_text, differences, entry
from ...._core import arguments as check
from ...._run.control import Clock
from ...._run.folder import HISTORY
from ....errors import ScheduleError, brief, command_line, need
from ..config import DEFAULTS, load_filled
from ..length import SpacyRun
from . import snapshot, warm_start
from .loop import Loop, initialize, read_spacy_config, setting_up
from .processes import run_all, seed_of, with_seed
from .runner import Outcome, Runner, Start
from .saving import BEFORE, BEST, STATE, OutputFolder, seed_runs
from .snapshot import Options, OtherRunError, Snapshot, stored_config, working_in

if TYPE_CHECKING:
    from confection import Config
    from spacy.language import Language

_LIMITS = ("training.max_steps", "training.max_epochs", "training.patience")


def train(
    config: PathLike | None = None,
    output: PathLike | None = None,
    *,
    resume: bool = False,
    force: bool = False,
    overrides: Section | None = None,
    gpu_id: int = -1,
    code: PathLike | None = None,
    budget: float | str | timedelta | None = None,
    auto: bool = False,
    from_: PathLike | None = None,
    step: int | None = None,
    seeds: int | None = None,
    jobs: int = 1,
    spent: float = 0.0,
) -> Outcome:
    """Train as `spacy train` does, and save all that is needed to continue.

    Args:
        config: The path of a spaCy config, which may be left out with `from_`. With `resume` it may
            be a run's folder, or a checkpoint to continue in another `output`.
        output: The folder for `model-best`, `model-last` and the state. By default, none is kept.
        resume: Continue from the state in `output`, or start if there is none.
        force: Replace a saved run. With `resume`, only one that is not the same run.
        overrides: Config values by dotted name, as on spaCy's command line.
        gpu_id: The GPU to use, or -1 for the CPU.
        code: A Python file that registers your functions.
        budget: End within this time, such as "20m", counting the time before a resume.
        auto: Find the run's length as it goes: average the weights, and end when the score stalls.
        from_: A run or a trained pipeline whose weights the new run starts from.
        step: A checkpoint's step in the training table, if it does not know its own.
        seeds: Train so many runs, in `output/seed-N`. The seeds count up from the config's.
        jobs: How many seeds to train at once, each in a process with one thread.
        spent: Seconds of the budget that go on other work, such as starting and ending Python.
    """
    clock = Clock(check.non_negative("train: spent", spent))
    need("spacy", "spacy")
    options = Options(
        directory=os.getcwd(),
        code=None if code is None else os.path.abspath(code),
        budget=None if budget is None else check.duration("train: budget", budget),
        auto=check.flag("train: auto", auto),
        source=None if from_ is None else str(warm_start.find_pipeline(from_)),
    )
    job = _Job(options, overrides or {}, resume, force, gpu_id, clock, step=step)
    parent = config if config is not None and os.path.isdir(config) else output
    if seeds is not None or (parent is not None and seed_runs(parent)):
        count = None if seeds is None else check.whole("train: seeds", seeds, least=1)
        return _run_apart(_plan_seeds(job, config, output, count), jobs)
    if jobs != 1:
        raise ScheduleError("--jobs is how many seeds to train at once. Pass --seeds too.")
    return _run(*_plan(job, config, output))


def _plan(
    job: _Job, config: PathLike | None, output: PathLike | None
) -> tuple[_Job, PathLike | None]:
    """What to run, and in which folder."""
    if config is not None and os.path.isdir(config):
        if not job.resume:
            raise ScheduleError(
                "is a folder, not a config. To continue a run or a checkpoint, pass --resume. To "
                "start a new run from its weights, put --from before it.",
                file=config,
            )
        if output is not None and Path(output).resolve() != Path(config).resolve():
            return _branch(job, config, None), output
        if not Path(config, STATE).exists():
            raise ScheduleError(
                "has no saved run to continue in place. Name a config or, to continue a checkpoint "
                "of spacy train, a new folder as --output.",
                file=config,
            )
        return replace(job, force=False), config
    if job.step is not None:
        raise ScheduleError("--step is for continuing a checkpoint. Leave it out.")
    if config is not None:
        read = read_spacy_config(config, job.overrides)
        return replace(job, config=read, inputs=(config,)), output
    if job.options.source is None:
        raise ScheduleError("got no config. Name one, or a run to --resume, or pass --from.")
    return _with_config_of_source(job, Path(job.options.source)), output


def _plan_seeds(
    job: _Job, config: PathLike | None, output: PathLike | None, count: int | None
) -> dict[Path, _Job]:
    plans: dict[str, _Job] = {}
    if config is not None and os.path.isdir(config):
        parent, earlier = Path(output or config), seed_runs(config)
        begun = [run for run in earlier if (run / STATE).exists()]
        if not begun:
            raise ScheduleError("has no saved seeds to continue. Name a config.", file=config)
        plans = {run.name: _plan(job, run, parent / run.name)[0] for run in begun}
        saved = snapshot.read(begun[0] / STATE, weights=False)  # the others begin as this one did
        old, first = saved.options, int(earlier[0].name.removeprefix("seed-"))
        _require_code(old, job.options)
        budget = job.options.budget or old.budget
        options = Options(old.directory, job.options.code, budget, old.auto, old.source)
        job = replace(job, options=options, config=stored_config(saved, job.overrides), force=False)
        if old.origin and len(begun) < (count or len(earlier)):
            raise ScheduleError("goes on from other runs. Repeat the command that began it.")
    elif output is None:
        raise ScheduleError("--seeds needs an --output for the runs.")
    else:
        job, parent, earlier = _plan(job, config, output)[0], Path(output), seed_runs(output)
        if earlier and count is None and not job.resume:
            raise ScheduleError("holds seeds. Pass --resume, or name another folder.", file=output)
        assert job.config is not None
        first = seed_of(job.config)
    assert job.config is not None
    for seed in range(first, first + (count or len(earlier))):
        plans.setdefault(f"seed-{seed}", replace(job, config=with_seed(job.config, seed)))
    names = sorted(plans, key=lambda name: int(name.removeprefix("seed-")))
    return {parent / name: plans[name] for name in names}


def _run_apart(plans: dict[Path, _Job], jobs: int) -> Outcome:
    """Runs of two configs must never come to stand side by side."""
    folder, job = next(iter(plans.items()))
    parent, earlier = folder.parent, seed_runs(folder.parent)
    if any((parent / name).exists() for name in (STATE, HISTORY, BEST, "meta.json")):
        raise ScheduleError("holds a single run. Name another folder for the seeds.", file=parent)
    if earlier and not job.resume and not job.force:
        advice = "Pass --resume to continue them, or --force to start again."
        raise ScheduleError(f"holds seeds. {advice}", file=parent)
    if job.force and (others := [run.name for run in earlier if run not in plans]):
        advice = "Delete those, or name another folder."
        raise ScheduleError(f"also holds {', '.join(others)}. {advice}", file=parent)
    for each in plans:  # one seed must not replace what another reads
        OutputFolder(each).refuse_to_hold([*job.inputs, *filter(None, [job.options.source])])
    calls = {each: partial(_run_in_child, plans[each], each) for each in plans}
    return run_all(calls, check.whole("jobs", jobs, least=1))


def _run_in_child(job: _Job, output: Path) -> Outcome:
    return _run(replace(job, clock=Clock(time.process_time())), output)


def finish(
    run: PathLike,
    output: PathLike,
    *,
    steps: int | str = "10%",
    step: int | None = None,
    resume: bool = False,
    force: bool = False,
    overrides: Section | None = None,
    gpu_id: int = -1,
    code: PathLike | None = None,
    jobs: int = 1,
) -> Outcome:
    """Train on from a run in a new folder, while every rate falls from its last value to zero.

    Args:
        run: A folder of `schedgen train`, or a `model-last` or `model-best`. It is not changed.
        output: The folder for the cooled run.
        steps: The cooldown's length: a number, a percentage of the updates made, or epochs.
        step: A checkpoint's step in the training table, if it does not know its own.
        resume: Continue a cooldown that was stopped, or start if there is none.
        force: Replace a saved run in `output`.
        overrides: Config values by dotted name, such as the corpus's paths.
        gpu_id: The GPU to use, or -1 for the CPU.
        code: A Python file that registers your functions.
        jobs: For a folder of seeds, how many to train at once.
    """
    need("spacy", "spacy")
    options = Options(os.getcwd(), None if code is None else os.path.abspath(code))
    job = _Job(options, overrides or {}, resume, force, gpu_id, Clock(), step=step)
    if runs := seed_runs(run):
        return _run_apart({Path(output, r.name): _branch(job, r, str(steps)) for r in runs}, jobs)
    return _run(_branch(job, run, str(steps)), output)


@dataclass(frozen=True)
class _Job:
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


def _branch(job: _Job, checkpoint: PathLike, steps: str | None) -> _Job:
    if job.options.source or job.options.auto:
        raise ScheduleError("a run that is continued keeps its own --from and --auto.")
    source = warm_start.find_checkpoint(Path(checkpoint))
    if job.step is not None and (source / STATE).exists():
        raise ScheduleError("knows its own step. Leave out --step.", file=checkpoint)
    origin = [str(source.resolve()), steps]
    return replace(job, options=replace(job.options, origin=origin), inputs=(source,))


def _with_config_of_source(job: _Job, model: Path) -> _Job:
    if not model.with_name(STATE).exists():
        return replace(job, config=read_spacy_config(model / "config.cfg", job.overrides))
    saved = snapshot.read(model.with_name(STATE), "Name a config too.", weights=False)
    config, old = stored_config(saved, job.overrides), saved.options
    _require_code(old, job.options)
    options = replace(job.options, directory=old.directory or job.options.directory)
    if not options.budget and not SpacyRun(load_filled(config)).has_limit:
        options = replace(options, budget=old.budget)  # it is what ended that run
    return replace(job, config=config, options=options)


def _run(job: _Job, output: PathLike | None) -> Outcome:
    import_code(job.options.code)
    with contextlib.ExitStack() as stack:
        folder = OutputFolder(output or stack.enter_context(tempfile.TemporaryDirectory()))
        folder.refuse_to_hold([*job.inputs, *filter(None, [job.options.source])])
        stack.enter_context(folder.locked())
        command = job.config and config_text(job.config), job.options
        if job.resume and folder.can_continue(command):
            try:
                with _continued(job, folder) as runner:
                    return runner.run()
            except OtherRunError:
                if not job.force:
                    raise
        folder.claim(command, job.force, job.resume)
        with _begun(job, folder) as runner:
            return runner.run()


@contextlib.contextmanager
def _begun(job: _Job, folder: OutputFolder) -> Iterator[Runner]:
    """A new run: from nothing, from trained weights, or from another run's checkpoint."""
    options, config = job.options, job.config
    if options.origin is not None:
        source = Path(options.origin[0])
        if (source / STATE).exists():
            saved = snapshot.read(source / STATE, warm_start.ONLY_THE_MODEL.format(source))
            _require_code(saved.options, options)
            config = stored_config(saved, job.overrides)
            options = warm_start.inherited(saved, options)
            with working_in(options.directory):
                with setting_up(job.gpu_id):
                    start = _restore(config, options, saved, job.gpu_id, warm_start.OTHER_DATA)
                    start = warm_start.from_run(start, saved)
                yield _runner(start, folder, job)
            return
        config = read_spacy_config(source / "config.cfg", job.overrides)
        with setting_up(job.gpu_id):
            start = warm_start.from_model(config, options, job.step, job.gpu_id)
        yield _runner(start, folder, job)
        return
    assert config is not None
    with working_in(options.directory):
        folder.refuse_to_hold(_paths_in(load_filled(config)))
        with setting_up(job.gpu_id):
            start = _new(config, options, job.gpu_id)
        yield _runner(start, folder, job)


def _new(config: Config, options: Options, gpu_id: int) -> Start:
    if options.source:
        warm_start.compare_components(config, Path(options.source))
    if options.auto:
        from ....tuning.auto import recipe  # its range tests are built on our loop

        options = replace(options, added=recipe(config, gpu_id, is_trained=bool(options.source)))
    if options.source:
        return warm_start.begin(config, replace(options, is_warm=True), gpu_id)
    loop = _loop(initialize(config, gpu_id), config, options)
    loop.batches.open()
    return Start(loop, config_text(config), options, snapshot.identify(loop))


@contextlib.contextmanager
def _continued(job: _Job, folder: OutputFolder) -> Iterator[Runner]:
    saved = snapshot.read(folder.state)
    config = job.config or stored_config(saved, job.overrides)
    options = _continued_options(job, saved, config)
    changed = differences(stored_config(saved), config)
    changed = {name: pair for name, pair in changed.items() if not name.startswith("paths.")}
    grown = [name for name in _LIMITS if name in changed and _has_grown(name, *changed[name])]
    listed = "; ".join(
        f"{name} is {brief(new)}, not {brief(old)}" for name, (old, new) in changed.items()
    )
    other_run = OtherRunError(
        f"holds a run that has finished with other settings: {listed}. To train with these, name "
        "another folder, or add --force.",
        file=folder.name,
    )
    if job.force and changed.keys() - set(grown):
        raise other_run
    is_longer = bool(set(grown) - {"training.patience"})
    if grown:  # it then ends at its limits, and no longer at the stall or cooldown that it had
        options = replace(
            options, stops_at_stall=False, is_cooldown=options.is_cooldown and not is_longer
        )
    before = folder.path / BEFORE / STATE
    rewinds = grown and before.exists() and any(c.get("by") == "patience" for c in saved.changes)
    with working_in(options.directory):
        with setting_up(job.gpu_id):
            source = replace(snapshot.read(before), control=saved.control) if rewinds else saved
            start = _restore(config, options, source, job.gpu_id, snapshot.OTHER_RUN)
        best = before.with_name("model-best") if rewinds else None
        start = replace(start, is_extended=is_longer, best=best, is_here=True)
        runner = _runner(start, folder, job)
        if changed and runner.has_ended and not rewinds:
            raise other_run
        yield runner


def _has_grown(name: str, old: object, new: object) -> bool:
    """0 stands for no limit."""
    was, now = (DEFAULTS[name.partition(".")[2]] if v is None else v for v in (old, new))
    if not isinstance(was, int) or not isinstance(now, int):
        return True  # a reference, which the run's length will judge
    return was > 0 and (now == 0 or now > was)


def _continued_options(job: _Job, saved: Snapshot, config: Config) -> Options:
    """The saved run's options, with a new budget if one is given."""
    old, new = saved.options, job.options
    for what, wanted, had in (
        ("another --auto, or none", new.auto, old.auto),
        ("another --from, or none", new.source, old.source),
        ("another checkpoint or --steps, or none", new.origin, old.origin),
    ):
        if wanted and wanted != had:
            raise OtherRunError(f"was saved with {what}. {snapshot.OTHER_RUN}", file=saved.path)
    if job.force and job.config and (old.auto, old.source) != (new.auto, new.source):
        raise OtherRunError("was saved with other options.", file=saved.path)
    _require_code(old, new)
    changed = [f"{name}." for name in differences(stored_config(saved), config)]
    added = {k: v for k, v in old.added.items() if not any(n.startswith(f"{k}.") for n in changed)}
    directory = new.directory if job.config else old.directory or new.directory
    budget, code = new.budget or old.budget, new.code or old.code
    return replace(old, directory=directory, code=code, budget=budget, added=added)


def _require_code(old: Options, new: Options) -> None:
    """A file that only a run's folder names is never run."""
    if old.code and not new.code:
        raise ScheduleError(
            f"the run began with {command_line(['--code', old.code])}: pass that again."
        )


def _restore(config: Config, options: Options, saved: Snapshot, gpu_id: int, advice: str) -> Start:
    """A loop where a saved run stood."""
    if options.is_warm:
        nlp = warm_start.load_trained(config, saved.pipeline, gpu_id)
    else:
        nlp = initialize(config, gpu_id)
    loop = _loop(nlp, config, options)
    identity = snapshot.restore(loop, saved, advice)
    return Start(loop, config_text(config), options, identity, saved)


def _loop(nlp: Language, config: Config, options: Options) -> Loop:
    """Without `--auto`, sourced components are averaged as spaCy averages them."""
    sourced = [name for name, block in config.get("components", {}).items() if "source" in block]
    trained = nlp.pipe_names if options.is_warm else sourced if options.auto else []
    return Loop(nlp, options.added, options.is_open_ended, trained)


def _runner(start: Start, folder: OutputFolder, job: _Job) -> Runner:
    from ....analysis import check_training  # which builds on this package's configs

    runner = Runner(start, folder, job.clock)
    if start.options.origin and not start.is_here:
        warm_start.begin_branch(runner, start.options.origin[1])
    if not runner.has_ended:
        check_training(start.loop.config, start.loop.length, snapshot.has_dev_set(start.identity))
    return runner


def _paths_in(config: Section) -> Iterator[str]:
    """What a config reads: its paths, and the pipelines that it sources from."""
    sources = [entry(block, "source") for block in config.get("components", {}).values()]
    for value in [*config.get("paths", {}).values(), *sources]:
        if isinstance(value, str) and os.path.exists(value):
            yield value
