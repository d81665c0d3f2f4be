"""Before version 4 of a schedule's state, a nested "100%" was the whole run. Branches keep that."""

import json

import numpy as np
import pytest
from pipelines import after_update, command, recording, write_varied

import schedgen as sg
from schedgen._run import control
from schedgen.integrations.spacy import compare, train

pytest.importorskip("spacy")
pytestmark = pytest.mark.slow

RATE = "training.optimizer.learn_rate"


def old_rates(first):
    """After 10 steps of warmup, the decay takes all 30 steps of the run, and not the 20 left."""
    return pytest.approx([0.01 * (1 - (step - 10) / 30) for step in range(first, 31)])


def write_nested(folder):
    decay = {**sg.linear(0.01, 0, 1).to_config(), "steps": "100%"}
    rate = {"@schedules": "schedgen.warmup.v1", "steps": 10, "schedule": decay}
    return write_varied(folder, {RATE: rate})


def as_version_3(run):
    path = run / "schedgen-state.npz"
    with np.load(path) as file:
        arrays = dict(file)
    state = json.loads(arrays["json"].tobytes())
    state["schedules"][RATE]["version"] = 3
    arrays["json"] = np.frombuffer(json.dumps(state).encode(), np.uint8)
    np.savez(path, **arrays)
    return run


@pytest.fixture
def run(tmp_path):
    """Stopped in its warmup, where both meanings agree, with the state of version 3."""
    with recording(stop_after=7):
        train(write_nested(tmp_path), tmp_path / "run")
    return as_version_3(tmp_path / "run")


@pytest.mark.parametrize("checkpoint", [".", "model-best"])
def test_a_branch_keeps_the_curve(run, checkpoint):
    with recording() as used:
        train(run / checkpoint, run.with_name("branch"), resume=True)
    assert used.of("tagger")[-21:] == old_rates(10)


def test_the_run_before_a_cooldown_keeps_the_curve(run, monkeypatch):
    monkeypatch.setattr(control, "_POLL", 0)
    with after_update({5: lambda: command("finish", run, "--steps", 3)}):
        train(run, resume=True)
    with recording() as used:
        train(run / "before-cooldown", run.with_name("branch"), resume=True)
    assert used.of("tagger") == old_rates(12)


def test_seeds_with_the_two_curves_are_never_averaged(tmp_path):
    config, seeds = write_nested(tmp_path), tmp_path / "seeds"
    train(config, seeds, seeds=2)
    as_version_3(seeds / "seed-0")
    with pytest.raises(sg.ScheduleError, match=r"seed-0: was begun by a release"):
        train(config, seeds, seeds=3, resume=True)
    assert not (seeds / "seed-2").exists()
    with pytest.raises(sg.ScheduleError, match=r"seed-0: was begun by a release"):
        compare(seeds, seeds, data=tmp_path / "dev.spacy")
    as_version_3(seeds / "seed-1")
    assert train(config, seeds, seeds=2, resume=True).updates == 0


def test_seeds_are_added_to_old_ones_whose_curve_is_the_same(tmp_path):
    rate = sg.warmup_linear(0.01, "10%", "100%").to_config()
    config, seeds = write_varied(tmp_path, {RATE: rate}), tmp_path / "seeds"
    train(config, seeds, seeds=1)
    as_version_3(seeds / "seed-0")
    assert len(train(config, seeds, seeds=2, resume=True).runs) == 2
