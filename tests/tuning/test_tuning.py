"""The parts of `find-lr` and `tune`, and a tiny run of each. benchmarks/ has the real measures."""

import json
import math
import shutil

import numpy as np
import pytest
from confection import Config
from pipelines import write_config
from support import FIXTURES, python

import schedgen as sg
from schedgen._core.config_edit import with_values
from schedgen._core.config_text import load
from schedgen.tuning import find_lr, tune
from schedgen.tuning.candidates import SHAPES, plan
from schedgen.tuning.range_test import find_valley, peak_for

RATES = np.geomspace(1e-6, 100, 200)
DECADES = np.log10(RATES)
NOISE = np.random.default_rng(0).normal(0, 1, 200)


@pytest.mark.parametrize("centre", [-4, -2, 0])
def test_the_valley_is_found_just_before_its_bottom_wherever_it_is(centre):
    losses = 1 - 0.5 * np.exp(-2 * (DECADES - centre) ** 2) + 0.02 * NOISE
    peak, _ = find_valley(RATES, losses, diverged=False)
    assert 10**centre / 2 < peak < 10**centre


@pytest.mark.parametrize(
    ("losses", "cause"),
    [
        (1 + 0.3 * NOISE, "never fell"),
        (np.linspace(1, 3, 200), "never fell"),
        (np.zeros(200), "never fell"),
        (np.linspace(2, 1, 200), "Raise --end"),
        (np.ones(3), "Lower --start"),
    ],
)
def test_a_curve_with_no_valley_gets_no_suggestion(losses, cause):
    peak, reason = find_valley(RATES[: len(losses)], losses, diverged=False)
    assert peak is None and cause in reason


def test_a_longer_run_gets_a_lower_peak_and_plain_sgd_a_higher():
    peaks = [peak_for(0.01, steps, plain_sgd=False) for steps in (None, 50, 800, 20000)]
    assert (peaks, peak_for(0.01, 800, plain_sgd=True)) == ([0.01, 0.01, 0.005, 0.001], 0.025)


def searched(start, best, budget, diverges_from=math.inf):
    tried = []
    while len(tried) < budget and (candidate := plan(start, tried, budget)):
        score = -abs(math.log(candidate.peak / best)) - candidate.warmup / 100
        tried.append((candidate, score if candidate.peak < diverges_from else -math.inf))
    return [candidate for candidate, _ in tried]


@pytest.mark.parametrize("best", [3e-4, 0.01, 0.3])
def test_the_plan_settles_the_peak_before_warmup_and_shape(best):
    tried = searched(0.01, best, 30, diverges_from=best * 3)
    assert len(set(tried)) == len(tried) < 30
    peaks = [c for c in tried if (c.shape, c.warmup) == ("warmup_linear", 0.1)]
    assert tried[: len(peaks)] == peaks
    assert best / 1.6 < tried[len(peaks)].peak < best * 1.6
    assert all(len({c.peak for c in tried if c.shape == shape}) >= 3 for shape in SHAPES)


def test_the_plan_never_doubles_a_trial_that_is_still_running():
    tried = []
    while candidate := plan(0.01, tried, 20):
        tried.append((candidate, None))
    assert len({candidate for candidate, _ in tried}) == len(tried) > 7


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


def test_find_lr_end_to_end(tmp_path):
    pytest.importorskip("matplotlib")
    config = write_config(tmp_path)
    before = config.read_bytes()
    done = python(
        "-m",
        "schedgen",
        "find-lr",
        config,
        "--json",
        "-o",
        tmp_path / "a.png",
        "--training.batcher.size",
        8,
    )
    found = json.loads(done.stdout)
    assert 1e-3 < found["peak"] < 0.3 and len(found["rates"]) <= 200
    assert found["rates"][:3] == pytest.approx(RATES[:3])
    assert found["losses"][0] == pytest.approx(0.75, abs=0.01)  # an even guess among four tags
    assert f"peak = {found['peak']}" in found["block"] and "${training.max_steps}" in found["block"]
    assert (tmp_path / "a.png").exists() and config.read_bytes() == before


def test_the_block_follows_a_run_that_epochs_end(tmp_path):
    config = write_config(tmp_path, {"training.max_steps": 0, "training.max_epochs": 2})
    found = find_lr(config, steps=20, end=1e-5)
    assert (found.peak, found.block, found.total_steps) == (None, None, 2 * 600 // 4)


CODE = """
import os, pathlib, signal, spacy, thinc.api

@spacy.registry.optimizers("fragile.v1")
def fragile(learn_rate):
    optimizer = thinc.api.Adam(learn_rate)
    marker = pathlib.Path(__file__).with_name("crash")
    if optimizer.schedules and marker.exists():  # the first trial with a schedule dies
        marker.unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    return optimizer
"""


def test_tune_end_to_end(tmp_path):
    pytest.importorskip("optuna")
    changes = {
        "training.max_steps": 10,
        "training.optimizer": {"@optimizers": "fragile.v1", "learn_rate": 1e-9},
    }
    config, output, code = (
        write_config(tmp_path, changes),
        tmp_path / "tuned?.cfg",
        tmp_path / "code.py",
    )
    before = config.read_text()
    config.write_text(before, newline="\r\n")
    code.write_text(CODE)
    (tmp_path / "crash").touch()

    with pytest.raises(sg.ScheduleError, match=r"range test.*absent\.spacy"):
        tune(config, output, code=code, overrides={"paths.train": "absent.spacy"})
    first = tune(config, output, trials=1, code=code)
    assert first.trials[1].problem.startswith("crashed: exit status -9")
    assert first.best is None and not output.exists()

    said = python(
        "-m", "schedgen", "tune", config, "-o", output, "--trials", 2, "--code", code
    ).stdout
    assert "your own" in said and "crashed" in said and "Trial 2 scored" in said
    again = tune(config, output, trials=2, code=code)  # it has nothing left to run
    assert again.trials[:2] == first.trials and again.best.score > again.baseline.score
    assert output.read_bytes().count(b"\r\n") == output.read_text().count("\n")
    rate = sg.from_config(output)
    assert (rate.at(1), rate.length) == (again.best.peak, 10)
    tuned, given = load(output), load(config)
    assert (
        tuned["training"].pop("optimizer") != given["training"].pop("optimizer") and tuned == given
    )
    assert config.read_text() == before and (tmp_path / "tuned?.cfg.db").exists()

    with pytest.raises(sg.ScheduleError, match="different config"):
        tune(config, output, code=code, overrides={"training.max_steps": 11})
    with pytest.raises(sg.ScheduleError, match="is the input"):
        tune(config, config, force=True)
    output.write_text(output.read_text().replace('"10%"', '"11%"'))
    with pytest.raises(sg.ScheduleError, match="--force"):
        tune(config, output, code=code)


def test_a_trial_that_diverges_is_reported_as_such(tmp_path):
    from schedgen.tuning import processes
    from schedgen.tuning.jobs import Job

    job = Job.read(write_config(tmp_path), {"training.optimizer.learn_rate": 1e38}, None, -1)
    with pytest.raises(processes.RunFailed, match="diverged"):
        processes.run("train", job, lambda *_: None)


def test_a_study_of_format_1_still_opens_and_goes_on_past_the_plan(tmp_path):
    """The fixture has a baseline and two trials, one of which diverged."""
    pytest.importorskip("optuna")
    from schedgen.tuning.studies import Study

    shutil.copy(FIXTURES / "v1" / "study.db", tmp_path)
    study = Study(tmp_path / "study.db", "schedgen", "fingerprint")
    assert [(t.value, t.user_attrs.get("problem")) for t in study.trials()] == [
        (0.5, None),
        (0.6, None),
        (None, "diverged"),
    ]
    ran = []
    study.work(16, 0.01, lambda number, candidate: ran.append(candidate) or 0.1)
    assert len(ran) == 14 and ran[0].peak == 0.004
    assert all(candidate.shape in SHAPES and 0 < candidate.warmup < 1 for candidate in ran)
