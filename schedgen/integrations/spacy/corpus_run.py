"""A config's run with its epochs counted, for commands that train nothing."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

from ..._core.config_text import entry
from ..._core.extras import need
from ...errors import ScheduleError, explain
from .run_length import SpacyRun

_NEEDED = ("batcher", "seed", "train_corpus", "max_steps", "max_epochs")


def counted_run(config: Mapping[str, Any]) -> SpacyRun:
    """Count with the config's tokenizer, corpus and batcher. No component is built."""
    need("spacy", "spacy")
    if not isinstance(config.get("nlp"), Mapping):
        raise ScheduleError(
            "has no [nlp], so its epochs cannot be counted. Pass --steps-per-epoch."
        )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a missing corpus ends in an error of ours
            nlp = _blank_pipeline(config)
            run = SpacyRun(nlp.config.interpolate(), nlp)
            if run.max_epochs >= 0:
                run.epochs(1)
    except Exception as error:
        raise ScheduleError(
            f"--count failed: {explain(error)} Give the corpus with --paths.train, or pass "
            "--steps-per-epoch."
        ) from error
    return run


def _blank_pipeline(config: Mapping[str, Any]) -> Any:
    from spacy.util import load_model_from_config, registry
    from thinc.api import Config

    parts = {
        key: value for key, value in config.items() if key not in ("initialize", "pretraining")
    }
    parts["nlp"] = {**config["nlp"], "pipeline": [], "disabled": []}
    parts["components"] = {}
    parts["training"] = {k: v for k, v in config["training"].items() if k in _NEEDED}
    nlp = load_model_from_config(Config(parts), auto_fill=True)
    if hasattr(nlp.tokenizer, "initialize"):
        settings = registry.resolve({"settings": entry(config, "initialize.tokenizer", {})})
        nlp.tokenizer.initialize(lambda: [], nlp=nlp, **settings["settings"])
    return nlp
