"""`schedgen train --auto` against the config's own run, and against what spaCy alone can do.

    python benchmarks/auto.py [ner] [textcat] [tagger-small] [tagger] [transformer] [parser]

A name such as ner:2 takes only that seed. With --ingredients, each run that a stall ended is also
given a cooldown.
"""

import sys

from runs import Run, command, evaluated, finished, mean, ours, place, setup, train

SEEDS = {"ner": 5, "textcat": 5, "tagger-small": 3, "tagger": 3, "transformer": 3, "parser": 1}


def averaged(name, seed):
    """`use_averages = true`, with a quarter of spaCy's default patience if the config has any."""
    config = setup(name)
    config["training"]["optimizer"]["use_averages"] = True
    config["training"]["patience"] = min(config["training"]["patience"], 400)
    return train(config, seed)


def cooled(name, seed):
    """The run of `--auto`, and then a cooldown over a fifth more steps."""
    run = WAYS["--auto"](name, seed)
    folder = place(run.folder.name, "cooled")
    args = ["cooldown", run.folder / "before-cooldown", "-o", folder, "--steps", "20%", "--force"]
    more = finished(folder, command(folder, "schedgen", *args))
    return Run(folder, run.seconds + more.seconds, more.steps)


WAYS = {
    "--auto": lambda name, seed: ours(setup(name), seed, "--auto"),
    "use_averages": averaged,
}
INGREDIENTS = {"--auto, then a cooldown": cooled}


def report(name, seeds, ways):
    data = "ner-report" if name == "ner" else "report"
    own = [train(setup(name), seed) for seed in seeds]
    before = [evaluated(run.best, data)["score"] for run in own]
    seconds = sum(run.seconds for run in own)
    print(f"{name}, {len(own)} seeds: {mean(before)} in {seconds / len(own):.0f} s", flush=True)
    for label, way in ways.items():
        runs = [way(name, seed) for seed in seeds]
        gains = [evaluated(r.best, data)["score"] - b for r, b in zip(runs, before, strict=True)]
        last = [evaluated(r.last, data)["score"] - b for r, b in zip(runs, before, strict=True)]
        share, steps = sum(run.seconds for run in runs) / seconds, [run.steps for run in runs]
        scores = f"{mean(gains, '+')}, model-last {mean(last, '+')}"
        print(f"  {label}: {scores} in {share:.2f} of the time; steps {steps}", flush=True)


if __name__ == "__main__":
    for argument in [word for word in sys.argv[1:] if word[0] != "-"] or SEEDS:
        name, _, seed = argument.partition(":")
        ways = dict(WAYS)
        if name in ("transformer", "parser"):  # thinc cannot average the one; the other is slow
            del ways["use_averages"]
        if "--ingredients" in sys.argv and setup(name)["training"]["patience"]:
            ways |= INGREDIENTS
        report(name, [int(seed)] if seed else range(SEEDS[name]), ways)
