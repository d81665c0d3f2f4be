"""`resume`: the config that continues a run from its checkpoint."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._core import arguments as check
from ..._core.config_text import REFERENCE, entry, format_block, load, put, walk
from ..._core.exact import protect
from ..._core.files import read_json, write_text
from ...configs import build
from ...errors import ScheduleError
from . import checkpoints
from .layout import DEFAULTS, find_logger, max_steps_for, scheduled, updates_of

_RESUMED = "schedgen.resumed.v1"

_NOT_SAVED = (
    "spaCy does not save Adam's moments, the order of the data or the count towards early "
    "stopping. Those start afresh, so the weights will differ from an unbroken run's."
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

    `step` is the checkpoint's row in the training table. It is needed only for a checkpoint
    made without `schedgen.Logger.v1`.
    """
    folder = Path(checkpoint).resolve()
    if not (folder / "config.cfg").is_file() or not (folder / "meta.json").is_file():
        raise ScheduleError(f"{checkpoint}: is not a checkpoint. Name a model-last or model-best.")
    if not _survives_a_config(str(folder)):
        raise ScheduleError(f"{folder}: spaCy would misread this path in a config. Rename it.")
    if Path(output).resolve().parent == folder and Path(output).name == "config.cfg":
        raise ScheduleError(f"{output}: is the checkpoint's own config. Name another file.")
    # Through JSON, so that a section which was referred to twice becomes two.
    config = json.loads(json.dumps(load(folder / "config.cfg")))
    saved = checkpoints.load(folder)
    last = _last_step(checkpoint, saved, step)
    logger = find_logger(config)
    started = logger[1].get("first_step", 0) if logger else 0
    if last < started:
        raise check.refuse("step", last, f"is before this run's first step, {started}.")
    updates, notes = last - started + 1, [_NOT_SAVED]

    remaining = _shorten(config["training"], updates, saved, notes)
    for section, block in list(scheduled(config)):
        if section.startswith("training."):
            state = _state(section, block, updates, saved, last, notes)
            put(config, section, _continued(section, block, state))
    if logger:
        logger[1]["first_step"] = last + 1
    _keep_path_references(config, load(folder / "config.cfg", interpolate=False))
    _source_components(config, folder)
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


def _last_step(checkpoint: object, saved: checkpoints.Saved | None, step: int | None) -> int:
    where = "--step, its number in the training table's # column"
    if saved is None and step is None:
        raise ScheduleError(
            f"{checkpoint}: was made without schedgen.Logger.v1, so it does not say where it "
            f"stopped. Pass {where} (max_steps if the run finished)."
        )
    if saved is None:
        return check.whole("step", step)
    if step is None and saved.stale:
        raise ScheduleError(
            f"{checkpoint}: its state is of step {saved.step}, but its weights are of a later "
            f"evaluation: the run was killed while saving. Pass {where}, or use model-best."
        )
    if step is not None and step != saved.step and not (saved.stale and step > saved.step):
        raise check.refuse("step", step, f"contradicts the checkpoint's own step, {saved.step}.")
    return saved.step if step is None else step


def _shorten(
    training: dict[str, Any], updates: int, saved: checkpoints.Saved | None, notes: list[str]
) -> int | None:
    """Cut the run's limits down to what is left of them."""
    if training.get("max_epochs", 0) > 0:
        training["max_epochs"] -= saved.epoch if saved else 0
        notes.append(
            "The epoch that was under way runs again in full."
            if saved
            else "The epochs done are not known: lower max_epochs yourself."
        )
    total = updates_of(training.get("max_steps", DEFAULTS["max_steps"]))
    if total is None:
        return None
    remaining = total - updates
    if remaining < 1:
        raise ScheduleError("the run has made all its steps, so there is nothing to resume.")
    training["max_steps"] = max_steps_for(remaining)
    return remaining


def _state(
    section: str,
    block: Any,
    updates: int,
    saved: checkpoints.Saved | None,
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
    if isinstance(block, Mapping) and block["@schedules"] == _RESUMED:  # do not nest for ever
        state = state | {"step": state["step"] + block["state"]["step"]}
        block = block["schedule"]
    continued = {"@schedules": _RESUMED, "schedule": block, "state": protect(state)}
    build(continued, section)  # so that a state which does not fit is refused now
    return continued


def _keep_path_references(config: dict[str, Any], raw: Mapping[str, Any]) -> None:
    """All references are frozen but these, so `--paths.train` and `--system.seed` still work."""
    for section, values in walk(raw):
        for key, value in values.items():
            names = REFERENCE.findall(value) if isinstance(value, str) else []
            kept = names and all(name.startswith(("paths", "system")) for name in names)
            if kept and entry(config, f"{section}.{key}", ...) is not ...:
                put(config, f"{section}.{key}", value)


def _source_components(config: dict[str, Any], folder: Path) -> None:
    config["components"] = {name: {"source": str(folder)} for name in config["nlp"]["pipeline"]}
    initialize = config.setdefault("initialize", {})
    initialize["init_tok2vec"] = None  # it would be loaded over the trained weights
    initialize["components"] = {}
    if entry(read_json(folder / "meta.json"), "vectors.vectors"):
        initialize["vectors"] = str(folder)
