"""What schedgen adds to a run of the CNN tagger on the large treebank, in processor time.

python benchmarks/spacy_costs.py [counting] [components] [training]
"""

import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import spacy
from runs import setup
from spacy.training import loop
from spacy.training.initialize import init_nlp

from schedgen.integrations.spacy.length import SpacyRun

BLOCK = {
    "@schedules": "schedgen.warmup_cosine.v1",
    "peak": 0.005,
    "warmup_steps": "1 epoch",
    "total_steps": "100%",
}
PADDED = {"@batchers": "spacy.batch_by_padded.v1", "buffer": 256, "discard_oversize": False}
FASTER = {"start": 400, "stop": 2000, "compound": 1.01}  # it draws a size only once a buffer
epochs = []


@spacy.registry.callbacks("benchmark.epochs.v1")
def note_epochs():
    epochs.clear()
    return lambda nlp, info: epochs.append(info["epoch"])


def timed(work):
    began = time.process_time()
    return work(), time.process_time() - began


def counting():
    for name in ("batch_by_padded", "batch_by_words"):
        config = setup("tagger")
        training = config["training"]
        training |= {"max_steps": 0, "max_epochs": 10, "eval_frequency": 200}
        training["before_update"] = {"@callbacks": "benchmark.epochs.v1"}
        training["optimizer"]["learn_rate"] = BLOCK
        if name == "batch_by_padded":
            training["batcher"] = PADDED | {"size": training["batcher"]["size"] | FASTER}
        nlp, setting_up = timed(lambda config=config: init_nlp(config))

        def count(max_epochs, nlp=nlp):
            settings = nlp.config.interpolate()
            settings["training"]["max_epochs"] = max_epochs
            run = SpacyRun(settings, nlp)
            return timed(lambda: (run.epochs(1), run.total()))

        rounds = [[count(n)[1] for n in (10, 100, 7500)] for _ in range(5)]
        ten, hundred, many = map(statistics.median, zip(*rounds, strict=True))
        (first, total), _ = count(10)
        _, training_time = timed(lambda nlp=nlp: loop.train(nlp, stdout=io.StringIO()))
        whole = setting_up + training_time - ten
        print(
            f"{name}: counted {first:.0f} and {total} updates in 1 and 10 epochs; the run made "
            f"{epochs.count(0)} and {len(epochs)}.\n  Counting took {ten:.2f} s, "
            f"{ten / whole:.1%} of the rest of the run ({whole:.0f} s); "
            f"{hundred:.2f} s for 100 epochs and {many:.2f} s for 7,500.",
            flush=True,
        )


def components():
    """Two runs take turns, an update each, so that both meet the same machine."""

    def updates(callback):
        config = setup("tagger")
        config["training"]["before_update"] = callback
        nlp = init_nlp(config)
        settings = nlp.config.interpolate()
        training = spacy.registry.resolve(settings["training"])
        (corpus,) = spacy.util.resolve_dot_names(settings, ["corpora.train"])
        spacy.util.fix_random_seed(0)
        batches = list(loop.create_train_batches(nlp, corpus, training["batcher"], 1))[:600]
        names = "dropout", "accumulate_gradient", "annotating_components", "before_update"
        return loop.train_while_improving(
            *(nlp, training["optimizer"], batches, lambda: (0.0, {})),
            **{"eval_frequency": 100, "patience": 0, "max_steps": 0, "exclude": []},
            **{name: training[name] for name in names},
        )

    scale = {"@schedules": "schedgen.linear.v1", "start": 1, "end": 0.5, "steps": 600}
    own = {"tok2vec": {"scale": scale, "L2": 0.01, "dropout": 0.1}, "tagger": {"scale": scale}}
    runs = updates({"@callbacks": "schedgen.components.v1", "components": own}), updates(None)
    spent = dict.fromkeys(runs, 0.0)
    for step in range(600):
        for run in runs if step % 2 else runs[::-1]:
            spent[run] += timed(run.__next__)[1]
    ours, plain = spent.values()
    print(f"components: 600 updates in {ours:.2f} s against {plain:.2f}: {ours / plain:.3f}")


def training(rounds=5):
    """The two commands run at once, so that both meet the same machine. Pin them to one core."""
    pairs = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as name:
            setup("tagger").to_disk(config := Path(name, "run.cfg"), interpolate=False)
            children = [
                subprocess.Popen(
                    [sys.executable, "-m", program, "train", config, "-o", Path(name, program)],
                    stdout=subprocess.DEVNULL,
                )
                for program in ("schedgen", "spacy")
            ]
            ends = [os.wait4(child.pid, 0) for child in children]
        assert not any(status for _, status, _ in ends)
        pairs.append([used.ru_utime + used.ru_stime for _, _, used in ends])
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    ratios = ", ".join(f"{a / b:.3f}" for a, b in pairs)
    print(f"schedgen train: {ours:.1f} s against spacy train's {theirs:.1f}; ratios {ratios}")


if __name__ == "__main__":
    for part in (counting, components, training):
        if len(sys.argv) == 1 or part.__name__ in sys.argv:
            part()
