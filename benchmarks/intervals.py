"""How often `compare`'s 95% interval covers a known difference, in a simulation.

    python benchmarks/intervals.py

Two configs find 70% and 75% of the entities. Each document has 1 to 8, a difficulty that all
models share, and an effect on each config. Each seed moves its model's recall too. With one seed
the truth is the difference between those two models.
"""

import numpy as np

from schedgen.integrations.spacy.training.intervals import interval
from schedgen.integrations.spacy.training.scoring import BLOCKS

RECALLS, SEED_NOISE = (0.7, 0.75), 0.015


def f_score(right, gold, documents):
    """With one false entity in each document."""
    return 2 * right / (right + gold + documents)


def is_covered(chance, seeds, documents):
    gold, ease = chance.integers(1, 9, documents), chance.uniform(-0.1, 0.1, documents)
    kept = np.array([np.arange(documents) % BLOCKS != block for block in range(-1, BLOCKS)], float)
    sides = []
    for recall in RECALLS:
        own = recall + chance.uniform(-0.08, 0.08, documents) + ease
        moved = chance.normal(0, SEED_NOISE if seeds > 1 else 0, (seeds, 1))
        right = chance.binomial(gold, np.clip(own + moved, 0, 1))
        sides.append(f_score(right @ kept.T, kept @ gold, kept.sum(1)))
    before, after = (f_score(4.5 * recall, 4.5, 1) for recall in RECALLS)
    low, high = interval(sides[1], sides[0])
    return low < after - before < high


def coverage(seeds, documents, rounds):
    chance = np.random.default_rng([seeds, documents])
    return np.mean([is_covered(chance, seeds, documents) for _ in range(rounds)])


if __name__ == "__main__":
    for documents in (30, 1000):
        shares = (f"{coverage(seeds, documents, 10_000):.1%}" for seeds in (1, 3, 5, 10))
        print(f"| {documents:,} | {' | '.join(shares)} |", flush=True)
