"""A config against a set-up's default, on the half of the dev set that chose nothing."""

from statistics import mean

from runs import gain, predict, score, scores, setup, train
from treebank import summary


def seeds(name):
    """One seed and a bootstrap interval where a run takes over ten minutes."""
    return [0] if name == "parser" else [0, 1, 2]


def describe(runs):
    found = [score(run.best) for run in runs]
    points = summary(found) if len(runs) > 1 else f"{found[0]:.2f}"
    each = ", ".join(f"{value:.2f}" for value in found)
    return f"{points} ({each}) in {mean(run.seconds for run in runs):.0f} s of processor time"


def compare(name, label, configs):
    """Train each config with the seed in its place, and print the scores of `model-best`."""
    default = [train(setup(name), seed) for seed in seeds(name)]
    ours = [train(config, seed) for config, seed in zip(configs, seeds(name), strict=True)]
    print(f"{name}, default: {describe(default)}\n{name}, {label}: {describe(ours)}", flush=True)
    if len(ours) == 1:
        for measure in scores(predict(ours[0].best)):
            print(f"  gain in {measure}: {gain(ours[0].best, default[0].best, measure)}")
    return ours
