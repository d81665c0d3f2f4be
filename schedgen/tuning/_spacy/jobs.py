"""A spaCy config as the user gave it to `find-lr` or `tune`."""

from __future__ import annotations

import gc
import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..._config.editing import with_values
from ..._config.files import PathLike, check_output, read_text
from ..._config.reading import parse_text, read_config
from ..._config.sections import entry
from ..._core.arguments import refuse
from ...errors import ScheduleError
from ...integrations.spacy._trainer.setup import (
    initialize,
    plain_overrides,
    read_spacy_config,
    setting_up,
)
from .outlines import Outline
from .settings import rate_block, values_for
from .trials import TrialRun


@dataclass(frozen=True)
class Job:
    """The file is read once, as `text`. The fields are JSON values, to be sent to a process."""

    text: str  # verbatim
    overrides: dict[str, Any]
    code: str | None
    gpu_id: int

    @classmethod
    def read(
        cls, path: PathLike, overrides: Mapping[str, Any] | None, code: PathLike | None, gpu_id: int
    ) -> Job:
        if not isinstance(path, (str, os.PathLike)):
            raise refuse("config", path, "is not the path of a config file.")
        read_spacy_config(path, overrides)  # for its errors
        text = read_config(path, verbatim=True)
        return cls(text, plain_overrides(overrides), None if code is None else str(code), gpu_id)

    def fingerprint(self) -> str:
        """Of the values and the code: comments, order and line endings do not matter."""
        code = self.code and read_text(self.code).splitlines()
        text = json.dumps(
            [parse_text(self.text, self.overrides).interpolate(), code], ensure_ascii=False
        )
        # Stored fingerprints count bytes that are not UTF-8 as U+FFFD.
        values = json.loads(text.encode(errors="surrogateescape").decode(errors="replace"))
        return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()

    def values_for(
        self, settings: Mapping[str, Any], outline: Outline | None = None
    ) -> dict[str, Any]:
        """The config values, by dotted name, that must change to give `settings`."""
        return values_for(parse_text(self.text, self.overrides), settings, outline)

    def text_with(self, values: Mapping[str, Any]) -> str:
        return with_values(self.text, values)

    def changed(self, values: Mapping[str, Any]) -> Job:
        """The job with `values`, which take precedence over the user's overrides."""
        replaced = tuple(f"{name}." for name in values)
        kept = {k: v for k, v in self.overrides.items() if not f"{k}.".startswith(replaced)}
        return replace(self, text=self.text_with(values), overrides=kept)

    def reseeded(self, more: int) -> Job:
        """The job with `more` added to its seed."""
        seed = entry(parse_text(self.text, self.overrides).interpolate(), "training.seed")
        return self.changed({"training.seed": seed + more}) if more and seed is not None else self

    def start(self) -> TrialRun:
        while gc.collect():  # a pipeline is full of cycles, and the last one may fill the GPU
            pass
        with setting_up(self.code, self.gpu_id):
            return TrialRun(initialize(parse_text(self.text, self.overrides), self.gpu_id))

    def check_target(self, config: PathLike, output: PathLike) -> Path:
        """Find out before any training whether the result could be written."""
        target = check_output(output, force=True)
        if target.exists() and target.samefile(config):
            raise ScheduleError(
                "is the input, which is never changed. Name another file.", file=output
            )
        self.text_with(self.values_for({"rate": rate_block(1, "100%")}))
        return target
