"""`schedgen compare`: how often its interval covers a known difference, and what it costs.

python benchmarks/intervals.py
"""

import time

import numpy as np
import spacy
from runs import FOLDER, corpus, setup, train
from spacy.cli.evaluate import evaluate
from spacy.tokens import DocBin

from schedgen.integrations.spacy import compare
from schedgen.integrations.spacy.training import comparing as counts
from schedgen.integrations.spacy.training import comparing as noise

RECALLS = 0.7, 0.75


def is_covered(chance, documents):
    """Each document has 1 to 8 entities, a difficulty that both models share, and a false one."""
    gold, ease = chance.integers(1, 9, documents), chance.uniform(-0.2, 0.2, documents)
    right = [chance.binomial(gold, recall + ease) for recall in RECALLS]
    old, new = (np.stack([2.0 * tp, tp + gold + 1], -1)[:, None] for tp in right)
    before, after = (2 * recall * 4.5 / ((1 + recall) * 4.5 + 1) for recall in RECALLS)

    def difference(rows):
        return counts.mean_ratio(new[rows].sum(0)) - counts.mean_ratio(old[rows].sum(0))

    blocks = np.arange(documents) % noise.BLOCKS
    left_out = [difference(blocks != block) for block in range(noise.BLOCKS)]
    intervals = (
        noise.percentile_interval(noise.bootstrapped(new) - noise.bootstrapped(old)),
        noise.jackknife_interval(difference(slice(None)), left_out),
    )
    return [low < after - before < high for low, high in intervals]


def seconds(work):
    began = time.process_time()
    work()
    return time.process_time() - began


def cost(documents=10_000):
    models = [train(setup("tagger-small"), seed).best for seed in range(2)]
    docs = list(DocBin().from_disk(corpus("report")).get_docs(spacy.blank("en").vocab))
    DocBin(docs=(docs * documents)[:documents]).to_disk(data := FOLDER / "repeated.spacy")
    ours = seconds(lambda: compare(*models, data=data))
    theirs = seconds(lambda: [evaluate(str(model), data) for model in models])
    resampling = seconds(lambda: [noise.bootstrapped(np.ones((documents, 1, 2))) for _ in models])
    print(
        f"two taggers on {documents:,} documents: {ours:.1f} s, {ours / theirs:.2f} of spacy "
        f"evaluate's {theirs:.1f}. Resampling one score of both takes {resampling:.2f} s."
    )


if __name__ == "__main__":
    chance = np.random.default_rng(0)
    for documents in (30, 100, 1000):
        bootstrap, jackknife = np.mean([is_covered(chance, documents) for _ in range(1000)], 0)
        print(f"{documents} documents: {bootstrap:.1%} by bootstrap, {jackknife:.1%} by jackknife")
    cost()
