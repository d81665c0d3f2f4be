"""`schedgen.Logger.v1`: shows the scheduled values, reports the score and saves the state."""

from __future__ import annotations

import json
import sys
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from ..._config.files import write_text
from ..._config.reading import Section
from ..._core import arguments as check
from ..._core.cursor import curve_of
from ..._run.control import describe
from ...errors import ScheduleError, locating
from .callbacks import Info
from .config import LOGGER
from .internals import loop_variables
from .length import SpacyRun
from .live import LiveSchedules, best_step
from .position import FILE_NAME, POSITION_VERSION, evaluation_mark
from .resolving import take_run
from .table import Hooks, Setup, widened

if TYPE_CHECKING:
    from spacy.language import Language


handed_over: ContextVar[tuple[LiveSchedules, SpacyRun] | None] = ContextVar("run", default=None)
"""Our own loop's schedules and its run, while it sets up a logger that ours may be in."""


@dataclass(frozen=True)
class Watcher:
    """A logger around others: `table`, whose lines get more columns, and `other`."""

    table: Setup | None
    other: Setup | None
    metric: str = "score"
    first_step: int = 0
    saves: bool = False  # whether to leave a state in the checkpoints

    def __call__(
        self, nlp: Language, stdout: IO[str] = sys.stdout, stderr: IO[str] = sys.stderr
    ) -> Hooks:
        run = _Run(self, nlp, stdout, stderr)
        return run.log_step, run.finalize


def _connect(nlp: Language, training: Section) -> tuple[LiveSchedules, SpacyRun]:
    """The schedules in the resolved `[training]` block of a loop that is not ours."""
    run = take_run(nlp)
    live = LiveSchedules(training, run.callbacks)
    live.limit = run.max_steps or None
    reached = tuple(f"{name}." for name, each in live.schedules.items() if curve_of(each).trackers)
    for section in sorted(f"training.{name}" for name in run.plateaus if name):
        if not f"{section}.".startswith(reached):
            raise ScheduleError(
                "follows a metric, but it is inside a plain generator, where no score can reach "
                "it. Put it outside, or join the parts with schedgen.chain.v1.",
                section=section,
            )
    return live, run


class _Run:
    """The logger's work in one training run."""

    def __init__(self, options: Watcher, nlp: Language, stdout: IO[str], stderr: IO[str]) -> None:
        self.options = options
        self.stdout = stdout
        variables = {} if handed_over.get() else loop_variables()
        self.live, self.run = handed_over.get() or _connect(nlp, variables["training"])
        self.training = variables.get("training", {})  # empty in our own loop, which needs no help
        self.steps = variables.get("training_step_iterator")  # closing it ends spaCy's own loop
        self.results: list[tuple[float, int]] = []  # spaCy's own list of scores and their steps
        self.columns = columns = list(self.live.columns())[1 if self.live.has_plain_rate else 0 :]
        self.others = (
            [widened(options.table, nlp, stdout, stderr, columns)] if options.table else []
        )
        self.others += [options.other(nlp, stdout, stderr)] if options.other else []
        self.step, self.epoch = options.first_step - 1, 0  # of the last update
        self.last: Path | None = None

    def log_step(self, info: Info | None) -> None:
        options = self.options
        reductions = {}
        known = len(self.live.changes)
        self.step = self.step + 1 if info is None else options.first_step + info["step"]
        if info is not None:
            if "scheduled" in info:  # our own loop has fed the plateaus
                used, reductions = info["scheduled"], info["reductions"]
            else:
                used = self.live.columns(back=1)
                every = self.training["eval_frequency"]
                self.results = info["checkpoints"]
                reductions = self.live.report(info, options.metric, options.first_step, every)
            self._save(info)
            scores = {**info["other_scores"], **{column: used[column] for column in self.columns}}
            status = info.get("status", "cooling down" if self.live.cooling else "")
            info = {**info, "step": self.step, "other_scores": scores, "status": status}
        for log_step, _ in self.others:
            log_step(info)
        self._hold_early_stopping()
        lines = [
            f"{options.metric} has {'stalled' if after < before else 'improved'}: {column} is "
            f"{'reduced' if after < before else 'raised'} from {before:.4g} to {after:.4g}, "
            f"from step {self.step + 1} on."
            for column, (before, after) in reductions.items()
            if column in self.columns
        ]
        for line in [*lines, *map(describe, self.live.changes[known:])]:
            print(line, file=self.stdout, flush=True)
        if info is not None and self.steps is not None and self.live.finished:
            self.steps.close()

    def _hold_early_stopping(self) -> None:
        """Under `spacy train`, let a `cooldown_on_plateau` end the run in its place."""
        patience = self.training.get("patience")
        live = self.live
        if not patience or not self.results or not any(each.ending for each in live.trackers):
            return
        best = best_step(self.results)
        if not live.cooling and self.step - self.options.first_step - best >= patience:
            live.cool_before_stopping()
        if live.cooling:  # spaCy counts from the step of the best score
            self.results[:] = [(score, sys.maxsize) for score, _ in self.results]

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
        where = {"version": POSITION_VERSION, "step": self.step, "epoch": self.epoch}
        saved = {"evaluation": evaluation_mark(checkpoint), "schedules": states}
        text = json.dumps(where | saved | {"epochs": list(self.run.counted.items())}, indent=2)
        write_text(checkpoint / FILE_NAME, text + "\n", force=True)

    def finalize(self) -> None:
        if self.last is not None:  # the last weights are saved there once more
            self._write(self.last)
        for _, finalize in self.others:
            finalize()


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
        first_step: The number to show for this run's first update.
    """
    with locating(section="training.logger", function=LOGGER):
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

    def table(*args: object) -> Hooks:
        from spacy.training.loggers import console_logger

        return console_logger(progress_bar=progress_bar)(*args)  # type: ignore[no-any-return]

    return Watcher(table if console_output else None, logger, metric, first_step, saves=True)
