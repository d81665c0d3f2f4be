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


def _two_networks(make_optimizers):
    torch.manual_seed(0)
    model = torch.nn.ModuleList([torch.nn.Linear(3, 3), torch.nn.Linear(3, 1)])
    optimizers = make_optimizers(model)
    rate = sg.plateau(1.0, mode="max", patience=3, factor=0.5)
    return model, optimizers, Scheduler(optimizers, rate, relative=True)


def _batch(step):
    return torch.randn(4, 3, generator=torch.Generator().manual_seed(step))


def _descend(loss, optimizers):
    for optimizer in optimizers:
        optimizer.zero_grad()
    loss.backward()
    for optimizer in optimizers:
        optimizer.step()


def muon():
    """A model, its optimizers, one scheduler, and a function that makes a step's update."""
    model, optimizers, scheduler = _two_networks(
        lambda model: [
            torch.optim.Muon([model[0].weight], 0.02),
            torch.optim.AdamW([model[0].bias, *model[1].parameters()], 0.001),
        ]
    )

    def update(step, optimizers=optimizers):
        _descend(model[1](model[0](_batch(step))).square().mean(), optimizers)

    return model, optimizers, scheduler, update


def gan():
    """The same for a generator and a critic."""
    model, optimizers, scheduler = _two_networks(
        lambda model: [
            torch.optim.Adam(net.parameters(), lr)
            for net, lr in zip(model, (0.02, 0.001), strict=True)
        ]
    )

    def update(step, optimizers=optimizers):
        made, real = model[0](_batch(step)), _batch(-step) + 2
        _descend((model[1](made.detach()) - model[1](real)).sigmoid().mean(), optimizers[1:])
        _descend(-model[1](made).mean(), optimizers[:1])

    return model, optimizers, scheduler, update
