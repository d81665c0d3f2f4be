"""`train`: spaCy's training, in a form that can be stopped at any moment and continued exactly."""

from __future__ import annotations

import contextlib
import itertools
import os
import tempfile
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from ...._config.files import PathLike, import_code
from ...._config.reading import config_text, entry
from ...._core import arguments as check
from ...._run.control import NO_LIMIT, Clock
from ....errors import ScheduleError, brief, need
from .. import random_state as randomness
from ..config import load_filled
from ..length import SpacyRun
from . import snapshot as run_state
from . import warm_start as labels
from . import warm_start as sources
from .loop import Loop, Place
from .runner import Runner
from .saving import LAST, STATE, RunFolder
from .setup import (
    initialize,
    needing_code,
    read_spacy_config,
    setting_up,
    stored_config,
    working_in,
)
from .snapshot import Options, Saved, differences, identify

_OTHER_RUN = "Change that back, name another folder, or pass --force alone."


@dataclass(frozen=True)
class Outcome:
    """How a call of `train` or `cooldown` ended.

    Args:
        output: The run's folder.
        step: The last update made, counted from 0.
        updates: How many updates this call made.
        scores: Each evaluation's step and score.
        signal: The signal that stopped the run early, or `None` if it finished.
        changes: Each change that steered it, with its step.
        to_beat: The score of the pipeline that it began from, on this run's dev set.
    """

    output: Path
    step: int
    updates: int
    scores: list[tuple[int, float]]
    signal: int | None
    changes: list[dict[str, Any]] = field(default_factory=list)
    to_beat: float | None = None


def train(
    config: PathLike | None = None,
    output: PathLike | None = None,
    *,
    resume: bool = False,
    force: bool = False,
    overrides: Mapping[str, Any] | None = None,
    gpu_id: int = -1,
    code: PathLike | None = None,
    budget: float | str | timedelta | None = None,
    auto: bool = False,
    from_: PathLike | None = None,
) -> Outcome:
    """Train as `spacy train` does, and save all that is needed to continue.

    Args:
        config: The path of a spaCy config. With `resume` it may be a run's folder, and with
            `from_` it may be left out. The process then works in the folder that run began in.
        output: The folder for `model-best`, `model-last` and the state. By default, none is kept.
        resume: Continue from the state in `output`, or start if there is none.
        force: Replace a saved run.
        overrides: Config values by dotted name, as on spaCy's command line.
        gpu_id: The GPU to use, or -1 for the CPU.
        code: A Python file that registers your functions.
        budget: End within this time, such as "20m", counting the time before a resume.
        auto: Find the run's length as it goes: average the weights, and end when the score stalls.
        from_: A run or a trained pipeline whose weights the new run starts from.
    """
    clock = Clock()
    need("spacy", "spacy")
    import_code(code)
    options = Options(
        directory=os.getcwd(),
        code=None if code is None else os.path.abspath(code),
        budget=None if budget is None else check.duration("train: budget", budget),
        auto=check.flag("train: auto", auto),
        source=None if from_ is None else str(sources.find_pipeline(from_)),
    )
    given = stored = None
    if config is not None and os.path.isdir(config):
        output = _run_to_resume(config, output, resume)
    elif config is not None:
        given = read_spacy_config(config, overrides)
    elif options.source is None:
        raise ScheduleError("got no config. Name one, or a run to --resume, or pass --from.")
    elif (model := Path(options.source)).with_name(STATE).exists():
        stored = run_state.read(model.with_name(STATE), "Name a config too.", weights=False)
        given = stored_config(stored, overrides)
        options = replace(options, directory=stored.options.directory or options.directory)
    else:
        given = read_spacy_config(model / "config.cfg", overrides)

    with contextlib.ExitStack() as stack:
        folder = RunFolder(output or stack.enter_context(tempfile.TemporaryDirectory()))
        if options.source and Path(options.source).resolve().is_relative_to(folder.path.resolve()):
            raise ScheduleError("holds the model to start from. Name a new folder.", file=output)
        stack.enter_context(folder.locked())
        command = given and config_text(given), options.auto, options.source
        saved = run_state.read(folder.state) if folder.continues(resume, force, command) else None
        if saved is not None:
            if given is None:
                given, stored = stored_config(saved, overrides), saved
                options = replace(options, directory=saved.options.directory or options.directory)
            options = _continued(options, saved, given)
        stack.enter_context(working_in(options.directory))
        with needing_code(saved or stored, code), setting_up(None, gpu_id):
            options = _with_additions(given, options, gpu_id, is_new=saved is None)
            loop = new_loop(given, options, gpu_id, saved)
            if saved is None:
                identity, options = begin(loop, options)
            else:
                identity = go_on(loop, saved, _OTHER_RUN)
        if options.auto:
            loop.after_evaluation = partial(
                _auto().finish_if_stalled, is_trained=bool(options.source)
            )
            loop.last_step = (loop.length.updates() or 0) - 1
        if options.to_beat is not None:
            print(
                f"To beat: the old model scores {options.to_beat:.4f} on this dev set.", flush=True
            )
        if saved is not None and not loop.reached_limit:
            run_state.warn_of_jumps(loop, saved)
        outcome = outcome_of(
            Runner(loop, folder, config_text(given), identity, options, clock, saved)
        )
    if saved is not None and not outcome.updates:
        _warn_of_unused_changes(saved, given)
    return outcome


def outcome_of(runner: Runner) -> Outcome:
    """Run it."""
    signal, loop = runner.run(), runner.loop
    step, scores = loop.progress.step, [(at, float(score)) for score, at in loop.progress.results]
    more = loop.live.changes, runner.options.to_beat
    return Outcome(runner.folder.name, step, step - runner.first, scores, signal, *more)


def _auto() -> Any:
    """Its recipe uses the range tests of `tuning`, which are themselves built on our loop."""
    from ....tuning import auto

    return auto


def _run_to_resume(run: PathLike, output: PathLike | None, resume: bool) -> PathLike:
    if not Path(run, STATE).exists():
        raise ScheduleError("is a folder with no saved run in it. Name a config.", file=run)
    if not resume or (output is not None and Path(output).resolve() != Path(run).resolve()):
        raise ScheduleError(
            "is a run, not a config. To continue it, pass --resume and no --output. To start a "
            "new run from its weights, put --from before it.",
            file=run,
        )
    return run


def _continued(options: Options, saved: Saved, config: Any) -> Options:
    """The saved run's options, with a new budget if one is given."""
    old = saved.options
    for flag, new, before in (
        ("--auto", options.auto, old.auto),
        ("--from", options.source, old.source),
    ):
        if new and new != before:
            raise ScheduleError(
                f"was saved with another {flag}, or none. {_OTHER_RUN}", file=saved.path
            )
    changed = [f"{name}." for name in differences(stored_config(saved), config)]
    return replace(
        old,
        directory=options.directory,
        code=options.code or old.code,
        budget=options.budget or old.budget,
        added={
            k: v for k, v in old.added.items() if not any(n.startswith(f"{k}.") for n in changed)
        },
    )


def _with_additions(config: Any, options: Options, gpu_id: int, is_new: bool) -> Options:
    added = dict(options.added)
    if is_new and options.source:
        sources.compare_components(config, Path(options.source))
    if is_new and options.auto:
        added |= _auto().recipe(config, gpu_id, is_trained=bool(options.source))
    if is_new and options.source:
        added |= sources.warming_up(config, added)
    if (
        options.budget
        and not (run := SpacyRun(load_filled(config))).max_steps
        and run.max_epochs <= 0
    ):
        added["training.max_steps"] = NO_LIMIT
    return replace(options, added=added)


def _warn_of_unused_changes(saved: Saved, config: Any) -> None:
    changed = differences(stored_config(saved), config)
    if listed := [
        f"{name} is {brief(new)}, not {brief(old)}" for name, (old, new) in changed.items()
    ]:
        warnings.warn(
            f"the run had finished, so its models are the old ones, although {'; '.join(listed)}. "
            "To train with that, name another folder, or pass --force alone.",
            stacklevel=3,
        )


def new_loop(config: Any, options: Options, gpu_id: int, saved: Saved | None) -> Loop:
    """A loop for the config, with what `--auto`, `--budget` and `--from` have added to it."""
    added = dict(options.added)
    if options.source:
        model = Path(options.source)
        if saved and not model.is_dir():  # the state has the weights, so any copy will do
            model = saved.path.with_name(LAST)
        added |= sources.sourcing(config, model)
    loop = Loop(initialize(config, gpu_id, added))
    loop.averages_torch = "training.optimizer.use_averages" in added
    loop.starts_trained = bool(options.source)
    # The saved models get the user's own settings, so that updating them needs no schedgen.
    for key in {name.split(".")[1] for name in options.added} & {
        "optimizer",
        "batcher",
        "before_update",
    }:
        default = _spacys_default(key)
        own = entry(config, f"training.{key}", default)
        is_part = isinstance(own, dict) and default and not any(k.startswith("@") for k in own)
        loop.nlp.config["training"][key] = default | own if is_part else own
    return loop


def _spacys_default(key: str) -> Any:
    from spacy.language import DEFAULT_CONFIG

    return DEFAULT_CONFIG["training"][key]


def begin(loop: Loop, options: Options) -> tuple[dict[str, Any], Options]:
    """Open the corpus of a new run. Returns its identity, and options with the score to beat."""
    loop.batches.open()
    if source := options.source:
        with randomness.preserved():
            options = replace(options, to_beat=_old_score(loop, source))
        _add_labels(loop, source)
    return identify(loop), options


def go_on(loop: Loop, saved: Saved, advice: str) -> dict[str, Any]:
    """Put the loop where a saved run stood. Returns its identity."""
    loop.is_cooldown |= saved.cooldown
    loop.batches.open(Place(**saved.place))
    if saved.options.source:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the new data has no")  # that was said at the start
            _add_labels(loop, str(saved.path.with_name(LAST)))
    return run_state.restore(loop, saved, advice)


def _old_score(loop: Loop, source: str) -> float:
    import spacy
    from spacy.training.loop import create_evaluation_callback

    evaluate = create_evaluation_callback(
        spacy.load(source), loop.dev, loop.training["score_weights"]
    )
    return float(evaluate()[0])


def _add_labels(loop: Loop, source: str) -> None:
    """A streamed corpus is judged by its first examples, as spaCy does for a new component."""
    nlp, frozen = loop.nlp, loop.training["frozen_components"]
    with randomness.preserved():
        examples = loop.batches.examples or list(itertools.islice(loop.batches.corpus(nlp), 100))
    names = [
        name for name in nlp.pipe_names if name not in frozen and (Path(source) / name).exists()
    ]
    labels.add_labels(nlp, examples, names)
