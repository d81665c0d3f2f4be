"""Tiny runs of `tune`. benchmarks/ has the real measurements."""

import contextlib
import json
import math
import os
import shutil
import warnings
from functools import partial
from pathlib import Path

import pytest
from pipelines import command, train_here, write_config, write_corpus
from support import FIXTURES, python

import schedgen as sg
from schedgen._config.reading import load
from schedgen.integrations.spacy.training.child import Child
from schedgen.tuning import attempts, studies, tune
from schedgen.tuning.jobs import Job

optuna = pytest.importorskip("optuna")
pytestmark = pytest.mark.slow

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


@pytest.mark.any_stack
def test_tune_end_to_end(tmp_path):
    changes = {
        "training.max_steps": 30,
        "training.optimizer": {"@optimizers": "fragile.v1", "learn_rate": 0.0},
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
    assert "your own" in said and "crashed" in said and "trial 2 scored" in said
    again = tune(config, output, trials=2, code=code)  # it has nothing left to run
    assert again.trials[:2] == first.trials and again.best.score > again.baseline.score
    assert output.read_bytes().count(b"\r\n") == output.read_text().count("\n")
    rate = sg.from_config(output, steps=10)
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
    write_corpus(tmp_path / "train.spacy", 500)
    with pytest.raises(sg.ScheduleError, match="corpus that has since changed"):
        tune(config, output, code=code)


def test_a_trial_scores_what_spacy_train_does_and_imports_no_stray_file(tmp_path, monkeypatch):
    config = write_config(
        tmp_path, {"training.max_steps": 5, "training.optimizer.learn_rate": 1e-4}, ner=True
    )
    train_here(config, tmp_path)
    monkeypatch.chdir(tmp_path)
    for name in ("tokenize", "cupy"):
        (tmp_path / f"{name}.py").write_text("open('imported', 'w'); raise ImportError")
    call = partial(attempts._train, Job.read(config, None, None, -1), tmp_path / "trial", math.inf)
    (tmp_path / "trial").mkdir()
    with contextlib.closing(Child(call)) as child:
        assert child.has_ended(wait=120)
        found = child.result()
    meta = json.loads((tmp_path / "model-best" / "meta.json").read_text())
    weighted = (meta["performance"]["tag_acc"] + meta["performance"]["ents_f"]) / 2
    assert 0.3 < found["score"] == pytest.approx(weighted)
    assert found["score"] < 1 and not (tmp_path / "imported").exists()


def stored_study(release, folder, monkeypatch):
    """The config and output of a study that a release made: a baseline, and two better trials."""
    shutil.unpack_archive(FIXTURES / release / "studies" / "counted.zip", folder)
    monkeypatch.chdir(folder)
    return folder / "config.cfg", folder / "tuned.cfg"


def test_a_study_of_format_1_opens_and_the_result_keeps_bytes_link_and_mode(tmp_path, monkeypatch):
    config, output = stored_study("d90f17d", tmp_path, monkeypatch)
    real = output.rename(tmp_path / "real.cfg")
    head = b"\xef\xbb\xbf# caf\xe9\r\n"
    config.write_bytes(head + config.read_bytes().replace(b"\n", b"\r\n"))
    real.chmod(0o600)
    output.symlink_to(real)
    optuna.logging.set_verbosity(optuna.logging.INFO)
    tune(config, output, trials=2, force=True)  # what it imports may add filters of its own
    filters = list(warnings.filters)

    # What the first release wrote is the study's own, too.
    real.write_bytes(real.read_bytes().replace(b'"100%"', b"${training.max_steps}"))
    assert [trial.peak for trial in tune(config, output, trials=2).trials] == [None, 0.055, 0.14]
    written = real.read_bytes()
    assert written.startswith(head) and written.count(b"\n") == written.count(b"\r\n")
    assert b'total_steps = "100%"' in written
    assert output.is_symlink() and os.stat(real).st_mode & 0o777 == 0o600
    assert (optuna.logging.get_verbosity(), warnings.filters) == (optuna.logging.INFO, filters)
    assert not any(entry[2] is optuna.exceptions.ExperimentalWarning for entry in filters)
    with pytest.raises(sg.ScheduleError, match="begun without --budget"):
        tune(config, output, budget=60)


def test_a_database_that_fails_during_a_trial_is_one_line(tmp_path):
    config, output, code = write_config(tmp_path), tmp_path / "tuned.cfg", tmp_path / "code.py"
    code.write_text(
        f"import sqlite3\ndatabase = sqlite3.connect('{output}.db')\n"
        "if database.execute('select count(*) from trials').fetchone()[0]:\n"
        "    database.executescript('drop table trial_heartbeats; drop table trial_values')\n"
    )
    done = python("-m", "schedgen", "tune", config, "-o", output, "--code", code, check=False)
    said = [line for line in done.stderr.splitlines() if not line.startswith(("range", "trial"))]
    assert done.returncode == 2 and len(said) == 1 and "database failed" in said[0], done.stderr


HANG = """
import time, spacy

@spacy.registry.callbacks("hang.v1")
def hang():
    def before_update(nlp, info):
        if nlp.config["training"]["dropout"] != 0.105:
            time.sleep(10**6)
    return before_update
"""


def test_a_trial_that_hangs_is_ended(tmp_path):
    """A trial's dropout is drawn at random, with two decimals, so it is never the config's."""
    changes = {"training.dropout": 0.105, "training.before_update": {"@callbacks": "hang.v1"}}
    config = write_config(tmp_path, changes)
    (code := tmp_path / "code.py").write_text(HANG)
    seen, options = [], {"budget": "80s", "trials": 1, "search": "dropout", "code": code}
    found = tune(config, tmp_path / "tuned.cfg", on_trial=lambda *a: seen.append(a), **options)
    assert type(found.trials[1].changes["training.dropout"]) is float  # spaCy crashes on an int
    assert found.trials[1].problem.startswith("timed out")
    assert study_of(tmp_path / "tuned.cfg").trials[1].user_attrs["timed_out"] is True
    assert [trial for trial, _ in seen] == found.trials and 80 > seen[0][1] > seen[1][1]


@pytest.mark.parametrize(
    "url", ["me:hunter2/db", "me:hunter2@127.0.0.1:x/db", "me:a@hunter2@/db?port=x"]
)
def test_a_mistyped_url_does_not_show_its_password(tmp_path, monkeypatch, url):
    monkeypatch.setattr(studies.time, "sleep", lambda _: None)
    words = [
        "tune",
        write_config(tmp_path),
        "-o",
        tmp_path / "a.cfg",
        "--storage",
        f"postgresql://{url}",
    ]
    said = command(*words).output
    assert "cannot be opened" in said and "hunter2" not in said


def test_a_budget_on_a_run_that_patience_ends(tmp_path):
    changes = {"training.max_steps": 0, "training.patience": 20, "training.batcher.size": 100}
    config = write_config(tmp_path, changes | {"training.optimizer.learn_rate": 0.0})
    output = tmp_path / "tuned.cfg"
    done = python("-m", "schedgen", "tune", config, "-o", output, "--budget", "5m", "--trials", 1)
    assert "trial 1: scored" in done.stderr and " left" in done.stderr
    assert "A run took" in done.stdout
    tuned, given = load(output)["training"], load(config)["training"]
    assert {key for key in tuned if tuned[key] != given[key]} == {
        "max_steps",
        "patience",
        "optimizer",
    }
    assert train_here(output)[1].table()[-1]["#"] == tuned["max_steps"] == 40  # over six epochs


SLOW = """
import pathlib, time, spacy

@spacy.registry.callbacks("slow.v1")
def slow():
    is_slow = pathlib.Path(__file__).with_name("slow").exists()
    return lambda nlp, info: time.sleep(0.2 * is_slow)
"""


def test_a_budget_that_is_too_small_says_so_and_a_larger_one_runs_the_baseline_again(tmp_path):
    config = write_config(tmp_path, {"training.before_update": {"@callbacks": "slow.v1"}})
    (code := tmp_path / "code.py").write_text(SLOW)
    (tmp_path / "slow").touch()
    options = ["-o", tmp_path / "tuned.cfg", "--code", code, "--search", "dropout", "--trials", 1]
    said = command("tune", config, *options, "--budget", "50s").stdout
    assert (
        "The budget is too small" in said
        and "about --budget" in said
        and "No trial beat" not in said
    )
    (tmp_path / "slow").unlink()
    again = tune(config, tmp_path / "tuned.cfg", budget="5m", search="dropout", trials=1, code=code)
    assert (again.baseline.steps, again.baseline.stopped, again.time_needed) == (30, False, None)


def test_a_study_of_format_3_opens_and_a_trial_without_a_heartbeat_is_run_again(
    tmp_path, monkeypatch
):
    config, output = stored_study("36a7fe7", tmp_path, monkeypatch)
    study_of(output).ask().set_user_attr("candidate", {"shape": "wsd", "peak": 1e-9, "warmup": 0.1})
    monkeypatch.setattr(studies, "GRACE", 1)
    found = tune(config, output, trials=3)
    assert [trial.score is not None for trial in found.trials] == [True] * 4


def study_of(output):
    return optuna.load_study(study_name="schedgen", storage=f"sqlite:///{output}.db")


def add_run(study, candidate, repeat, score, **others):
    own = {"candidate": candidate, "repeat": repeat, **others}
    state = optuna.trial.TrialState.FAIL if score is None else optuna.trial.TrialState.COMPLETE
    study.add_trial(optuna.trial.create_trial(state=state, value=score, user_attrs=own))


def empty_study(config, output, overrides=None, code=None):
    """One of ours, in which the range test is done."""
    job = Job.read(config, overrides, code, -1)
    with studies.open_study(Path(f"{output}.db"), "schedgen", job, None) as study:
        study.set_user_attr("survey", {"peak": 0.01, "total_steps": 30})
    return study_of(output)


def add_win(study, cut=None):
    """A trial that scores far above the baseline with each seed. `cut` is a run that was cut."""
    for name, candidate, score in [("own", None, 0.2), ("new", FIRST, 0.9)]:
        for repeat in range(3 + bool(candidate)):
            add_run(study, candidate, repeat, score + repeat / 1000, stopped=(name, repeat) == cut)


FIRST = {"shape": "warmup_linear", "peak": 0.01, "warmup": 0.1}


@pytest.mark.parametrize("cut", [None, ("own", 0), ("own", 2), ("new", 0), ("new", 3)], ids=str)
def test_no_verdict_rests_on_a_run_that_was_cut_short(tmp_path, cut):
    config, output = write_config(tmp_path), tmp_path / "tuned.cfg"
    add_win(empty_study(config, output), cut)
    found = tune(config, output, trials=1)
    assert (found.best is not None) == output.exists() == (cut is None)


def test_the_file_has_the_overrides_that_its_trials_had(tmp_path):
    config, output = write_config(tmp_path), tmp_path / "tuned.cfg"
    write_corpus(tmp_path / "other.spacy")
    overrides = {"training.max_steps": 12, "training.batcher.size": 9, "system.seed": 4}
    overrides |= {"training.optimizer.learn_rate": 0.5, "paths.train": tmp_path / "other.spacy"}
    add_win(empty_study(config, output, overrides))
    for _ in range(2):  # the second call knows the file for its own
        tune(config, output, trials=1, overrides=overrides)
    tuned = load(output)
    training = tuned["training"]
    assert (training["max_steps"], training["batcher"]["size"], training["seed"]) == (12, 9, 4)
    assert training["optimizer"]["learn_rate"]["peak"] == 0.01
    assert sg.from_config(output).length == 12 and tuned["paths"] == load(config)["paths"]


@pytest.mark.parametrize("directions", [["minimize"], ["maximize"], ["maximize"] * 2], ids=str)
def test_a_study_that_optuna_made_is_refused_and_left_alone(tmp_path, monkeypatch, directions):
    monkeypatch.setattr(studies.time, "sleep", lambda _: None)
    output = tmp_path / "tuned.cfg"
    study = optuna.create_study(
        study_name="schedgen", storage=f"sqlite:///{output}.db", directions=directions
    )
    with pytest.raises(sg.ScheduleError, match=r"not made by tune.*--study"):
        tune(write_config(tmp_path), output)
    assert (study.user_attrs, study.trials) == ({}, [])


@pytest.mark.parametrize(
    "intrude",
    [
        lambda study: study.optimize(lambda trial: 5.0, n_trials=1),
        lambda study: study.ask().suggest_float("x", 0, 1),
        lambda study: study.enqueue_trial({"x": 1}),
    ],
    ids=["ended", "running", "waiting"],
)
def test_a_trial_of_someone_elses_is_refused_and_left_alone(tmp_path, intrude):
    config, output = write_config(tmp_path), tmp_path / "tuned.cfg"
    add_win(study := empty_study(config, output))
    intrude(study)
    before = study.trials
    with pytest.raises(sg.ScheduleError, match=r"trial 7 of .* not made by tune"):
        tune(config, output, trials=1)
    assert study.trials == before and not output.exists()


NO_ROOM = """
import pathlib, resource

if pathlib.Path(__file__).with_name("full").exists():
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
"""


def test_a_trial_that_had_no_room_is_tried_again(tmp_path):
    pytest.importorskip("resource", reason="limits the size of a file")
    config, output = write_config(tmp_path, {"training.max_steps": 5}), tmp_path / "tuned.cfg"
    (code := tmp_path / "code.py").write_text(NO_ROOM)
    add_run(empty_study(config, output, code=code), FIRST, 0, 0.0)
    (tmp_path / "full").touch()
    with pytest.raises(sg.ScheduleError, match=r"File too large.*tried again"):
        tune(config, output, trials=1, code=code)
    (tmp_path / "full").unlink()
    assert tune(config, output, trials=1, code=code).baseline.score > 0


@pytest.mark.parametrize(
    ("problem", "other"),
    [("run: cannot be written: No space left on device.", 0.0), ("crashed: exit status -9.", None)],
)
def test_stored_failures_that_no_setting_caused_are_tried_again(tmp_path, problem, other):
    config, output = write_config(tmp_path, {"training.max_steps": 5}), tmp_path / "tuned.cfg"
    add_run(study := empty_study(config, output), None, 0, None, problem=problem)
    add_run(study, FIRST, 0, other, **({"problem": problem} if other is None else {}))
    found = tune(config, output, trials=1)
    assert found.baseline.score > 0 and not any(trial.problem for trial in found.trials)
    assert tune(config, output, trials=1) == found


def test_a_study_follows_what_its_files_hold_and_not_where_they_are(tmp_path):
    config, output = write_config(tmp_path, {"paths.init_tok2vec": None}), tmp_path / "tuned.cfg"
    for name in ("first.bin", "moved.bin"):
        (tmp_path / name).write_text("weights")
    add_win(empty_study(config, output, {"paths.init_tok2vec": tmp_path / "first.bin"}))
    moved = {"paths.init_tok2vec": tmp_path / "moved.bin"}
    moved["paths.train"] = (tmp_path / "train.spacy").rename(tmp_path / "moved.spacy")
    assert tune(config, output, trials=1, overrides=moved).best.peak == 0.01
    (tmp_path / "moved.bin").write_text("other weights")
    with pytest.raises(sg.ScheduleError, match=r"another initialize\.init_tok2vec"):
        tune(config, output, trials=1, overrides=moved)


@pytest.mark.parametrize(
    ("stored", "is_cut"),
    [
        ({"problem": "timed out.", "timed_out": True}, True),
        ({"problem": "timed out."}, True),  # as before version 5
        ({"problem": "timed out, says the user's own reader.", "timed_out": False}, False),
    ],
    ids=["fact", "old", "words"],
)
def test_a_repeat_that_timed_out_is_left_out_and_another_failure_counts(tmp_path, stored, is_cut):
    config, output = write_config(tmp_path), tmp_path / "tuned.cfg"
    add_run(study := empty_study(config, output), None, 1, None, **stored)
    add_win(study)
    repeats = tune(config, output, trials=1).baseline.repeats
    assert repeats == pytest.approx([0.202] if is_cut else [0.0, 0.202])


def test_a_trial_that_diverges_gets_no_advice_on_flags(tmp_path):
    changes = {"training.optimizer": {"@optimizers": "SGD.v1", "learn_rate": 1e30}}
    job = Job.read(write_config(tmp_path, changes), None, None, -1)
    (tmp_path / "trial").mkdir()
    with (
        warnings.catch_warnings(),
        pytest.raises(sg.ScheduleError, match=r"^the run diverged .*(step \d+|was saved)$"),
    ):
        warnings.simplefilter("ignore", RuntimeWarning)
        attempts.attempt(job, tmp_path / "trial", math.inf)
