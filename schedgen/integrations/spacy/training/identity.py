"""A run's identity: all that decides its weights, and nothing about where its files are."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...._config import reading
from ...._config.files import PathLike
from ...._config.reading import Section, by_dotted_name, entry, put
from ...._core.state import State
from ....errors import brief
from ..config import DEFAULTS, load_filled
from . import snapshot
from .digests import files_digest, model_digest
from .options import Options
from .saving import STATE
from .snapshot import Snapshot

if TYPE_CHECKING:
    from confection import Config

_DEFAULTS = {f"training.{key}": value for key, value in DEFAULTS.items()} | {
    "training.dropout": 0.1,
    "training.accumulate_gradient": 1,
}
_SEEDS = ("system.seed", "training.seed")
_PATH_KEYS = ("path", "source", "vectors", "init_tok2vec", "output_file")
_CORPORA = {"training": "train", "dev": "dev"}  # as messages name them, and as the config does


@dataclass(frozen=True)
class Identity:
    """What makes two runs the same run. A digest that one of them lacks is no difference.

    Args:
        values: The resolved config by dotted name, without its paths.
        seeded: The names of the values that follow the seed.
        options: The options that change its weights, by their flags.
        digests: Of its pipeline, its corpora and its source model. docs/formats.md lists them.
        earlier: For each resume that changed its settings, those that it had before.
    """

    values: Mapping[str, Any]
    seeded: frozenset[str]
    options: Mapping[str, str | None]
    digests: State
    earlier: tuple[State, ...] = ()


def identity_of(config: Config, options: Options, digests: State) -> Identity:
    """`digests` may be any part of a state's `identity`."""
    cooldown = options.origin.steps if options.origin else None
    flags = {
        "--auto": "--auto" if options.auto else None,
        "--from": "--from" if options.source else None,
        "--budget": f"--budget {options.budget:g}s" if options.budget else None,
        "checkpoint": "a checkpoint to go on from" if options.origin else None,
        "--steps": f"--steps {cooldown}" if cooldown else None,
    }
    known = {name: value for name, value in digests.items() if name != "earlier"}
    seeded = frozenset({*_SEEDS, *_following(config, _SEEDS)})
    return Identity(config_values(config), seeded, flags, known, tuple(digests.get("earlier", ())))


def saved_identity(saved: Snapshot) -> Identity:
    return identity_of(snapshot.stored_config(saved), saved.options, saved.identity)


def read_identity(run_folder: PathLike) -> Identity | None:
    """The identity of the run in a folder, or `None` if the folder has no state."""
    state = Path(run_folder, STATE)
    return saved_identity(snapshot.read(state, weights=False)) if state.exists() else None


def differences(a: Identity, b: Identity, *, with_seed: bool) -> list[str]:
    """What `b` has that `a` has not, such as "another dev corpus" or "x is 2, not 1"."""
    return [
        *(f"another {thing}" for thing in other_data(a, b, with_seed=with_seed)),
        *other_options(a, b).values(),
        *other_values(a, b, with_seed=with_seed).values(),
        *_other_code(a, b),
        *_other_past(a, b),
    ]


def other_values(a: Identity, b: Identity, *, with_seed: bool = True) -> dict[str, str]:
    """The words for each config value that differs, by its name."""
    ignored = frozenset() if with_seed else a.seeded | b.seeded
    return {
        name: f"{name} is {brief(new)}, not {brief(old)}"
        for name, (old, new) in reading.differences(a.values, b.values).items()
        if name not in ignored
    }


def other_options(a: Identity, b: Identity) -> dict[str, str]:
    """The words for each option that differs, by its flag."""
    found = {}
    for flag, old in a.options.items():
        new = b.options[flag]
        if old and new and old != new:
            found[flag] = f"{new}, not {old}"
        elif old != new:
            found[flag] = new or f"no {flag}"
    return found


def other_data(a: Identity, b: Identity, *, with_seed: bool = True) -> list[str]:
    """The things whose digests differ, such as "optimizer" or "dev corpus"."""

    def differ(*names: str) -> bool:
        shared = [name for name in names if a.digests.get(name) and b.digests.get(name)]
        return any(a.digests[name] != b.digests[name] for name in shared)

    found = []
    seeds_a_layer = any(name.startswith("components.") for name in a.seeded | b.seeded)
    if differ("pipeline") and (with_seed or not seeds_a_layer):
        found.append("pipeline")
    found += [name for name in ("optimizer", "source model") if differ(name)]
    if with_seed and differ("checkpoint"):  # each seed goes on from one of its own
        found.append("checkpoint")
    for corpus in _CORPORA:
        if with_seed or (_is_plain(a, corpus) and _is_plain(b, corpus)):
            digests = [f"{corpus} data", f"{corpus} corpus", f"{corpus} files"]
        else:  # its examples may depend on the seed
            digests = [f"{corpus} corpus files"]
        if differ(*digests):
            found.append(f"{corpus} corpus")
    inputs = sorted(name for name in a.digests if name.startswith("input "))
    return found + [name.removeprefix("input ") for name in inputs if differ(name)]


def _is_plain(identity: Identity, corpus: str) -> bool:
    """Whether a corpus has been read, and gives the same examples whatever the seed."""
    section = _section(identity.values, corpus)
    reader = identity.values.get(f"{section}.@readers", "spacy.Corpus.v1")
    is_augmented = any(name.startswith(f"{section}.augmenter.") for name in identity.values)
    return f"{corpus} data" in identity.digests and reader == "spacy.Corpus.v1" and not is_augmented


def _other_code(a: Identity, b: Identity) -> list[str]:
    old = a.digests.get("code")
    new = b.digests.get("code")
    return ["another --code file"] if old and new and old != new else []


def _other_past(a: Identity, b: Identity) -> list[str]:
    if a.earlier == b.earlier:
        return []
    names = ", ".join(sorted({name for each in (*a.earlier, *b.earlier) for name in each}))
    return [f"{'a' if b.earlier else 'no'} change of {names} on the way"]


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
    for corpus, key in _CORPORA.items():
        reader = entry(filled, _section(values, corpus), {})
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
    paths = {name: values[name] for name in (*own, *named, *_following(config, own))}
    for key in ("vectors", "init_tok2vec"):  # as spaCy fills them in
        paths.setdefault(f"initialize.{key}", values.get(f"paths.{key}"))
    return {name: value for name, value in paths.items() if _is_text(value)}


def _is_text(value: object) -> bool:
    return value is None or isinstance(value, str)


def _section(values: Section, corpus: str) -> str:
    key = _CORPORA[corpus]
    return str(values.get(f"training.{key}_corpus", f"corpora.{key}"))


def _flat(config: Section) -> dict[str, Any]:
    return by_dotted_name(load_filled(config))


def _following(config: Config, names: Iterable[str]) -> list[str]:
    """The names of the values that change when these do."""
    marked = config.copy()
    for name in names:
        put(marked, name, "marked")
    values = _flat(config)
    return [name for name in reading.differences(values, _flat(marked)) if name in values]
