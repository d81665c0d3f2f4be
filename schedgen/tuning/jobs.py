"""`Job`: a spaCy config to tune, with its overrides and its code."""

from __future__ import annotations

import gc
import hashlib
import json
import os
from dataclasses import dataclass, replace
from pathlib import Path

from .._config.editing import with_values
from .._config.files import PathLike, check_output, read_text
from .._config.reading import parse_text, read_config
from .._config.sections import Section, entry
from .._config.user_code import import_code
from .._core.arguments import refuse
from .._core.state import State
from ..errors import ScheduleError
from ..integrations.spacy.training.config_values import config_digest, corpora_digests, path_values
from ..integrations.spacy.training.digests import files_digest
from ..integrations.spacy.training.loop import Loop
from ..integrations.spacy.training.preparing import (
    initialize,
    plain_overrides,
    read_spacy_config,
    setting_up,
)
from .blocks import Settings, rate_block
from .changes import values_for
from .outlines import Outline


@dataclass(frozen=True)
class Job:
    """The file is read once, as `text`."""

    text: str  # verbatim
    overrides: Settings
    code: str | None
    gpu_id: int

    @classmethod
    def read(
        cls, path: PathLike, overrides: Section | None, code: PathLike | None, gpu_id: int
    ) -> Job:
        if not isinstance(path, (str, os.PathLike)):
            raise refuse("config", path, "is not the path of a config file.")
        read_spacy_config(path, overrides)  # for its errors
        text = read_config(path, verbatim=True)
        return cls(text, plain_overrides(overrides), None if code is None else str(code), gpu_id)

    def identity(self) -> State:
        """That of its runs, and its code. Where their files are is no part of it."""
        config = parse_text(self.text, self.overrides)
        code = self.code and read_text(self.code).splitlines()
        inputs = {}
        for name, value in path_values(config).items():
            if value is None or name.startswith(("paths.", "training.logger.")):
                continue
            if not os.path.exists(value):  # such as a package's name
                inputs[name] = value
            elif not name.startswith("corpora."):
                inputs[name] = files_digest({"path": value})
        return {
            "config": config_digest(config),
            "code": code and hashlib.sha256(json.dumps(code).encode()).hexdigest(),
            "data": corpora_digests(config),
            "inputs": inputs,
        }

    def values_for(self, settings: Section, outline: Outline | None = None) -> Settings:
        """The config values, by dotted name, that must change to give `settings`."""
        return values_for(parse_text(self.text, self.overrides), settings, outline)

    def text_with(self, values: Section) -> str:
        return with_values(self.text, values)

    @property
    def trained_overrides(self) -> Settings:
        """Those that a trial's score depends on. Paths and the logger belong to one machine."""
        local = ("paths.", "training.logger.")
        return {k: v for k, v in self.overrides.items() if not f"{k}.".startswith(local)}

    def text_as_trained(self, values: Section) -> str:
        """The config of a trial with `values`, the user's overrides included."""
        job = self.changed(values)
        return job.text_with(job.trained_overrides)

    def changed(self, values: Section) -> Job:
        """The job with `values`, which take precedence over the user's overrides."""
        replaced = tuple(f"{name}." for name in values)
        kept = {k: v for k, v in self.overrides.items() if not f"{k}.".startswith(replaced)}
        return replace(self, text=self.text_with(values), overrides=kept)

    def reseeded(self, more: int) -> Job:
        """The job with `more` added to its seed."""
        seed = entry(parse_text(self.text, self.overrides).interpolate(), "training.seed")
        return self.changed({"training.seed": seed + more}) if more and seed is not None else self

    def start(self) -> Loop:
        while gc.collect():  # a pipeline is full of cycles, and the last one may fill the GPU
            pass
        import_code(self.code)
        with setting_up(self.gpu_id):
            return Loop(initialize(parse_text(self.text, self.overrides), self.gpu_id))

    def check_target(self, config: PathLike, output: PathLike) -> Path:
        """Find out before any training whether the result could be written."""
        target = check_output(output, force=True)
        if target.exists() and target.samefile(config):
            raise ScheduleError(
                "is the input, which is never changed. Name another file.", file=output
            )
        self.text_with(self.values_for({"rate": rate_block(1, "100%")}))
        return target
