"""Naming the schedule in a model card, which would list the arguments that it replaced."""

from __future__ import annotations

import re
from pathlib import Path

from ..._config.files import read_text, write_text
from ..._core.cursor import call_of
from ...errors import printable
from ..torch import Scheduler

_TYPE = "lr_scheduler_type"
_UNUSED = ("warmup_steps", "warmup_ratio", "lr_scheduler_kwargs")


def _unused(relative: bool) -> tuple[str, ...]:
    return _UNUSED if relative else (*_UNUSED, "learning_rate")


def _describe(scheduler: object) -> str:
    if not isinstance(scheduler, Scheduler):  # it has not trained yet
        return "schedgen"
    running = scheduler.rates.running
    calls = dict.fromkeys(call_of(running.schedules[name]).public() for name in running.rates)
    code = printable(", ".join(calls)).replace("`", "'")
    return f"schedgen, `{code}`"


def correct_file(path: Path, scheduler: object, relative: bool) -> None:
    """The card that `Trainer.create_model_card` has written."""
    if not path.is_file():
        return
    text = read_text(path)
    names = "|".join(_unused(relative))
    corrected = re.sub(rf"(?m)^- (lr_scheduler_)?({names}): .*\n", "", text)
    line = f"- {_TYPE}: {_describe(scheduler)}"
    corrected = re.sub(rf"(?m)^- {_TYPE}: .*", lambda _: line, corrected)
    if corrected != text:
        write_text(path, corrected, force=True)


def correct_data(model: object, scheduler: object, relative: bool) -> None:
    """What a model of sentence-transformers notes as training begins, for every card it saves."""
    data = getattr(model, "model_card_data", None)
    everything = getattr(data, "all_hyperparameters", None)
    if not everything or str(everything.get(_TYPE)).startswith("schedgen"):
        return
    for listed in (everything, getattr(data, "non_default_hyperparameters", {})):
        for name in _unused(relative):
            listed.pop(name, None)
        listed[_TYPE] = _describe(scheduler)
