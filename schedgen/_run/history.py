"""`history.jsonl`: a row for each evaluation of a run. docs/formats.md gives the format."""

from __future__ import annotations

import json
import math
import numbers
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from .._config.files import read_text
from .._core import arguments as check
from .._core import state as states
from .._core.steering import read_change
from ..errors import NewerFormatError, ScheduleError, printable
from ..integrations.spacy.training.saving import HISTORY

VERSION = 1

Row = dict[str, Any]


def row(info: Mapping[str, Any], seconds: float | None, changes: list[Any]) -> Row:
    """spaCy's `speed` is left out, so that only `seconds` differs between two equal runs."""
    scores = {key: value for key, value in info.get("other_scores", {}).items() if key != "speed"}
    return {
        "version": VERSION,
        "step": info["step"],
        "epoch": info.get("epoch"),
        "seconds": seconds and round(seconds, 3),
        "score": _plain(info["score"]),
        "losses": _plain(info.get("losses", {})),
        "scores": _plain(scores),
        "values": _plain(info.get("scheduled", {})),
        "changes": changes,
    }


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    value = value.item() if getattr(value, "shape", None) == () else value
    return value if isinstance(value, numbers.Real) and math.isfinite(value) else None


def text(rows: Iterable[Row]) -> str:
    return "".join(json.dumps(each) + "\n" for each in rows)


def read(folder: Path, results: Iterable[Any] = ()) -> list[Row]:
    """A run's rows. For an evaluation that has none, the state's `results` give the score."""
    path = folder / HISTORY
    rows = {step: row({"step": step, "score": score}, None, []) for score, step in results}
    for number, line in enumerate(read_text(path).split("\n") if path.exists() else (), 1):
        try:
            if line.strip():
                found = _checked(json.loads(line))
                rows[found["step"]] = found
        except (ValueError, RecursionError) as error:
            if isinstance(error, NewerFormatError):
                raise ScheduleError(error, file=path) from None
            problem = f"{path}: line {number} is damaged, and is left out."
            warnings.warn(printable(problem), stacklevel=2)
    return [rows[step] for step in sorted(rows)]


def _checked(found: Any) -> Row:
    step, score, *tables = states.fields(
        found, VERSION, "step", "score", "losses", "values", "scores"
    )
    if not all(isinstance(table, dict) for table in tables):
        raise ScheduleError("it lacks a table.")
    plotted = [score, found.get("seconds"), *tables[0].values(), *tables[1].values()]
    if any(value is not None and _plain(value) is None for value in plotted):
        raise ScheduleError("it has text for a number.")
    changes = check.each("changes", found.get("changes"), read_change, empty=True)
    return {**found, "step": check.whole("step", step), "changes": changes}
