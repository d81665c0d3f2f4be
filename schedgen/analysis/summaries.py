"""What a run has done so far: its summary, and the panels that `show` and `plot` draw of it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._config.files import PathLike
from .._core.state import State
from .._run.folder import RunFolder
from .._run.history_files import BESIDE, HISTORY, read_history
from .._run.rows import bare_row
from .._run.seed_folders import STATE, seed_runs
from ..errors import ScheduleError, brief

Lines = dict[str, tuple[list[int], list[float]]]
"""By name, the steps and the values."""


def read_runs(sources: Sequence[object]) -> list[State]:
    """The runs that `sources` name, seeds one by one. None, if they are schedules."""
    found = [_folder_of(source) for source in sources]
    folders = [folder for folder in found if folder is not None]
    if 0 < len(folders) < len(sources):
        other = sources[found.index(None)]
        raise ScheduleError(
            f"{brief(other)} is not a run's folder. Mend its path, or give it alone: "
            "runs and schedules share no axis."
        )
    return [run_summary(run) for folder in folders for run in seed_runs(folder) or [folder]]


def _folder_of(source: object) -> Path | None:
    if not isinstance(source, (str, os.PathLike)) or not source:
        return None
    path = Path(source)
    if path.name in (HISTORY, BESIDE):
        path = path.parent
    return path if os.path.isdir(path) else None


@dataclass(frozen=True)
class _Record:
    """What a run's status, its history and its saved state may each know a part of."""

    step: int | None
    ended: bool | None  # `None` if nothing tells
    mode: str | None
    changes: list[State]
    rows: list[State]
    to_beat: float | None = None


def run_summary(path: PathLike) -> State:
    """Plain JSON types. These keys are the output of `schedgen show RUN --json`."""
    folder = RunFolder(path)
    state = Path(path, STATE)
    is_running = folder.is_running()
    status = folder.read_status()
    history = read_history(folder.path)
    is_waiting = folder.path in seed_runs(folder.path.parent)
    if not (state.exists() or history or folder.work.is_dir() or is_waiting):
        raise ScheduleError(
            "is not a run. Name the --output of schedgen train, or a Scheduler's control folder.",
            file=path,
        )
    record = _record_of(status, history)
    if state.exists():
        record = _with_saved_state(record, state, is_ahead=is_running and bool(status))
    rows = sorted(record.rows, key=lambda row: row["step"])
    return {
        "run": str(path),
        "status": _standing(is_running, record.ended),
        "step": record.step,
        "unit": "token" if "token" in (status.get("unit"), _latest(rows, "unit")) else "step",
        "seconds": _seconds(status, rows),
        "metric": _latest(rows, "metric") or "score",
        "best": _best(rows, record.mode),
        "to_beat": record.to_beat,
        "changes": [change for change in record.changes if change["kind"] != "fit"],
        "history": rows,
        "rates": status.get("rates", {}),
    }


def _record_of(status: State, rows: list[State]) -> _Record:
    """A status can be a second old, or lost."""
    step = status.get("step")
    if rows:
        step = max(step or 0, rows[-1]["step"])
    return _Record(
        step=step,
        ended=status.get("finished"),
        mode=status.get("mode") or _latest(rows, "mode"),
        changes=status.get("changes") or [change for row in rows for change in row["changes"]],
        rows=rows,
    )


def _with_saved_state(record: _Record, state: Path, is_ahead: bool) -> _Record:
    """Add what `schedgen train` has saved. With `is_ahead`, the run has gone on since."""
    from ..integrations.spacy.training import snapshot  # a torch run has no use for the trainer

    saved = snapshot.read(state, "Move it away to see the history.", weights=False)
    steps = {row["step"] for row in record.rows}
    lacking = [bare_row(at, score) for score, at in saved.progress.results if at not in steps]
    changes = [change for change in saved.changes if change["kind"] != "pace"]
    return _Record(
        step=record.step if is_ahead else saved.progress.step,
        ended=saved.ended,
        mode="max",
        changes=max(record.changes, changes, key=len),
        rows=record.rows + lacking,
        to_beat=saved.options.to_beat,
    )


def _standing(is_running: bool, ended: bool | None) -> str:
    if is_running:
        return "going"
    if ended is None:
        return "not going"
    return "finished" if ended else "stopped"


def _seconds(status: State, rows: list[State]) -> Any:
    """The time of the status or of the history, whichever has got further."""
    of_status = status.get("seconds")
    of_history = _latest(rows, "seconds")
    if rows and rows[-1]["step"] > status.get("step", 0):
        return of_history or of_status
    return of_status or of_history


def _best(rows: list[State], mode: str | None) -> State | None:
    scored = [(row["score"], row["step"]) for row in rows if row["score"] is not None]
    if not scored or not mode:
        return None
    score, step = max(scored) if mode == "max" else min(scored)
    return {"score": score, "step": step}


def _latest(rows: list[State], key: str) -> Any:
    return next((row[key] for row in reversed(rows) if row[key] is not None), None)


def shared_unit(runs: list[State]) -> str:
    """What the runs' one axis counts."""
    if len({run["unit"] for run in runs}) > 1:
        raise ScheduleError("got runs that count tokens and runs that count steps. Give one kind.")
    return str(runs[0]["unit"])


def panels(run: State) -> dict[str, Lines]:
    """The score, the losses for each step, and the rates.

    Step 0's loss is left out: it is of one batch alone.
    """
    found: dict[str, Lines] = {"score": {}, "loss": {}, "rate": {}}

    def add(panel: str, name: str, step: int, value: float | None) -> None:
        if value is None:
            return
        steps, values = found[panel].setdefault(name, ([], []))
        if not steps or step >= steps[-1]:
            steps.append(step)
            values.append(value)

    for row in run["history"]:
        add("score", run["metric"], row["step"], row["score"])
        for name, loss in row["losses"].items():
            if row["step"] and loss is not None:
                add("loss", name, row["step"], loss / row["summed_over"])
    for rates in [*(row["rates"] for row in run["history"]), run["rates"]]:
        for name in [name for name in rates if name != "steps"]:
            for step, rate in zip(rates["steps"], rates[name], strict=True):
                add("rate", name, step, rate)
    return found


def overview(run: State) -> State:
    """A run's row in a table. These keys are the columns of `schedgen show RUN --csv`."""
    lines = panels(run)
    best = run["best"] or {}
    return {
        "run": run["run"],
        "status": run["status"],
        "step": run["step"],
        "seconds": run["seconds"],
        "best_score": best.get("score"),
        "best_step": best.get("step"),
        "last_score": _last_value(lines["score"]),
        "rate": _last_value(lines["rate"]),
        "unit": run["unit"],
    }


def _last_value(lines: Lines) -> float | None:
    """Of the first line."""
    if not lines:
        return None
    _, values = next(iter(lines.values()))
    return values[-1]
