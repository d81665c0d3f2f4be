"""`cooldown`: continue a run in a new folder while every rate falls in a line to zero."""

from __future__ import annotations

import contextlib
import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...._config.files import PathLike, import_code, read_json
from ...._config.reading import RATE_SECTION, config_text
from ...._core import arguments as check
from ...._core.lengths import RunLength, needs_of, steps_of
from ...._core.steering import steer
from ...._run.control import Clock
from ....errors import ScheduleError
from .. import loggers as checkpoints
from ..config import component_blocks, find_logger, scheduled
from . import snapshot as run_state
from . import starting
from .loop import Loop
from .runner import Runner
from .saving import BEFORE, BEST, LAST, STATE, RunFolder
from .setup import needing_code, read_spacy_config, setting_up, stored_config, working_in
from .snapshot import Options, Saved
from .starting import Outcome, outcome_of

_ONLY_THE_MODEL = "To cool down a model alone, name a copy of {} outside the run, with --step."
_OTHER_DATA = "Leave out that override, or start a new run on it with schedgen train --from."


def cooldown(
    run: PathLike,
    output: PathLike,
    *,
    steps: int | str = "10%",
    step: int | None = None,
    resume: bool = False,
    force: bool = False,
    overrides: Mapping[str, Any] | None = None,
    gpu_id: int = -1,
    code: PathLike | None = None,
) -> Outcome:
    """Train on from a run, finished or not, while every rate falls from its last value to zero.

    Args:
        run: A folder of `schedgen train`, or a `model-last` or `model-best`. It is not changed.
        output: The folder for the cooled run.
        steps: The cooldown's length: a number, a percentage of the updates made, or epochs.
        step: A model's step in the training table, if it was made without schedgen's logger.
        resume: Continue a cooldown that was stopped, or start if there is none.
        force: Replace a saved run in `output`.
        overrides: Config values by dotted name, such as the corpus's paths.
        gpu_id: The GPU to use, or -1 for the CPU.
        code: A Python file that registers your functions.
    """
    source, folder = _find_source(Path(run)), RunFolder(output)
    here, there = source.resolve(), folder.path.resolve()
    if there.is_relative_to(here) or (there == here.parent and source.name in (BEST, LAST)):
        raise ScheduleError("is part of the run to cool down. Name a new folder.", file=output)
    if step is not None and (source / STATE).exists():
        raise ScheduleError("knows its own step. Leave out --step.", file=source)
    clock, cools = Clock(), [str(here), str(steps)]
    import_code(code)
    with folder.locked(), contextlib.ExitStack() as stack:
        own = run_state.read(folder.state) if folder.continues(resume, force, cools) else None
        if own is not None and not own.cooldown:
            raise ScheduleError("holds a run that is no cooldown. Name a new folder.", file=output)
        if own is not None and (began := own.options.cools or cools) != cools:
            raise ScheduleError(
                f"holds a cooldown of {began[0]} with --steps {began[1]}. Give those to continue "
                "it, or name a new folder.",
                file=output,
            )
        saved = None
        if (source / STATE).exists():
            saved = own or run_state.read(source / STATE, _ONLY_THE_MODEL.format(source / BEST))
            config = stored_config(saved, overrides)
            stack.enter_context(working_in(saved.options.directory))
        options = saved.options if saved else Options(os.getcwd())
        options = replace(options, budget=None, auto=False, to_beat=None, cools=cools)
        with needing_code(saved, code), setting_up(None, gpu_id):
            if saved:
                loop, identity = _from_run(config, saved, own is None, steps, gpu_id)
            else:
                loop, config, identity = _from_model(
                    source, own, steps, step, overrides or {}, gpu_id
                )
        outcome = outcome_of(
            Runner(loop, folder, config_text(config), identity, options, clock, own)
        )
    if outcome.signal is None:
        best = source / BEST if (source / STATE).exists() else source.with_name(BEST)
        _compare(outcome, best, loop.training["score_weights"])
    return outcome


def _compare(outcome: Outcome, best: Path, weights: Mapping[str, float | None]) -> None:
    """A cooldown does not undo overfitting, so the run's own best model may still be better."""
    if not (best / "meta.json").is_file():
        return
    scores = read_json(best / "meta.json").get("performance", {})
    before = sum((scores.get(key) or 0) * weight for key, weight in weights.items() if weight)
    if (after := max(score for _, score in outcome.scores)) < before - 1e-9:
        warnings.warn(
            f"the cooldown scored {after:.4f}, less than the {before:.4f} of {best}. Keep that "
            "model: the run may have overfitted after it.",
            stacklevel=3,
        )


def _find_source(path: Path) -> Path:
    """The folder with a state or, failing that, the model."""
    path = path.absolute()
    if path.name == LAST and path.with_name(STATE).exists():
        return path.parent
    for folder in (path, path / LAST):
        if (folder / STATE).is_file() or (folder / "meta.json").is_file():
            return folder
    raise ScheduleError("is not a run. Name an output folder, or a model in one.", file=path)


def _from_run(
    config: Any, saved: Saved, is_new: bool, steps: int | str, gpu_id: int
) -> tuple[Loop, dict[str, Any]]:
    loop = starting.new_loop(config, saved.options, gpu_id, saved)
    loop.is_cooldown = True
    identity = starting.go_on(loop, saved, _OTHER_DATA)
    if is_new:
        _cool(loop, steps, saved.progress["step"] + 1, saved.used, saved.path.parent)
        loop.progress.results, loop.progress.losses = [], {}  # its `model-best` is its own
    return loop, identity


def _from_model(
    source: Path,
    own: Saved | None,
    steps: int | str,
    step: int | None,
    overrides: Mapping[str, Any],
    gpu_id: int,
) -> tuple[Loop, Any, dict[str, Any]]:
    import spacy
    from thinc.api import set_gpu_allocator

    config = read_spacy_config(source / "config.cfg", overrides)
    if gpu_id >= 0 and (allocator := config.interpolate()["training"]["gpu_allocator"]):
        set_gpu_allocator(allocator)
    nlp = spacy.load(source)
    if own is not None:
        config = stored_config(own, overrides)
    nlp.config = nlp.config.merge({key: config[key] for key in ("paths", "system", "corpora")})
    nlp.config["training"] = config["training"]
    saved = checkpoints.load_position(source)
    if own is None:
        last, first = _last_step(source, nlp.config, saved, steps, step)
        states = dict(saved.schedules) if saved else {}
        if (seed := nlp.config.interpolate()["training"]["seed"]) is not None:
            nlp.config["training"]["seed"] = (seed + last + 1) % 2**32  # so, other batches
        config = nlp.config.copy()
        config["components"] = {n: {"source": str(source.resolve())} for n in nlp.component_names}
        config["initialize"] |= {"init_tok2vec": None, "after_init": None, "components": {}}
    loop = Loop(nlp, saved.epochs if saved else {})
    loop.is_cooldown = True
    if own is not None:
        return loop, config, starting.go_on(loop, own, _OTHER_DATA)
    loop.progress.step = last - first
    run_state.place_schedules(loop, states)
    _cool(loop, steps, last + 1, {}, source.parent)
    lost = "the optimizer's moments or the order of the data"
    lost += "" if saved else ", or the progress of a batch size or a plateau"
    warnings.warn(
        f"{source} does not hold {lost}, so those start afresh. A run of schedgen train "
        "keeps them with its model-last.",
        stacklevel=3,
    )
    return loop, config, starting.begin(loop, Options())[0]


def _last_step(
    source: Path,
    config: Any,
    saved: checkpoints.Position | None,
    steps: int | str,
    step: int | None,
) -> tuple[int, int]:
    """The model's step in the training table, and the step at which its own run began."""
    first = (find_logger(config) or ("", {}))[1].get("first_step", 0)
    if saved is None and step is None and source.with_name(STATE).exists():  # our `model-best`
        step = first + max(run_state.read(source.with_name(STATE)).progress["results"])[1]
    if saved is None and step is None:
        moves = any(name.endswith(("learn_rate", "scale")) for name, _ in scheduled(config))
        if not (moves or str(steps).endswith("%") or any(component_blocks(config))):
            return first, first
    return checkpoints.last_step(source, config, saved, step), first


def _cool(loop: Loop, steps: int | str, updates: int, used: Mapping[str, float], run: Path) -> None:
    """Finish from the last update's rates, which were `used`: a later reduction never was."""
    live, last = loop.live, loop.progress.step
    epoch = loop.length.epochs(1) if needs_of({"steps": steps}).epochs else None
    count = steps_of("cooldown: steps", steps, RunLength(updates, epoch))
    count = check.whole("cooldown: steps", count, least=1)
    rates = {**live.columns(back=1), **used}
    if not any(rate > 0 for column, rate in rates.items() if column.endswith("learn_rate")):
        earlier = f" To cool it down again, name {run / BEFORE}." * (run / BEFORE).exists()
        raise ScheduleError(
            f"the rate had reached zero by step {last:,}, so there is nothing to cool down."
            + earlier
        )
    for section in (*live.rates, *live.scales):
        schedule, component = live.schedules[section], section.split(".")[-2]
        start = rates["learn_rate" if section == RATE_SECTION else f"{component}_learn_rate"]
        start /= (rates["learn_rate"] or math.inf) if section in live.scales else 1
        position, end = schedule.step, start * (section in live.scales)
        fall = {"steps": count, "start": float(start), "end": float(end), "shape": "linear"}
        steer(schedule.seek(last), "finish", "cooldown", **fall)
        schedule.seek(position)
    live.put(live.steer(live.rates, lambda schedule: None))  # the optimizer's is drawn anew
