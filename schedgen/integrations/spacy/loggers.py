"""`schedgen.Logger.v1`: shows the scheduled values, reports the score and saves the state."""

from __future__ import annotations

import sys
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from ..._config.sections import Section
from ..._core import arguments as check
from ..._core.cursor import curve_of
from ..._run.control import describe
from ...errors import ScheduleError, locating
from .callbacks import Info
from .config import LOGGER, SIZE_SECTION
from .internals import loop_variables
from .length import SpacyRun
from .live import LiveSchedules, Reductions, best_step
from .position import write_position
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
        log = _Log(self, nlp, stdout, stderr)
        return log.log_step, log.finalize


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


class _SpacyLoop:
    """A loop that is not ours. The logger feeds its plateaus, and ends it after a cooldown."""

    def __init__(self) -> None:
        variables = loop_variables()
        self.training: Section = variables["training"]
        self._steps = variables.get("training_step_iterator")
        self._results: list[tuple[float, int]] = []  # spaCy's own list of scores and their steps

    def report(self, live: LiveSchedules, info: Info, options: Watcher) -> Reductions:
        self._results = info["checkpoints"]
        every = self.training["eval_frequency"]
        return live.report(info, options.metric, options.first_step, every)

    def hold_early_stopping(self, live: LiveSchedules, step: int) -> None:
        """Let a `cooldown_on_plateau` end the run in its place. `step` is as spaCy counts."""
        patience = self.training.get("patience")
        if not patience or not self._results or not any(each.ending for each in live.trackers):
            return
        if not live.cooling and step - best_step(self._results) >= patience:
            live.cool_before_stopping()
        if live.cooling:  # spaCy counts from the step of the best score
            self._results[:] = [(score, sys.maxsize) for score, _ in self._results]

    def stop(self) -> None:
        if self._steps is not None:
            self._steps.close()


class _Log:
    """The logger's work in one training run."""

    def __init__(self, options: Watcher, nlp: Language, stdout: IO[str], stderr: IO[str]) -> None:
        self.options = options
        self.stdout = stdout
        self.loop: _SpacyLoop | None = None  # our own loop needs no help
        if (ours := handed_over.get()) is not None:
            self.live, self.run = ours
        else:
            self.loop = _SpacyLoop()
            self.live, self.run = _connect(nlp, self.loop.training)
        self.columns = list(self.live.columns())
        if self.live.has_plain_rate:
            self.columns.remove("learn_rate")
        self.others: list[Hooks] = []
        if options.table:
            self.others.append(widened(options.table, nlp, stdout, stderr, self.columns))
        if options.other:
            self.others.append(options.other(nlp, stdout, stderr))
        self.step = options.first_step - 1  # of the last update
        self.epoch = 0
        self.last: Path | None = None  # the checkpoint that it last wrote into

    def log_step(self, info: Info | None) -> None:
        known = len(self.live.changes)
        reductions: Reductions = {}
        if info is None:
            self.step += 1
        else:
            self.step = self.options.first_step + info["step"]
            self.epoch = info["epoch"]
            used, reductions = self._evaluated(info)
            self._save(info)
            info = self._as_shown(info, used)
        for log_step, _ in self.others:
            log_step(info)
        if self.loop is not None:
            self.loop.hold_early_stopping(self.live, self.step - self.options.first_step)
        for line in [*self._in_words(reductions), *map(describe, self.live.changes[known:])]:
            print(line, file=self.stdout, flush=True)
        if self.loop is not None and info is not None and self.live.finished:
            self.loop.stop()

    def _evaluated(self, info: Info) -> tuple[dict[str, float], Reductions]:
        """The values that the update used, and what its score has done to the plateaus."""
        if "scheduled" in info:  # our own loop has fed them
            return info["scheduled"], info["reductions"]
        assert self.loop is not None
        used = self.live.columns(back=1)
        return used, self.loop.report(self.live, info, self.options)

    def _as_shown(self, info: Info, used: dict[str, float]) -> Info:
        """What the loggers inside this one get."""
        scores = {**info["other_scores"], **{column: used[column] for column in self.columns}}
        status = info.get("status", "cooling down" if self.live.cooling else "")
        return {**info, "step": self.step, "other_scores": scores, "status": status}

    def _in_words(self, reductions: Reductions) -> list[str]:
        return [
            f"{self.options.metric} has {'stalled' if after < before else 'improved'}: {column} is "
            f"{'reduced' if after < before else 'raised'} from {before:.4g} to {after:.4g}, "
            f"from step {self.step + 1} on."
            for column, (before, after) in reductions.items()
            if column in self.columns
        ]

    def _save(self, info: Info) -> None:
        if self.options.saves and "output_path" in info:
            self.last = Path(info["output_path"])
            self._write(self.last)
            if info["score"] == max(info["checkpoints"])[0]:  # as spaCy decides
                self._write(self.last.with_name("model-best"))

    def _write(self, checkpoint: Path) -> None:
        updates = self.step - self.options.first_step + 1
        states = self.live.state_dict()["schedules"]
        for section, state in states.items():
            if section != SIZE_SECTION:  # the batcher keeps a count of its own
                state["step"] = updates
        write_position(checkpoint, self.step, self.epoch, states, self.run.counted)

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
        metric = _plain(metric)
        if not isinstance(metric, str) or not metric:
            raise check.refuse("metric", metric, 'must be "score" or a key such as "ents_f".')
        if logger is not None and not callable(logger):
            raise check.refuse("logger", logger, "must be a block with a @loggers line.")
        console_output = check.flag("console_output", _plain(console_output))
        progress_bar = check.flag("progress_bar", _plain(progress_bar))
        first_step = check.whole("first_step", first_step)

    def table(*args: object) -> Hooks:
        from spacy.training.loggers import console_logger

        return console_logger(progress_bar=progress_bar)(*args)  # type: ignore[no-any-return]

    return Watcher(table if console_output else None, logger, metric, first_step, saves=True)


def _plain(value: object) -> Any:
    """A config hands over as text a value that has a comment after it."""
    return check.from_text(value) if isinstance(value, str) else value
