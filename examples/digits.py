"""Train a thinc model on scikit-learn's digits, with its optimizer resolved from a config.

Nothing here imports schedgen: thinc finds its schedules in the registry.
"""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from thinc.api import Config, Relu, Softmax, chain, fix_random_seed, registry

CONFIG = Path(__file__).parent.parent / "configs" / "one_cycle.cfg"
BATCH_SIZE = 64


def main() -> None:
    fix_random_seed(0)
    training = registry.resolve(Config().from_disk(CONFIG))["training"]
    optimizer = training["optimizer"]

    pixels, digits = load_digits(return_X_y=True)
    train_x, dev_x, train_y, dev_y = train_test_split(
        (pixels / 16).astype("float32"), digits, random_state=0
    )
    targets = np.eye(10, dtype="float32")[train_y]
    model = chain(Relu(64), Softmax())
    model.initialize(X=train_x, Y=targets)

    batches = np.random.default_rng(0)
    print("step      rate  beta1  accuracy")
    for step in range(training["max_steps"] + 1):
        rows = batches.choice(len(train_x), BATCH_SIZE, replace=False)
        guesses, backprop = model.begin_update(train_x[rows])
        backprop((guesses - targets[rows]) / BATCH_SIZE)
        model.finish_update(optimizer)
        if step % 50 == 0:
            accuracy = np.mean(model.predict(dev_x).argmax(axis=1) == dev_y)
            print(f"{step:4}  {optimizer.learn_rate:.2e}  {optimizer.b1:.3f}  {accuracy:8.3f}")
        optimizer.step_schedules()  # without this, every schedule stays at its first value


if __name__ == "__main__":
    main()
