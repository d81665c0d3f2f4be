"""`schedgen.Logger.v1`: shows the scheduled values, feeds the plateaus and saves their state."""

from __future__ import annotations

import io
import math
import numbers
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from ..._core import arguments as check
from ...errors import ScheduleError, suggest
from . import checkpoints
from .layout import DROPOUT_SECTION, LOGGER
from .live import LiveSchedules

Info = dict[str, Any]
Hooks = tuple[Callable[[Info | None], None], Callable[[], None]]
Setup = Callable[..., Hooks]

_COLUMNS = {"training.batcher.size": "batch_size", DROPOUT_SECTION: "dropout"}
_WIDTH = 10


def _column(section: str) -> str:
    return _COLUMNS.get(section, section.rpartition(".")[2])


def logger(
    metric: Any = "score",
    logger: Any = None,
    console_output: Any = True,
    progress_bar: Any = False,
    first_step: Any = 0,
) -> Setup:
    """spaCy's table, with a column for each scheduled value.

    metric: what the plateaus hear at each evaluation: "score", or a key such as "ents_f".
    logger: another logger, which gets everything, with the values among the scores.
    console_output: whether to print the table. Turn it off if `logger` prints its own.
    progress_bar: whether to show the way to the next evaluation.
    first_step: the number of this run's first update. `schedgen resume` sets it.
    """
    metric, console_output, progress_bar = (
        check.from_text(value) if isinstance(value, str) else value
        for value in (metric, console_output, progress_bar)
    )
    try:
        if not isinstance(metric, str) or not metric:
            raise check.refuse("metric", metric, 'must be "score" or a key such as "ents_f".')
        if logger is not None and not callable(logger):
            raise check.refuse("logger", logger, "must be a block with a @loggers line.")
        console_output = check.flag("console_output", console_output)
        progress_bar = check.flag("progress_bar", progress_bar)
        first_step = check.whole("first_step", first_step)
    except ScheduleError as error:
        raise error.located(section="training.logger", function=LOGGER) from None

    def setup(nlp: Any, stdout: IO[str] = sys.stdout, stderr: IO[str] = sys.stderr) -> Hooks:
        live = LiveSchedules()
        columns = list(map(_column, live.schedules))
        others = [_table(nlp, stdout, stderr, columns, progress_bar)] if console_output else []
        others += [logger(nlp, stdout, stderr)] if logger else []
        every = nlp.config.interpolate()["training"]["eval_frequency"]
        run = _Run(live, others, stdout, metric, first_step, every)
        return run.log_step, run.finalize

    return setup


def _table(
    nlp: Any, stdout: IO[str], stderr: IO[str], columns: list[str], progress_bar: bool
) -> Hooks:
    """spaCy's own console logger, with cells added to each line that it prints."""
    from spacy.training.loggers import console_logger

    printed = io.StringIO()
    log_step, finalize = console_logger(progress_bar=progress_bar)(nlp, printed, stderr)

    def relay(*rows: list[str]) -> None:
        for line, cells in zip(printed.getvalue().splitlines(), rows, strict=True):
            print(line, *(cell.rjust(_WIDTH) for cell in cells), sep="  ", file=stdout, flush=True)
        printed.seek(0)
        printed.truncate()

    def log_row(info: Info | None) -> None:
        log_step(info)
        if info is not None:
            relay([f"{info['other_scores'][column]:.4g}" for column in columns])

    relay([column.upper() for column in columns], ["-" * _WIDTH for _ in columns])
    return log_row, finalize


class _Run:
    """The logger's work in one training run."""

    def __init__(
        self,
        live: LiveSchedules,
        others: list[Hooks],
        stdout: IO[str],
        metric: str,
        first_step: int,
        eval_frequency: int,
    ) -> None:
        self.live, self.others, self.stdout, self.metric = live, others, stdout, metric
        self.first_step, self.eval_frequency = first_step, eval_frequency
        self.updates = self.epoch = 0
        self.last: Path | None = None

    @property
    def step(self) -> int:
        """The last update made, counted from the start of the first run."""
        return self.first_step + self.updates - 1

    def log_step(self, info: Info | None) -> None:
        self.updates += 1
        self.live.advance()
        cuts = {}
        if info is not None:
            used = {_column(section): value for section, value in self.live.used().items()}
            cuts = self._feed(info)
            self._save(info)
            info = {**info, "step": self.step, "other_scores": {**info["other_scores"], **used}}
        for log_step, _ in self.others:
            log_step(info)
        for section, (before, after) in cuts.items():
            print(
                f"{self.metric} has stalled: {_column(section)} is cut from {before:.4g} to "
                f"{after:.4g}, from step {self.step + 1} on.",
                file=self.stdout,
                flush=True,
            )

    def _feed(self, info: Info) -> dict[str, tuple[float, float]]:
        scores = {"score": info["score"], **info["other_scores"]}
        offered = [key for key, value in scores.items() if isinstance(value, numbers.Real)]
        if self.metric not in offered and self.updates == 1:
            raise ScheduleError(
                f"[training.logger] {LOGGER}: metric={self.metric!r} is not among the scores."
                f"{suggest(self.metric, offered)} On offer: {', '.join(offered)}."
            )
        value = scores[self.metric] if self.metric in offered else math.nan
        if not math.isfinite(value):
            warnings.warn(
                f"{LOGGER}: {self.metric} is {value} at step {self.step}, so no plateau hears it.",
                stacklevel=2,
            )
            return {}
        # spaCy evaluates after a run's first update. In a resumed run that is one update after
        # the checkpoint's own evaluation, and would count as a miss that never happened.
        if self.first_step and self.updates == 1 and self.eval_frequency > 1:
            return {}
        return self.live.observe(float(value))

    def _save(self, info: Info) -> None:
        self.epoch = info["epoch"]
        if "output_path" in info:
            self.last = Path(info["output_path"])
            self._write(self.last)
            if info["score"] == max(info["checkpoints"])[0]:  # as spaCy decides
                self._write(self.last.with_name("model-best"))

    def _write(self, checkpoint: Path) -> None:
        checkpoints.save(checkpoint, self.step, self.epoch, self.live.states(self.updates))

    def finalize(self) -> None:
        if self.last is not None:  # spaCy is about to save the last weights there once more
            self._write(self.last)
        for _, finalize in self.others:
            finalize()
