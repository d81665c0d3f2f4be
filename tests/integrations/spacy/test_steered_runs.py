"""`schedgen train` under requests, stalls, budgets and `--auto`."""

import json
import time

import pytest
from pipelines import (
    GROWING,
    LOGGER,
    PARSER,
    after_update,
    command,
    files,
    follow,
    for_components,
    history,
    recording,
    train_here,
    transformer,
    weights,
    write_varied,
)  # fmt: skip
from support import PROGRAMS, python

import schedgen as sg
from schedgen._run import control as controller
from schedgen.integrations.spacy import finish, train

spacy = pytest.importorskip("spacy")
pytestmark = pytest.mark.slow

RATE = "training.optimizer.learn_rate"
ENDLESS = {"training.max_steps": 0}
STALLING = sg.cooldown_on_plateau(0.01, mode="max", patience=1, fraction=1.3, atol=1)


@pytest.fixture(autouse=True)
def at_every_step(monkeypatch):
    monkeypatch.setattr(controller, "_POLL", 0)


def test_requests_steer_every_component_and_end_the_run(tmp_path, capsys):
    own = for_components(tok2vec={"scale": sg.linear(1, 0, 20)}, tagger={"learn_rate": 0.1})
    config, run = write_varied(tmp_path, own | ENDLESS | {"training.patience": 8}), tmp_path / "run"
    asks = {3: lambda: command("scale", run, 0.5), 7: lambda: command("finish", run, "--steps", 25)}
    with recording() as used, after_update(asks):
        outcome = train(config, run)
    falling = [1 - t / 25 for t in range(26)]
    assert used.of("tagger") == pytest.approx([0.1] * 3 + [0.05] * 4 + [0.05 * f for f in falling])
    assert used.of("tok2vec")[7:] == pytest.approx([0.005 * 0.65 * f for f in falling])
    rows, said = history(run), capsys.readouterr().out
    assert rows[-1]["step"] == outcome.step == 32 and rows[-1]["values"]["learn_rate"] == 0
    assert [c for row in rows for c in row["changes"]] == outcome.changes
    assert said.count("On request") == 2 and "cooling down" in said.splitlines()[-1]
    assert "multiplied by 0.5" in command("show", run).stdout


def test_a_finished_run_is_trained_on_from_where_its_cooldown_began(tmp_path):
    config = write_varied(tmp_path, GROWING | {"training.max_steps": 30})
    with after_update({8: lambda: command("finish", tmp_path / "run", "--steps", 5)}):
        assert train(config, tmp_path / "run").step == 13
    follow(command("train", tmp_path / "run", "--resume").stdout)
    train(config, tmp_path / "plain")
    assert weights(tmp_path / "plain") == weights(tmp_path / "run-more")
    with pytest.raises(sg.ScheduleError, match=r"name .*before-cooldown"):
        finish(tmp_path / "run", tmp_path / "again")


def test_a_request_waits_for_resume_and_not_for_a_new_run(tmp_path):
    config, run = write_varied(tmp_path), tmp_path / "run"
    with recording(stop_after=4):
        train(config, run)
    assert "waits until" in command("scale", run, 0.1).stdout
    assert [(c["step"], c["factor"]) for c in train(run, resume=True).changes] == [(4, 0.1)]
    command("scale", run, 0.1)
    assert not train(config, run, force=True).changes


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["scale", "run", "-1"], "above zero"),
        (["scale", "run", "nan"], "not finite"),
        (["scale", "run", "0,5"], "comma"),
        (["scale", ".", "2"], "is not a run"),
        (["finish", "absent"], "is not a run"),
        (["finish", "run", "--steps", "0"], "steps=0"),
        (["finish", "run", "--steps", "1 epoch"], "must be a number"),
        (["finish", "run", "--within", "soon"], "is not a time"),
        (["finish", "run", "--within", "5m", "--steps", "9"], "without --steps"),
    ],
)
def test_a_wrong_request_is_an_error_and_leaves_nothing(tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run" / ".schedgen").mkdir(parents=True)
    done = command(*words)
    assert done.exit_code == 2 and cause in done.stderr and not list(tmp_path.rglob("*.json"))


def test_killed_runs_take_each_request_once_and_the_changes_replay(tmp_path):
    config, run = write_varied(tmp_path, PARSER | ENDLESS), tmp_path / "run"
    with recording(stop_after=7):
        train(config, run)
    command("scale", run, 0.5)
    command("finish", run, "--steps", 60)
    python(PROGRAMS / "killed_runs.py", config, run, 8, 2, 12)
    changes = [change for row in history(run) for change in row["changes"]]
    assert [change["kind"] for change in changes] == ["scale", "finish"]
    assert_replays(tmp_path, PARSER, 0.01, run)


def assert_replays(folder, changes, rate, run):
    """Under plain `spacy train`, with no clock and no requests."""
    rows = history(run)
    state = {
        "version": 3,
        "step": 0,
        "plateaus": [],
        "changes": [c for r in rows for c in r["changes"]],
    }
    replay = {RATE: sg.resumed(rate, state), "training.max_steps": rows[-1]["step"]}
    train_here(write_varied(folder, changes | replay), folder / "replay")
    assert weights(folder / "replay" / "model-last") == weights(run / "model-last")


@pytest.mark.parametrize(
    "rate", [sg.constant(0.01), sg.warmup_cosine(0.01, "10%", "100%")], ids=repr
)
@pytest.mark.any_stack
def test_a_budget_ends_the_run_across_a_resume_and_its_changes_replay(
    tmp_path, monkeypatch, capsys, rate
):
    """On a clock on which an update takes a second, and then three."""
    seconds, run = [0.0], tmp_path / "run"
    monkeypatch.setattr(time, "monotonic", lambda: seconds[0])

    def costing(cost):
        return after_update(dict.fromkeys(range(999), lambda: seconds.append(seconds.pop() + cost)))

    with recording(stop_after=80), costing(1):
        train(write_varied(tmp_path, ENDLESS | {RATE: rate}), run, budget="200s")
    with costing(3):
        train(run, resume=True)
    assert 180 <= seconds[0] <= 200 and history(run)[-1]["values"]["learn_rate"] == 0
    assert "3:19 left" in capsys.readouterr().out
    assert_replays(tmp_path, {}, rate, run)
    spacy.load(run / "model-last").resume_training()


def test_a_budget_that_is_too_short_or_ample_changes_nothing(tmp_path):
    config, run = write_varied(tmp_path, {RATE: sg.linear(0.01, 0, "100%")}), tmp_path / "run"
    train(config, run)
    before = files(run)
    with pytest.raises(sg.ScheduleError, match=r"too short.*larger --budget"):
        train(config, run, force=True, budget=0.001)
    assert files(run) == before
    train(config, tmp_path / "ample", budget="1h")
    assert weights(tmp_path / "ample") == weights(run)


@pytest.mark.any_stack
def test_a_stall_ends_a_run_of_ours_and_one_of_spacy_train(tmp_path):
    changes = ENDLESS | {RATE: STALLING, "training.logger": LOGGER}
    with recording() as ours:
        train(write_varied(tmp_path, changes | {"training.patience": 5}), tmp_path / "run")
    with recording() as theirs:
        printed = train_here(write_varied(tmp_path, changes), tmp_path / "spacy")[1].printed
    wanted = [0.01] * 6 + [0.01 * (1 - t / 8) for t in range(9)]
    assert (
        ours.of("tagger") == pytest.approx(wanted) and history(tmp_path / "run")[-1]["step"] == 14
    )
    assert theirs.of("tagger") == pytest.approx([*wanted, 0]) and "has stalled" in printed


STOCK = {
    "training": {"seed": "${system.seed}", "gpu_allocator": None},
    "training.batcher": {"@batchers": "spacy.batch_by_sequence.v1", "size": 2},
}


def test_auto_ends_by_itself_resumes_exactly_and_saves_a_plain_model(tmp_path):
    config = write_varied(tmp_path, STOCK, sentences=40)
    whole = command("train", config, "-o", tmp_path / "whole", "--auto").stdout
    assert (
        "Auto: " in whole and "stalled" in whole and history(tmp_path / "whole")[-1]["step"] < 1500
    )
    assert history(tmp_path / "whole")[-1]["values"]["learn_rate"] == 0.001  # it just stops
    with recording(stop_after=150):
        train(config, tmp_path / "killed", auto=True)
    python(PROGRAMS / "killed_runs.py", config, tmp_path / "killed", 4, 60, 150)
    assert weights(tmp_path / "whole") == weights(tmp_path / "killed")
    assert history(tmp_path / "whole") == history(tmp_path / "killed")
    assert "schedgen" not in (tmp_path / "whole" / "model-best" / "config.cfg").read_text()
    spacy.load(tmp_path / "whole" / "model-best").resume_training()


def test_auto_keeps_what_the_user_has_set_and_evaluates_their_last_step(tmp_path):
    limits = {"training.max_epochs": 2, "training.max_steps": 0, "training.eval_frequency": 25}
    with recording() as used:
        train(write_varied(tmp_path, limits), tmp_path / "run", auto=True)
    assert used.of("tagger") == [0.01] * 60
    assert [row["step"] for row in history(tmp_path / "run")] == [0, 25, 50, 59]


def test_auto_works_with_from_a_budget_and_requests(tmp_path):
    config, run = write_varied(tmp_path, STOCK, sentences=40), tmp_path / "run"
    old = train(config, tmp_path / "old", overrides={"training.max_steps": 200}).output
    asks = {3: lambda: command("scale", run, 2), 30: lambda: command("finish", run)}
    with after_update(asks):
        outcome = train(None, run, from_=old, auto=True, budget="1h")
    assert outcome.step == 33 and outcome.scores[0][1] > 0.9 * history(old)[-1]["score"]


def test_auto_averages_a_transformer(tmp_path):
    pytest.importorskip("spacy_transformers", reason="needs the extra `test-torch`")
    import numpy as np

    changes = transformer() | {RATE: 1e-4, "training.max_steps": 3, "training.eval_frequency": 3}
    train(write_varied(tmp_path, changes), tmp_path / "run", auto=True)
    state = np.load(tmp_path / "run" / "schedgen-state.npz")
    module = spacy.load(tmp_path / "run" / "model-last").get_pipe("transformer").model.transformer
    name = "encoder.layer.5.output.dense.weight"
    saved = module.state_dict()[name].numpy().ravel()
    assert np.array_equal(saved, state[f"averages/transformer/torch0/{name}"].ravel())
    assert not np.array_equal(saved, state[f"weights/transformer/torch0/{name}"].ravel())
    assert json.loads(state["json"].tobytes())["options"]["auto"]


@pytest.fixture
def seconds(monkeypatch):
    """A list with the time, which each update moves by a second."""
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    with after_update(dict.fromkeys(range(9999), lambda: now.append(now.pop() + 1))):
        yield now


def test_with_only_a_budget_steps_stay_steps_and_what_is_built_on_it_is_sound(tmp_path, seconds):
    rate, run = sg.cooldown(sg.inverse_sqrt(0.01, 10), "20%", "100%"), tmp_path / "run"
    with recording() as used:
        train(write_varied(tmp_path, ENDLESS | {RATE: rate}), run, budget=100)
    assert used.of("tagger")[40] == pytest.approx(0.005) and used.of("tagger")[-1] == 0
    assert "max_steps = 0\n" in (run / "model-last" / "config.cfg").read_text()
    with recording() as used:
        follow(command("train", run, "--resume").stdout)
    assert max(used.of("tagger")) == 0.01 and used.of("tagger")[-1] == 0


def test_a_run_under_a_budget_that_gets_more_steps_is_still_cooled_down(tmp_path, seconds):
    config = write_varied(tmp_path, {RATE: sg.linear(0.01, 0, "100%"), "training.max_steps": 200})
    with recording(stop_after=30):
        train(config, tmp_path / "run", budget=100)
    with recording() as used:
        train(tmp_path / "run", resume=True, overrides={"training.max_steps": 400})
    assert 90 <= seconds[0] <= 100 and used.of("tagger")[-1] == 0
    assert used.of("tagger")[0] == pytest.approx(0.007, abs=0.0005)


def test_the_run_before_a_cooldown_by_the_clock_trains_on(tmp_path, seconds):
    config = write_varied(tmp_path, {RATE: sg.warmup(0.01, "10%"), "training.max_steps": 0})
    train(config, tmp_path / "run", budget=100)
    with recording() as used:
        follow(command("train", tmp_path / "run", "--resume").stdout)
    assert set(used.of("tagger")) == {0.01}
