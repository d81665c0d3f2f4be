"""The score under a budget, against a constant rate and a decay that make as many steps.

python benchmarks/budget_scores.py [tagger] [digits]
"""

import sys

from runs import evaluated, mean, ours, setup, train

import schedgen as sg

SEEDS = range(3)


def tagger(rate, seed, steps=None):
    """On the large treebank, for 45 s. Gives the last model's score, and the steps made."""
    config = setup("tagger")
    config["training"] |= {"max_steps": steps or 0}
    config["training"]["optimizer"]["learn_rate"] = rate.to_config()
    run = train(config, seed) if steps else ours(config, seed, "--budget", "45s")
    return evaluated(run.last)["score"], run.steps


def digits(rate, seed, steps=None):
    """A small network on scikit-learn's digits with noise added, for 4 s."""
    import torch
    from sklearn.datasets import load_digits

    from schedgen.integrations.torch import Scheduler

    x, y = map(torch.tensor, load_digits(return_X_y=True))
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    x, nn = x.float() / 16, torch.nn
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    optimizer = torch.optim.Adam(model.parameters())
    scheduler = (
        Scheduler(optimizer, rate.fit(steps)) if steps else Scheduler(optimizer, rate, budget=4)
    )
    while not scheduler.finished and scheduler.last_epoch != steps:
        rows = torch.randint(1300, (16,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[rows] + 0.3 * torch.randn(16, 64)), y[rows]).backward()
        optimizer.step()
        scheduler.step()
    test = x[1300:].repeat(10, 1) + 0.3 * torch.randn(4970, 64, generator=torch.manual_seed(0))
    return 100 * (
        model(test).argmax(1) == y[1300:].repeat(10)
    ).float().mean().item(), scheduler.last_epoch


if __name__ == "__main__":
    for name in sys.argv[1:] or ("tagger", "digits"):
        run, decay = globals()[name], sg.warmup_linear(0.01, "10%", "100%")
        timed = [run(decay, seed) for seed in SEEDS]
        print(f"{name} under a budget: {mean(s for s, _ in timed)}; steps {[n for _, n in timed]}")
        for label, rate in {
            "the decay that knew": decay,
            "a constant 0.002": sg.constant(0.002),
        }.items():
            others = [
                run(rate, seed, steps)[0] for seed, (_, steps) in zip(SEEDS, timed, strict=True)
            ]
            gains = (score - other for (score, _), other in zip(timed, others, strict=True))
            print(f"  less {label}: {mean(gains, '+')}", flush=True)
