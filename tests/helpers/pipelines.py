"""A tiny corpus and spaCy config, and real `spacy train` runs that are watched."""

import json
import random
from dataclasses import dataclass
from pathlib import Path

from support import PROGRAMS, python

from schedgen._core.config_text import format_block, put

LEXICON = {
    "DT": ["the", "a", "this"],
    "NN": ["dog", "tree", "idea", "lamp", "river"],
    "VB": ["sees", "likes", "finds"],
    "NNP": ["Oslo", "Lima", "Accra"],
}
ENCODER = {
    "@architectures": "spacy.HashEmbedCNN.v2",
    "width": 16,
    "depth": 1,
    "embed_size": 100,
    "window_size": 1,
    "maxout_pieces": 2,
    "subword_features": False,
    "pretrained_vectors": None,
}
LISTENER = {"@architectures": "spacy.Tok2VecListener.v1", "width": 16, "upstream": "*"}
LOGGER = {"@loggers": "schedgen.Logger.v1"}


def write_corpus(path, sentences=600):
    import spacy
    from spacy.tokens import Doc, DocBin

    vocab, chance, tags = spacy.blank("en").vocab, random.Random(0), ["DT", "NN", "VB", "NNP"]
    docs = [
        Doc(
            vocab,
            [chance.choice(LEXICON[t]) for t in tags],
            tags=tags,
            ents=["O", "O", "O", "B-LOC"],
        )
        for _ in range(sentences)
    ]
    DocBin(docs=docs).to_disk(path)
    DocBin(docs=docs[:20]).to_disk(path.with_name("dev.spacy"))


def write_config(folder, changes=(), ner=False):
    """A tagger, or with `ner` a tagger and an NER. `changes` are values by dotted name."""
    folder = Path(folder)
    write_corpus(folder / "train.spacy")
    config = {
        "paths": {name: str(folder / f"{name}.spacy") for name in ("train", "dev")},
        "system": {"seed": 0, "gpu_allocator": None},
        "nlp": {"lang": "en", "pipeline": ["tok2vec", "tagger", *["ner"] * ner]},
        "components": {
            "tok2vec": {"factory": "tok2vec", "model": ENCODER},
            "tagger": {
                "factory": "tagger",
                "model": {"@architectures": "spacy.Tagger.v2", "tok2vec": LISTENER},
            },
            **({"ner": {"factory": "ner"}} if ner else {}),
        },
        "training": {
            "seed": "${system.seed}",
            "gpu_allocator": None,
            "max_steps": 30,
            "eval_frequency": 5,
            "patience": 0,
            "optimizer": {"@optimizers": "Adam.v1", "learn_rate": 0.01},
            "batcher": {"@batchers": "spacy.batch_by_sequence.v1", "size": 4},
        },
    }
    for name, value in dict(changes).items():
        put(config, name, value.to_config() if hasattr(value, "to_config") else value)
    path = folder / "config.cfg"
    path.write_text("\n\n".join(format_block(*section) for section in config.items()) + "\n")
    return path


@dataclass
class Watched:
    updates: list
    printed: str
    output: Path

    def __getitem__(self, key):
        return [update.get(key) for update in self.updates]

    def table(self):
        """The printed rows, each as a dict by the last word of its column's title."""
        lines = self.printed.splitlines()
        header = next(line for line in lines if line.startswith("E "))
        titles = header.replace("LOSS ", "").split()
        rows = [line.split() for line in lines if line.split()[:1] and line.split()[0].isdigit()]
        return [dict(zip(titles, map(float, row), strict=True)) for row in rows]


def train(config, output, *args, kill_after=0):
    record = Path(f"{output}.json")
    program = PROGRAMS / "watched_spacy.py"
    done = python(
        program, record, kill_after, "train", config, "-o", output, *args, check=not kill_after
    )
    assert done.returncode == (-9 if kill_after else 0), done.stdout + done.stderr
    return Watched(json.loads(record.read_text()), done.stdout, Path(output))


def train_here(config, output=None, **overrides):
    """Train in this process. Returns the pipeline and what was printed."""
    import io

    from spacy.training.initialize import init_nlp
    from spacy.training.loop import train
    from spacy.util import load_config

    nlp, printed = init_nlp(load_config(config, overrides=overrides)), io.StringIO()
    train(nlp, output, stdout=printed, stderr=printed)
    return nlp, Watched([], printed.getvalue(), output)
