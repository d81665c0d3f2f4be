"""The `TrainingArguments` that a schedule under `attach` takes the place of."""

from __future__ import annotations

import dataclasses
import math
import re
import warnings
from pathlib import Path
from typing import Any

from ..._config.files import read_text, write_text
from ..._core.calls import curve_of
from ...errors import printable
from .mistakes import peak


def warn_of_unused(args: Any, scheduler: Any, first_rate: float) -> None:
    """`first_rate` is what `learning_rate` was at first. A search sets another for each trial."""
    defaults = {field.name: field.default for field in dataclasses.fields(args)}
    rates = [scheduler._schedules[name] for name in scheduler._running.rates]
    is_set = args.learning_rate != defaults["learning_rate"] or args.learning_rate != first_rate
    is_known = not scheduler._writer.layout.relative and not any(curve_of(r).lazy for r in rates)
    is_used = any(math.isclose(peak(rate), args.learning_rate, rel_tol=0.01) for rate in rates)
    if is_set and is_known and not is_used:
        warnings.warn(
            f"attach: learning_rate={args.learning_rate:g} has no effect, as the schedule sets the "
            "rate. For it to count, give the schedule a peak of 1, and pass relative=True.",
            stacklevel=2,
        )
    for name in ("warmup_steps", "warmup_ratio", "lr_scheduler_type"):
        if (value := getattr(args, name, None)) and value != defaults[name]:
            warnings.warn(
                f"attach: {name}={getattr(value, 'value', value)} has no effect. Leave it out, "
                "and put it in the schedule.",
                stacklevel=2,
            )


def correct_model_card(args: Any, given: Any, scheduler: Any, relative: bool) -> None:
    """Name the schedule, where the card lists arguments that were not used."""
    if not (path := Path(args.output_dir, "README.md")).is_file():
        return
    own = getattr(getattr(scheduler, "scheduler", scheduler), "_schedules", {}).get("lr", given)
    unused = "lr_scheduler_warmup_\\w+" + "|learning_rate" * (not relative)
    text = re.sub(rf"(?m)^- ({unused}): .*\n", "", read_text(path))
    written = printable(own if isinstance(own, str) else repr(own)).replace("`", "'")
    line = f"- lr_scheduler_type: schedgen, `{written}`"
    write_text(path, re.sub(r"(?m)^- lr_scheduler_type: .*", lambda _: line, text), force=True)
