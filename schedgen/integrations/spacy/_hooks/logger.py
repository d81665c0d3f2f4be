"""The logger's work in a run: the table's columns, the plateaus and the checkpoints' state."""

from __future__ import annotations

import io
import itertools
import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from ...._control.controller import describe
from .._length.callers import counted_epochs, loop_variables
from . import checkpoints
from .live import LiveSchedules

Info = dict[str, Any]
Hooks = tuple[Callable[[Info | None], None], Callable[[], None]]
Setup = Callable[..., Hooks]
_WIDTH = 10

handed_over: ContextVar[tuple[LiveSchedules, dict[float, float]] | None] = ContextVar(
    "run", default=None
)
"""Our own loop's schedules and counted epochs, while it sets up a logger that ours may be in."""


@dataclass(frozen=True)
class Watcher:
    """A logger around others: `table`, whose lines get more columns, and `other`."""

    table: Setup | None
    other: Setup | None
    metric: str = "score"
    first_step: int = 0
    saves: bool = False  # whether to leave a state in the checkpoints

    def __call__(
        self, nlp: Any, stdout: IO[str] = sys.stdout, stderr: IO[str] = sys.stderr
    ) -> Hooks:
        run = _Run(self, nlp, stdout, stderr)
        return run.log_step, run.finalize


def _widened(table: Setup, nlp: Any, stdout: IO[str], stderr: IO[str], columns: list[str]) -> Hooks:
    """One of spaCy's console loggers, with cells added to each line that it prints."""
    printed = io.StringIO()
    log_step, finalize = table(nlp, printed, stderr)
    widths = [max(len(column), _WIDTH) for column in columns]

    def relay(*rows: list[str]) -> None:
        lines = printed.getvalue().splitlines()
        padded = [*itertools.repeat([], len(lines) - len(rows)), *rows]
        for line, cells in zip(lines, padded, strict=False):
            print(line, *map(str.rjust, cells, [*widths, 0]), sep="  ", file=stdout, flush=True)
        printed.seek(0)
        printed.truncate()

    def log_row(info: Info | None) -> None:
        log_step(info)
        if info is not None:
            cells = [f"{info['other_scores'][column]:.4g}" for column in columns]
            relay(cells + [info["status"]] * bool(info["status"]))

    relay([column.upper() for column in columns], ["-" * width for width in widths])
    return log_row, finalize


class _Run:
    """The logger's work in one training run."""

    def __init__(self, options: Watcher, nlp: Any, stdout: IO[str], stderr: IO[str]) -> None:
        self.options, self.stdout = options, stdout
        config = nlp.config.interpolate()
        variables = {} if handed_over.get() else loop_variables()
        self.live, self.counted = handed_over.get() or (
            LiveSchedules(variables["training"], config),
            counted_epochs.get(nlp, {}),
        )
        self.steps = variables.get("training_step_iterator")  # closing it ends spaCy's own loop
        self.every = config["training"]["eval_frequency"]
        self.columns = columns = list(self.live.columns())[self.live.has_plain_rate :]
        self.others = (
            [_widened(options.table, nlp, stdout, stderr, columns)] if options.table else []
        )
        self.others += [options.other(nlp, stdout, stderr)] if options.other else []
        self.step, self.epoch = options.first_step - 1, 0  # of the last update
        self.last: Path | None = None

    def log_step(self, info: Info | None) -> None:
        options, reductions, known = self.options, {}, len(self.live.changes) if info else 0
        self.step = self.step + 1 if info is None else options.first_step + info["step"]
        if info is not None:
            if "scheduled" in info:  # our own loop has fed the plateaus
                used, reductions = info["scheduled"], info["reductions"]
            else:
                used = self.live.columns(back=1)
                reductions = self.live.report(info, options.metric, options.first_step, self.every)
            self._save(info)
            scores = {**info["other_scores"], **{column: used[column] for column in self.columns}}
            status = info.get("status", "cooling down" * self.live.cooling)
            info = {**info, "step": self.step, "other_scores": scores, "status": status}
        for log_step, _ in self.others:
            log_step(info)
        if info is None:
            return
        lines = [
            f"{options.metric} has {'stalled' if after < before else 'improved'}: {column} is "
            f"{'reduced' if after < before else 'raised'} from {before:.4g} to {after:.4g}, "
            f"from step {self.step + 1} on."
            for column, (before, after) in reductions.items()
            if column in self.columns
        ]
        for line in filter(None, [*lines, *map(describe, self.live.changes[known:])]):
            print(line, file=self.stdout, flush=True)
        if self.steps is not None and self.live.finished:
            self.steps.close()

    def _save(self, info: Info) -> None:
        self.epoch = info["epoch"]
        if self.options.saves and "output_path" in info:
            self.last = Path(info["output_path"])
            self._write(self.last)
            if info["score"] == max(info["checkpoints"])[0]:  # as spaCy decides
                self._write(self.last.with_name("model-best"))

    def _write(self, checkpoint: Path) -> None:
        updates = self.step - self.options.first_step + 1
        states = {  # only the batcher keeps a count of its own
            section: state | ({} if "batcher" in section else {"step": updates})
            for section, state in self.live.state_dict()["schedules"].items()
        }
        checkpoints.save(checkpoint, self.step, self.epoch, states, self.counted)

    def finalize(self) -> None:
        if self.last is not None:  # the last weights are saved there once more
            self._write(self.last)
        for _, finalize in self.others:
            finalize()
