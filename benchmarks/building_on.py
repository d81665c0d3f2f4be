"""`schedgen train --from`: last week's NER meets twice the data, and a new label.

    python benchmarks/building_on.py [SEED ...]

All use the stock config, but with `use_averages` and a patience of 400 steps.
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
}

if __name__ == "__main__":
    for label, way in WAYS.items():
        runs = [way(seed) for seed in map(int, sys.argv[1:] or range(5))]
        scores = [evaluated(run.best, "ner-report") for run in runs]
        overall, new = (mean(each.get(key, 0) for each in scores) for key in ("score", NEW))
        print(
            f"{label}: F {overall}, {NEW} {new}, {mean(run.seconds for run in runs)} s", flush=True
        )
