"""A config's values apart from its paths, and digests of what those paths lead to."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...._config import sections
from ...._config.sections import Section, by_dotted_name, entry, put
from ..config import DEFAULTS, load_filled
from .digests import files_digest, model_digest

if TYPE_CHECKING:
    from confection import Config


_DEFAULTS = {f"training.{key}": value for key, value in DEFAULTS.items()} | {
    "training.dropout": 0.1,
    "training.accumulate_gradient": 1,
}
_PATH_KEYS = ("path", "source", "vectors", "init_tok2vec", "output_file")
CORPORA = {"training": "train", "dev": "dev"}  # as messages name them, and as the config does


def config_values(config: Config) -> dict[str, Any]:
    """A config's resolved values by dotted name, without those that are paths."""
    paths = path_values(config)
    values = {name: value for name, value in _flat(config).items() if name not in paths}
    return _DEFAULTS | {name: value for name, value in values.items() if value is not None}


def config_digest(config: Config) -> str:
    """Of a config's values, not interpolated yet. Its layout and its paths do not count."""
    text = json.dumps(config_values(config), sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()


def corpora_digests(config: Config) -> dict[str, str]:
    """Of the files that the training corpus and the dev corpus name. It needs no pipeline."""
    filled = load_filled(config)
    values = _flat(config)
    found = {}
    for corpus, key in CORPORA.items():
        reader = entry(filled, corpus_section(values, corpus), {})
        if "@readers" not in reader:  # spaCy's own, which it fills in
            reader = {"path": values.get(f"paths.{key}")} | reader
        found[f"{corpus} corpus files"] = files_digest(reader)
    return found


def input_digests(config: Config) -> dict[str, str]:
    """Of what initializing a pipeline reads, such as sourced components and vectors.

    What is not there any more has no digest.
    """
    from spacy.util import get_package_version, is_package

    found = {}
    for name, value in path_values(config).items():
        if not name.startswith(("components.", "initialize.", "nlp.")):
            continue
        if not value:
            found[f"input {name}"] = "none"
        elif os.path.exists(value):
            found[f"input {name}"] = model_digest(Path(value))
        elif value.isidentifier() and is_package(value):
            found[f"input {name}"] = f"{value} {get_package_version(value)}"
    return found


def path_values(config: Config) -> dict[str, str | None]:
    """The values that say where a file is, by dotted name."""
    values = _flat(config)
    own = [name for name in values if name.startswith("paths.") and _is_text(values[name])]
    named = [name for name in values if name.rpartition(".")[2] in _PATH_KEYS]
    paths = {name: values[name] for name in (*own, *named, *following(config, own))}
    for key in ("vectors", "init_tok2vec"):  # as spaCy fills them in
        paths.setdefault(f"initialize.{key}", values.get(f"paths.{key}"))
    return {name: value for name, value in paths.items() if _is_text(value)}


def _is_text(value: object) -> bool:
    return value is None or isinstance(value, str)


def corpus_section(values: Section, corpus: str) -> str:
    key = CORPORA[corpus]
    return str(values.get(f"training.{key}_corpus", f"corpora.{key}"))


def _flat(config: Section) -> dict[str, Any]:
    return by_dotted_name(load_filled(config))


def following(config: Config, names: Iterable[str]) -> list[str]:
    """The names of the values that change when these do."""
    marked = config.copy()
    for name in names:
        put(marked, name, "marked")
    values = _flat(config)
    return [name for name in sections.differences(values, _flat(marked)) if name in values]
