"""A spaCy config as the user gave it to `find-lr` or `tune`."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..._config.editing import with_values
from ..._config.files import PathLike, read_text
from ..._config.reading import load, read_config
from ..._config.user_code import import_code
from ..._core.arguments import refuse
from ...errors import ScheduleError, need
from .outlines import Outline
from .settings import values_for
from .trials import TrialRun, spacy_errors


@dataclass(frozen=True)
class SpacyJob:
    """Implements `tuning.jobs.Job`. The file is read once, as `text`."""

    text: str  # verbatim
    overrides: dict[str, Any]
    code: str | None
    gpu_id: int

    @classmethod
    def read(
        cls, path: PathLike, overrides: Mapping[str, Any] | None, code: PathLike | None, gpu_id: int
    ) -> SpacyJob:
        need("spacy", "spacy")
        if not isinstance(path, (str, os.PathLike)):
            raise refuse("config", path, "is not the path of a config file.")
        given = {
            k: str(v) if isinstance(v, os.PathLike) else v for k, v in (overrides or {}).items()
        }
        if not {"nlp", "training"} <= set(load(path, given)):
            raise ScheduleError(
                "is not a whole spaCy config: it needs [nlp] and [training].", file=path
            )
        text = read_config(path, verbatim=True)
        return cls(text, given, None if code is None else str(code), gpu_id)

    def _config(self, interpolate: bool = False) -> Any:
        from confection import Config

        text = self.text.removeprefix("\ufeff").replace("\r\n", "\n")
        return Config().from_str(text, overrides=self.overrides, interpolate=interpolate)

    def fingerprint(self) -> str:
        """Of the values and the code: comments, order and line endings do not matter."""
        code = self.code and read_text(self.code).splitlines()
        text = json.dumps([self._config(interpolate=True), code], ensure_ascii=False)
        # Stored fingerprints count bytes that are not UTF-8 as U+FFFD.
        values = json.loads(text.encode(errors="surrogateescape").decode(errors="replace"))
        return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()

    def values_for(
        self, settings: Mapping[str, Any], outline: Outline | None = None
    ) -> dict[str, Any]:
        return values_for(self._config(), settings, outline)

    def text_with(self, values: Mapping[str, Any]) -> str:
        return with_values(self.text, values)

    def changed(self, values: Mapping[str, Any]) -> SpacyJob:
        replaced = tuple(f"{name}." for name in values)
        kept = {k: v for k, v in self.overrides.items() if not f"{k}.".startswith(replaced)}
        return replace(self, text=self.text_with(values), overrides=kept)

    def start(self) -> TrialRun:
        """Initialize the pipeline as `spacy train` does."""
        import spacy
        from spacy.training.initialize import init_nlp

        import_code(self.code)
        with spacy_errors("spaCy cannot set up this run"):
            if self.gpu_id >= 0:
                spacy.require_gpu(self.gpu_id)
            return TrialRun(init_nlp(self._config(), use_gpu=self.gpu_id))
