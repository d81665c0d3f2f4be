"""`schedgen tune` on the tagger, judged on five seeds that the search did not use.

python benchmarks/tune.py
"""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from treebank import TREEBANK, prepare, python, summary, train

SEEDS = range(1, 6)  # the search trains with the config's seed, 0


def main(folder, pool):
    data, default = prepare(folder), TREEBANK / "tagger.cfg"

    def lasting(steps):
        every = steps if steps % 100 else 100  # so that the last step is evaluated
        return [*data, "--training.max_steps", steps, "--training.eval_frequency", every]

    def judge(label, path, steps):
        scores = list(pool.map(lambda seed: train(path.read_text(), lasting(steps), seed), SEEDS))
        print(f"{label}, {steps} steps: {summary(scores)}", flush=True)

    def search(steps):
        path = Path(folder, f"tuned-{steps}.cfg")
        print(
            python("-m", "schedgen", "tune", default, "-o", path, "--trials", 7, *lasting(steps)),
            flush=True,
        )
        return path

    full, quarter = pool.map(search, (600, 150))
    judge("default", default, 600)
    for steps in (600, 300, 150):
        judge("tuned", full, steps)
    judge("tuned for 150 steps", quarter, 150)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        main(folder, pool)
