"""A tiny corpus and spaCy config, and real `spacy train` runs that are watched."""

import contextlib
import copy
import itertools
import json
import os
import random
import shlex
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import PROGRAMS, python

from schedgen._config.sections import put
from schedgen._config.writing import format_block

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

    vocab, chance, tags = spacy.vocab.Vocab(), random.Random(0), ["DT", "NN", "VB", "NNP"]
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


def write_config(folder, changes=(), ner=False, corpus=write_corpus):
    """A tagger, or with `ner` a tagger and an NER. `changes` are values by dotted name."""
    folder = Path(folder)
    corpus(folder / "train.spacy")
    config = {
        "paths": {name: str(folder / f"{name}.spacy") for name in ("train", "dev")},
        "system": {"seed": 0, "gpu_allocator": None},
        "nlp": {"lang": "xx", "pipeline": ["tok2vec", "tagger", *["ner"] * ner]},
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
        put(
            config, name, value.to_config() if hasattr(value, "to_config") else copy.deepcopy(value)
        )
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
    if output:
        Path(output).mkdir(exist_ok=True)
    train(nlp, output, stdout=printed, stderr=printed)
    return nlp, Watched([], printed.getvalue(), output)


def write_varied_corpus(path, sentences=120, seed=0):
    """Sentences of many lengths with noisy tags and a parse, so that every batch matters."""
    import spacy
    from spacy.tokens import Doc, DocBin

    vocab, chance, docs = spacy.vocab.Vocab(), random.Random(seed), []
    for _ in range(sentences + 15):
        tags = [*chance.choices(list(LEXICON), k=chance.randint(1, 8)), "VB"]
        noisy = [tag if chance.random() < 0.8 else "NN" for tag in tags]
        last = len(tags) - 1
        docs.append(
            Doc(
                vocab,
                [chance.choice(LEXICON[tag]) for tag in noisy],
                tags=tags,
                ents=["B-LOC" if tag == "NNP" else "O" for tag in tags],
                heads=[i + 1 if tag == "DT" else last for i, tag in enumerate(tags)],
                deps=[*(tag.lower() for tag in tags[:-1]), "ROOT"],
            )
        )
    DocBin(docs=docs[:sentences]).to_disk(path)
    DocBin(docs=docs[sentences:]).to_disk(path.with_name("dev.spacy"))


PARSER = {
    "nlp.pipeline": ["tok2vec", "tagger", "parser"],
    "components.parser": {
        "factory": "parser",
        "min_action_freq": 1,
        "model": {
            "@architectures": "spacy.TransitionBasedParser.v2",
            "state_type": "parser",
            "extra_state_tokens": False,
            "hidden_width": 8,
            "maxout_pieces": 2,
            "use_upper": True,
            "tok2vec": LISTENER,
        },
    },
}
GROWING = {
    "training.batcher": {
        "@batchers": "spacy.batch_by_words.v1",
        "size": {"@schedules": "compounding.v1", "start": 20.0, "stop": 60.0, "compound": 1.01},
    }
}
PADDED = {
    "training.batcher": {
        **GROWING["training.batcher"],
        "@batchers": "spacy.batch_by_padded.v1",
        "buffer": 32,
        "discard_oversize": False,
    }
}


def write_varied(folder, changes=(), sentences=120, ner=False):
    Path(folder).mkdir(exist_ok=True)
    return write_config(
        folder, changes, ner, corpus=lambda path: write_varied_corpus(path, sentences)
    )


def for_components(before_update=None, **settings):
    """The change to a config that gives components these settings."""
    block = {
        "@callbacks": "schedgen.components.v1",
        "components": {
            name: {k: v.to_config() if hasattr(v, "to_config") else v for k, v in own.items()}
            for name, own in settings.items()
        },
    }
    inner = {"before_update": before_update} if before_update else {}
    return {"training.before_update": block | inner}


def files(folder, but=()):
    """Every file's bytes, by its path in `folder`."""
    found = {str(p.relative_to(folder)): p for p in Path(folder).rglob("*") if p.is_file()}
    assert found
    return {name: path.read_bytes() for name, path in found.items() if name not in but}


def weights(model):
    return {name: data for name, data in files(model).items() if name.endswith("model")}


def different(a, b):
    return sorted(name for name in a | b if a.get(name) != b.get(name))


def transformer(name="sentence-transformers/all-MiniLM-L6-v2"):
    """The change to a config that puts a pretrained model under the tagger."""
    spans = {"@span_getters": "spacy-transformers.doc_spans.v1"}
    model = {"@architectures": "spacy-transformers.TransformerModel.v3", "name": name}
    listener = {
        "@architectures": "spacy-transformers.TransformerListener.v1",
        "pooling": {"@layers": "reduce_mean.v1"},
    }
    return {
        "nlp.pipeline": ["transformer", "tagger"],
        "components": {
            "transformer": {"factory": "transformer", "model": model | {"get_spans": spans}},
            "tagger": {
                "factory": "tagger",
                "model": {"@architectures": "spacy.Tagger.v2", "tok2vec": listener},
            },
        },
    }


class Recorded(list):
    """For each update, what the optimizer was set to for each component that it updated."""

    def of(self, component, key="learn_rate"):
        return [update.get(component, {}).get(key, 0) for update in self]


@contextlib.contextmanager
def recording(stop_after=0):
    """Watch the real updates in this process. After `stop_after` of them it gets SIGTERM."""
    from spacy.language import Language
    from thinc.api import Optimizer

    recorded, current, owners = Recorded(), {}, {}
    update, apply, advance = Language.update, Optimizer.__call__, Optimizer.step_schedules

    def watched_update(nlp, examples, *args, **kwargs):
        result = update(nlp, examples, *args, **kwargs)
        current["batch"] = {"texts": [example.reference.text for example in examples]}
        for name, pipe in nlp.pipeline:
            nodes = list(pipe.model.walk()) if hasattr(pipe, "model") else []
            owners.update({node.id: name for node in nodes})
            drops = [n.attrs["dropout_rate"] for n in nodes if "dropout_rate" in n.attrs]
            current[name] = {"dropout": max(drops, default=None)}
        return result

    def watched_apply(optimizer, key, *args, **kwargs):
        current[owners[key[0]]].update(learn_rate=optimizer.learn_rate, L2=optimizer.L2)
        return apply(optimizer, key, *args, **kwargs)

    def watched_advance(optimizer):
        advance(optimizer)
        recorded.append(dict(current))
        if len(recorded) == stop_after:
            os.kill(os.getpid(), signal.SIGTERM)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Language, "update", watched_update)
        patch.setattr(Optimizer, "__call__", watched_apply)
        patch.setattr(Optimizer, "step_schedules", watched_advance)
        yield recorded


def history(run):
    """The rows of a run's history, without their times."""
    rows = map(json.loads, (Path(run) / "history.jsonl").read_text().splitlines())
    return [{key: value for key, value in row.items() if key != "seconds"} for row in rows]


def command(*args, **options):
    """Run `schedgen` in this process."""
    from typer.testing import CliRunner

    from schedgen.cli import app

    words = list(map(str, args))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["schedgen", *words])
        return CliRunner().invoke(app, words, catch_exceptions=False, **options)


def follow(printed):
    """Run the command that another has printed."""
    (line,) = (line for line in printed.splitlines() if line.startswith("  schedgen "))
    return command(*shlex.split(line)[1:])


@contextlib.contextmanager
def after_update(actions):
    """Call `actions[n]` after the nth update in this process."""
    from thinc.api import Optimizer

    advance, counts = Optimizer.step_schedules, itertools.count(1)

    def watched(optimizer):
        advance(optimizer)
        actions.get(next(counts), lambda: None)()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Optimizer, "step_schedules", watched)
        yield
