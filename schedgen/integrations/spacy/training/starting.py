"""`train` and `finish`: one run in this process, or a process for each seed."""

from __future__ import annotations

import contextlib
import os
import tempfile
import time
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

from ...._config.files import PathLike
from ...._config.sections import Section
from ...._config.user_code import import_code
from ...._core import advisers
from ...._core import arguments as check
from ...._run.clock import Clock
from ...._run.history_files import HISTORY
from ...._run.seed_folders import STATE, seed_runs
from ....errors import ScheduleError, need
from .digests import has_dev_set
from .finding import find_pipeline
from .identity import identity_of, read_identity
from .opening import file_digests, opened
from .options import Options, working_in
from .outcome import Outcome
from .planning import Job, branch, plan, plan_seeds
from .processes import run_all
from .runner import Runner
from .saving import BEST, OutputFolder
from .seeds import require_alike, require_current_curve, require_same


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
        force: Replace a saved run. With `resume`, only one that differs in anything.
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
        source=None if from_ is None else str(find_pipeline(from_)),
    )
    job = Job(options, overrides or {}, resume, force, gpu_id, clock, step=step)
    parent = config if config is not None and os.path.isdir(config) else output
    if seeds is not None or (parent is not None and seed_runs(parent)):
        count = None if seeds is None else check.whole("train: seeds", seeds, least=1)
        return _run_apart(plan_seeds(job, config, output, count), jobs)
    if jobs != 1:
        raise ScheduleError("--jobs is how many seeds to train at once. Pass --seeds too.")
    return _run(*plan(job, config, output))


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
    job = Job(options, overrides or {}, resume, force, gpu_id, Clock(), step=step)
    if runs := seed_runs(run):
        return _run_apart({Path(output, r.name): branch(job, r, str(steps)) for r in runs}, jobs)
    return _run(branch(job, run, str(steps)), output)


def _run(job: Job, output: PathLike | None) -> Outcome:
    adviser = advisers.registered()
    import_code(job.options.code)
    with contextlib.ExitStack() as stack:
        folder = OutputFolder(output or stack.enter_context(tempfile.TemporaryDirectory()))
        folder.refuse_to_hold(job.read)
        stack.enter_context(folder.locked())
        start = stack.enter_context(opened(job, folder, adviser.recipe))
        runner = Runner(start, folder, job.clock)
        if not runner.has_ended:
            adviser.check(start.loop.config, start.loop.length, has_dev_set(start.digests))
        return runner.run()


def _run_in_child(job: Job, output: Path) -> Outcome:
    return _run(replace(job, clock=Clock(time.process_time())), output)


def _run_apart(plans: dict[Path, Job], jobs: int) -> Outcome:
    jobs = check.whole("jobs", jobs, least=1)
    _require_room(plans)
    # Seeds wait for their turn, so a stop must not leave old ones to be taken for new ones.
    replaced = {
        OutputFolder(folder): job.command
        for folder, job in plans.items()
        if job.force and not job.resume and OutputFolder(folder).first_to_lose()
    }
    for folder, command in replaced.items():
        folder.promise(command)
    try:
        outcome = run_all({f: partial(_run_in_child, job, f) for f, job in plans.items()}, jobs)
    except ScheduleError:
        if all(folder.is_promised(command) for folder, command in replaced.items()):
            for folder, command in replaced.items():  # it was refused, and has changed nothing
                folder.withdraw(command)
        raise
    if outcome.signal is None:
        require_alike(seed_runs(outcome.output))
    return outcome


def _require_room(plans: dict[Path, Job]) -> None:
    """Runs of two configs must never come to stand side by side."""
    folder, job = next(iter(plans.items()))
    parent = folder.parent
    earlier = seed_runs(parent)
    if any((parent / name).exists() for name in (STATE, HISTORY, BEST, "meta.json")):
        raise ScheduleError("holds a single run. Name another folder for the seeds.", file=parent)
    if earlier and not job.resume and not job.force:
        advice = "Pass --resume to continue them, or --force to start again."
        raise ScheduleError(f"holds seeds. {advice}", file=parent)
    if job.force and (others := [run.name for run in earlier if run not in plans]):
        advice = "Delete those, or name another folder."
        raise ScheduleError(f"also holds {', '.join(others)}. {advice}", file=parent)
    for each in plans:  # one seed must not replace what another reads
        OutputFolder(each).refuse_to_hold(job.read)
    if not job.force:
        _require_like_the_begun(plans, earlier)


def _require_like_the_begun(plans: dict[Path, Job], earlier: list[Path]) -> None:
    """Before a seed is added, as far as its options and its files tell."""
    begun = [
        run
        for run in earlier
        if (run / STATE).exists()
        and not (run in plans and OutputFolder(run).is_promised(plans[run].command))
    ]
    added = [run for run in plans if not (run / STATE).exists()]
    if not begun or not added:
        return
    require_current_curve(begun[0])
    job = plans[added[0]]
    if job.config is None:
        return
    old = read_identity(begun[0])
    assert old is not None
    source = Path(job.options.source) if job.options.source else None
    with working_in(job.options.directory):
        digests = file_digests(job.config, job.options, source, None)
    new = identity_of(job.config, job.options, digests)
    if begun[0] in plans:  # it is about to get the same config, and any new budget
        budget = {"--budget": new.options["--budget"] or old.options["--budget"]}
        old = replace(old, values=new.values, options={**old.options, **budget})
    require_same(begun[0], old, added[0], new)
