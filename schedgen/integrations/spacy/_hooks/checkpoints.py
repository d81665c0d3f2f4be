"""The file that the logger leaves in a checkpoint. docs/formats.md gives the format."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...._config.files import read_json, write_text
from ...._config.reading import load as load_config
from ...._config.sections import entry
from ...._core import arguments as check
from ...._core import state as states
from ....errors import ScheduleError
from .._config.layout import DEFAULTS, find_logger

FILE_NAME = "schedgen.json"
VERSION = 1


@dataclass(frozen=True)
class Saved:
    step: int  # the last update made, counted from the start of the first run
    epoch: int
    schedules: Mapping[str, Any]
    epochs: dict[float, float]  # the updates that lengths in epochs stood for
    stale: bool  # the weights beside it are of a later evaluation


def _mark(checkpoint: Path) -> str:
    """What tells one evaluation's weights from the next's: the scores saved with them."""
    meta = read_json(checkpoint / "meta.json")
    scores = meta.get("performance") if isinstance(meta, dict) else None
    return hashlib.sha256(json.dumps(scores, sort_keys=True).encode()).hexdigest()[:16]


def save(
    checkpoint: Path,
    step: int,
    epoch: int,
    schedules: Mapping[str, Any],
    epochs: Mapping[float, float] | None = None,
) -> None:
    state = {
        "version": VERSION,
        "step": step,
        "epoch": epoch,
        "evaluation": _mark(checkpoint),
        "schedules": schedules,
        "epochs": list((epochs or {}).items()),
    }
    write_text(checkpoint / FILE_NAME, json.dumps(state, indent=2) + "\n", force=True)


def _pair(name: str, value: Any) -> tuple[float, float]:
    numbers = check.each(name, value, check.non_negative)
    return numbers[0], numbers[-1]


def load(checkpoint: Path) -> Saved | None:
    """The checkpoint's state, or `None` if it was made without our logger."""
    path = checkpoint / FILE_NAME
    if not path.exists():
        return None
    try:
        state = read_json(path)
    except ScheduleError as error:
        raise ScheduleError(
            f"{error} Delete it and pass --step; plateau reductions are lost."
        ) from None
    try:
        step, epoch, mark, schedules = states.fields(
            state, VERSION, "step", "epoch", "evaluation", "schedules"
        )
        if not isinstance(schedules, dict):
            raise check.refuse("schedules", schedules, "is not a table of states.")
        for saved in schedules.values():
            check.whole("step", states.fields(saved, states.VERSION, "step", "plateaus")[0])
        step, epoch = check.whole("step", step), check.whole("epoch", epoch)
        pairs = check.each("epochs", state.get("epochs", []), _pair, empty=True)
    except ScheduleError as error:
        raise error.located(file=path) from None
    return Saved(step, epoch, schedules, dict(pairs), stale=mark != _mark(checkpoint))


def last_step(checkpoint: Path, config: Any, saved: Saved | None, step: int | None) -> int:
    """The last update that a checkpoint's weights hold. `step` is what the user says it is."""
    if saved is None and step is None:
        raise ScheduleError(
            "has no state from schedgen.Logger.v1, so it does not say where it stopped. Pass "
            "--step with the # of the training table's row that has the scores in its meta.json "
            "(max_steps if the run finished).",
            file=checkpoint,
        )
    if saved is None:
        return check.whole("step", step)
    last = saved.step
    if saved.stale:  # the weights are of the next evaluation, whose row was never printed
        every = entry(load_config(config), "training.eval_frequency", DEFAULTS["eval_frequency"])
        first = (find_logger(config) or ("", {}))[1].get("first_step", 0)
        last += every - (last - first) % every
        if step != last:
            raise ScheduleError(
                f"its state is of step {saved.step}, but its weights are of the next evaluation, "
                "which the table does not show: the run was killed while saving. Pass --step "
                f"{last}, or use model-best.",
                file=checkpoint,
            )
    if step is not None and step != last:
        raise check.refuse("step", step, f"contradicts the checkpoint's own step, {last}.")
    return last
