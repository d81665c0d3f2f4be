"""A tiny model and its data, for real runs of the trainers that are built on torch."""

import torch

import schedgen as sg
from schedgen.integrations.torch import Scheduler

DATA = [{"x": torch.tensor([float(i % 3)]), "labels": torch.tensor([1.0])} for i in range(48)]

# An evaluation every 3 updates. None beats the first that the plateau receives, after update 6.
EXPECTED = [0.1 * min(t / 4, (24 - t) / 20) * 0.5 ** max(t // 3 - 2, 0) for t in range(20)]


def watched(parameters, used, lr=1.0):
    """An optimizer that notes its groups' rates at each update."""
    optimizer = torch.optim.SGD(parameters, lr=lr)
    optimizer.register_step_pre_hook(lambda opt, *_: used.extend(g["lr"] for g in opt.param_groups))
    return optimizer


def watched_scheduler(parameters, used):
    return Scheduler(
        watched(parameters, used),
        sg.warmup(sg.plateau(sg.linear(0.1, 0, 20), mode="min", patience=1, factor=0.5), 4),
    )


class Tiny(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)

    def forward(self, x, labels):
        guess = super().forward(x)
        return {"loss": (guess - labels).square().mean(), "logits": guess}
