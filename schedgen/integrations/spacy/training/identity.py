"""A run's identity: all that decides its weights, and nothing about where its files are."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...._config import sections
from ...._config.files import PathLike
from ...._core.state import State
from ...._run.seed_folders import STATE
from ....errors import brief
from . import snapshot
from .config_values import CORPORA, config_values, corpus_section, following
from .options import Options
from .snapshot import Snapshot

if TYPE_CHECKING:
    from confection import Config

_SEEDS = ("system.seed", "training.seed")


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
    seeded = frozenset({*_SEEDS, *following(config, _SEEDS)})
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
        for name, (old, new) in sections.differences(a.values, b.values).items()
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
    for corpus in CORPORA:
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
    section = corpus_section(identity.values, corpus)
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
