"""`resume`: the config that continues a run from its checkpoint."""

from __future__ import annotations

import copy
import json
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...._config.files import read_json, write_text
from ...._config.reading import REFERENCE, entry, load, put, walk
from ...._config.writing import format_block, protect, recover
from ...._core import arguments as check
from ...._core.calls import call_of, fitted, needs
from ...._core.lengths import Needs, RunLength
from ....configs import build
from ....errors import ScheduleError
from .. import loggers as checkpoints
from ..callbacks import read_settings
from ..config import component_blocks, find_logger, max_steps_for, scheduled, updates_of
from ..length import SpacyRun
from .saving import STATE

_RESUMED = "schedgen.resumed.v1"

_NOT_SAVED = (
    "spaCy does not save Adam's moments, the order of the data or the count towards early "
    "stopping. Those start afresh, so the weights will differ from an unbroken run's."
)
_EVALUATIONS_MOVE = (
    "Evaluations move one step on, so the last step may not be evaluated, and a logger that acts "
    "on round step numbers may not act. A run of schedgen train continues exactly."
)


@dataclass(frozen=True)
class Resumption:
    """What `resume` wrote."""

    first_step: int
    remaining: int | None  # updates, if `max_steps` limits them
    notes: list[str]


def resume(
    checkpoint: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    step: int | None = None,
    force: bool = False,
) -> Resumption:
    """Write a config that trains on from `checkpoint`, with every schedule where it stood.

    This is for runs of `spacy train`. A run of `train` is continued with its `resume=True`.

    Args:
        checkpoint: A `model-last` or `model-best` folder.
        output: The config to write.
        step: The checkpoint's row in the training table, if it has no state from our logger.
        force: Replace `output` if it exists.
    """
    folder = Path(checkpoint).resolve()
    if not (folder / "config.cfg").is_file() or not (folder / "meta.json").is_file():
        raise ScheduleError(
            "is not a checkpoint. Name a model-last or model-best.", file=checkpoint
        )
    if not _survives_a_config(str(folder)):
        raise ScheduleError("spaCy would misread this path in a config. Rename it.", file=folder)
    if folder.name == "model-last" and folder.with_name(STATE).exists():
        warnings.warn(f"schedgen train --resume continues {folder.parent} exactly.", stacklevel=2)
    if Path(output).resolve().parent == folder and Path(output).name == "config.cfg":
        raise ScheduleError("is the checkpoint's own config. Name another file.", file=output)
    # Through JSON, so that a section which was referred to twice becomes two.
    config = json.loads(json.dumps(load(folder / "config.cfg")))
    saved = checkpoints.load_position(folder)
    last = checkpoints.last_step(Path(checkpoint), config, saved, step)
    _fix_lengths(config, saved.epochs if saved else {}, folder)
    logger = find_logger(config)
    started = logger[1].get("first_step", 0) if logger else 0
    if last < started:
        raise check.refuse("step", last, f"is before this run's first step, {started}.")
    updates, notes = last - started + 1, [_NOT_SAVED, _EVALUATIONS_MOVE]

    remaining = _shorten(config["training"], updates, saved, notes)
    waits = _thaw(config, updates)
    for section, block in list(scheduled(config)):
        if section.startswith("training."):
            state = _state(section, block, updates, saved, last, notes)
            state["step"] = max(state["step"] - waits.get(section.rpartition(".")[0], 0), 0)
            put(config, section, _continued(section, block, state))
    if logger:
        logger[1]["first_step"] = last + 1
    raw = load(folder / "config.cfg", interpolate=False)
    _reshuffle(config, raw, updates, notes)
    _keep_path_references(config, raw)
    _source_components(config, folder, notes)
    text = "\n\n".join(format_block(name, section) for name, section in config.items())
    write_text(output, text + "\n", force=force)
    return Resumption(last + 1, remaining, notes)


def _survives_a_config(text: str) -> bool:
    """`${a}` is taken for a reference, and confection 0.1 garbles any `$`."""
    from confection import Config

    try:
        return bool(Config({"a": {"b": text}}).interpolate()["a"]["b"] == text)
    except Exception:
        return False


def _fix_lengths(config: dict[str, Any], counted: Mapping[float, float], folder: Path) -> None:
    """Put the first run's numbers in place of "100%" and "1 epoch"."""
    run = SpacyRun(copy.deepcopy(config))
    run.counted |= counted

    def fit(wanted: Needs, section: str) -> RunLength:
        if not run.counted and run.lacks_epochs(wanted, section):
            # The logger saved no count. Counting is seeded, so it gives the same numbers again.
            import spacy

            run.nlp = spacy.load(folder)
        return run.at(section)

    for section, block in walk(config["training"], "training"):
        if str(block.get("@schedules")).startswith("schedgen."):
            written = build(block, section)
            call = call_of(fitted(written, fit(needs(written), section)))
            block |= {k: v for k, v in call.arguments.items() if k in call.origin.lengths}
    for _, section, block in component_blocks(config):
        if "frozen_steps" in block:
            own = read_settings(block, section)
            block["frozen_steps"] = own.fit(fit(own.needs, section)).frozen_steps


def _thaw(config: dict[str, Any], updates: int) -> dict[str, int]:
    """Shorten `frozen_steps`. Returns how long each component's schedules were to wait."""
    waits = {}
    for _, section, block in component_blocks(config):
        if frozen := block.get("frozen_steps"):
            waits[section], block["frozen_steps"] = frozen, max(frozen - updates, 0)
    return waits


def _reshuffle(
    config: dict[str, Any], raw: Mapping[str, Any], updates: int, notes: list[str]
) -> None:
    """With the first run's seed, spaCy would train on the same batches again."""
    training = config["training"]
    if training.get("max_epochs", 0) < 0:
        notes.append(
            "A streamed corpus starts again from its first example. schedgen train continues one."
        )
    if type(seed := training.get("seed")) is int:
        training["seed"] = (seed + updates) % 2**32
        if REFERENCE.findall(str(entry(raw, "training.seed"))) in (
            ["system.seed"],
            ["system:seed"],
        ):
            config["system"]["seed"], training["seed"] = training["seed"], "${system.seed}"


def _shorten(
    training: dict[str, Any], updates: int, saved: checkpoints.Position | None, notes: list[str]
) -> int | None:
    """Lower the run's limits to what is left of them."""
    if training.get("max_epochs", 0) > 0:
        training["max_epochs"] -= saved.epoch if saved else 0
        notes.append(
            "The epoch that was under way runs again in full."
            if saved
            else "The epochs done are not known: lower max_epochs yourself."
        )
    total = updates_of(SpacyRun({"training": training}).max_steps)
    if total is None:
        return None
    remaining = total - updates
    if remaining < 1:
        raise ScheduleError(
            "the run has made all its steps, so there is nothing to resume. schedgen cooldown "
            "trains on from it, and a run of schedgen train can be extended."
        )
    training["max_steps"] = max_steps_for(remaining)
    return remaining


def _state(
    section: str,
    block: Any,
    updates: int,
    saved: checkpoints.Position | None,
    last: int,
    notes: list[str],
) -> dict[str, Any]:
    if saved and section in saved.schedules:
        state = dict(saved.schedules[section])
        return state | {"step": state["step"] + last - saved.step}
    if not section.startswith(("training.optimizer.", "training.before_update.")):
        notes.append(f"[{section}] has no saved position. It is taken to be one value an update.")
    return build(block, section).seek(updates).state_dict()


def _continued(section: str, block: Any, state: dict[str, Any]) -> dict[str, Any]:
    if isinstance(block, Mapping) and block["@schedules"] == _RESUMED and "changes" not in state:
        # Do not nest for ever.
        before = recover(dict(block["state"]))
        version = max(before["version"], state["version"])
        state = before | state | {"step": state["step"] + before["step"], "version": version}
        block = block["schedule"]
    continued = {"@schedules": _RESUMED, "schedule": block, "state": protect(state)}
    build(continued, section)  # so that a state which does not fit fails now
    return continued


def _keep_path_references(config: dict[str, Any], raw: Mapping[str, Any]) -> None:
    """References are frozen but for these, so `--paths.train` and `--system.seed` still work."""
    for section, values in walk(raw):
        for key, value in values.items():
            names = REFERENCE.findall(value) if isinstance(value, str) else []
            kept = names and all(name.startswith(("paths", "system")) for name in names)
            rewritten = key in ("max_steps", "max_epochs", "seed", "frozen_steps", "first_step")
            exists = entry(config, f"{section}.{key}", ...) is not ...
            if kept and exists and not (rewritten and section.startswith("training")):
                put(config, f"{section}.{key}", value)


def _source_components(config: dict[str, Any], folder: Path, notes: list[str]) -> None:
    config["components"] = {name: {"source": str(folder)} for name in config["nlp"]["pipeline"]}
    initialize = config.setdefault("initialize", {})
    initialize["init_tok2vec"] = None  # it would be loaded over the trained weights
    initialize["components"] = {}
    if initialize.get("before_init") or initialize.get("after_init"):
        # They would run again over the checkpoint. What they did to the tokenizer is saved in it.
        copier = {"@callbacks": "spacy.copy_from_base_model.v1", "tokenizer": str(folder)}
        initialize |= {"before_init": copier, "after_init": None}
    if config["nlp"].get("after_pipeline_creation"):
        notes.append("nlp.after_pipeline_creation runs again, on the trained components.")
    if entry(read_json(folder / "meta.json"), "vectors.vectors"):
        initialize["vectors"] = str(folder)
