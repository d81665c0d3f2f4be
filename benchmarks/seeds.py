"""What `--jobs 2` saves, and how often `compare` tells a config from itself, on the small tagger.

    python benchmarks/seeds.py

It needs two idle cores, and Linux for the memory.
"""

import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import spacy
from runs import FOLDER, corpus, schedgen, setup, write

from schedgen.integrations.spacy.training import comparing, scoring


def memory(pid):
    """Of a process and its children, in MB."""
    try:
        children = " ".join(p.read_text() for p in Path(f"/proc/{pid}/task").glob("*/children"))
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    except OSError:
        return 0
    return pages * 4096 / 1e6 + sum(map(memory, children.split()))


def measure(config, *words):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "schedgen", "train", config, "-o", folder, *words]
        began, peak = time.monotonic(), 0
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                peak = max(peak, memory(process.pid))
                time.sleep(0.1)
        assert not process.returncode
        print(f"{' '.join(words) or 'one run'}: {time.monotonic() - began:.1f} s, {peak:.0f} MB")


def splits(config):
    """Every way to split ten seeds into two groups of five. Each model is scored once."""
    schedgen("train", config, "-o", FOLDER / "ten", "--seeds", 10, "--jobs", 2, "--resume")
    models, rows = sorted((FOLDER / "ten").glob("*/model-best")), []
    test = scoring.TestSet(corpus("report"), models, gold_preproc=True)
    for nlp in map(spacy.load, models):
        rows.append(scoring.Predictions(nlp, test.documents(nlp)).keep(["tag_acc"]).rows["tag_acc"])
    groups = [[0, *others] for others in itertools.combinations(range(1, 10), 4)]
    found = [
        comparing.interval(np.array(rows)[group], np.delete(rows, group, 0)) for group in groups
    ]
    print(f"called different: {sum(low > 0 or high < 0 for low, high in found)} of {len(found)}")


if __name__ == "__main__":
    config = write("tagger", setup("tagger-small"))
    for words in ([], ["--seeds", "4"], ["--seeds", "4", "--jobs", "2"]):
        measure(config, *words)
    splits(config)
