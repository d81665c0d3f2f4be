"""The README's block, and `train --auto`, against the stock NER config, with five seeds.

    python benchmarks/recipes.py

The first two are trained by plain `spacy train`, which has no `--seeds`.
"""

import re
from pathlib import Path

from confection import Config
from runs import FOLDER, corpus, schedgen, setup, timed, write

SEEDS = 5


def with_readme_block():
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    block = re.search(r"```ini\n(.*?)```", readme, re.S)[1]
    parents = block.replace("[training.optimizer.", "[training.optimizer]\n[training.optimizer.", 1)
    own, config = Config().from_str(parents)["training"], setup("ner")
    config["training"]["optimizer"] |= own.pop("optimizer")
    config["training"] |= own
    return config


def under_spacy(name, config):
    """The mean processor time of a run."""
    path, seconds = write(name, config), 0
    for seed in range(SEEDS):
        run = FOLDER / name / f"seed-{seed}"
        seconds += timed(run, "spacy", "train", path, "--output", run, "--system.seed", seed)
    return seconds / SEEDS


if __name__ == "__main__":
    times = {"stock": under_spacy("stock", setup("ner"))}
    times["block"] = under_spacy("block", with_readme_block())
    words = write("auto", setup("ner")), "-o", FOLDER / "auto", "--auto", "--resume"
    times["auto"] = timed(FOLDER / "auto", "schedgen", "train", *words, "--seeds", SEEDS) / SEEDS
    print(schedgen("compare", *(FOLDER / name for name in times), "--data", corpus("ner-report")))
    print({name: f"{seconds:.0f} s" for name, seconds in times.items()})
