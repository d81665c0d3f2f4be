"""What a model's files say of where its weights came from: a corpus, and other models."""

from __future__ import annotations

import contextlib
import itertools
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...._config.files import read_json
from ...._config.reading import load
from ...._config.sections import Section, entry
from ...._run.seed_folders import STATE
from ....errors import ScheduleError, explained
from .. import random_state
from . import snapshot

if TYPE_CHECKING:
    from spacy.language import Language
    from spacy.tokens import Doc

STOCK_READER = "spacy.Corpus.v1"
_LONGEST_STREAM = 50_000  # examples of a custom reader, which may never end
_STRAY_SHARE = 0.05  # of a corpus's words. Labels and predicted lemmas are in a vocabulary too
_FEWEST_STRAY = 10


@dataclass
class Lineage:
    """What a run's state says. Of any other model, nothing is known."""

    is_known: bool = False
    directory: Path = field(default_factory=Path)  # that its relative paths are from
    began_from: list[str] = field(default_factory=list)  # by `--from`, or as a branch
    sourced: list[str] = field(default_factory=list)  # the `source` of its components


def lineage_of(run: Path) -> Lineage:
    """A state that is missing or cannot be read says nothing."""
    try:
        saved = snapshot.read(run / STATE, weights=False)
        blocks = load(snapshot.stored_config(saved)).get("components", {}).values()
    except ScheduleError:
        return Lineage()
    options = saved.options
    earlier = [options.source, options.origin.path if options.origin else None]
    return Lineage(
        is_known=True,
        directory=Path(options.directory or ""),
        began_from=[path for path in earlier if path],
        sourced=sorted({block["source"] for block in blocks if "source" in block}),
    )


def find_source(name: str, directory: Path) -> Path:
    """The folder of a model or a run that another was built on."""
    from spacy.util import get_package_path, is_package

    if (directory / name).exists():
        return directory / name
    if is_package(name):
        for config in get_package_path(name).glob("*/config.cfg"):
            return config.parent
    raise ScheduleError(f"it was built on {name}, which cannot be found")


def is_newer(path: Path, model: Path) -> bool:
    """Whether a file or a folder was changed after a model was saved."""
    saved = (model / "meta.json").stat().st_mtime
    files = [path, *path.rglob("*.spacy")] if path.is_dir() else [path]
    return any(file.stat().st_mtime > saved for file in files)


def training_documents(model: Path, lineage: Lineage) -> Iterator[Doc]:
    """Read the corpus that a model's config names. Then raise, if it may have seen others."""
    with explained("its corpus cannot be read"), random_state.preserved():
        config = load(model / "config.cfg")
        nlp = _tokenizer_of(model)
        block = _corpus(config, "train", lineage)
        for path in _paths(block):
            if is_newer(path, model):
                raise ScheduleError(f"its corpus, {path}, has changed since")
        is_streamed = entry(config, "training.max_epochs", 0) < 0
        may_not_end = is_streamed and block["@readers"] != STOCK_READER
        count = 0
        words: set[str] = set()
        for doc in itertools.islice(_read(block, nlp), _LONGEST_STREAM if may_not_end else None):
            count += 1
            words.update(token.text for token in doc)
            yield doc
        if not count:
            raise ScheduleError("its corpus gives no documents")
        if may_not_end and count == _LONGEST_STREAM:
            raise ScheduleError(f"only the first {count:,} documents of its stream were read")
        if lineage.is_known:
            return
        if frozen := entry(config, "training.frozen_components", []):
            raise ScheduleError(f"its frozen {frozen[0]} was trained elsewhere")
        with contextlib.suppress(Exception):  # its words then count as stray
            for _ in _read(_corpus(config, "dev", lineage), nlp):
                pass  # reading it puts its words into the vocabulary
        _check_vocabulary(model, nlp, words, is_read_whole=not is_streamed)


def _tokenizer_of(model: Path) -> Language:
    """A pipeline with a model's tokenizer, no components and an empty vocabulary."""
    from spacy.util import load_model_from_config

    config = load(model / "config.cfg", interpolate=False)
    config["nlp"] = config["nlp"] | {"pipeline": [], "disabled": []}
    nlp = load_model_from_config(config, auto_fill=True)
    if (model / "tokenizer").exists():
        tokenizer: Any = nlp.tokenizer
        tokenizer.from_disk(model / "tokenizer", exclude=["vocab"])
    return nlp


def _corpus(config: Section, kind: str, lineage: Lineage) -> Section:
    """A reader's block without its augmenter, and with paths that hold from here."""
    block = dict(entry(config, entry(config, f"training.{kind}_corpus", f"corpora.{kind}"), {}))
    for key, value in block.items():
        if value and isinstance(value, str) and os.path.exists(lineage.directory / value):
            block[key] = str(lineage.directory / value)
    if block.get("@readers", STOCK_READER) != STOCK_READER:
        return block
    if not block.get("path"):
        raise ScheduleError("its config names no corpus")
    if not os.path.exists(lineage.directory / block["path"]):
        raise ScheduleError(f"its corpus, {block['path']}, cannot be found")
    return block | {"augmenter": None}


def _paths(block: Section) -> list[Path]:
    texts = [value for value in block.values() if value and isinstance(value, str)]
    return [Path(text) for text in texts if os.path.exists(text)]


def _read(block: Section, nlp: Language) -> Iterator[Doc]:
    from spacy.util import registry

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\[W090\]")  # of no files, which the caller reports
        for example in registry.resolve({"reader": dict(block)})["reader"](nlp):
            yield example.reference


def _check_vocabulary(model: Path, nlp: Language, words: set[str], is_read_whole: bool) -> None:
    """spaCy saves neither a component's `source` nor the working directory, but it does save
    every word that a model has read. `nlp` has read the corpora that the config names."""
    import srsly
    from spacy.strings import hash_string  # type: ignore[attr-defined]

    saved = set(read_json(model / "vocab" / "strings.json"))
    if is_read_whole and len(words - saved) > _STRAY_SHARE * len(words):
        raise ScheduleError("the corpus that its config names is not the one that it read")
    rows = model / "vocab" / "key2row"
    with_vectors = srsly.read_msgpack(rows) if rows.exists() else {}
    stray = [
        word
        for word in saved - set(nlp.vocab.strings)
        if len(word) > 3 and word.isalpha() and hash_string(word) not in with_vectors
    ]
    if len(stray) > max(_FEWEST_STRAY, _STRAY_SHARE * len(words)):
        raise ScheduleError(
            "it knows words that are not in its corpora, so it may be built on another model"
        )
