"""Whether more time gives `tune` a worse config: 150 s against 600 s on the tagger.

    python benchmarks/tune_longer.py [SEED ...]

Each config that it writes is trained with a seed that the search never used.
"""

import sys

from runs import evaluated, mean, setup, train
from tune_budget import tuned

if __name__ == "__main__":
    seeds, scores = [int(seed) for seed in sys.argv[1:] or range(3)], {}
    for budget in (None, 150, 600):
        configs = [
            tuned("tagger-small", budget, s) if budget else setup("tagger-small") for s in seeds
        ]
        runs = [train(config, 100 + seed) for config, seed in zip(configs, seeds, strict=True)]
        scores[budget] = [evaluated(run.best)["score"] for run in runs]
        seconds = mean(run.seconds for run in runs)
        print(f"RESULT {budget or 'untuned'}: {mean(scores[budget])}, trained in {seconds} s")
    gains = [long - short for short, long in zip(scores[150], scores[600], strict=True)]
    print(f"RESULT 600 s less 150 s: {mean(gains, '+')}")
