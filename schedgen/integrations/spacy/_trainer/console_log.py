"""The `output_file` of spaCy's console logger, which spaCy would not add to after a resume."""

from __future__ import annotations

import contextlib
import copy
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...._config.files import read_text, write_text
from ...._config.sections import walk
from .history import Row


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
