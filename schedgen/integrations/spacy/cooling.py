"""`cooldown`: continue a run in a new folder while every rate falls in a line to zero."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..._config.files import PathLike, read_json
from ..._config.reading import load
from ..._config.sections import RATE_SECTION, entry, put
from ..._core import arguments as check
from ..._core import lengths
from ...combinators import chain
from ...configs import build
from ...errors import ScheduleError
from ...shapes import linear
from . import training
from ._config.layout import component_blocks, find_logger, scheduled
from ._hooks import checkpoints
from ._hooks.settings import read_settings
from ._length.limits import SpacyRun
from ._trainer import state as run_state
from ._trainer.folder import BEST, LAST, STATE, RunFolder
from ._trainer.loop import Loop
from ._trainer.setup import initialize, read_spacy_config, setting_up
from .resuming import fix_lengths
from .training import Outcome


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
        steps: The cooldown's length: a number, or a percentage of the updates made.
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
    with folder.locked():
        saved = run_state.read(folder.state) if folder.continues(resume, force) else None
        if saved is not None and not saved.cooldown:
            raise ScheduleError("holds a run that is no cooldown. Name a new folder.", file=output)
        with setting_up(code, gpu_id):
            begin = _from_run if (source / STATE).exists() else _from_model
            loop, config, identity = begin(source, saved, steps, step, overrides or {}, gpu_id)
        outcome = training.run(loop, folder, config, identity)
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


def _stored_config(saved: run_state.Saved, overrides: Mapping[str, Any]) -> Any:
    from confection import Config

    return load(Config().from_str(saved.config, interpolate=False), overrides, interpolate=False)


def _from_run(
    source: Path,
    own: run_state.Saved | None,
    steps: int | str,
    step: int | None,
    overrides: Mapping[str, Any],
    gpu_id: int,
) -> tuple[Loop, Any, dict[str, Any]]:
    saved = own or run_state.read(source / STATE)
    config = _stored_config(saved, overrides)
    nlp = initialize(config, gpu_id)
    if own is None:
        last = saved.progress["step"]
        counted = {epochs: updates for epochs, updates in saved.epochs}
        _cool(nlp, counted, saved.schedules, last, _length(steps, last + 1), saved.used)
        config["training"] = nlp.config["training"]
    loop = Loop(nlp)
    loop.evaluates_last = True
    identity = training.start(loop, saved)
    if own is None:
        loop.progress.results, loop.progress.losses = [], {}  # its `model-best` is its own
    return loop, config, identity


def _from_model(
    source: Path,
    own: run_state.Saved | None,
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
        config = _stored_config(own, overrides)
    nlp.config = nlp.config.merge({key: config[key] for key in ("paths", "system", "corpora")})
    nlp.config["training"] = config["training"]
    saved = checkpoints.load(source)
    if own is None:
        last, first = _last_step(source, nlp.config, saved, steps, step)
        states = dict(saved.schedules) if saved else {}
        _cool(nlp, saved.epochs if saved else {}, states, last - first, _length(steps, last + 1))
        if (seed := nlp.config.interpolate()["training"]["seed"]) is not None:
            nlp.config["training"]["seed"] = (seed + last + 1) % 2**32  # so, other batches
        config = nlp.config.copy()
        config["components"] = {n: {"source": str(source.resolve())} for n in nlp.component_names}
        config["initialize"] |= {"init_tok2vec": None, "after_init": None, "components": {}}
    loop = Loop(nlp)
    loop.evaluates_last = True
    if own is None:
        loop.progress.step = last - first
        run_state.place_schedules(loop, states)
        lost = "the optimizer's moments or the order of the data"
        lost += "" if saved else ", or the progress of a batch size or a plateau"
        warnings.warn(
            f"{source} does not hold {lost}, so those start afresh. A run of schedgen train "
            "keeps them with its model-last.",
            stacklevel=3,
        )
    return loop, config, training.start(loop, own)


def _last_step(
    source: Path, config: Any, saved: checkpoints.Saved | None, steps: int | str, step: int | None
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


def _length(steps: int | str, updates: int) -> int:
    count = lengths.steps_of("cooldown: steps", steps, lengths.RunLength(updates))
    return check.whole("cooldown: steps", count, least=1)


def _cool(
    nlp: Any,
    counted: Mapping[float, float],
    states: Mapping[str, Any],
    last: int,
    steps: int,
    used: Mapping[str, float] | None = None,
) -> None:
    """Rewrite the pipeline's `[training]`, so that the rates of step `last` fall to zero."""
    config = nlp.config.interpolate()
    run = SpacyRun(copy.deepcopy(config), nlp)
    fix_lengths(config, counted, lambda: nlp)
    settings = config["training"]

    def value(section: str, schedule: Any) -> float:
        if section in states:
            schedule.load_state_dict(states[section])
        return float(schedule.at(last))

    def falling(rate: float) -> dict[str, Any]:
        line = linear(rate, 0, steps)
        return (chain(rate, line, milestones=[last]) if last else line).to_config()

    base = value(RATE_SECTION, build(entry(config, RATE_SECTION), RATE_SECTION))
    rates = [base := (used or {}).get("learn_rate", base)]
    put(config, RATE_SECTION, falling(base))
    for name, section, block in component_blocks(config):
        own = read_settings(block, section).fit(run)
        for key in {"scale", "learn_rate"} & set(own.schedules):
            now = value(f"{section}.{key}", own.schedules[key])
            if used and (key == "learn_rate" or base):  # a later reduction was never used
                now = used[f"{name}_learn_rate"] / (base if key == "scale" else 1)
            block[key] = now if key == "scale" else falling(now)
            rates += [now] * (key == "learn_rate")
        if last < own.frozen_steps:
            block["frozen_steps"] = last + steps + 1
        elif "learn_rate" in own.schedules and own.frozen_steps:
            block["learn_rate"] = _shifted(block["learn_rate"], own.frozen_steps)
    if max(rates) <= 0:
        raise ScheduleError(
            f"the rate had reached zero by step {last:,}, so there is nothing to cool down."
        )
    settings |= {"max_steps": last + steps, "max_epochs": min(run.max_epochs, 0), "patience": 0}
    nlp.config["training"] = settings


def _shifted(block: dict[str, Any], steps: int) -> dict[str, Any]:
    """A component's own schedule starts when it thaws, `steps` into the run."""
    return {"@schedules": "schedgen.skip.v1", "schedule": block, "steps": steps}
