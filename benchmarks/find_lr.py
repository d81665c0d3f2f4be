"""`schedgen find-lr` against a grid of real runs.

python benchmarks/find_lr.py [SET-UP[=BEST]...]

The grids take most of the time. `parser=0.01` skips one whose best peak is known.
"""

import json
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from treebank import prepare, python, setup, summary, train

from schedgen.tuning.jobs import rate_block

ADAM, SGD = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1), (0.05, 0.1, 0.2, 0.5, 1, 2, 5)
GRIDS = {"tagger": ADAM, "parser": ADAM, "tagger-SGD": SGD, "parser-SGD": SGD}
GRIDS["tagger-long"] = (0.001, 0.002, 0.005, 0.01, 0.02)
SEEDS = range(20, 25)  # the rule was chosen on the curves of seeds 0 to 14
GRID_SEEDS = range(10, 13)


def with_rate(name, block):
    config = setup(name)
    config["training"]["optimizer"]["learn_rate"] = block
    return config


def other_rules(test):
    """What two better-known rules would have read from the same curve."""
    rates, smoothed = np.array(test["rates"]), np.array(test["smoothed"])
    bottom = smoothed.argmin()
    return rates[bottom] / 3, rates[np.diff(smoothed[: bottom + 1]).argmin()]


def measure(name, best, folder, overrides, pool):
    path = Path(folder, f"{name}.cfg")
    setup(name).to_disk(path)

    def find(seed):
        command = "-m", "schedgen", "find-lr", path, "--json", "--system.seed", seed
        return json.loads(python(*command, *overrides))

    def report(label, peaks):
        """Train with each peak, or with the default for `None`, on a seed each."""
        blocks = [p and rate_block(p, "100%") for p in peaks]
        configs = [with_rate(name, block or 0.001) for block in blocks]
        scores = list(pool.map(lambda c, seed: train(c, overrides, seed), configs, GRID_SEEDS))
        print(f"  {label}: {summary(scores)}", flush=True)
        return statistics.mean(scores)

    tests, runs = list(pool.map(find, SEEDS)), len(GRID_SEEDS)
    peaks, updates = [test["peak"] for test in tests], max(len(test["rates"]) for test in tests)
    print(f"\n{name}\n  find-lr: {peaks}, in at most {updates} updates", flush=True)
    print(f"  spread between seeds: {max(peaks) / min(peaks):.2f}x")
    report("with its block", peaks[:runs])
    if best is None:
        report("default, constant 0.001", [None] * runs)
        if "SGD" in name:
            report("always answering 0.01", [0.01] * runs)
        best = max(GRIDS[name], key=lambda peak: report(f"peak {peak}", [peak] * runs))
    print(f"  best on the grid: {best}")
    thirds, steepest = zip(*map(other_rules, tests), strict=True)
    for rule, found in {
        "find-lr": peaks,
        "a third of the lowest": thirds,
        "steepest": steepest,
    }.items():
        off = [max(peak / best, best / peak) for peak in found]
        near = sum(factor <= 3 for factor in off)
        print(f"  {rule}: within 3x in {near} of {len(off)}, at worst {max(off):.2f}x", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        overrides = prepare(folder)
        for word in sys.argv[1:] or GRIDS:
            name, _, best = word.partition("=")
            measure(name, float(best) if best else None, folder, overrides, pool)
