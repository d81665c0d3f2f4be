"""`compare` leaves out what a model was trained on, or says that it could not check."""

import hashlib
import json
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from pipelines import command

from schedgen.integrations.spacy import compare, train
from schedgen.integrations.spacy.training.saving import TEXTS
from schedgen.integrations.spacy.training.texts import TextRecord

spacy = pytest.importorskip("spacy")

chance = random.Random(0)
WORDS = ["".join(chance.choices("abcdefghijklmnop", k=6)) for _ in range(3000)]
SENTENCES = [chance.sample(WORDS, chance.randint(3, 12)) for _ in range(260)]
SEEN, NEW, OTHER = SENTENCES[:100], SENTENCES[100:160], SENTENCES[160:]


def documents(sentences, size=1, marks="annotated"):
    vocab, docs = spacy.Vocab(), []
    for i in range(0, len(sentences), size):
        group = [[*s, "."] if marks == "punctuated" else s for s in sentences[i : i + size]]
        words = [word for sentence in group for word in sentence]
        starts = [j == 0 for s in group for j in range(len(s))] if marks == "annotated" else None
        tags = ["A" if word < "i" else "B" for word in words]
        docs.append(spacy.tokens.Doc(vocab, words, tags=tags, sent_starts=starts))
    return docs


def write(path, *arguments):
    path.parent.mkdir(exist_ok=True)
    spacy.tokens.DocBin(docs=documents(*arguments)).to_disk(path)
    return path


def record_of(docs):
    record = TextRecord()
    record.note(spacy.training.Example(doc, doc) for doc in docs)
    return record


@pytest.mark.parametrize("marks", ["annotated", "punctuated", "none"])
@pytest.mark.parametrize(("trained", "tested"), [(1, 1), (10, 1), (1, 10), (20, 10), (10, 20)])
def test_a_text_is_recognised_however_it_is_cut(marks, trained, tested):
    record = record_of(documents(SEEN, trained, marks))
    assert all(map(record.has_seen, documents(SEEN, tested, marks)))
    assert not any(map(record.has_seen, documents(NEW, tested, marks)))


def test_part_of_a_document_counts_but_a_stock_phrase_does_not():
    record = record_of(documents([*SEEN, ["Thanks"]]))
    assert record.has_seen(documents([*SEEN[:2], *NEW[:8]], 10)[0])
    assert record.has_seen(documents([["thanks", "!"]])[0])
    assert not record.has_seen(documents([["Thanks"], NEW[0]], 2)[0])


@spacy.registry.readers("tests.texts.v1")
def reader(file, forever=False):
    def read(nlp):
        yield from spacy.training.Corpus(file)(nlp)
        while forever:
            yield from spacy.training.Corpus(file)(nlp)

    return read


def config_for(folder, corpus, **changes):
    nlp = spacy.blank("xx")
    encoder = {"@architectures": "spacy.HashEmbedCNN.v2", "width": 8, "depth": 1}
    encoder |= {"embed_size": 50, "window_size": 1, "maxout_pieces": 2}
    encoder |= {"subword_features": False, "pretrained_vectors": None}
    nlp.add_pipe("tagger", config={"model": {"tok2vec": encoder}})
    config = nlp.config
    config["paths"] |= {"train": str(corpus), "dev": str(write(folder / "dev.spacy", OTHER[:5]))}
    config["training"] |= {"max_steps": 12, "eval_frequency": 6}
    for section, values in changes.items():
        config[section] |= values
    config.to_disk(folder / "config.cfg")
    return folder / "config.cfg"


def with_spacy(config, output):
    from spacy.cli.train import train

    train(config, output)
    return output


def with_schedgen(config, output):
    return train(config, output).output


@pytest.fixture(scope="module")
def against(tmp_path_factory):
    """Compares a run with one that saw none of the test data, of which 100 sentences are SEEN."""
    folder = tmp_path_factory.mktemp("clean")
    clean = with_schedgen(config_for(folder, write(folder / "a.spacy", OTHER)), folder / "run")
    data = write(folder / "test.spacy", SEEN + NEW)

    def compared(run):
        return compare(clean, run, data=data)[0]

    compared.words = lambda run: ["compare", clean, run, "--data", data]
    return compared


@pytest.mark.slow
@pytest.mark.any_stack
@pytest.mark.parametrize("trainer", [with_schedgen, with_spacy])
@pytest.mark.parametrize("kind", ["stream", "folder", "tens", "max_length", "gold_preproc", "own"])
def test_any_kind_of_corpus(against, tmp_path, trainer, kind):
    corpus = write(tmp_path / "a.spacy", SEEN, 1 if kind in ("stream", "own") else 10)
    stock = {"@readers": "spacy.Corpus.v1", "path": "${paths.train}"}
    changes = {
        "stream": {"training": {"max_epochs": -1}},
        "max_length": {"corpora": {"train": stock | {"max_length": 15}}},
        "gold_preproc": {"corpora": {"train": stock | {"gold_preproc": True}}},
        "own": {"corpora": {"train": {"@readers": "tests.texts.v1", "file": "${paths.train}"}}},
    }.get(kind, {})
    if kind == "folder":
        write(tmp_path / "all" / "a.spacy", SEEN[:50])
        corpus = write(tmp_path / "all" / "b.spacy", SEEN[50:]).parent
    found = against(trainer(config_for(tmp_path, corpus, **changes), tmp_path / "run"))
    assert (found.left_out, found.documents, found.unchecked) == (100, 60, ())


@pytest.mark.slow
def test_an_endless_stream(against, tmp_path, monkeypatch):
    monkeypatch.setattr("schedgen.integrations.spacy.training.provenance._LONGEST_STREAM", 300)
    block = {"@readers": "tests.texts.v1", "file": "${paths.train}", "forever": True}
    corpus = write(tmp_path / "a.spacy", SEEN)
    config = config_for(tmp_path, corpus, corpora={"train": block}, training={"max_epochs": -1})
    assert against(with_schedgen(config, tmp_path / "ours")).left_out == 100
    found = against(with_spacy(config, tmp_path / "theirs"))
    assert (found.left_out, found.known_left_out) == (None, 100)


@pytest.mark.slow
def test_a_corpus_that_is_changed_or_gone_or_another(against, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    corpus = write(Path("a.spacy"), SEEN)
    run = with_spacy(config_for(tmp_path, corpus), tmp_path / "run")
    write(corpus, OTHER)
    assert "has changed" in against(run).unchecked[0]
    os.utime(corpus, (0, 0))
    assert "not the one" in against(run).unchecked[0]
    corpus.unlink()
    (found,) = json.loads(command(*against.words(run), "--json").stdout)
    assert found["left_out"] is None
    said = " ".join(command(*against.words(run)).stdout.split())
    assert "Not checked" in said and "a.spacy, cannot be found" in said


@pytest.mark.slow
def test_a_model_that_was_built_on_another(against, tmp_path):
    first = with_spacy(config_for(tmp_path, write(tmp_path / "a.spacy", SEEN)), tmp_path / "first")
    corpus = write(tmp_path / "b.spacy", OTHER)
    warm = train(config_for(tmp_path, corpus), tmp_path / "warm", from_=first).output
    source = {"tagger": {"source": str(first / "model-best")}}
    config = config_for(tmp_path, corpus, components=source)
    sourced = with_schedgen(config, tmp_path / "sourced")
    assert against(warm).left_out == against(sourced).left_out == 100
    assert "built on another" in against(with_spacy(config, tmp_path / "plain")).unchecked[0]
    (warm / TEXTS).unlink()
    assert against(warm).left_out == 100
    shutil.rmtree(first)
    assert "cannot be found" in against(warm).unchecked[0]


@pytest.mark.slow
def test_a_record_that_is_old_or_damaged(against, tmp_path):
    corpus = write(tmp_path / "a.spacy", SEEN)
    run = with_schedgen(config_for(tmp_path, corpus), tmp_path / "run")
    whole = (run / TEXTS).read_bytes()
    for damaged in (b"", b"PK\x03\x04", whole[:200], whole[:-140]):
        (run / TEXTS).write_bytes(damaged)
        assert against(run).left_out == 100
    np.save(run / TEXTS, np.array([], np.uint64))
    assert against(run).left_out == 100
    corpus.unlink()
    (run / TEXTS).write_bytes(whole)
    assert against(run).left_out == 100
    digests = [hashlib.sha256("".join(words).encode()).digest()[:8] for words in SEEN]
    np.save(run / TEXTS, np.array([int.from_bytes(d, "big") for d in digests], np.uint64))
    found = against(run)
    assert (found.left_out, found.known_left_out, found.documents) == (None, 100, 60)
