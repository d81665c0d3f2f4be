"""Set-ups on the treebank in ../shared, and real `spacy train` runs of them."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from confection import Config

TREEBANK = Path(__file__).resolve().parents[2] / "shared" / "treebank"
ONE_THREAD = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def python(*args):
    done = subprocess.run(
        [sys.executable, *map(str, args)], env=ONE_THREAD, capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    return done.stdout


def prepare(folder):
    """Convert the corpus into `folder`, and return the overrides that point to it."""
    if not TREEBANK.exists():
        raise SystemExit("This benchmark needs ../shared/treebank.")
    overrides = []
    for part in ("train", "dev"):
        python("-m", "spacy", "convert", TREEBANK / f"{part}.conllu", folder, "-n", 1)
        overrides += [f"--paths.{part}", Path(folder) / f"{part}.spacy"]
    return overrides


def setup(name):
    """tagger.cfg as it is or, by the words in `name`, with a parser, SGD or more steps."""
    config = Config().from_disk(TREEBANK / "tagger.cfg", interpolate=False)
    if "parser" in name:
        listener = config["components"].pop("tagger")["model"]["tok2vec"]
        config["nlp"]["pipeline"] = ["tok2vec", "parser"]
        config["components"]["parser"] = {
            "factory": "parser",
            "min_action_freq": 5,
            "model": {
                "@architectures": "spacy.TransitionBasedParser.v2",
                "state_type": "parser",
                "extra_state_tokens": False,
                "hidden_width": 64,
                "maxout_pieces": 2,
                "use_upper": True,
                "nO": None,
                "tok2vec": listener,
            },
        }
        config["training"]["max_steps"] = 300
        config["training"]["score_weights"] = {"dep_las": 1.0, "dep_uas": 0.0, "sents_f": 0.0}
    if "long" in name:
        config["training"]["max_steps"] = 1800
    if "SGD" in name:
        config["training"]["optimizer"] = {
            "@optimizers": "SGD.v1",
            "learn_rate": 0.001,
            "use_averages": False,
        }
    return config


def train(config, overrides, seed):
    """The dev score, in points, at the last step of a run."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "run.cfg").write_text(config if isinstance(config, str) else config.to_str())
        python(
            "-m",
            "spacy",
            "train",
            f"{folder}/run.cfg",
            "-o",
            folder,
            "--system.seed",
            seed,
            *overrides,
        )
        scores = json.loads(Path(folder, "model-last", "meta.json").read_text())["performance"]
    return 100 * scores.get("tag_acc", scores.get("dep_las"))


def summary(scores):
    return f"{statistics.mean(scores):.2f} ± {statistics.stdev(scores):.2f}"
