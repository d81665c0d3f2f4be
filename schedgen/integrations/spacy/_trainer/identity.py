"""What must stay the same for a run to be continued, and what else differs from before."""

from __future__ import annotations

import hashlib
import itertools
import json
from collections.abc import Iterable, Mapping
from typing import Any

from ...._config.sections import entry, walk
from .._length import randomness
from .loop import Loop

_STREAM_SAMPLE = 100  # examples that identify a streamed corpus
_LABELS = ["ORTH", "TAG", "POS", "MORPH", "LEMMA", "HEAD", "DEP", "ENT_IOB", "ENT_TYPE"]
_MORE = ["SENT_START", "ENT_KB_ID", "ENT_ID", "SPACY", "NORM"]


def identify(loop: Loop) -> dict[str, Any]:
    """The corpus must have been opened. Version 1 of the state has no entries for "corpus"."""
    from spacy.util import resolve_dot_names

    config, optimizer = loop.config, loop.optimizer
    with randomness.preserved():
        randomness.seed(0)
        names = [loop.training["train_corpus"], loop.training["dev_corpus"]]
        train, dev = resolve_dot_names(config, names)  # readers of their own, in case of state
        sample = itertools.islice(train(loop.nlp), _STREAM_SAMPLE) if loop.batches.streamed else ()
        data = _digests(loop.batches.examples or sample), _digests(dev(loop.nlp))
    pipeline = [loop.nlp.lang, loop.nlp.pipe_names, config["components"]]
    return {
        "pipeline": hashlib.sha256(json.dumps(pipeline, sort_keys=True).encode()).hexdigest(),
        "optimizer": [entry(config, "training.optimizer.@optimizers"), optimizer.averages is None],
        "training data": [loop.batches.streamed, data[0][0]],
        "dev data": data[1][0],
        "training corpus": data[0][1],
        "dev corpus": data[1][1],
    }


def has_no_dev_set(identity: Mapping[str, Any]) -> bool:
    return bool(identity["dev data"] == _digests([])[0])


def _digests(examples: Iterable[Any]) -> tuple[str, str]:
    """Of the labels, and of all else that a component can learn from."""
    labels, rest = hashlib.sha256(), hashlib.sha256()
    for gold in (example.reference for example in examples):
        labels.update(gold.to_array(_LABELS).tobytes())
        spans = {key: [(s.start, s.end, s.label) for s in each] for key, each in gold.spans.items()}
        labels.update(repr((gold.cats, spans)).encode())
        rest.update(gold.to_array(_MORE).tobytes())
        ids = [(span.kb_id, span.id) for group in gold.spans.values() for span in group]
        extensions = {repr(key): value for key, value in gold.user_data.items()}
        rest.update(json.dumps([ids, extensions], skipkeys=True, default=_plain).encode())
    return labels.hexdigest(), rest.hexdigest()


def _plain(value: Any) -> Any:
    """A `repr` could hold an address, which differs in each process."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return value.hex() if isinstance(value, bytes) else type(value).__name__


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The values that differ between two configs, by dotted name."""
    before, now = (
        {
            f"{section}.{key}".lstrip("."): value
            for section, values in walk(config)
            for key, value in values.items()
            if not isinstance(value, Mapping)
        }
        for config in (old, new)
    )
    pairs = {name: (before.get(name), now.get(name)) for name in before | now}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
