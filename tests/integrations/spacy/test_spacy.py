"""Real `spacy train` runs: the rates, the logger and dropout."""

import gc
import json
import math
import os
import pickle
import re
import sysconfig
from pathlib import Path

import pytest
from confection import Config
from pipelines import ENCODER, LOGGER, for_components, train, train_here, write_config
from support import ROOT, SHARED, needs_shared, python

import schedgen as sg
from schedgen.integrations.spacy import dropout

spacy = pytest.importorskip("spacy")
pytestmark = pytest.mark.slow

RATE = "training.optimizer.learn_rate"
heard = []


@spacy.registry.loggers("tests.Listener.v1")
def listener():
    return lambda *_: (heard.append, lambda: heard.append("finalized"))


@spacy.registry.scorers("tests.scripted.v1")
def scripted(scores: str):
    values = map(float, scores.split())
    return lambda examples, **kwargs: {"tag_acc": next(values), "other": 0.5}


def scoring(scores):
    return {"components.tagger.scorer": {"@scorers": "tests.scripted.v1", "scores": scores}}


def halving(peak=0.01, patience=1):
    return sg.plateau(peak, mode="max", patience=patience, factor=0.5)


NESTED = """
[rate]
@schedules = "schedgen.warmup.v1"
steps = 10

[rate.schedule]
@schedules = "schedgen.chain.v1"
milestones = [36]

[rate.schedule.*.restarts]
@schedules = "schedgen.cycle.v1"
growth = 2

[rate.schedule.*.restarts.schedule]
@schedules = "schedgen.cosine.v1"
start = 0.01
end = 0.001
steps = 12

[rate.schedule.*.tail]
@schedules = "decaying.v1"
base_rate = 0.005
decay = 0.1
"""


def nested_rate(t):
    if t < 10:
        return 0.01 * t / 10
    if t >= 46:
        return 0.005 / (1 + 0.1 * (t - 46))
    share = (t - 10) / 12 if t < 22 else (t - 22) / 24
    return 0.001 + 0.009 * (1 + math.cos(math.pi * share)) / 2


@needs_shared("treebank")
def test_the_treebank_tagger_trains_with_a_composed_schedule(tmp_path):
    args = ["--training.max_steps", 70, "--training.eval_frequency", 70]
    for part in ("train", "dev"):
        python("-m", "spacy", "convert", SHARED / "treebank" / f"{part}.conllu", tmp_path, "-n", 1)
        args += [f"--paths.{part}", tmp_path / f"{part}.spacy"]
    config = Config().from_disk(SHARED / "treebank" / "tagger.cfg", interpolate=False)
    config["training"]["optimizer"]["learn_rate"] = Config().from_str(NESTED)["rate"]
    config["training"]["batcher"]["size"] = sg.rounded(sg.linear(100, 400, 40), 50).to_config()
    config.to_disk(tmp_path / "config.cfg")
    run = train(tmp_path / "config.cfg", tmp_path / "out", *args)
    assert run["learn_rate"] == pytest.approx([nested_rate(t) for t in range(71)], rel=1e-12)
    assert run["words"][0] <= 120 and max(run["words"]) > 350
    assert run["score"][-1] > 0.7


def test_the_complete_config_trains(tmp_path):
    write_config(tmp_path)
    paths = {f"paths.{part}": str(tmp_path / f"{part}.spacy") for part in ("train", "dev")}
    short = {"training.max_steps": 10, "training.eval_frequency": 10}
    _, run = train_here(ROOT / "configs" / "spacy_tagger.cfg", **paths, **short)
    assert [(row["LEARN_RATE"], row["DROPOUT"]) for row in run.table()] == [(0, 0.2), (0, 0.1)]


@pytest.mark.any_stack
def test_the_printed_values_are_those_used_and_a_stall_cuts_the_next_update(tmp_path):
    changes = {
        "training.max_steps": 60,
        "training.logger": LOGGER,
        RATE: sg.warmup(halving(0.05, patience=2), 12),
        "training.optimizer.beta1": sg.get("decaying.v1")(0.9, 0.01),
        "training.batcher.size": sg.get("compounding.v1")(2.0, 8.0, 1.05),
    }
    run = train(write_config(tmp_path, changes), tmp_path / "out")
    expected, cuts, best, misses = [], [], -1, 0
    for step, score in enumerate(run["score"]):
        expected.append(0.05 * min(step / 12, 1) * 0.5 ** len(cuts))
        if score is not None and step + 1 >= 12:
            best, misses = max(best, score), 0 if score > best else misses + 1
            if misses == 2:
                cuts, misses = [*cuts, step + 1], 0
    assert len(cuts) >= 2
    assert run["learn_rate"] == pytest.approx(expected, rel=1e-12)
    assert re.findall(r"learn_rate is reduced .* from step (\d+) on", run.printed) == list(
        map(str, cuts)
    )
    assert [row["#"] for row in run.table()] == list(range(0, 61, 5))
    for row in run.table():
        used = run.updates[int(row["#"])]
        assert row["LEARN_RATE"] == pytest.approx(used["learn_rate"], rel=1e-3)
        assert row["BETA1"] == pytest.approx(used["beta1"], rel=1e-3)
        assert int(row["BATCH_SIZE"]) == used["examples"]


def test_a_nested_logger_gets_everything_with_the_values_among_the_scores(tmp_path):
    logger = {**LOGGER, "console_output": False, "logger": {"@loggers": "tests.Listener.v1"}}
    heard.clear()
    _, run = train_here(write_config(tmp_path, {"training.logger": logger, RATE: [0.5, 0.25]}))
    assert (len(heard), heard[1], heard[-1]) == (32, None, "finalized")
    assert [heard[step]["other_scores"]["learn_rate"] for step in (0, 5)] == [0.5, 0.25]
    assert "tag_acc" in heard[0]["other_scores"] and "LEARN_RATE" not in run.printed


def test_a_nan_score_is_a_miss_with_a_warning(tmp_path):
    changes = {"training.logger": LOGGER, RATE: halving(), **scoring("1 nan 2 2 3 nan 4")}
    with pytest.warns(UserWarning, match="no improvement"):
        _, run = train_here(write_config(tmp_path, changes))
    assert [row["LEARN_RATE"] for row in run.table()] == [0.01 / n for n in (1, 1, 2, 2, 4, 4, 8)]


def test_the_metric_may_be_any_score_and_an_unknown_one_is_named(tmp_path):
    logger = {**LOGGER, "metric": "other"}
    config = write_config(
        tmp_path, {"training.logger": logger, RATE: halving(), **scoring("1 2 3")}
    )
    _, run = train_here(config, **{"training.max_steps": 10})
    assert [row["LEARN_RATE"] for row in run.table()] == [0.01, 0.01, 0.005]
    with pytest.raises(sg.ScheduleError, match=r"metric='tag_ac'.*On offer: score, .*tag_acc"):
        train_here(config, **{"training.logger.metric": "tag_ac"})


def test_two_trainings_in_one_process_keep_to_their_own_schedules(tmp_path):
    bystander = halving().generator()
    changes = {"training.logger": LOGGER, RATE: halving(), **scoring("1 1 1 1 1 1 1")}
    config = write_config(tmp_path, changes)
    runs = [
        train_here(config, tmp_path / name) for name in ("a", "b") if not (tmp_path / name).mkdir()
    ]
    expected = pytest.approx([0.01, *(0.01 / 2**cuts for cuts in range(6))], rel=1e-3)
    for _, run in runs:
        assert [row["LEARN_RATE"] for row in run.table()] == expected
        state = json.loads((run.output / "model-last" / "schedgen.json").read_text())
        assert (state["step"], state["schedules"][RATE]["plateaus"][0]["cuts"]) == (30, 6)
    assert next(bystander) == 0.01


def test_each_checkpoint_has_its_own_state(tmp_path):
    changes = {"training.logger": LOGGER, "training.max_steps": 22, RATE: halving()}
    train_here(write_config(tmp_path, changes | scoring("1 3 2 2 2")), tmp_path)
    best, last = (
        json.loads((tmp_path / f"model-{n}" / "schedgen.json").read_text())
        for n in ("best", "last")
    )
    assert [(s["step"], s["schedules"][RATE]["plateaus"][0]["cuts"]) for s in (best, last)] == [
        (5, 0),
        (22, 3),
    ]


def dropping(schedule):
    return {
        "training.before_update": {
            "@callbacks": "schedgen.dropout.v1",
            "schedule": schedule.to_config(),
        }
    }


@pytest.mark.any_stack
def test_dropout_follows_its_schedule_and_the_pipeline_needs_no_schedgen(tmp_path):
    changes = {
        "training.logger": LOGGER,
        "training.max_steps": 10,
        "training.accumulate_gradient": 2,
    }
    callback = dropping(sg.linear(0.5, 0.1, 8))["training.before_update"]
    changes |= {RATE: sg.cosine(0.01, 0, 10), **for_components(callback, ner={"scale": 0.5})}
    config = write_config(tmp_path, changes, ner=True)
    run = train(config, tmp_path / "out")
    assert run["dropout"] == [[pytest.approx(max(0.5 - 0.05 * step, 0.1))] for step in range(11)]

    # A pipeline fresh from training pickles only if it holds no generator and no listener.
    alone = {"nlp.pipeline": ["tagger"], "components.tagger.model.tok2vec": ENCODER}
    nlp, _ = train_here(write_config(tmp_path, alone | dropping(sg.linear(0.2, 0.1, 8))))
    (tmp_path / "nlp.pickle").write_bytes(pickle.dumps(nlp))
    elsewhere = tmp_path / "site"  # every installed package but this one
    elsewhere.mkdir()
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if "schedgen" not in package.name:
            (elsewhere / package.name).symlink_to(package)
    code = """if True:
        import importlib.util, pathlib, pickle, spacy, spacy.cli
        assert importlib.util.find_spec("schedgen") is None
        loaded = spacy.load("out/model-last")
        pickles = pickle.dumps(loaded), pathlib.Path("nlp.pickle").read_bytes()
        for nlp in loaded, *map(pickle.loads, pickles):
            print(nlp("the dog sees Oslo")[0].tag_)
        spacy.cli.package(pathlib.Path("out/model-last"), pathlib.Path("."), create_sdist=False)
    """
    done = python("-S", "-c", code, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(elsewhere)})
    assert done.stdout.split()[:3] == ["DT"] * 3
    (meta,) = tmp_path.glob("xx_pipeline-*/meta.json")
    assert "schedgen" not in meta.read_text()


def test_the_pipeline_gets_its_own_update_back(tmp_path):
    nlp, _ = train_here(write_config(tmp_path, dropping(sg.constant(0.3))))
    gc.collect()
    assert "update" not in vars(nlp)
    nlp, callback = spacy.blank("en"), dropout(0.3)
    callback(nlp, {"step": 0})
    assert "update" in vars(nlp) and b"schedgen.integrations" not in pickle.dumps(nlp)


def test_a_dropout_that_would_leave_its_range_is_refused_before_the_first_update(tmp_path):
    heard.clear()
    changes = {
        "training.logger": {"@loggers": "tests.Listener.v1"},
        **dropping(sg.linear(0, 2, 40)),
    }
    with pytest.raises(sg.ScheduleError, match="gives 1 at step 20"):
        train_here(write_config(tmp_path, changes))
    assert heard == ["finalized"]


@spacy.registry.callbacks("tests.large_meta.v1")
def large_meta():
    return lambda nlp: nlp.meta.update(description="label " * 10**6)


def test_a_meta_file_may_be_larger_than_a_config(tmp_path):
    changes = {"training.logger": LOGGER, "initialize.after_init.@callbacks": "tests.large_meta.v1"}
    train_here(write_config(tmp_path, changes | {"training.max_steps": 5}), tmp_path)
    assert (tmp_path / "model-last" / "meta.json").stat().st_size > 5e6
    assert json.loads((tmp_path / "model-last" / "schedgen.json").read_text())["step"] == 5
