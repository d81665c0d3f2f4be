"""`schedgen.components.v1` in real `spacy train` runs, measured from the weights."""

import gc
import pickle
import re

import numpy as np
import pytest
from pipelines import (
    LOGGER,
    PARSER,
    for_components,
    recording,
    train_here,
    transformer,
    weights,
    write_varied,
)
from thinc.api import Optimizer

import schedgen as sg
from schedgen.integrations.spacy import train

spacy = pytest.importorskip("spacy")
pytestmark = pytest.mark.slow

RATE = "training.optimizer.learn_rate"
SNAPSHOT = {"@callbacks": "tests.snapshot.v1"}
snapshots = []


def parameters(pipe):
    found = {}
    for place, node in enumerate(pipe.model.walk()):
        names = filter(node.has_param, node.param_names)
        found |= {f"{place}.{name}": node.get_param(name).copy() for name in names}
        for shim in node.shims:
            found |= {n: p.detach().numpy().copy() for n, p in shim._model.named_parameters()}
    return found


@spacy.registry.callbacks("tests.snapshot.v1")
def snapshot():
    snapshots.clear()
    return lambda nlp, _: snapshots.append({name: parameters(p) for name, p in nlp.pipeline})


@spacy.registry.optimizers("tests.own.v1")
def own_optimizer(learn_rate: float):
    class Signed(Optimizer):
        def __call__(self, key, weights, gradient):
            return weights - self.learn_rate * np.sign(gradient), gradient.fill(0) or gradient

    return Signed(learn_rate, use_averages=False)


def moves(step, component):
    """How each of a component's parameters changed in one update."""
    before, after = (snapshots[i][component] for i in (step, step + 1))
    return {name: after[name].astype("float64") - before[name] for name in before}


def size(step, component):
    return np.sqrt(sum(np.square(move).sum() for move in moves(step, component).values()))


def optimizer(name, rate):
    rest = {} if name.startswith("tests") else {"use_averages": False, "L2": 0.01}
    return {"training.optimizer": {"@optimizers": name, "learn_rate": rate, **rest}}


@pytest.mark.parametrize("name", ["SGD.v1", "Adam.v1", "RAdam.v1", "tests.own.v1"])
def test_each_component_moves_by_its_own_rate(tmp_path, name):
    """Up to the update that is measured, the rates are those of the run without settings."""
    plain = PARSER | optimizer(name, 0.02) | {"training.max_steps": 8}
    train_here(write_varied(tmp_path, plain | {"training.before_update": SNAPSHOT}))
    expected = {component: size(7, component) for component in ("tok2vec", "tagger", "parser")}
    own = for_components(
        SNAPSHOT, tok2vec={"scale": [1] * 7 + [0.25]}, parser={"learn_rate": [0.02] * 7 + [0.06]}
    )
    train_here(write_varied(tmp_path, plain | own))
    ratios = [size(7, component) / plain_size for component, plain_size in expected.items()]
    assert ratios == pytest.approx([0.25, 1, 3], rel=2e-3)


def test_a_frozen_component_does_not_move_and_warms_up_when_it_thaws(tmp_path):
    own = for_components(SNAPSHOT, tok2vec={"frozen_steps": "25%", "scale": sg.linear(0.2, 1, 4)})
    changes = optimizer("Adam.v1", 0.01) | own | {"training.max_steps": 20}
    with recording() as used:
        train_here(write_varied(tmp_path, changes))
    assert [size(step, "tok2vec") for step in range(5)] == [0] * 5 and size(1, "tagger") > 0
    assert used.of("tok2vec")[:11] == pytest.approx(
        [0] * 5 + [0.002, 0.004, 0.006, 0.008, 0.01, 0.01]
    )
    # Adam's first update moves a weight by the rate itself, so no moments had built up.
    largest = max(np.abs(move).max() for move in moves(5, "tok2vec").values())
    assert largest == pytest.approx(0.002, rel=0.02)


def test_with_every_scale_at_one_the_weights_are_those_without_the_callback(tmp_path):
    plain = PARSER | {RATE: sg.warmup_linear(0.02, 5, 30), "training.accumulate_gradient": 2}
    train_here(write_varied(tmp_path, plain), tmp_path / "plain")
    own = for_components(**{name: {"scale": 1} for name in PARSER["nlp.pipeline"]})
    nlp, _ = train_here(write_varied(tmp_path, plain | own), tmp_path / "own")
    assert weights(tmp_path / "own" / "model-last") == weights(tmp_path / "plain" / "model-last")
    gc.collect()
    assert "update" not in vars(nlp) and isinstance(nlp.get_pipe("tagger"), spacy.pipeline.Tagger)
    assert b"schedgen.integrations" not in pickle.dumps(spacy.load(tmp_path / "own" / "model-last"))


@pytest.mark.parametrize("dropout_outside", [False, True])
def test_it_works_with_scheduled_dropout_and_a_users_callback(tmp_path, dropout_outside):
    dropout = {"@callbacks": "schedgen.dropout.v1", "schedule": [0.5, 0.375, 0.25]}
    settings = {"tok2vec": {"dropout": [0.05, 0.15], "L2": [0.5, 0.25]}}
    changes = for_components(dropout | {"before_update": SNAPSHOT}, **settings)
    if dropout_outside:
        inner = for_components(SNAPSHOT, **settings)["training.before_update"]
        changes = {"training.before_update": dropout | {"before_update": inner}}
    changes |= {"training.max_steps": 2, "training.eval_frequency": 1, "training.logger": LOGGER}
    with recording() as used:
        _, run = train_here(write_varied(tmp_path, changes, ner=True))
    assert (used.of("tok2vec", "dropout"), used.of("tok2vec", "L2")) == (
        [0.05, 0.15, 0.15],
        [0.5, 0.25, 0.25],
    )
    assert (used.of("ner", "dropout"), used.of("ner", "L2")) == ([0.5, 0.375, 0.25], [0.01] * 3)
    shown = [(row["DROPOUT"], row["TOK2VEC_DROPOUT"], row["TOK2VEC_L2"]) for row in run.table()]
    assert (
        shown == [(0.5, 0.05, 0.5), (0.375, 0.15, 0.25), (0.25, 0.15, 0.25)] and len(snapshots) == 3
    )


def test_the_logger_shows_them_their_plateaus_get_the_score_and_resume_continues(tmp_path):
    always = sg.plateau(sg.linear(1, 0, 100), mode="max", patience=0, factor=0.5)
    own = for_components(
        tok2vec={"scale": always, "frozen_steps": 8},
        tagger={"learn_rate": [0.5, 0.1], "frozen_steps": 20},
    )
    changes = own | {"training.logger": LOGGER, "training.max_steps": 15}
    _, run = train_here(write_varied(tmp_path, changes), tmp_path)
    expected = [0, 0, 0.01 * 0.98, 0.01 * 0.93 / 2]
    assert [row["TOK2VEC_LEARN_RATE"] for row in run.table()] == pytest.approx(expected)
    saved = tmp_path / "model-last" / "config.cfg"
    saved.write_text(saved.read_text().replace("max_steps = 15", "max_steps = 21"))
    with recording() as used:
        train(saved.parent, tmp_path / "on", resume=True)
    assert used.of("tok2vec") == pytest.approx(
        [0.01 * (1 - t / 100) / 2 ** (2 + t // 13) for t in range(8, 14)]
    )
    assert used.of("tagger") == [0, 0, 0, 0, 0.5, 0.1]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (
            {"tager": {"scale": 2}},
            r"components.tager\].*not in the pipeline. Did you mean 'tagger'",
        ),
        ({"sentencizer": {"scale": 2}}, "has no weights"),
        ({"tagger": {"scale": 2, "learn_rate": 0.1}}, "both scale and learn_rate"),
        ({"tok2vec": {"layer_decay": 0.8}}, "numbered list of layers"),
        ({"tok2vec": {"layer_decay": 8}}, "at most 1"),
        ({"tagger": {"frozen_step": 2}}, "Did you mean 'frozen_steps'"),
        ({"tagger": {"frozen_steps": 0.1}}, "frozen_steps=0.1"),
        ({"tagger": {"scale": sg.linear(1, -1, 20)}}, r"tagger.scale\].*-0.1 at step 11"),
        ({"tagger": {"dropout": 1}}, "under 1"),
    ],
)
def test_a_mistake_is_an_error_before_the_first_update(tmp_path, settings, cause):
    changes = {
        "nlp.pipeline": ["tok2vec", "tagger", "sentencizer"],
        "components.sentencizer.factory": "sentencizer",
    }
    with recording() as used, pytest.raises(sg.ScheduleError, match=cause):
        train_here(write_varied(tmp_path, changes | for_components(**settings)))
    assert not used


@pytest.mark.parametrize(
    ("model", "layer"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", r"encoder\.layer\.(\d)\."),
        ("distilbert/distilbert-base-uncased", r"transformer\.layer\.(\d)\."),
    ],
    ids=["MiniLM", "DistilBERT"],
)
def test_each_layer_of_a_pretrained_transformer_gets_its_factor(tmp_path, model, layer):
    """Adam's first update moves each weight that has a clear gradient by the rate itself."""
    pytest.importorskip("spacy_transformers", reason="needs the extra `test-torch`")
    own = for_components(
        SNAPSHOT, transformer={"scale": 0.1, "frozen_steps": 1, "layer_decay": 0.5}
    )
    changes = transformer(model) | own | {"training.max_steps": 2, "training.optimizer.L2": 0.0}
    train_here(write_varied(tmp_path, changes, sentences=12))
    assert size(0, "transformer") == 0 < size(0, "tagger")
    largest = {}
    for name, move in moves(1, "transformer").items():
        found = re.match(layer, name)
        group = int(found[1]) if found else name.partition(".")[0]
        largest[group] = max(largest.get(group, 0), np.abs(move).max())
    largest.pop("pooler", None)  # the tagger does not use it
    expected = {"embeddings": 0.001 / 64} | {i: 0.001 * 0.5 ** (5 - i) for i in range(6)}
    assert largest == pytest.approx(expected, rel=0.02)
    snapshots.clear()


@spacy.registry.callbacks("tests.wrapper.v1")
def wrapper(before_update):
    return lambda nlp, info: before_update(nlp, info)


def test_it_works_inside_a_users_callback(tmp_path):
    inner = for_components(tagger={"scale": 2})["training.before_update"]
    outer = {"@callbacks": "tests.wrapper.v1", "before_update": inner}
    changes = {"training.before_update": outer, "training.logger": LOGGER, "training.max_steps": 1}
    with recording() as used:
        train_here(write_varied(tmp_path, changes))
    assert used.of("tagger") == [0.02, 0.02]
