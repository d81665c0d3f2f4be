"""`tune` on the small tagger: three searches of 200 s, each judged with a seed that none used.

    python benchmarks/tune.py [LABEL ...]

A search is kept under the first label. To compare two versions, run this under each with a label
of its own, and then with both labels.
"""

import sys

from runs import FOLDER, corpus, schedgen, setup, timed

SEEDS, BUDGET = range(3), "200s"


def judged(label):
    """A folder of seeds, with a run of each search's result."""
    for seed in SEEDS:
        folder, config = FOLDER / f"tune-{label}-{seed}", setup("tagger-small")
        given, tuned = folder / "run.cfg", folder / "tuned.cfg"
        if not folder.exists():
            folder.mkdir()
            config["system"]["seed"] = seed
            config.to_disk(given, interpolate=False)
            if label != "untuned":
                print(schedgen("tune", given, "-o", tuned, "--budget", BUDGET), flush=True)
        run, path = FOLDER / f"judged-{label}" / f"seed-{seed}", tuned if tuned.exists() else given
        timed(run, "spacy", "train", path, "--output", run, "--system.seed", 100 + seed)
    return FOLDER / f"judged-{label}"


if __name__ == "__main__":
    folders = list(map(judged, [*(sys.argv[1:] or ["today"]), "untuned"]))
    print(schedgen("compare", *folders[::-1], "--data", corpus("report"), "--gold-preproc"))
    if len(folders) > 2:
        print(schedgen("compare", *folders[1::-1], "--data", corpus("report"), "--gold-preproc"))
