"""`Runner`: logs, saves and steers around the loop, until it ends or a signal comes."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import dataclasses
import json
import shutil
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...._config.files import read_json, read_text, write_text
from ...._config.reading import entry, walk
from ...._run import history
from ...._run.control import Clock, Controller, clock_time
from ...._run.history import Row
from ....errors import ScheduleError
from .. import config as mistakes
from ..config import find_logger, updates_of
from ..loggers import Hooks, Watcher, handed_over
from ..updates import nodes
from . import snapshot as run_state
from .loop import Info, Loop
from .saving import BEFORE, BEST, HISTORY, LAST, STATE, RunFolder
from .snapshot import Options, Saved, has_no_dev_set

_HEARTBEAT = 1.0  # seconds of a budget that a kill can leave uncounted


@dataclasses.dataclass
class Runner:
    loop: Loop
    folder: RunFolder
    config: str  # as it was given, with the overrides
    identity: Mapping[str, Any]
    options: Options
    clock: Clock
    saved: Saved | None  # what it continues, from this folder

    def __post_init__(self) -> None:
        loop, saved, folder = self.loop, self.saved, self.folder
        self.first = self._saved_at = loop.progress.step
        self.controller = Controller(
            loop.live, self.clock, self.options.budget, folder.inbox, self._total
        )
        self.controller.taken += folder.stale
        self.rows = history.read(folder.path, loop.progress.results) if saved else []
        self.rows = [row for row in self.rows if row["step"] <= self.first]
        self._beat, self._was_cooling = 0.0, loop.live.cooling
        if saved:
            with contextlib.suppress(ScheduleError, TypeError):  # it is there only after a kill
                saved.control["used"] = max(saved.control["used"], read_json(folder.clock))
            self.controller.load_state_dict(saved.control)
        self._logs = ConsoleLogs(loop.config["training"], self.first) if saved else None

    def _total(self) -> float | None:
        loop = self.loop
        return None if loop.is_cooldown or loop.length.updates() is None else loop.length.total()

    def run(self) -> int | None:
        """Returns the signal that stopped it early, if one did."""
        loop, progress = self.loop, self.loop.progress
        self._check()
        log_step, finalize = self._logger()
        try:
            with caught_signals() as caught, self._divergence():
                self._steer()
                for _, info, is_best in loop.updates():
                    if is_best is not None:
                        self._record(info, is_best)
                    log_step(None if is_best is None else info)
                    if is_best is not None:
                        self.controller.announce()
                    if caught:
                        break
                    if not loop.out_of_patience:
                        self._steer()
                # A save at the last step of the last epoch could not know that it was the last.
                was_stopped = self.saved is not None and self.saved.ended is False
                is_new_end = loop.out_of_epochs and (progress.step > self.first or was_stopped)
                if self._saved_at != progress.step or is_new_end:
                    self._save()
        finally:
            finalize()
        self.folder.clock.unlink(missing_ok=True)
        if not caught and len(progress.results) == 1 and not self._warned_of_evaluations:
            _warn(mistakes.never_evaluated(progress.step + 1, loop.training["eval_frequency"]))
        return caught[0] if caught and not loop.reached_limit else None

    def _check(self) -> None:
        loop, training = self.loop, self.loop.training
        for name in (name for name in loop.nlp.component_names if Path(name).name != name):
            problem = f"the component {name!r} cannot be saved, as no folder can have that name."
            raise ScheduleError(f"{problem} Rename it.", section="nlp")
        if not loop.live.rates and (self.options.budget or self.options.auto):
            problem = "this optimizer has no learn_rate that can be changed during the run."
            raise ScheduleError(
                f"{problem} Leave out --budget and --auto.", section="training.optimizer"
            )
        is_plain = not (loop.is_cooldown or self.options.auto or self.options.budget)
        late = is_plain and mistakes.never_evaluated(
            updates_of(training["max_steps"]), training["eval_frequency"]
        )
        self._warned_of_evaluations = not is_plain or bool(late)
        _warn(late or None)
        _warn(mistakes.negative_patience(training["patience"]))
        _warn(mistakes.EMPTY_DEV_SET if has_no_dev_set(self.identity) else None)
        if self.saved and not loop.reached_limit and loop.live.steps_left is None:
            self._check_budget(self.clock.reserve)

    def _check_budget(self, reserve: float) -> None:
        if (budget := self.options.budget) and self.clock.used + reserve > self.controller.deadline:
            raise ScheduleError(
                f"the budget of {clock_time(budget)} is too short: {clock_time(self.clock.used)} "
                f"has been used, and evaluating and saving need {clock_time(reserve)} more. "
                "Nothing was changed. Pass a larger --budget."
            )

    def _steer(self) -> None:
        loop = self.loop
        if not loop.out_of_steps and (values := self.controller.tick()) is not None:
            loop.live.put(values)
            if loop.live.cooling and not self._was_cooling and loop.progress.results:
                self._save()
        if self.options.budget and time.monotonic() > self._beat and self._saved_at >= 0:
            self._beat = time.monotonic() + _HEARTBEAT
            with contextlib.suppress(ScheduleError):
                write_text(self.folder.clock, f"{self.clock.used:.3f}", force=True)

    def _record(self, info: Info, is_best: bool) -> None:
        from spacy.training.loop import update_meta

        loop = self.loop
        if not info["step"]:  # the first update and evaluation show what the last will take
            self._check_budget(2 * loop.progress.seconds)
        with loop.nlp.select_pipes(disable=loop.training["frozen_components"]):
            update_meta(loop.training, loop.nlp, info)
        known = sum(len(row["changes"]) for row in self.rows)
        self.rows.append(history.row(info, self.clock.used, loop.live.changes[known:]))
        self._save(is_best)
        info |= {"output_path": str(self.folder.name / LAST), "status": self.controller.status()}
        if self._logs:
            self._logs.write(self.rows)

    def _save(self, is_best: bool = False) -> None:
        loop, control = self.loop, self.controller.state_dict()
        with self.folder.saving() as draft:
            self._save_model(draft / LAST)
            if is_best:
                shutil.copytree(draft / LAST, draft / BEST)
            if loop.live.cooling and not self._was_cooling:
                self._save_before_cooldown(draft, control)
            self._save_state(draft, self.rows, self.options, control=control)
        self._saved_at, self._was_cooling = loop.progress.step, loop.live.cooling

    def _save_model(self, path: Path) -> None:
        from spacy.training.loop import create_before_to_disk_callback

        nlp = self.loop.nlp
        layers = [len(nodes(pipe)) for _, pipe in nlp.pipeline]
        with self.loop.averaged():
            create_before_to_disk_callback(self.loop.training["before_to_disk"])(nlp).to_disk(path)
        if layers != [len(nodes(pipe)) for _, pipe in nlp.pipeline]:
            _warn(
                "training.before_to_disk has changed the pipeline that is being trained, so this "
                "run cannot be resumed. Make it work on a copy, as in copy.deepcopy(nlp)."
            )

    def _save_state(self, folder: Path, rows: list[Any], options: Options, **entries: Any) -> None:
        (folder / HISTORY).write_text(history.text(rows), encoding="utf-8")
        entries |= {"config": self.config, "identity": self.identity, "options": vars(options)}
        run_state.write(folder / STATE, self.loop, **entries)

    def _save_before_cooldown(self, draft: Path, control: dict[str, Any]) -> None:
        """The same run, as if nothing had told it to end."""

        def open_ended(entry: dict[str, Any]) -> dict[str, Any]:
            return entry | {
                "changes": [c for c in entry.get("changes", []) if c["kind"] == "scale"]
            }

        for name in (BEST, LAST):
            if (
                model := draft / name if (draft / name).exists() else self.folder.path / name
            ).exists():
                shutil.copytree(model, draft / BEFORE / name)
        states = self.loop.live.state_dict()["schedules"]
        self._save_state(
            draft / BEFORE,
            list(map(open_ended, self.rows)),
            dataclasses.replace(self.options, budget=None, auto=False),
            control=control | {"within": None},
            schedules={section: open_ended(state) for section, state in states.items()},
        )

    def _logger(self) -> Hooks:
        """The config's logger, made to show the scheduled values unless it does already."""
        from spacy.util import registry

        loop, logger = self.loop, self.loop.training["logger"]
        if self._logs and self._logs.files:
            logger = registry.resolve({"logger": self._logs.logger})["logger"]
            self._logs.write(self.rows)
        if not find_logger(loop.config):
            is_table = entry(loop.config, "training.logger.@loggers", "").startswith(
                "spacy.ConsoleLogger."
            )
            logger = Watcher(logger, None) if is_table else Watcher(None, logger)
        context = contextvars.copy_context()
        context.run(handed_over.set, (loop.live, loop.length.counted))
        with loop.nlp.select_pipes(disable=loop.training["frozen_components"]):
            hooks: Hooks = context.run(logger, loop.nlp, sys.stdout, sys.stderr)
        return hooks

    @contextlib.contextmanager
    def _divergence(self) -> Iterator[None]:
        """Components raise all sorts of errors once their weights have overflowed."""
        try:
            yield
        except (ValueError, ArithmeticError) as error:
            layers = [node for _, pipe in self.loop.nlp.pipeline for node in nodes(pipe)]
            weights = [n.get_param(p) for n in layers for p in n.param_names if n.has_param(p)]
            is_sound = all(w.size == 0 or float(np.abs(w).max()) < 1e6 for w in weights)
            if isinstance(error, ScheduleError) or (is_sound and "E940" not in str(error)):
                raise
            step, results = self.loop.progress.step, self.loop.progress.results
            kept = [result for result in results if result[1] <= self._saved_at]
            left = f"model-best is of step {max(kept)[1]:,}" if kept else "Nothing was saved"
            raise ScheduleError(
                f"the run diverged at step {step:,}, at a rate of "
                f"{self.loop.live.optimizer_rate:.4g}. {left}. Start again with a lower rate, "
                "and --force; schedgen find-lr suggests one."
            ) from error


def _warn(problem: str | None) -> None:
    if problem:
        warnings.warn(problem, stacklevel=3)


class ConsoleLogs:
    """Takes the files over. `logger` is the config's block without them."""

    def __init__(self, training: Mapping[str, Any], last_step: int) -> None:
        self.logger = copy.deepcopy(training["logger"])
        self._columns = [
            key for key, weight in training["score_weights"].items() if weight is not None
        ]
        self.files: dict[Path, dict[int, str]] = {}  # each one's lines, by step
        for _, block in walk(self.logger):
            if str(block.get("@loggers")).startswith("spacy.ConsoleLogger.") and block.get(
                "output_file"
            ):
                path, block["output_file"] = Path(block["output_file"]), None
                lines = self.files[path] = {}
                for line in read_text(path).splitlines() if path.exists() else ():
                    with contextlib.suppress(ValueError, KeyError, TypeError):  # cut off by a kill
                        if (step := json.loads(line)["step"]) <= last_step:
                            lines[step] = line

    def write(self, rows: list[Row]) -> None:
        """spaCy writes through a buffer, so the rows before a kill may be missing too."""
        for path, lines in self.files.items():
            for row in (row for row in rows if row["step"] not in lines):
                scores = {key: 100 * (row["scores"].get(key) or 0.0) for key in self._columns}
                logged = {key: row[key] for key in ("epoch", "step", "losses")}
                lines[row["step"]] = json.dumps(logged | {"scores": scores, "score": row["score"]})
            path.parent.mkdir(parents=True, exist_ok=True)
            write_text(path, "".join(f"{lines[step]}\n" for step in sorted(lines)), force=True)


@contextlib.contextmanager
def caught_signals() -> Iterator[list[int]]:
    """Note the first Ctrl-C, Ctrl-Break or SIGTERM in a list. A second has its usual effect."""
    caught: list[int] = []
    usual: dict[int, Any] = {}

    def put_back() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def note(number: int, frame: Any) -> None:
        caught.append(number)
        put_back()

    if threading.current_thread() is threading.main_thread():
        numbers = [getattr(signal, name, None) for name in ("SIGINT", "SIGTERM", "SIGBREAK")]
        usual |= {number: signal.signal(number, note) for number in numbers if number}
    try:
        yield caught
    finally:
        put_back()
