"""`train`: spaCy's training, in a form that can be stopped at any moment and continued exactly."""

from __future__ import annotations

import contextlib
import contextvars
import shutil
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._config.files import PathLike
from ..._config.sections import entry
from ._config.layout import find_logger
from ._hooks.logger import Watcher, handed_over
from ._trainer import state as run_state
from ._trainer.folder import BEST, LAST, STATE, RunFolder
from ._trainer.loop import Loop
from ._trainer.setup import initialize, read_spacy_config, setting_up


@dataclass(frozen=True)
class Outcome:
    """How a call of `train` or `cooldown` ended.

    Args:
        output: The run's folder.
        step: The last update made, counted from 0.
        updates: How many updates this call made.
        scores: Each evaluation's step and score.
        signal: The signal that stopped the run early, or `None` if it finished.
    """

    output: Path
    step: int
    updates: int
    scores: list[tuple[int, float]]
    signal: int | None


def train(
    config: PathLike,
    output: PathLike,
    *,
    resume: bool = False,
    force: bool = False,
    overrides: Mapping[str, Any] | None = None,
    gpu_id: int = -1,
    code: PathLike | None = None,
) -> Outcome:
    """Train as `spacy train` does, and save all that is needed to continue.

    Args:
        config: The path of a spaCy config.
        output: The folder for `model-best`, `model-last` and the state.
        resume: Continue from the state in `output`, or start if there is none.
        force: Replace a saved run.
        overrides: Config values by dotted name, as on spaCy's command line.
        gpu_id: The GPU to use, or -1 for the CPU.
        code: A Python file that registers your functions.
    """
    given = read_spacy_config(config, overrides)
    folder = RunFolder(output)
    with folder.locked():
        saved = run_state.read(folder.state) if folder.continues(resume, force) else None
        with setting_up(code, gpu_id):
            loop = Loop(initialize(given, gpu_id))
            identity = start(loop, saved)
        if saved is not None and not loop.reached_limit:
            run_state.warn_of_jumps(loop, saved)
        return run(loop, folder, given, identity)


def start(loop: Loop, saved: run_state.Saved | None) -> dict[str, Any]:
    """Open the corpus, at the saved place if there is one. Returns the run's identity."""
    if saved is not None:
        loop.evaluates_last |= saved.cooldown
        return run_state.restore(loop, saved)
    loop.batches.open()
    return run_state.identify(loop)


def run(loop: Loop, folder: RunFolder, config: Any, identity: Mapping[str, Any]) -> Outcome:
    """Log and save around the loop, until it ends or a signal comes."""
    from spacy.training.loop import create_before_to_disk_callback, update_meta

    nlp, training, progress = loop.nlp, loop.training, loop.progress
    before_to_disk = create_before_to_disk_callback(training["before_to_disk"])
    text, first, saved_at = config.to_str(interpolate=False), progress.step, progress.step

    def save(is_best: bool) -> None:
        with folder.saving() as draft:
            with nlp.use_params(loop.optimizer.averages):
                before_to_disk(nlp).to_disk(draft / LAST)
            if is_best:
                shutil.copytree(draft / LAST, draft / BEST)
            run_state.write(draft / STATE, loop, text, identity)

    with nlp.select_pipes(disable=training["frozen_components"]):
        context = contextvars.copy_context()
        context.run(handed_over.set, (loop.live, loop.length.counted))
        log_step, finalize = context.run(_logger(loop), nlp, sys.stdout, sys.stderr)
    try:
        with _caught_signals() as caught:
            for _, info, is_best in loop.updates():
                if is_best is not None:
                    with nlp.select_pipes(disable=training["frozen_components"]):
                        update_meta(training, nlp, info)
                    save(is_best)
                    saved_at, info["output_path"] = progress.step, str(folder.path / LAST)
                log_step(None if is_best is None else info)
                if caught:
                    break
            if saved_at != progress.step:
                save(False)
    finally:
        finalize()
    scores = [(step, float(score)) for score, step in progress.results]
    stopped = caught[0] if caught and not loop.reached_limit else None
    return Outcome(folder.path, progress.step, progress.step - first, scores, stopped)


def _logger(loop: Loop) -> Any:
    """The config's logger, made to show the scheduled values unless it does already."""
    own = loop.training["logger"]
    if find_logger(loop.config):
        return own
    name = entry(loop.config, "training.logger.@loggers", "")
    return Watcher(own, None) if name.startswith("spacy.ConsoleLogger.") else Watcher(None, own)


@contextlib.contextmanager
def _caught_signals() -> Iterator[list[int]]:
    """Note the first SIGINT or SIGTERM in a list. A second has its usual effect."""
    caught: list[int] = []
    usual: dict[int, Any] = {}

    def put_back() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def note(number: int, frame: Any) -> None:
        caught.append(number)
        put_back()

    if threading.current_thread() is threading.main_thread():
        usual |= {n: signal.signal(n, note) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield caught
    finally:
        put_back()
