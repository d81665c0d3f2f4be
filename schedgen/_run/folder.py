"""A run's folder: its lock, status, requests and history. docs/formats.md has the formats.

A run saves the names of the requests that it has taken, so that one which is resumed from an
earlier state takes them again. They are deleted when the run finishes, or is replaced.
"""

from __future__ import annotations

import contextlib
import json
import math
import numbers
import os
import re
import stat
import time
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .._config.files import PathLike, failing, read_json, read_text, write_text
from .._core import arguments as check
from .._core.curves import Array
from .._core.state import State, fields
from .._core.steering import Change, read_change, steps_to_finish
from ..errors import NewerFormatError, ScheduleError, locating, printable

if TYPE_CHECKING:
    from filelock import BaseFileLock

VERSION = 1
"""Of a request, and of the status."""

_LARGEST = 4096  # bytes in a request


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.name, self.path = Path(path), Path(path).absolute()
        self.work = self.path / ".schedgen"  # holds all that is not for the user to look at
        self._requests, self._status = self.work / "requests", self.work / "status.json"
        self._damaged: set[str] = set()

    def create(self) -> None:
        with failing(self.name, "written"):
            self.work.mkdir(parents=True, exist_ok=True)

    def lock(self, wait: float = 0.5) -> BaseFileLock:
        """Mark the run as running for as long as the result is kept, or until the process ends.

        `is_running` holds the lock for a moment, which is why this waits.
        """
        from filelock import FileLock, SoftFileLock

        kind = FileLock if self._has_locks() else SoftFileLock
        lock = kind(self.work / ("lock" if kind is FileLock else "in-use"), thread_local=False)
        with failing(self.name, "written"):
            try:
                lock.acquire(timeout=wait)
            except TimeoutError:
                raise ScheduleError(
                    "another process is training in this folder. Stop it, or name another "
                    f"folder. If none is, delete {lock.lock_file}.",
                    file=self.name,
                ) from None
        return lock

    def _has_locks(self) -> bool:
        """Some cluster file systems have none. There a file's existence stands for the lock."""
        from filelock import FileLock

        probe = self.work / f"probe-{os.urandom(6).hex()}"
        try:
            with FileLock(probe).acquire(timeout=0):
                return True
        except (OSError, NotImplementedError):
            return False
        finally:
            with contextlib.suppress(OSError):
                probe.unlink()

    def is_running(self) -> bool:
        if not self.work.is_dir() or not os.access(self.work, os.W_OK):
            return False
        try:
            self.lock(wait=0).release()
        except ScheduleError:
            return True
        return False

    def write_status(self, status: State) -> None:
        """It is only for those who look on, so a failure to write it does not stop the run."""
        draft = self._status.with_suffix(f".{os.getpid()}")
        with contextlib.suppress(OSError):
            draft.write_text(json.dumps({"version": VERSION, **status}), encoding="utf-8")
            draft.replace(self._status)

    def read_status(self) -> State:
        """What the run last said of itself. It is empty before the first update."""
        if not self._status.is_file() or not self._status.stat().st_size:
            return {}
        with locating(file=self._status):
            status: State = read_json(self._status)
            step, seconds, *_ = fields(status, VERSION, "step", "seconds", "finished", "taken")
            check.whole("step", step), check.non_negative("seconds", seconds)
            check.choice("mode", status.get("mode") or "max", ("min", "max"))
            check.each("changes", status.get("changes", []), read_change, empty=True)
        return status

    def post(self, request: State) -> str:
        """Leave a request, and return its name."""
        text = json.dumps({"version": VERSION, **_checked({"version": VERSION, **request})})
        with failing(self._requests, "written"):
            self._requests.mkdir(parents=True, exist_ok=True)
        name = f"{time.time_ns():020}-{os.urandom(4).hex()}.json"
        write_text(self._requests / name, text + "\n", force=False)
        return name

    def request_names(self) -> list[str]:
        """Oldest first."""
        try:
            return sorted(name for name in os.listdir(self._requests) if name.endswith(".json"))
        except OSError:
            return []

    def requests(self, but: Collection[str] = ()) -> dict[str, State]:
        """The requests by name, oldest first. A damaged one is set aside."""
        found = {}
        for name in self.request_names():
            if name in but or name in self._damaged:
                continue
            path = self._requests / name
            try:
                about = path.stat()
                is_plain = stat.S_ISREG(about.st_mode) and about.st_size <= _LARGEST
                found[name] = _checked(json.loads(path.read_bytes() if is_plain else b""))
            except OSError:  # as on a network file system. It is read again at the next look
                continue
            except (ValueError, RecursionError) as error:
                self._set_aside(path, error)
        return found

    def _set_aside(self, path: Path, error: Exception) -> None:
        self._damaged.add(path.name)
        with contextlib.suppress(OSError):
            path.replace(path.with_suffix(".damaged"))
        problem = error.problem if isinstance(error, ScheduleError) else "it is not JSON."
        warnings.warn(printable(f"the request {path} is set aside: {problem}"), stacklevel=2)

    def retire(self, names: Iterable[str]) -> None:
        for name in names:
            with failing(self._requests / name, "deleted"):
                (self._requests / name).unlink(missing_ok=True)


def _checked(request: State) -> State:
    (kind,) = fields(request, VERSION, "kind")
    if check.choice("kind", kind, ("scale", "finish")) == "scale":
        return {"kind": kind, "factor": check.positive("factor", request.get("factor"))}
    if "within" in request:
        return {"kind": kind, "within": check.duration("within", request["within"])}
    check.whole("steps", steps_to_finish(request.get("steps"), 1), least=1)
    return {"kind": kind, "steps": request["steps"]}


HISTORY = "history.jsonl"
HISTORY_VERSION = 2

Row = State
RatesAt = Callable[[Array], Mapping[str, Array]]
"""Gives a run's rates by name, at steps since its last row."""

_POINTS = 50  # of the rate between two rows, at most
_STRAIGHT = 1e-3  # of the highest rate. A point that is this near its neighbours' line is left out


class History:
    """Adds rows to a run's history."""

    def __init__(self, folder: Path, rates_at: RatesAt) -> None:
        self.path, self._rates_at = folder / HISTORY, rates_at
        self._step, self._changes = 0, set[tuple[int, str]]()  # of the last row; those in any row

    @staticmethod
    def check_is_ours(folder: Path, advice: str) -> None:
        """Refuse a file of that name which something else has written."""
        start = read_text(folder / HISTORY, 100) if (folder / HISTORY).exists() else ""
        if start and not re.match(r'{"version": \d+, "step": \d+, "epoch": ', start):
            raise ScheduleError(f"was not written by schedgen. {advice}", file=folder / HISTORY)

    def keep(self, rows: Iterable[Row]) -> None:
        """Go on from these rows, in place of those in the file."""
        rows = list(rows)
        write_text(self.path, "".join(json.dumps(row) + "\n" for row in rows), force=True)
        self.follow(rows)

    def follow(self, rows: list[Row]) -> None:
        self._step = rows[-1]["step"] if rows else 0
        self._changes = {(c["step"], c["kind"]) for row in rows for c in row["changes"]}

    def rates(self, step: int) -> dict[str, list[float]]:
        """The rates from the last row up to `step`, as the corners of a line.

        Ask before the plateaus get a metric: their reductions change earlier values too.
        """
        steps = np.unique(np.rint(np.linspace(min(self._step, step), step, _POINTS)))
        rates, kept = self._rates_at(steps), np.zeros(len(steps), dtype=bool)
        for values in rates.values():
            first = 0
            for last in range(2, len(steps)):
                line = np.interp(steps[first:last], steps[[first, last]], values[[first, last]])
                if np.abs(line - values[first:last]).max() > _STRAIGHT * np.abs(values).max():
                    first, kept[last - 1] = last - 1, True
        kept[[0, -1]] = True
        lines = {name: [float(f"{v:.6g}") for v in values[kept]] for name, values in rates.items()}
        return {"steps": steps[kept].astype(int).tolist(), **lines}

    def row(
        self,
        step: int,
        seconds: float,
        changes: list[Change],
        rates: Row | None = None,
        **entries: object,
    ) -> Row:
        """The next row. `entries` are any of `epoch`, `score`, `losses`, `scores` and `values`."""
        new = [
            change for change in changes if (change["step"], change["kind"]) not in self._changes
        ]
        plain = {key: _plain(value) for key, value in entries.items()}
        row = bare_row(step) | plain | {"seconds": round(seconds, 3), "changes": new}
        row["rates"], self._step = rates or self.rates(step), step
        self._changes |= {(change["step"], change["kind"]) for change in new}
        return row

    def append(self, row: Row) -> None:
        """A reader passes over a last line that is not whole yet."""
        with failing(self.path, "written"), self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")


def bare_row(step: int, score: float | None = None) -> Row:
    when = {"step": step, "epoch": None, "seconds": None}
    empty: Row = {"losses": {}, "scores": {}, "values": {}, "rates": {}, "changes": []}
    return {"version": HISTORY_VERSION, **when, "score": score, **empty}


def _plain(value: object) -> object:
    """Nested dicts of finite numbers, with `None` for all else."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if hasattr(value, "item") and getattr(value, "shape", None) == ():
        value = value.item()
    return value if isinstance(value, numbers.Real) and math.isfinite(value) else None


def read_history(folder: Path) -> list[Row]:
    """A run's rows. A damaged one is left out, with a warning."""
    path, rows = folder / HISTORY, []
    lines = read_text(path).split("\n") if os.path.exists(path) else []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                rows.append(_checked_row(json.loads(line)))
        except NewerFormatError as error:
            raise error.located(file=path) from None
        except (ValueError, TypeError, AttributeError, KeyError, RecursionError):
            if number < len(lines):  # or else it is being written
                problem = f"{path}: line {number} is damaged, and is left out."
                warnings.warn(printable(problem), stacklevel=2)
    return rows


def _upgrade(old: Row) -> Row:
    """Version 1 has the rates at the row's own step alone, and the clock's changes of pace."""
    if old["version"] > 1:
        return old
    rates = {name: [v] for name, v in old["values"].items() if name.endswith("learn_rate")}
    changes = [change for change in old["changes"] if change["kind"] != "pace"]
    return old | {"version": 2, "rates": {"steps": [old["step"]], **rates}, "changes": changes}


def _checked_row(found: Row) -> Row:
    fields(found, HISTORY_VERSION, "step", "score", "losses", "values", "scores")
    row, number = _upgrade(found), check.optional(check.number)
    drawn = [row["score"], row.get("seconds"), *row["losses"].values(), *row["values"].values()]
    for value in [*drawn, row.get("epoch")]:
        if number("value", value) != value:
            raise ScheduleError("it has text for a number.")
    for line in row["rates"].values():
        if len(check.each("rates", line, number)) != len(row["rates"]["steps"]):
            raise ScheduleError("its rates differ in length.")
    json.dumps(row["scores"], allow_nan=False)
    changes = check.each("changes", row["changes"], read_change, empty=True)
    return row | {"step": check.whole("step", row["step"]), "changes": changes}
