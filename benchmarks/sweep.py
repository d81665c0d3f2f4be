"""`sweep` and Lightning's `lr_find` against a grid of real runs, on scikit-learn's digits.

    python benchmarks/sweep.py

The best peak is the one with the lowest mean log loss on held-out digits, for `warmup_linear`
with 10% warmup. Lightning cannot train the thinc model, so its twin in torch stands in there.
"""

import logging
import tempfile
import warnings

import lightning
import numpy as np
import thinc.api as thinc
import torch
from lightning.pytorch.tuner import Tuner
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from torch import nn

from schedgen import warmup_linear
from schedgen.tuning import sweep

STEPS, BATCH = 300, 32
GRID = [factor * 10.0**power for power in range(-4, 1) for factor in (1, 2, 5)]
GRID_SEEDS, SEEDS = range(3), range(10, 20)

pixels, digits = load_digits(return_X_y=True)
X, DEV_X, Y, DEV_Y = train_test_split((pixels / 16).astype("float32"), digits, random_state=0)


def batches(seed):
    chance = np.random.default_rng(seed)
    while True:
        rows = chance.choice(len(X), BATCH, replace=False)
        yield X[rows], Y[rows]


class Transformer(nn.Module):
    """It reads a digit row by row."""

    def __init__(self):
        super().__init__()
        self.embed, self.places = nn.Linear(8, 32), nn.Parameter(0.1 * torch.randn(8, 32))
        self.layer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0, batch_first=True)
        self.out = nn.Linear(32, 10)

    def forward(self, x):
        return self.out(self.layer(self.embed(x.view(-1, 8, 8)) + self.places).mean(dim=1))


def mlp():
    return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))


TORCH = {
    "thinc MLP, Adam": (mlp, torch.optim.Adam),  # the twin
    "torch MLP, SGD with momentum": (mlp, lambda p, lr: torch.optim.SGD(p, lr, momentum=0.9)),
    "torch transformer, AdamW": (Transformer, torch.optim.AdamW),
}


def in_thinc(seed):
    """A new model, as its functions `update(rate)` and `predict(x)`."""
    thinc.fix_random_seed(seed)
    model = thinc.chain(thinc.Relu(64, 64), thinc.Softmax(10, 64)).initialize()
    optimizer, data = thinc.Adam(), batches(seed)

    def update(rate):
        x, y = next(data)
        optimizer.learn_rate = rate
        guesses, backprop = model.begin_update(x)
        backprop((guesses - np.eye(10, dtype="float32")[y]) / BATCH)
        model.finish_update(optimizer)
        return -np.log(guesses[range(BATCH), y] + 1e-12).mean()

    return update, model.predict


def in_torch(name, seed):
    torch.manual_seed(seed)
    model, data = TORCH[name][0](), batches(seed)
    optimizer = TORCH[name][1](model.parameters(), lr=0.001)

    def update(rate):
        x, y = map(torch.as_tensor, next(data))
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return update, lambda x: model(torch.as_tensor(x)).softmax(dim=1).detach().numpy()


def dev_loss(update, predict, peak):
    for rate in warmup_linear(peak, "10%", STEPS).values(STEPS).tolist():
        update(rate)
    guesses = predict(DEV_X)
    return log_loss(DEV_Y, guesses) if np.isfinite(guesses).all() else np.inf


def best_peak(build):
    return min(GRID, key=lambda peak: np.mean([dev_loss(*build(s), peak) for s in GRID_SEEDS]))


def lr_find(name, seed):
    """With Lightning's defaults."""

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model, self.lr = TORCH[name][0](), 0.001

        def training_step(self, batch):
            return nn.functional.cross_entropy(self.model(batch[0]), batch[1])

        def configure_optimizers(self):
            return TORCH[name][1](self.parameters(), lr=self.lr)

    torch.manual_seed(seed)
    data = torch.utils.data.TensorDataset(torch.as_tensor(X), torch.as_tensor(Y))
    loader = torch.utils.data.DataLoader(data, BATCH, shuffle=True, drop_last=True)
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
        trainer = lightning.Trainer(default_root_dir=folder, max_steps=STEPS, **quiet)
        return Tuner(trainer).lr_find(Module(), loader).suggestion()


def report(label, found, best):
    off = [max(peak / best, best / peak) if peak else np.inf for peak in found]
    given = [peak for peak in found if peak]
    print(
        f"  {label}: {min(given):.2g} to {max(given):.2g}; within 3x of {best:g} in "
        f"{sum(factor <= 3 for factor in off)} of {len(off)}, at worst {max(off):.1f}x",
        flush=True,
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    for name in TORCH:
        print(name)
        twin_best = best_peak(lambda seed, name=name: in_torch(name, seed))
        build = in_thinc if "thinc" in name else lambda seed, name=name: in_torch(name, seed)
        best = best_peak(build) if "thinc" in name else twin_best
        report("sweep", [sweep(build(seed)[0], total_steps=STEPS).peak for seed in SEEDS], best)
        report("lr_find", [lr_find(name, seed) for seed in SEEDS], twin_best)
