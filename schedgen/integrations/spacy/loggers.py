"""`schedgen.Logger.v1`: shows the scheduled values, feeds the plateaus and saves their state."""

from __future__ import annotations

import io
import itertools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from ..._core import arguments as check
from ...errors import ScheduleError
from ._config.layout import LOGGER
from ._hooks import checkpoints
from ._hooks.live import LiveSchedules, resolved_training
from ._length.callers import counted_epochs

Info = dict[str, Any]
Hooks = tuple[Callable[[Info | None], None], Callable[[], None]]
Setup = Callable[..., Hooks]

_WIDTH = 10


def logger(
    metric: Any = "score",
    logger: Any = None,
    console_output: Any = True,
    progress_bar: Any = False,
    first_step: Any = 0,
) -> Setup:
    """spaCy's table, with a column for each scheduled value.

    Args:
        metric: What plateaus receive at each evaluation: "score", or a key such as "ents_f".
        logger: Another logger, which gets everything, with the values among the scores.
        console_output: Whether to print the table. Turn it off if `logger` prints its own.
        progress_bar: Whether to show the way to the next evaluation.
        first_step: The number of this run's first update. `schedgen resume` sets it.
    """
    try:
        metric, console_output, progress_bar = (
            check.from_text(value) if isinstance(value, str) else value
            for value in (metric, console_output, progress_bar)
        )
        if not isinstance(metric, str) or not metric:
            raise check.refuse("metric", metric, 'must be "score" or a key such as "ents_f".')
        if logger is not None and not callable(logger):
            raise check.refuse("logger", logger, "must be a block with a @loggers line.")
        console_output = check.flag("console_output", console_output)
        progress_bar = check.flag("progress_bar", progress_bar)
        first_step = check.whole("first_step", first_step)
    except ScheduleError as error:
        raise error.located(section="training.logger", function=LOGGER) from None

    def table(*args: Any) -> Hooks:
        from spacy.training.loggers import console_logger

        return console_logger(progress_bar=progress_bar)(*args)  # type: ignore[no-any-return]

    return Watcher(table if console_output else None, logger, metric, first_step, saves=True)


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
            print(line, *map(str.rjust, cells, widths), sep="  ", file=stdout, flush=True)
        printed.seek(0)
        printed.truncate()

    def log_row(info: Info | None) -> None:
        log_step(info)
        if info is not None:
            relay([f"{info['other_scores'][column]:.4g}" for column in columns])

    relay([column.upper() for column in columns], ["-" * width for width in widths])
    return log_row, finalize


class _Run:
    """The logger's work in one training run."""

    def __init__(self, options: Watcher, nlp: Any, stdout: IO[str], stderr: IO[str]) -> None:
        self.options, self.stdout = options, stdout
        config = nlp.config.interpolate()
        self.live = LiveSchedules(resolved_training(), config)
        self.every = config["training"]["eval_frequency"]
        self.counted = counted_epochs.get(nlp)
        columns = list(self.live.columns())
        self.others = (
            [_widened(options.table, nlp, stdout, stderr, columns)] if options.table else []
        )
        self.others += [options.other(nlp, stdout, stderr)] if options.other else []
        self.step, self.epoch = options.first_step - 1, 0  # of the last update
        self.last: Path | None = None

    def log_step(self, info: Info | None) -> None:
        options, reductions = self.options, {}
        self.step = self.step + 1 if info is None else options.first_step + info["step"]
        if info is not None:
            if "scheduled" in info:  # our own loop has fed the plateaus
                used, reductions = info["scheduled"], info["reductions"]
            else:
                used = self.live.columns(back=1)
                reductions = self.live.report(info, options.metric, options.first_step, self.every)
            self._save(info)
            info = {**info, "step": self.step, "other_scores": {**info["other_scores"], **used}}
        for log_step, _ in self.others:
            log_step(info)
        for column, (before, after) in reductions.items():
            print(
                f"{options.metric} has stalled: {column} is reduced from {before:.4g} to "
                f"{after:.4g}, from step {self.step + 1} on.",
                file=self.stdout,
                flush=True,
            )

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
