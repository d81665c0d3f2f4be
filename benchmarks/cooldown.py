"""What a 10% cooldown gains after a run with spaCy's defaults, and what `schedgen train` costs.

python benchmarks/cooldown.py [parser] [textcat]
"""

import shutil
import sys

from runs import command, finished, gain, place, predict, scores, setup, train

SEEDS = {"parser": [0], "textcat": [0, 1, 2]}


def weights(model):
    return {path.relative_to(model): path.read_bytes() for path in model.rglob("model")}


def continued(run, seed):
    """The run after a cooldown, and after as many steps more at its constant rate."""
    cooled, constant = place(run.folder.name, "cooled"), place(run.folder.name, "constant")
    record = command(cooled, "schedgen", "cooldown", run.folder, "--output", cooled, "--resume")
    cooled = finished(cooled, record)
    if not constant.exists():
        shutil.copytree(run.folder, constant, ignore=shutil.ignore_patterns("*.report.json"))
        (constant / "run.json").unlink()
    args = [constant / "run.cfg", "--output", constant, "--resume", "--training.patience", 0]
    args += ["--system.seed", seed]
    record = command(constant, "schedgen", "train", *args, "--training.max_steps", cooled.steps)
    return cooled, finished(constant, record)


def measure(name, seed):
    ours, theirs = (train(setup(name), seed, program) for program in ("schedgen", "spacy"))
    same = weights(ours.best) == weights(theirs.best) and weights(ours.last) == weights(theirs.last)
    cooled, constant = continued(ours, seed)
    early = place(ours.folder.name, "best cooled")
    command(early, "schedgen", "cooldown", ours.best, "--output", early, "--resume")
    print(
        f"\n{name}, seed {seed}: {ours.steps} steps, then {cooled.steps - ours.steps}. "
        f"The weights of spacy train: {same}, in {ours.seconds:.0f} s against {theirs.seconds:.0f}."
    )
    for measure in ("tags", "LAS") if name == "parser" else ("score",):
        models = {"model-best": ours.best, "constant": constant.last, "cooled": cooled.last}
        levels = ", ".join(f"{k} {scores(predict(m))[measure]:.2f}" for k, m in models.items())
        print(f"  {measure}: {levels}")
        print(f"    over model-best {gain(cooled.last, ours.best, measure)}")
        print(
            f"    model-best, cooled, over itself {gain(early / 'model-last', ours.best, measure)}"
        )
        print(f"    over constant {gain(cooled.last, constant.last, measure)}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or SEEDS:
        for seed in SEEDS[name]:
            measure(name, seed)
