"""What `find-lr --write` and `tune` change in a config, and what they leave alone."""

import pytest
from confection import Config

from schedgen._config.editing import with_values
from schedgen.tuning.jobs import Job
from schedgen.tuning.outlines import Outline

BLOCK = {"@schedules": "schedgen.constant.v1", "value": 2}
NEW = '[training.optimizer.learn_rate]\n@schedules = "schedgen.constant.v1"\nvalue = 2\n'
HEAD = '# mine\n[training]\nseed = 1\n\n[training.optimizer]\n@optimizers = "SGD.v1"\n'
TAIL = "\n# about paths\n[paths]\nlearn_rate = ${training.seed}\n"
OLD = '\n[training.optimizer.learn_rate]\n@schedules = "a"\n'
OLD += "[training.optimizer.learn_rate.schedule]\nx = 1\n"


@pytest.mark.parametrize(
    "before",
    [
        HEAD + "learn_rate = 0.1\nL2 = 0.5\n" + TAIL,
        HEAD + "learn_rate=[1,\n   2]\nL2 = 0.5\n" + TAIL,
        HEAD + "L2 = 0.5\n" + TAIL,
        HEAD + "L2 = 0.5\n" + OLD + TAIL,
    ],
)
def test_only_the_rates_block_changes(before):
    after = with_values(before, {"training.optimizer.learn_rate": BLOCK})
    assert after == HEAD + "L2 = 0.5\n\n" + NEW + TAIL


@pytest.mark.parametrize(
    "text",
    [
        "[training]\nseed = 1\n",
        '[training]\noptimizer = ${opt}\n[opt]\n@optimizers = "Adam.v1"\nlearn_rate = 1\n',
    ],
)
def test_an_optimizer_that_is_left_out_or_referred_to(text):
    assert Config().from_str(with_values(text, {"training.optimizer.learn_rate": BLOCK}))[
        "training"
    ]["optimizer"] == {
        "@optimizers": "Adam.v1",
        "learn_rate": BLOCK,
    }


GROWING = {"@schedules": "compounding.v1", "start": 100, "stop": 1000, "compound": 1.001}
OWN = {"dropout": 0.1, "L2": 0.01, "batch": 1.0, "scale:tagger": 1.0}
OUTLINE = Outline(20000, 2000, 200, False, 0.001, 0.001, GROWING, ["tagger"], [], OWN)


def training_with(tmp_path, text, settings):
    (tmp_path / "a.cfg").write_text(f'[nlp]\nlang = "en"\n[training]\n{text}')
    job = Job.read(tmp_path / "a.cfg", None, None, -1)
    return Config().from_str(job.text_with(job.values_for(settings, OUTLINE)))["training"]


def test_settings_that_equal_the_configs_own_are_not_written(tmp_path):
    assert training_with(tmp_path, "seed = 1", OWN) == {"seed": 1}
    assert training_with(tmp_path, "seed = 1", OWN | {"dropout": 0.0}) == {"seed": 1, "dropout": 0}


def test_a_new_length_turns_early_stopping_off(tmp_path):
    training = training_with(tmp_path, "seed = 1", {"steps": 600})
    assert (training["max_steps"], training["patience"]) == (600, 0)


def test_a_growing_batch_size_is_scaled_at_both_ends(tmp_path):
    size = training_with(tmp_path, "seed = 1", {"batch": 0.5})["batcher"]["size"]
    assert size == GROWING | {"start": 50, "stop": 500}


def test_the_users_callback_is_kept_inside_ours(tmp_path):
    text = '[training.before_update]\n@callbacks = "mine.v1"\nx = 1\n'
    assert training_with(tmp_path, text, {"scale:tagger": 0.5})["before_update"] == {
        "@callbacks": "schedgen.components.v1",
        "components": {"tagger": {"scale": 0.5}},
        "before_update": {"@callbacks": "mine.v1", "x": 1},
    }


def test_a_scale_replaces_a_components_rate_and_keeps_its_other_settings(tmp_path):
    text = (
        '[training.before_update]\n@callbacks = "schedgen.components.v1"\n'
        "[training.before_update.components]\n[training.before_update.components.ner]\nL2 = 0\n"
        "[training.before_update.components.tagger]\nlearn_rate = 1\nfrozen_steps = 5\n"
    )
    components = training_with(tmp_path, text, {"scale:tagger": 0.5})["before_update"]["components"]
    assert components == {"ner": {"L2": 0}, "tagger": {"frozen_steps": 5, "scale": 0.5}}
