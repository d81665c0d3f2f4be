"""Going on from another run's checkpoint, or from a model alone, in a new folder."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...._config.sections import RATE_SECTION, Section
from ...._core import arguments as check
from ...._core.lengths import needs_of, steps_of
from ...._core.run_lengths import RunLength
from ...._core.state import State
from ...._core.steering import steer, undo
from ...._run.history_files import read_history
from ...._run.seed_folders import STATE
from ....errors import ScheduleError
from .. import random_state
from ..config import SIZE_SECTION, component_blocks, logger_options, scheduled
from ..position import last_step, load_position
from . import snapshot
from .loading import load_trained, make_loop
from .loop import Loop
from .options import Ending, Options, Origin, Pipeline, require_code
from .preparing import plain_overrides, read_spacy_config
from .restoring import place_schedules
from .same_labels import score_of
from .saving import BEFORE, BEST, LAST
from .snapshot import Snapshot

if TYPE_CHECKING:
    from confection import Config


def read_checkpoint(source: Path, *, weights: bool) -> Snapshot:
    advice = f"To go on from a model alone, name a copy of {source / BEST}, with --step."
    return snapshot.read(source / STATE, advice, weights=weights)


def inherited(source: Path, asked: Options, overrides: Section) -> tuple[Config, Options]:
    """The config and the options of a branch, which has only the budget that it is given."""
    assert asked.origin is not None
    if (source / STATE).exists():
        saved = read_checkpoint(source, weights=False)
        require_code(saved.options, asked)
        config = snapshot.stored_config(saved, overrides)
        options = saved.options.without_clock(saved.control["estimate"], saved.config)
        options = replace(options, code=asked.code, budget=asked.budget, origin=asked.origin)
    else:
        options = replace(asked, pipeline=Pipeline.LOADED)
        if run := _run_of(source):
            own = run.options.without_clock(run.control["estimate"], run.config)
            options = replace(options, added=own.added, directory=own.directory)
        given = options.overrides_from_here(plain_overrides(overrides))
        config = read_spacy_config(source / "config.cfg", given)
    if asked.origin.steps is not None:
        options = replace(options, ending=Ending.COOLDOWN)
    return config, options


def with_own_clock(saved: Snapshot) -> Snapshot:
    control: State = saved.control | {
        "used": 0.0,
        "pace": None,
        "origin": None,
        "within": None,
        "taken": [],
    }
    return replace(saved, control=control)


def best_beside(model: Path) -> Path:
    return model.with_name(BEST) if model.name == LAST and model.with_name(BEST).is_dir() else model


def from_model(
    model: Path, config: Config, options: Options, step: int | None, gpu_id: int
) -> Loop:
    """A model holds no optimizer, but its schedules and its place in the data can be found."""
    assert options.origin is not None
    cooldown = options.origin.steps
    run = _run_of(model)
    nlp = load_trained(config, model, gpu_id)
    position = load_position(model)
    loop = make_loop(nlp, options, nlp.pipe_names)
    if position is not None:
        loop.length.counted |= position.epochs
    first = logger_options(loop.config).get("first_step", 0)
    if run is not None and step is None:
        step = first + max(run.progress.results)[1]
    elif position is None and step is None and cooldown and not _needs_step(loop, cooldown):
        step = first
    last = last_step(model, loop.config, position, step) - first
    loop.progress.step = check.whole("step", last)
    _place(loop, position.schedules if position else {}, run)
    print(f"{options.origin.path} holds no optimizer, so Adam's moments start afresh.", flush=True)
    best = best_beside(model)
    with random_state.preserved():
        score = score_of(best, loop)
    known = load_position(best)
    loop.progress.results = [(score, min(known.step - first, last) if known else last)]
    return loop


def _run_of(model: Path) -> Snapshot | None:
    """The state of the run whose `model-best` this is."""
    if model.name == BEST and model.with_name(STATE).exists():
        return snapshot.read(model.with_name(STATE), weights=False)
    return None


def _needs_step(loop: Loop, steps: str) -> bool:
    """A cooldown of a constant rate, over a number of steps, is the same at any step."""
    moves = any(name.endswith(("learn_rate", "scale")) for name, _ in scheduled(loop.config))
    return moves or steps.endswith("%") or any(component_blocks(loop.config))


def _place(loop: Loop, states: State, run: Snapshot | None) -> None:
    """Put the schedules and the data where they stood after the loop's step."""
    live = loop.live
    made = loop.progress.step + 1
    steps = {section: 0 if section == SIZE_SECTION else made for section in live.schedules}
    placed = {}
    for section, fresh in live.state_dict()["schedules"].items():
        state = states.get(section, fresh)
        if run is not None and section in run.schedules:
            state = run.schedules[section] | {"plateaus": fresh["plateaus"]}
        placed[section] = state | {"step": steps[section]}
    place_schedules(loop, placed)
    if run is not None:
        _replay(loop, run)
        for section, schedule in live.schedules.items():
            schedule.seek(steps[section] + 1 if section in live.ahead else steps[section])
        live.put()
    loop.batches.open()
    loop.batches.skip(made)


def _replay(loop: Loop, run: Snapshot) -> None:
    """A run's changes and its scores up to the loop's step give its schedules' state there."""
    live = loop.live
    last = loop.progress.step
    for schedule in live.schedules.values():
        undo(schedule, lambda change: change["step"] > last)
    for row in read_history(run.path.parent):
        if row["step"] < last and row["score"] is not None:
            scores = {"score": row["score"], **row["scores"]}
            live.seek(row["step"] + 1)
            live.observe(scores.get(loop.metric, math.nan))


def begin_cooldown(loop: Loop, origin: Origin, saved: Snapshot | None) -> None:
    """Make every rate fall from its last value to zero, for `finish`."""
    assert origin.steps is not None
    source = Path(origin.path)
    live = loop.live
    last = loop.progress.step
    length = check.from_text(origin.steps)
    epoch = loop.length.epochs(1) if needs_of({"steps": length}).epochs else None
    count = check.whole("finish: steps", steps_of("steps", length, RunLength(last + 1, epoch)), 1)
    rates = live.columns(back=1)
    if saved:
        rates |= saved.used  # a later reduction was never used
    if not any(rate > 0 for column, rate in rates.items() if column.endswith("learn_rate")):
        before = (source if saved else source.parent) / BEFORE
        advice = f" To cool it down again, name {before}." if before.exists() else ""
        raise ScheduleError(
            f"the rate had reached zero by step {last:,}, so there is nothing to cool down.{advice}"
        )
    for section in (*live.rates, *live.scales):
        component = section.split(".")[-2]
        rate = rates["learn_rate" if section == RATE_SECTION else f"{component}_learn_rate"]
        if section in live.scales:  # it holds, so that the rate falls with the optimizer's
            scale = float(rate / rates["learn_rate"]) if rates["learn_rate"] else 0.0
            ends = {"start": scale, "end": scale}
        else:
            ends = {"start": float(rate), "end": 0.0}
        schedule = live.schedules[section]
        steer(schedule, last, "finish", "cooldown", steps=count, **ends, shape="linear")
    live.put()
