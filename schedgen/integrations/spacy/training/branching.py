"""Going on from a run or a checkpoint in a new folder, which leaves the source as it is."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...._config.reading import RATE_SECTION, config_text
from ...._core import arguments as check
from ...._core.lengths import RunLength, needs_of, steps_of
from ...._core.state import State
from ...._core.steering import steer, undo
from ...._run import read_history
from ....errors import ScheduleError
from .. import random_state
from ..config import SIZE_SECTION, component_blocks, logger_options, scheduled
from ..loggers import last_step, load_position
from . import snapshot, warm_start
from .loop import Loop
from .runner import Runner, Start
from .saving import BEFORE, BEST, LAST, STATE
from .snapshot import Options, Snapshot

if TYPE_CHECKING:
    from confection import Config

ONLY_THE_MODEL = "To go on from a model alone, name a copy of {}/model-best, with --step."
OTHER_DATA = "Leave out that override, or start a new run on it with schedgen train --from."


def find_checkpoint(path: Path) -> Path:
    """The folder with a state or, failing that, the model."""
    path = path.absolute()
    if path.name == LAST and path.with_name(STATE).exists():
        return path.parent
    for folder in (path, path / LAST):
        if (folder / STATE).is_file() or (folder / "meta.json").is_file():
            return folder
    if (path / ".schedgen").is_dir():
        raise ScheduleError(
            "has no spaCy model. To branch a torch run, load its checkpoint in your own script, "
            "and call the scheduler's finish().",
            file=path,
        )
    raise ScheduleError("is not a run. Name an output folder, or a model in one.", file=path)


def inherited(saved: Snapshot, asked: Options) -> Options:
    """A saved run's options for a branch of it, which has only the budget that it is given."""
    assert asked.origin is not None
    options = saved.options.without_clock(saved.control["estimate"], saved.config)
    is_cooldown = asked.origin[1] is not None or options.is_cooldown
    return replace(
        options, code=asked.code, budget=asked.budget, origin=asked.origin, is_cooldown=is_cooldown
    )


def from_run(start: Start, saved: Snapshot) -> Start:
    """It keeps the source's `model-best` until that is beaten, and has a clock of its own."""
    control: State = saved.control | {"used": 0.0, "origin": None, "within": None, "taken": []}
    best = saved.path.with_name(BEST)
    return replace(start, saved=replace(saved, control=control), best=best)


def from_model(config: Config, options: Options, step: int | None, gpu_id: int) -> Start:
    """A model holds no optimizer, but its schedules and its place in the data can be found."""
    assert options.origin is not None
    model, cools = Path(options.origin[0]), options.origin[1]
    run = snapshot.read(model.with_name(STATE), weights=False) if _is_ours(model) else None
    if run is not None:
        own = inherited(run, options)
        options = replace(options, added=own.added, directory=own.directory)
    options = replace(options, is_warm=True, is_cooldown=cools is not None)
    nlp, position = warm_start.load_trained(config, model, gpu_id), load_position(model)
    loop = Loop(nlp, options.added, options.is_open_ended, nlp.pipe_names)
    loop.length.counted |= position.epochs if position else {}
    first = logger_options(loop.config).get("first_step", 0)
    if run is not None and step is None:
        step = first + max(run.progress.results)[1]
    elif position is None and step is None and cools and not _needs_step(loop, cools):
        step = first
    last = last_step(model, loop.config, position, step) - first
    loop.progress.step = check.whole("step", last)
    states = dict(position.schedules) if position else {}
    _place(loop, states, run)
    print(f"{model} holds no optimizer, so Adam's moments start afresh.", flush=True)
    best = model.with_name(BEST) if model.name == LAST and model.with_name(BEST).is_dir() else model
    with random_state.preserved():
        score = warm_start.score_of(best, loop)
    known = load_position(best)
    loop.progress.results = [(score, min(known.step - first, last) if known else last)]
    return Start(loop, config_text(config), options, snapshot.identify(loop), best=best)


def _is_ours(model: Path) -> bool:
    return model.name == BEST and model.with_name(STATE).exists()


def _needs_step(loop: Loop, steps: str) -> bool:
    """A cooldown of a constant rate, over a number of steps, is the same at any step."""
    moves = any(name.endswith(("learn_rate", "scale")) for name, _ in scheduled(loop.config))
    return moves or steps.endswith("%") or any(component_blocks(loop.config))


def _place(loop: Loop, states: State, run: Snapshot | None) -> None:
    """Put the schedules and the data where they stood after the loop's step."""
    live, last = loop.live, loop.progress.step
    if run is not None:  # its changes and its scores up to that step give its state there
        for section, schedule in live.schedules.items():
            if section in run.schedules:
                own = {"changes": run.schedules[section].get("changes", [])}
                states[section] = schedule.state_dict() | own
    steps = {section: 0 if section == SIZE_SECTION else last + 1 for section in live.schedules}
    fresh = live.state_dict()["schedules"]
    snapshot.place_schedules(loop, {s: states.get(s, fresh[s]) | {"step": steps[s]} for s in steps})
    if run is not None:
        for schedule in live.schedules.values():
            undo(schedule, lambda change: change["step"] > last)
        for row in read_history(run.path.parent):
            if row["step"] < last and row["score"] is not None:
                live.seek(row["step"] + 1)
                live.observe({"score": row["score"], **row["scores"]}.get(loop.metric, math.nan))
        for section, schedule in live.schedules.items():
            schedule.seek(steps[section] + (section in live.ahead))
        live.put()
    loop.batches.open()
    loop.batches.skip(last + 1)


def begin(runner: Runner, steps: str | None) -> None:
    """Begin the cooldown of `finish`, or see that there is something to continue."""
    loop, saved = runner.loop, runner.start.saved
    source = Path((runner.start.options.origin or [""])[0] or "")
    if steps is None and runner.has_ended:
        raise ScheduleError(
            f"has reached the end of its run, at step {loop.progress.step:,}. Raise a limit such "
            "as --training.max_steps, or cool it down with schedgen finish.",
            file=source,
        )
    if steps is None:
        return
    live, last = loop.live, loop.progress.step
    length = check.from_text(steps)
    epoch = loop.length.epochs(1) if needs_of({"steps": length}).epochs else None
    count = check.whole("finish: steps", steps_of("steps", length, RunLength(last + 1, epoch)), 1)
    rates = live.columns(back=1) | (saved.used if saved else {})  # a later reduction was never used
    if not any(rate > 0 for column, rate in rates.items() if column.endswith("learn_rate")):
        before = (source if saved else source.parent) / BEFORE
        advice = f" To cool it down again, name {before}." if before.exists() else ""
        raise ScheduleError(
            f"the rate had reached zero by step {last:,}, so there is nothing to cool down.{advice}"
        )
    for section in (*live.rates, *live.scales):
        component = section.split(".")[-2]
        start, end = (
            rates["learn_rate" if section == RATE_SECTION else f"{component}_learn_rate"],
            0.0,
        )
        if section in live.scales:  # it holds, so that the rate falls with the optimizer's
            start = end = start / (rates["learn_rate"] or math.inf)
        fall = {"steps": count, "start": float(start), "end": float(end), "shape": "linear"}
        steer(live.schedules[section], last, "finish", "cooldown", **fall)
    live.put()
    runner.was_cooling = True  # the source is what it was before the cooldown
