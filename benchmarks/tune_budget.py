"""`schedgen tune --budget` against the default config.

    python benchmarks/tune_budget.py [textcat] [transformer] [parser]

The budget is twice the default run's processor time, or ten minutes if that is more. A name such
as parser:2400 gives another, in seconds.
"""

import sys

from comparing import compare, seeds
from runs import command, place, setup, train


def tuned(name, budget, seed=0):
    """The config that `tune` writes, or the default if it writes none."""
    config = setup(name)
    folder = place("tune", config.to_str(interpolate=False), budget, seed)
    folder.mkdir(parents=True, exist_ok=True)
    given, written = folder / "given.cfg", folder / "tuned.cfg"
    config.to_disk(given, interpolate=False)
    options = ["-o", written, "--budget", f"{budget}s", "--system.seed", seed]
    record = command(folder, "schedgen", "tune", given, *options)
    print(record["printed"])
    print(
        f"budget {budget} s: took {record['clock']:.0f} s, {record['seconds']:.0f} s of processor"
    )
    return (written if written.exists() else given).read_text()


if __name__ == "__main__":
    for argument in sys.argv[1:] or ("textcat", "transformer", "parser"):
        name, _, given = argument.partition(":")
        config = tuned(name, int(given or max(round(2 * train(setup(name)).seconds), 600)))
        compare(name, "tuned", [config] * len(seeds(name)))
