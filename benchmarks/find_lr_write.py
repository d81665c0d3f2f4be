"""The config from `schedgen find-lr --write` against the default.

    python benchmarks/find_lr_write.py [textcat] [transformer] [parser]

Each seed has its own range test. The transformer is also compared with a grid of single peaks.
"""

import json
import sys

from comparing import compare, describe, seeds
from runs import command, place, score, setup, train

SINGLE_PEAKS = (3e-4, 5e-4, 1e-3, 2e-3)


def suggested(name, seed):
    config = setup(name)
    folder = place("find-lr", config.to_str(interpolate=False), seed)
    folder.mkdir(parents=True, exist_ok=True)
    given, written = folder / "given.cfg", folder / "written.cfg"
    config.to_disk(given, interpolate=False)
    options = ["--write", written, "--force", "--json", "--system.seed", seed]
    record = command(folder, "schedgen", "find-lr", given, *options)
    found = json.loads(record["printed"])
    encoders = "".join(f", {n} {test['peak']}" for n, test in found["components"].items())
    print(
        f"{name}, seed {seed}: peak {found['peak']}{encoders} for {found['total_steps']} steps, "
        f"found in {record['seconds']:.0f} s of processor time",
        flush=True,
    )
    return written.read_text()


def single_peaks():
    """Each peak with the first seed, and the best two with all."""

    def run(peak, seed):
        config = setup("transformer")
        config["training"]["optimizer"]["learn_rate"]["initial_rate"] = peak
        return train(config, seed)

    ranked = sorted(SINGLE_PEAKS, key=lambda peak: -score(run(peak, 0).best))
    for rank, peak in enumerate(ranked):
        runs = [run(peak, seed) for seed in (seeds("transformer") if rank < 2 else [0])]
        print(f"transformer, one peak of {peak}: {describe(runs)}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("textcat", "transformer", "parser"):
        compare(name, "find-lr", [suggested(name, seed) for seed in seeds(name)])
        if name == "transformer":
            single_peaks()
