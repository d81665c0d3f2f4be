"""The texts that a model was trained on, so that it is never tested on them."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...._config.files import PathLike, write_bytes
from ....errors import ScheduleError, explained
from . import provenance
from .passages import Passages, text_hash, token_texts
from .saving import FOLDERS, LAST, TEXTS

if TYPE_CHECKING:
    from spacy.tokens import Doc
    from spacy.training import Example


class TextRecord:
    """What a run or a model has trained on so far.

    Args:
        earlier: The run or the model that it takes its weights from. A resumed run names itself.

    Attributes:
        unknown: Why it may have been trained on other texts too. It is empty if all are known.
    """

    def __init__(self, earlier: PathLike | None = None) -> None:
        self.texts: set[int] = set()
        self.unknown: list[str] = []
        self._sentences: set[int] = set()
        self._windows: set[int] = set()
        self._noted: set[int] = set()  # the texts whose sentences are in it too
        self._saved: tuple[Path, int] | None = None  # where, and how many had been noted
        self._visited: set[Path] = set()
        if earlier:
            self._inherit(Path(earlier).resolve())

    def note(self, examples: Iterable[Example]) -> None:
        """Add a whole corpus, or one batch of a streamed one."""
        for example in examples:
            self._add(example.reference)

    def has_seen(self, doc: Doc) -> bool:
        """Whether it was trained on a document, or on enough of its sentences to lift a score."""
        sentences = doc.sents if doc.has_annotation("SENT_START") else [doc]
        return (
            text_hash(doc.text) in self.texts
            or all(text_hash(sentence.text) in self.texts for sentence in sentences)
            or Passages(doc).is_among(self._sentences, self._windows)
        )

    def save(self, run: Path) -> None:
        """Write it into the run's folder. Call this at each save, before the state is in place."""
        path = run / TEXTS
        if self._saved == (path, len(self._noted)) and path.exists():
            return
        data = io.BytesIO()
        for hashes in (self.texts, self._sentences, self._windows):
            np.save(data, np.sort(np.fromiter(hashes, np.uint64, len(hashes))))
        np.save(data, np.array(self.unknown, str))
        try:
            write_bytes(path, data.getvalue(), force=True)
            self._saved = path, len(self._noted)
        except ScheduleError:
            with contextlib.suppress(OSError):  # none is derived again, but an old one would lie
                path.unlink()

    def _add(self, doc: Doc) -> None:
        whole = text_hash("".join(token_texts(doc)))
        if whole not in self._noted:
            passages = Passages(doc)
            self._noted.add(whole)
            self.texts.add(whole)
            self._sentences |= passages.sentences()
            self._windows |= passages.windows()

    def _inherit(self, path: Path) -> None:
        """From a run's record or else from its corpus, and from the models that it was built on."""
        if path in self._visited:
            return
        self._visited.add(path)
        run = path
        while run.name in FOLDERS and not (run / TEXTS).exists():
            run = run.parent
        model = _model_in(path)
        lineage = provenance.lineage_of(run)
        sources = lineage.sourced
        if not self._load(run / TEXTS):
            sources = [*lineage.began_from, *sources]
            try:
                for doc in provenance.training_documents(model, lineage):
                    self._add(doc)
            except ScheduleError as error:
                self._doubt(str(error))
        for name in sources:
            try:
                self._inherit_source(name, lineage.directory, model)
            except ScheduleError as error:
                self._doubt(str(error))

    def _inherit_source(self, name: str, directory: Path, model: Path) -> None:
        with explained(f"it was built on {name}, which cannot be read"):
            source = provenance.find_source(name, directory)
            if provenance.is_newer(_model_in(source) / "meta.json", model):
                self._doubt(f"it was built on {name}, which has changed since")
        count = len(self.unknown)
        self._inherit(source.resolve())
        found = self.unknown[count:]
        self.unknown = self.unknown[:count]
        for reason in found:
            self._doubt(f"it was built on {name}, and {reason}")

    def _doubt(self, reason: str) -> None:
        if reason.rstrip(".") not in self.unknown:
            self.unknown.append(reason.rstrip("."))

    def _load(self, path: Path) -> bool:
        """Take what can be read of a stored record, and say whether that was all of one."""
        try:
            with path.open("rb") as file:
                for hashes in (self.texts, self._sentences, self._windows):
                    hashes.update(np.load(file, allow_pickle=False).tolist())
                for reason in np.load(file, allow_pickle=False).tolist():
                    self._doubt(reason)
        except Exception:  # numpy has a different error for each kind of damage
            return False
        return True


def _model_in(path: Path) -> Path:
    return path / LAST if (path / LAST).is_dir() else path


def text_hashes(examples: Iterable[Example]) -> set[int]:
    return {text_hash(example.reference.text) for example in examples}


def trained_on(model: Path) -> set[int]:
    """The hashes of the whole texts that a model was trained on, as far as they are known."""
    return TextRecord(model).texts
