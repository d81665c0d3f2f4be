"""Full-size set-ups on the treebank in ../shared, and training runs that are kept for reuse.

Runs are kept in `benchmarks/runs`, or in the folder that SCHEDGEN_RUNS names, so that benchmarks
share their baselines and an interrupted one continues. Delete the folder to measure afresh.

`dev-large.conllu` is split by alternate documents. Training sees the half "choose", and scores
are reported on the half "report".
"""

import functools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from confection import Config

TREEBANK = Path(__file__).resolve().parents[2] / "shared" / "treebank"
ONE_THREAD = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
FOLDER = Path(os.environ.get("SCHEDGEN_RUNS", Path(__file__).parent / "runs")).absolute()
ENTITIES = TREEBANK.with_name("entities") / "wikigold.conll.txt"
SPLIT = {"ner-train": slice(1017), "ner-choose": slice(1017, 1288), "ner-report": slice(1288, None)}


def _sentences(name):
    """A file's sentences as CoNLL-U text, each with its document's name."""
    for text in (TREEBANK / f"{name}.conllu").read_text("utf8").strip().split("\n\n"):
        yield re.search(r"# sent_id = (.*)-\d+", text)[1], text


def _treebank(name):
    from spacy.training.converters import conllu_to_docs

    sentences = list(_sentences(name if name.startswith("train") else "dev-large"))
    if not name.startswith("train"):
        half = list(dict.fromkeys(document for document, _ in sentences))[name == "report" :: 2]
        sentences = [sentence for sentence in sentences if sentence[0] in half]
    return list(conllu_to_docs("\n\n".join(text for _, text in sentences), 1, no_print=True))


def _entities(name):
    import spacy
    from spacy.tokens import Doc
    from spacy.training import biluo_tags_to_spans, iob_to_biluo

    blocks = ENTITIES.read_text("utf8").strip().split("\n\n")
    vocab, docs = spacy.blank("en").vocab, []
    for block in [block for block in blocks if "-DOCSTART-" not in block][SPLIT[name]]:
        words, tags = zip(*map(str.split, block.strip().splitlines()), strict=True)
        docs.append(doc := Doc(vocab, list(words)))
        doc.ents = biluo_tags_to_spans(doc, iob_to_biluo(list(tags)))
    return docs


@functools.cache
def corpus(name):
    """The path of "train", "train-large", "choose", "report" or a part of `SPLIT`."""
    path = FOLDER / f"{name}.spacy"
    if not path.exists():
        if not (TREEBANK.exists() and ENTITIES.exists()):
            raise SystemExit("This benchmark needs ../shared/treebank and ../shared/entities.")
        from spacy.tokens import DocBin

        FOLDER.mkdir(parents=True, exist_ok=True)
        DocBin(docs=_entities(name) if name in SPLIT else _treebank(name)).to_disk(path)
    return path


def setup(name):
    """ "ner" of `spacy init config`, or the CNN "tagger", or "tagger-small" on a small treebank."""
    train = {"ner": "ner-train", "tagger": "train-large", "tagger-small": "train"}[name]
    dev = "ner-choose" if name == "ner" else "choose"
    paths = {"train": str(corpus(train)), "dev": str(corpus(dev))}
    path = FOLDER / "stock-ner.cfg" if name == "ner" else TREEBANK / "tagger.cfg"
    if not path.exists():
        python("-m", "spacy", "init", "config", path, "-p", "ner")
    config = Config().from_disk(path, interpolate=False)
    config["paths"] |= paths
    return config


def write(name, config):
    config.to_disk(path := FOLDER / f"{name}.cfg", interpolate=False)
    return path


def python(*args):
    command = [sys.executable, *map(str, args)]
    done = subprocess.run(command, env=ONE_THREAD, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    return done.stdout


def schedgen(*args):
    return python("-m", "schedgen", *args)


def timed(folder, *args):
    """The processor time of `python -m ARGS`. It is not run again if `folder` has its record."""
    record = folder / "run.json"
    if not record.exists():
        before = sum(os.times()[2:4])
        python("-m", *args)
        record.write_text(json.dumps({"seconds": sum(os.times()[2:4]) - before}))
    return json.loads(record.read_text())["seconds"]
