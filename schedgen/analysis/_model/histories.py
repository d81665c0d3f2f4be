"""What a run of `schedgen train` has done so far, from its folder."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...errors import ScheduleError
from ...integrations.spacy._trainer import history
from ...integrations.spacy._trainer import state as run_state
from ...integrations.spacy._trainer.folder import HISTORY, RunFolder

Lines = dict[str, tuple[list[int], list[float]]]
"""By name, the steps and the values."""


def are_runs(sources: Sequence[Any]) -> bool:
    found = [isinstance(s, (str, os.PathLike)) and os.path.isdir(_folder_of(s)) for s in sources]
    if any(found) and not all(found):
        raise ScheduleError("got both runs and schedules, which share no axis. Give one kind.")
    return any(found)


def _folder_of(path: Any) -> Any:
    return Path(path).parent if os.path.basename(path) == HISTORY else path


def read_history(path: Any) -> dict[str, Any]:
    """Plain JSON types. These keys are the output of `schedgen show RUN --json`."""
    path = _folder_of(path)
    folder = RunFolder(path)
    is_going, saved = folder.inbox.is_going(), None
    if folder.state.exists():
        saved = run_state.read(folder.state, "Move it away to see the history.", weights=False)
    elif not (is_going or Path(path, HISTORY).exists()):
        raise ScheduleError("is not a run. Name the --output of schedgen train.", file=path)
    rows = history.read(folder.path, saved.progress["results"] if saved else ())
    if saved and saved.ended is None and rows and not rows[-1]["values"]:
        rows[-1]["values"] = saved.used if rows[-1]["step"] == saved.progress["step"] else {}
    scored = [(row["score"], row["step"]) for row in rows if row["score"] is not None]
    states = saved.schedules.items() if saved else ()
    rates = [state.get("changes", []) for name, state in states if name.endswith("learn_rate")]
    ended = {True: "finished", False: "stopped", None: "not going"}[saved.ended if saved else None]
    return {
        "run": str(path),
        "status": "going" if is_going else ended,
        "step": saved.progress["step"] if saved else None,
        "best": dict(zip(("score", "step"), max(scored), strict=True)) if scored else None,
        "to_beat": saved.options.to_beat if saved else None,
        "changes": max([[c for row in rows for c in row["changes"]], *rates], key=len),
        "history": rows,
    }


def panels(run: dict[str, Any]) -> dict[str, Lines]:
    """The score, the losses and the rates. Step 0's loss is left out: it is of one batch alone."""
    found: dict[str, Lines] = {"score": {}, "loss": {}, "rate": {}}
    for row in run["history"]:
        rates = {name: v for name, v in row["values"].items() if name.endswith("learn_rate")}
        losses = row["losses"] if row["step"] else {}
        for lines, values in zip(
            found.values(), ({"score": row["score"]}, losses, rates), strict=True
        ):
            for name, value in values.items():
                if value is not None:
                    steps, heights = lines.setdefault(name, ([], []))
                    steps.append(row["step"])
                    heights.append(value)
    return found
