"""`schedgen train --from`: last week's NER meets twice the data, and a new label.

    python benchmarks/building_on.py [SEED ...]

All use the stock config. Without `--auto`, it has `use_averages` and a patience of 400 steps.
"""

import sys

from runs import FOLDER, corpus, evaluated, mean, ours, setup, train

NEW = "MISC"


def config():
    stock = setup("ner")
    stock["training"]["optimizer"]["use_averages"] = True
    stock["training"]["patience"] = 400
    return stock


def without_the_label(name, share):
    import spacy
    from spacy.tokens import DocBin

    path = FOLDER / f"{name}-last-week.spacy"
    if not path.exists():
        docs = list(DocBin().from_disk(corpus(name)).get_docs(spacy.blank("en").vocab))
        for doc in docs:
            doc.ents = [span for span in doc.ents if span.label_ != NEW]
        DocBin(docs=docs[: int(share * len(docs))]).to_disk(path)
    return str(path)


def last_week(seed):
    old = config()
    old["paths"] |= {
        "train": without_the_label("ner-train", 0.5),
        "dev": without_the_label("ner-choose", 1),
    }
    return ours(old, seed)


def sourced(seed):
    new = config()
    new["components"] = {name: {"source": str(last_week(seed).best)} for name in new["components"]}
    return train(new, seed)


WAYS = {
    "last week's model": last_week,
    "from nothing": lambda seed: train(config(), seed),
    "source =": sourced,
    "--from": lambda seed: ours(config(), seed, "--from", last_week(seed).folder),
    "--from --auto": lambda seed: ours(
        setup("ner"), seed, "--auto", "--from", last_week(seed).folder
    ),
}

if __name__ == "__main__":
    # A seed's runs follow each other, so that a machine whose speed drifts favours no way.
    by_seed = [[way(seed) for way in WAYS.values()] for seed in map(int, sys.argv[1:] or range(5))]
    for label, runs in zip(WAYS, zip(*by_seed, strict=True), strict=True):
        print(f"{label}: {mean(run.seconds for run in runs)} s")
        for model in ("best", "last"):
            scores = [evaluated(getattr(run, model), "ner-report") for run in runs]
            overall, new = (mean(each.get(key, 0) for each in scores) for key in ("score", NEW))
            print(f"  model-{model}: F {overall}, {NEW} {new}", flush=True)
