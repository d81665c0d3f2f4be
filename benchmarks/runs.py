"""Full-size set-ups on the treebank in ../shared, and training runs that are kept for reuse.

Runs are kept in `benchmarks/runs`, or in the folder that SCHEDGEN_RUNS names, so that benchmarks
share their baselines and an interrupted one continues. Delete the folder to measure afresh.

`dev-large.conllu` is split by alternate documents. Training sees the half "choose", and scores
are reported on the half "report".
"""

import functools
import hashlib
import json
import os
import re
import resource
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from confection import Config
from treebank import TREEBANK, python

FOLDER = Path(os.environ.get("SCHEDGEN_RUNS", Path(__file__).parent / "runs")).absolute()
GENRES = ("answers", "reviews", "weblog")
ENTITIES = TREEBANK.with_name("entities") / "wikigold.conll.txt"
STOCK = {"parser": "tagger,parser", "textcat": "textcat", "ner": "ner", "stock-tagger": "tagger"}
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
    docs = list(conllu_to_docs("\n\n".join(text for _, text in sentences), 1, no_print=True))
    for doc, (document, _) in zip(docs, sentences, strict=True):
        doc.cats = {genre: float(document.startswith(genre)) for genre in GENRES}
    return docs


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
    """A config of `spacy init config` that `STOCK` names, or "tagger" or "transformer".

    With "-small" after the name, it trains on the smaller treebank, as the transformer does.
    """
    kind = name.removesuffix("-small")
    train = "train" if kind != name or name == "transformer" else "train-large"
    train, dev = ("ner-train", "ner-choose") if name == "ner" else (train, "choose")
    paths = {"train": str(corpus(train)), "dev": str(corpus(dev))}
    path = FOLDER / f"stock-{kind}.cfg" if kind in STOCK else TREEBANK / f"{kind}.cfg"
    if not path.exists():
        python("-m", "spacy", "init", "config", path, "-p", STOCK[kind])
    config = Config().from_disk(path, interpolate=False)
    config["paths"] |= paths
    return config


@dataclass(frozen=True)
class Run:
    folder: Path
    seconds: float  # of processor time, which a busy machine disturbs less than the clock
    steps: int  # at the last evaluation

    @property
    def best(self):
        return self.folder / "model-best"

    @property
    def last(self):
        return self.folder / "model-last"


def command(folder, *args):
    """Run `python -m ARGS`, unless `folder` shows that it has been run. One at a time."""
    record = folder / "run.json"
    if not record.exists():
        folder.mkdir(parents=True, exist_ok=True)
        before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
        printed = python("-m", *args)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        clock = time.monotonic() - began
        record.write_text(json.dumps({"seconds": seconds, "clock": clock, "printed": printed}))
    return json.loads(record.read_text())


def place(*identity):
    """The folder for a piece of work, named after what determines its result."""
    return FOLDER / hashlib.sha256(repr(identity).encode()).hexdigest()[:12]


def finished(folder, record):
    steps = re.findall(r"^\s*\d+\s+(\d+)\s+\d", record["printed"], re.MULTILINE)
    return Run(folder, record["seconds"], int(steps[-1]))


def train(config, seed=0, program="spacy"):
    """A run of `spacy train` or `schedgen train`."""
    text = config if isinstance(config, str) else config.to_str(interpolate=False)
    folder = place(text, seed, program)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "run.cfg").write_text(text)
    args = [program, "train", folder / "run.cfg", "--output", folder, "--system.seed", seed]
    return finished(folder, command(folder, *args, *["--resume"] * (program == "schedgen")))


def predict(model):
    """For each sentence of the half "report", the counts that `scores` needs."""
    kept = Path(f"{model}.report.json")
    if not kept.exists():
        import spacy
        from spacy.training import Corpus

        nlp = spacy.load(model)
        preprocessed = nlp.config["corpora"]["dev"]["gold_preproc"]
        examples = list(Corpus(corpus("report"), gold_preproc=preprocessed)(nlp))
        for example, doc in zip(examples, nlp.pipe(e.predicted for e in examples), strict=True):
            example.predicted = doc
        kept.write_text(json.dumps([_counts(nlp, example) for example in examples]))
    rows = json.loads(kept.read_text())
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


def _counts(nlp, example):
    """For each measure, the items that are right, predicted and annotated."""
    guess, gold = example.predicted, example.reference
    if "textcat" in nlp.pipe_names:
        ours, theirs = (max(doc.cats, key=doc.cats.get) for doc in (guess, gold))
        return {g: [ours == theirs == g, ours == g, theirs == g] for g in GENRES}

    def span(token):
        before = sum(len(other) for other in token.doc[: token.i] if not other.is_space)
        return before, before + len(token)

    def tags(doc):
        return {(span(token), token.tag_) for token in doc}

    def arcs(doc):
        labels = ((token, token.dep_.lower().split(":")[0]) for token in doc)
        return {(span(token), span(token.head), dep) for token, dep in labels if dep != "punct"}

    measures = {"tags": tags, "LAS": arcs} if "parser" in nlp.pipe_names else {"tags": tags}
    sets = {name: (items(guess), items(gold)) for name, items in measures.items()}
    return {name: [len(a & b), len(a), len(b)] for name, (a, b) in sets.items()}


def scores(counts, rows=slice(None)):
    """F-scores in points: "tags" and "LAS", or one for each genre. "score" is their mean."""
    sums = {name: table[rows].sum(axis=0) for name, table in counts.items()}
    found = {name: 200 * right / (ours + theirs) for name, (right, ours, theirs) in sums.items()}
    return found | {"score": float(np.mean(list(found.values())))}


def score(model, measure="score"):
    return scores(predict(model))[measure]


def gain(model, over, measure="score"):
    """The difference in points, and its 95% interval by a paired bootstrap over sentences."""
    ours, theirs = predict(model), predict(over)
    size = len(next(iter(ours.values())))
    samples = np.random.default_rng(0).integers(size, size=(2000, size))
    gains = [scores(ours, rows)[measure] - scores(theirs, rows)[measure] for rows in samples]
    low, high = np.percentile(gains, [2.5, 97.5])
    return f"{scores(ours)[measure] - scores(theirs)[measure]:+.2f} ({low:+.2f} to {high:+.2f})"


def evaluated(model, data="report"):
    """spaCy's own scores in points, on text that chose nothing. "score" is the weighted one."""
    kept = Path(f"{model}.{data}.scores.json")
    if not kept.exists():
        import spacy
        from spacy.training import Corpus

        nlp = spacy.load(model)
        reader = Corpus(corpus(data), gold_preproc=nlp.config["corpora"]["dev"]["gold_preproc"])
        found, weights = nlp.evaluate(reader(nlp)), nlp.config["training"]["score_weights"]
        found["score"] = sum(found[key] * weight for key, weight in weights.items() if weight)
        found |= {key: own["f"] for key, own in (found.get("ents_per_type") or {}).items()}
        kept.write_text(json.dumps({k: 100 * v for k, v in found.items() if type(v) is float}))
    return json.loads(kept.read_text())


def ours(config, seed, *flags):
    """A run of `schedgen train` with these flags."""
    text = config.to_str(interpolate=False)
    folder = place(text, seed, *map(str, flags))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "run.cfg").write_text(text)
    args = ["train", folder / "run.cfg", "-o", folder, "--force", "--system.seed", seed, *flags]
    return finished(folder, command(folder, "schedgen", *args))


def mean(values, sign=""):
    """The mean ± its standard error."""
    values = list(values)
    error = f" ± {np.std(values, ddof=1) / len(values) ** 0.5:.2f}" if len(values) > 1 else ""
    return f"{np.mean(values):{sign}.2f}{error}"
