"""Before version 4 of a schedule's state, a nested "100%" was the whole run. Branches keep that."""

import json

import numpy as np
import pytest
from pipelines import after_update, command, recording, write_varied

import schedgen as sg
from schedgen._run import control
from schedgen.integrations.spacy import train

pytest.importorskip("spacy")
pytestmark = pytest.mark.slow

RATE = "training.optimizer.learn_rate"


def old_rates(first):
    """After 10 steps of warmup, the decay takes all 30 steps of the run, and not the 20 left."""
    return pytest.approx([0.01 * (1 - (step - 10) / 30) for step in range(first, 31)])


@pytest.fixture
def run(tmp_path):
    """Stopped in its warmup, where both meanings agree, with the state of version 3."""
    decay = {**sg.linear(0.01, 0, 1).to_config(), "steps": "100%"}
    rate = {"@schedules": "schedgen.warmup.v1", "steps": 10, "schedule": decay}
    with recording(stop_after=7):
        train(write_varied(tmp_path, {RATE: rate}), tmp_path / "run")
    path = tmp_path / "run" / "schedgen-state.npz"
    with np.load(path) as file:
        arrays = dict(file)
    state = json.loads(arrays["json"].tobytes())
    state["schedules"][RATE]["version"] = 3
    arrays["json"] = np.frombuffer(json.dumps(state).encode(), np.uint8)
    np.savez(path, **arrays)
    return tmp_path / "run"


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
