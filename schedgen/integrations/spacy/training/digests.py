"""Digests of what a run reads: its corpora, its pipeline and the model that it begins from."""

from __future__ import annotations

import hashlib
import itertools
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ...._config.files import failing
from ...._config.sections import Section, entry, walk
from ...._core.state import State
from .. import random_state
from .loop import Loop

if TYPE_CHECKING:
    from spacy.training import Example

_STREAM_SAMPLE = 100  # examples that identify a streamed corpus
_LABELS = ("ORTH", "TAG", "POS", "MORPH", "LEMMA", "HEAD", "DEP", "ENT_IOB", "ENT_TYPE")
_MORE = ("SENT_START", "ENT_KB_ID", "ENT_ID", "SPACY", "NORM")
_NOT_WEIGHTS = ("meta.json", "config.cfg", "schedgen.json")  # these hold paths and speeds


def loop_digests(loop: Loop, known: State) -> State:
    """Add what only a loop with an open corpus can tell to the digests of the run's files."""
    from spacy.util import resolve_dot_names

    config = loop.config
    optimizer = loop.optimizer
    with random_state.preserved():
        random_state.seed(0)
        names = [loop.training["train_corpus"], loop.training["dev_corpus"]]
        train, dev = resolve_dot_names(config, names)  # readers of their own, in case of state
        examples: Iterable[Example] = loop.batches.examples
        if loop.batches.streamed:
            examples = itertools.islice(train(loop.nlp), _STREAM_SAMPLE)
        train_labels, train_rest = _digests(examples)
        dev_labels, dev_rest = _digests(dev(loop.nlp))
    pipeline = [loop.nlp.lang, loop.nlp.pipe_names, config["components"]]
    return known | {
        "pipeline": hashlib.sha256(json.dumps(pipeline, sort_keys=True).encode()).hexdigest(),
        "optimizer": [entry(config, "training.optimizer.@optimizers"), optimizer.averages is None],
        "training data": [loop.batches.streamed, train_labels],
        "dev data": dev_labels,
        "training corpus": train_rest,
        "dev corpus": dev_rest,
        "training files": known["training corpus files"] if loop.batches.streamed else None,
    }


def files_digest(reader: Section) -> str:
    """Of the files that a block names. They stand for a corpus that may never end."""
    blocks = dict(walk(reader))
    values = [blocks[name][key] for name in sorted(blocks) for key in sorted(blocks[name])]
    paths = [Path(value) for value in values if isinstance(value, str) and os.path.exists(value)]
    return _contents(file for path in paths for file in _files(path))


def model_digest(path: Path) -> str:
    """Of a file, or of a model's folder."""
    return _contents(f for f in _files(path) if f.parent != path or f.name not in _NOT_WEIGHTS)


def _files(path: Path) -> list[Path]:
    return list(filter(Path.is_file, [path, *sorted(path.rglob("*"))]))


def _contents(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        with failing(file, "read"), file.open("rb") as opened:
            while chunk := opened.read(2**20):
                digest.update(chunk)
    return digest.hexdigest()


def has_dev_set(digests: State) -> bool:
    return bool(digests["dev data"] != _digests([])[0])


def _digests(examples: Iterable[Example]) -> tuple[str, str]:
    """Of the labels, and of all else that a component can learn from."""
    labels = hashlib.sha256()
    rest = hashlib.sha256()
    for example in examples:
        gold = example.reference
        labels.update(gold.to_array([*_LABELS]).tobytes())
        spans = {key: [(s.start, s.end, s.label) for s in each] for key, each in gold.spans.items()}
        labels.update(repr((gold.cats, spans)).encode())
        rest.update(gold.to_array([*_MORE]).tobytes())
        ids = [(span.kb_id, span.id) for group in gold.spans.values() for span in group]
        extensions = {repr(key): value for key, value in gold.user_data.items()}
        rest.update(json.dumps([ids, extensions], skipkeys=True, default=_plain).encode())
    return labels.hexdigest(), rest.hexdigest()


def _plain(value: object) -> object:
    """A `repr` could hold an address, which differs in each process."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return value.hex() if isinstance(value, bytes) else type(value).__name__
