"""Where a checkpoint of `spacy train` stands: the file that our logger leaves in it."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from ..._config.files import read_json, write_text
from ..._config.sections import Section, entry
from ..._core import arguments as check
from ..._core import state as states
from ..._core.state import State
from ...errors import ScheduleError, locating
from .config import DEFAULTS, logger_options

FILE_NAME = "schedgen.json"
VERSION = 1


@dataclass(frozen=True)
class Position:
    step: int  # the last update made, counted from the start of the first run
    epoch: int
    schedules: State
    epochs: dict[float, float]  # the updates that lengths in epochs stood for
    stale: bool  # the weights beside it are of a later evaluation


def evaluation_mark(checkpoint: Path) -> str:
    """What tells one evaluation's weights from the next's: the scores saved with them."""
    meta = read_json(checkpoint / "meta.json")
    scores = meta.get("performance") if isinstance(meta, dict) else None
    return hashlib.sha256(json.dumps(scores, sort_keys=True).encode()).hexdigest()[:16]


def write_position(
    checkpoint: Path, step: int, epoch: int, schedules: State, epochs: dict[float, float]
) -> None:
    """The arguments are as in `Position`."""
    state = {
        "version": VERSION,
        "step": step,
        "epoch": epoch,
        "evaluation": evaluation_mark(checkpoint),
        "schedules": schedules,
        "epochs": list(epochs.items()),
    }
    write_text(checkpoint / FILE_NAME, json.dumps(state, indent=2) + "\n", force=True)


def _pair(name: str, value: object) -> tuple[float, float]:
    numbers = check.each(name, value, check.non_negative)
    return numbers[0], numbers[-1]


def load_position(checkpoint: Path) -> Position | None:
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
    with locating(file=path):
        step, epoch, mark, schedules = states.fields(
            state, VERSION, "step", "epoch", "evaluation", "schedules"
        )
        if not isinstance(schedules, dict):
            raise check.refuse("schedules", schedules, "is not a table of states.")
        for saved in schedules.values():
            check.whole("step", states.fields(saved, states.VERSION, "step", "plateaus")[0])
        step = check.whole("step", step)
        epoch = check.whole("epoch", epoch)
        pairs = check.each("epochs", state.get("epochs", []), _pair, empty=True)
    return Position(step, epoch, schedules, dict(pairs), stale=mark != evaluation_mark(checkpoint))


def last_step(checkpoint: Path, config: Section, saved: Position | None, step: int | None) -> int:
    """The last update that a checkpoint's weights hold. `step` is what the user says it is."""
    if saved is None and step is None:
        raise ScheduleError(
            "does not say where it stopped, as it was made without schedgen.Logger.v1. Pass "
            "--step with the # of the training table's row that has the scores in its meta.json "
            "(max_steps if the run finished).",
            file=checkpoint,
        )
    if saved is None:
        return check.whole("step", step)
    last = saved.step
    if saved.stale:  # the weights are of the next evaluation, whose row was never printed
        every = entry(config, "training.eval_frequency", DEFAULTS["eval_frequency"])
        first = logger_options(config).get("first_step", 0)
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
