"""Each config that we ship or write, trained and then continued in another process."""

import json
import math
import os
import re
import sysconfig
from pathlib import Path

import pytest
from pipelines import ENCODER, LEXICON, train_here, transformer, write_varied
from support import CONFIGS, PROGRAMS, python

from schedgen._config.sections import entry
from schedgen.integrations.spacy import train
from schedgen.tuning import find_lr

spacy = pytest.importorskip("spacy")
pytestmark = [pytest.mark.slow, pytest.mark.any_stack]

RATE = "training.optimizer.learn_rate"
STEPS, LAYERS = 20, 3
SHORT = {"training.max_steps": STEPS, "training.eval_frequency": STEPS}
NER = {
    "factory": "ner",
    "model": {
        "@architectures": "spacy.TransitionBasedParser.v2",
        "state_type": "ner",
        "extra_state_tokens": False,
        "hidden_width": 8,
        "maxout_pieces": 2,
        "use_upper": True,
        "tok2vec": ENCODER,
    },
}


def triangle(t, warmup=2, total=STEPS):
    return min(t / warmup, (total - t) / (total - warmup))


def fall(share):
    return (1 + math.cos(math.pi * share)) / 2


SHIPPED = {  # the first six rates, in a run of `STEPS`
    "batch_size": lambda t: 0.01,
    "chain": lambda t: 0.002 * t / 500,
    "finetuning": lambda t: 0.01 * triangle(t),
    "one_cycle": lambda t: 0.02 - 0.0192 * fall(t / 6),
    "plateau": lambda t: 0.002 * t / 200,
    "restarts": lambda t: 0.003 * t / 100,
    "spacy_tagger": lambda t: 0.005 * min(t / 2, fall(max(t - 2, 0) / 18)),
    "transformer": lambda t: 5e-5 * triangle(t, 1),  # 6% of 20, in whole steps
    "wsd": lambda t: 0.003 * t / 200,
}
STOCK = {"@schedules": "warmup_linear.v1", "initial_rate": 5e-5, "warmup_steps": 2}


def tiny_bert(folder):
    import torch
    from transformers import BertConfig, BertModel, BertTokenizerFast

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    words += [word.lower() for each in LEXICON.values() for word in each]
    folder.mkdir()
    (folder / "vocab.txt").write_text("\n".join(words))
    BertTokenizerFast.from_pretrained(folder).save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    torch.manual_seed(0)
    model = BertModel(BertConfig(vocab_size=len(words), num_hidden_layers=LAYERS, **sizes))
    model.save_pretrained(folder)
    return str(folder)


def written(folder, changes, encoder="tok2vec"):
    pipeline = {"nlp.pipeline": [encoder, "tagger", "ner"], "components.ner": NER}
    return write_varied(folder, SHORT | changes | pipeline, sentences=40)


def shipped(folder, path, changes=()):
    """Train a file of configs/, or a tiny pipeline with its sections if it is only a part."""
    config = spacy.util.load_config(path)
    whole = spacy.util.load_config(written(folder, {}))
    if "nlp" in config:
        config["paths"] |= whole["paths"]
        config["components"]["ner"] = NER
        config["nlp"]["pipeline"].append("ner")
        whole = config
    else:
        whole["training"] |= config["training"]
    whole.to_disk(folder / "config.cfg")
    longer = {"training.max_steps": 250} if path.stem == "wsd" else {}  # its warmup is in steps
    train_here(folder / "config.cfg", folder / "run", **SHORT | longer | dict(changes))
    return folder / "run" / "model-last"


def found_by_range_test(folder, changes, encoder="tok2vec"):
    """The model, its peak, and the encoder's scale."""
    result = find_lr(written(folder, changes, encoder), steps=40, write=folder / "found.cfg")
    limit = {"training.max_steps": 2} if result.total_steps is None else {}
    train_here(folder / "found.cfg", folder / "run", **limit)
    return folder / "run" / "model-last", result.peak


def automatic(folder, changes, encoder="tok2vec"):
    train(written(folder, changes, encoder), folder / "run", auto=True)
    return folder / "run" / "model-last"


def saved(model, name):
    return entry(spacy.util.load_config(model / "config.cfg", interpolate=True), name)


def encoder_factor(model, parameter, step):
    """What the saved settings say of the encoder's rate against the others'. `None` if frozen."""
    settings = saved(model, "training.before_update.components.transformer")
    if step < {None: 0, "10%": STEPS // 10}[settings.get("frozen_steps")]:
        return None
    layer = re.match(r"encoder\.layer\.(\d)\.", parameter)
    depth = LAYERS - 1 - int(layer[1]) if layer else LAYERS * parameter.startswith("embeddings")
    return settings["scale"] * settings.get("layer_decay", 1) ** depth


def check_continued(folder, expected):
    """`expected` has each model's rate, as a function of the step."""
    corpus = next(iter(expected)).parents[1] / "train.spacy"
    python(PROGRAMS / "continued_models.py", folder / "rates.json", corpus, *expected)
    record = json.loads((folder / "rates.json").read_text())
    for model, rate in expected.items():
        encoder, *_ = pipeline = saved(model, "nlp.pipeline")
        factors = {}
        for way, updates in record[str(model)].items():
            trained = {name for update in updates for name, _, _ in update}
            disabled = {"ner"} if way == "select_pipes" else set()
            assert trained == set(pipeline) - disabled, (model, way)
            for step, update in enumerate(updates):
                assert update, (model, way, step)
                for name, parameter, used in update:
                    factor = 1
                    if name == encoder == "transformer":
                        if (parameter, step) not in factors:
                            factors[parameter, step] = encoder_factor(model, parameter, step)
                        factor = factors[parameter, step]
                    where = model, way, step, name, parameter
                    assert factor is not None, where
                    assert used == pytest.approx(rate(step) * factor), where


def without_schedgen(folder, code, *args):
    site = folder / "site"
    site.mkdir()
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if "schedgen" not in package.name:
            (site / package.name).symlink_to(package)
    environment = {**os.environ, "PYTHONPATH": str(site)}
    return python("-S", "-c", code, *args, cwd=folder, env=environment).stdout


PREDICT = """
import importlib.util, sys, spacy
assert importlib.util.find_spec("schedgen") is None
for model in sys.argv[1:]:
    nlp = spacy.load(model)
    assert nlp("the dog sees Oslo")[0].tag_
    try:
        nlp.resume_training()
        print("trains")
    except Exception as error:
        print("refused" if "schedgen." in str(error) else type(error).__name__)
"""


def test_without_a_transformer(tmp_path):
    expected = {
        shipped(tmp_path / path.stem, path): SHIPPED[path.stem]
        for path in CONFIGS
        if path.stem != "finetuning"
    }
    model, peak = found_by_range_test(tmp_path / "found", {})
    expected[model] = lambda t: peak * triangle(t)
    model, endless = found_by_range_test(tmp_path / "endless", {"training.max_steps": 0})
    expected[model] = lambda t: endless * t / 200
    expected[automatic(tmp_path / "auto", {})] = lambda t: 0.01
    check_continued(tmp_path, expected)
    plain = [model.parts[-3] in ("batch_size", "auto") for model in expected]
    printed = without_schedgen(tmp_path, PREDICT, *expected).split()
    assert printed == ["trains" if is_plain else "refused" for is_plain in plain]


def test_with_a_transformer(tmp_path):
    pytest.importorskip("spacy_transformers", reason="needs the extra `test-torch`")
    bert = tiny_bert(tmp_path / "bert")
    (path,) = (path for path in CONFIGS if path.stem == "finetuning")
    name, base = {"components.transformer.model.name": bert}, transformer(bert)
    expected = {shipped(tmp_path / "finetuning", path, name): SHIPPED["finetuning"]}
    expected[shipped(tmp_path / "number", path, name | {RATE: 0.004})] = lambda t: 0.004
    model, peak = found_by_range_test(tmp_path / "found", base, "transformer")
    expected[model] = lambda t: peak * triangle(t)
    check_continued(tmp_path, expected)
    assert without_schedgen(tmp_path, PREDICT, *expected).split() == ["refused"] * len(expected)


def test_with_a_transformer_and_auto(tmp_path):
    pytest.importorskip("spacy_transformers", reason="needs the extra `test-torch`")
    base, expected = transformer(tiny_bert(tmp_path / "bert")), {}
    model = automatic(tmp_path / "auto", base | {RATE: 0.001}, "transformer")
    level = saved(model, f"{RATE}.schedule")
    expected[model] = lambda t: level * t / 200
    stock = STOCK | {"total_steps": STEPS}
    model = automatic(tmp_path / "auto-stock", base | {RATE: stock}, "transformer")
    top = saved(model, f"{RATE}.schedule.initial_rate")
    expected[model] = lambda t: top * triangle(t)
    check_continued(tmp_path, expected)
    assert without_schedgen(tmp_path, PREDICT, *expected).split() == ["refused"] * len(expected)
