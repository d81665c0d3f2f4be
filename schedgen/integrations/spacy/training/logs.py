"""The config's logger in our loop, and the files that spaCy's console logger writes."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import json
import sys
from pathlib import Path

from ...._config.files import read_text, write_text
from ...._config.sections import Section, entry, walk
from ...._run.rows import Row
from ..config import find_logger
from ..loggers import Watcher, handed_over
from ..table import Hooks
from .loop import Loop


def open_logger(loop: Loop, logs: ConsoleLogs | None) -> Hooks:
    """The config's logger, made to show the scheduled values unless it does already."""
    from spacy.util import registry

    logger = loop.training["logger"]
    if logs and logs.files:
        logger = registry.resolve({"logger": logs.logger})["logger"]
    if not find_logger(loop.config):
        name = entry(loop.config, "training.logger.@loggers", "")
        is_table = name.startswith("spacy.ConsoleLogger.")
        logger = Watcher(logger, None) if is_table else Watcher(None, logger)
    context = contextvars.copy_context()
    context.run(handed_over.set, (loop.live, loop.length))
    with loop.nlp.select_pipes(disable=loop.training["frozen_components"]):
        hooks: Hooks = context.run(logger, loop.nlp, sys.stdout, sys.stderr)
    return hooks


class ConsoleLogs:
    """Takes the files over. `logger` is the config's block without them."""

    def __init__(self, training: Section, last_step: int) -> None:
        self.logger = copy.deepcopy(training["logger"])
        self._columns = [
            key for key, weight in training["score_weights"].items() if weight is not None
        ]
        self.files: dict[Path, dict[int, str]] = {}  # each one's lines, by step
        for _, block in walk(self.logger):
            is_table = str(block.get("@loggers")).startswith("spacy.ConsoleLogger.")
            if is_table and block.get("output_file"):
                path = Path(block["output_file"])
                block["output_file"] = None
                self.files[path] = _read_lines(path, last_step)

    def write(self, rows: list[Row]) -> None:
        """spaCy writes through a buffer, so the rows before a kill may be missing too."""
        for path, lines in self.files.items():
            for row in rows:
                if row["step"] in lines:
                    continue
                scores = {key: 100 * (row["scores"].get(key) or 0.0) for key in self._columns}
                logged = {key: row[key] for key in ("epoch", "step", "losses")}
                lines[row["step"]] = json.dumps(logged | {"scores": scores, "score": row["score"]})
            path.parent.mkdir(parents=True, exist_ok=True)
            write_text(path, "".join(f"{lines[step]}\n" for step in sorted(lines)), force=True)


def _read_lines(path: Path, last_step: int) -> dict[int, str]:
    """A log's lines up to a step, by their steps."""
    lines = {}
    text = read_text(path) if path.exists() else ""
    for line in text.splitlines():
        with contextlib.suppress(ValueError, KeyError, TypeError):  # cut off by a kill
            if (step := json.loads(line)["step"]) <= last_step:
                lines[step] = line
    return lines
