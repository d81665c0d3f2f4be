"""A run's folder: looking at it, continuing it, and what can go wrong with it."""

import csv
import errno
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from components import write_for
from pipelines import (
    PARSER,
    after_update,
    command,
    files,
    follow,
    history,
    recording,
    train_here,
    weights,
    write_varied,
)  # fmt: skip

import schedgen as sg
from schedgen._core.shell import command_line
from schedgen.analysis import check, plot
from schedgen.analysis.summaries import run_summary
from schedgen.integrations.spacy import finish, train

spacy = pytest.importorskip("spacy")
pytestmark = pytest.mark.slow

STATE, RATE = "schedgen-state.npz", "training.optimizer.learn_rate"
RELATIVE = {"paths": {"train": "train.spacy", "dev": "dev.spacy"}}


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_varied(tmp_path, RELATIVE | {"training.max_steps": 10})


def test_show_and_plot_give_the_rows_that_were_logged(config):
    outcome = train(config, "run")
    train(config, "other $x", overrides={RATE: 0.001})
    shown, other = json.loads(command("show", "run", "other $x", "--json").stdout)
    assert [(row["step"], row["score"]) for row in shown["history"]] == outcome.scores
    assert shown["status"] == "finished" and other["history"][1]["values"] == {"learn_rate": 0.001}
    best = max(outcome.scores, key=lambda result: result[::-1])
    assert f"was {best[1]:.4f}, at step {best[0]}" in command("show", "run").stdout
    score, loss, rate = plot("run", "other $x", output="runs.png").axes
    assert score.lines[0].get_ydata().tolist() == [each for _, each in outcome.scores]
    assert loss.lines[1].get_xdata().tolist() == [5, 10] and rate.lines[0].get_ydata()[0] == 0.01
    for words, cause in [
        (["run", config], "share no axis"),
        (["run", "rnu"], "'rnu' is not a run's folder"),
        (["."], "is not a run"),
    ]:
        assert cause in command("show", *words).stderr


@pytest.mark.parametrize(
    "limits",
    [
        {"max_steps": 10},
        {"max_steps": 0, "patience": 5},
        {"max_steps": 0, "max_epochs": 1, "eval_frequency": 7},
        {"max_steps": 0, "max_epochs": 1, "eval_frequency": 1},  # its last step is saved early
    ],
    ids=str,
)
def test_a_run_has_finished_whichever_limit_ended_it(config, limits):
    overrides = {f"training.{key}": value for key, value in limits.items()}
    train(write_varied(config.parent, RELATIVE | overrides), "run")
    (shown,) = json.loads(command("show", "run/history.jsonl", "--json").stdout)
    assert shown["status"] == "finished"
    saved = Path("run", STATE).read_bytes()
    assert "has finished" in command("scale", "run", 2).stdout
    assert not train("run", resume=True).updates and Path("run", STATE).read_bytes() == saved


def test_show_on_a_running_job_never_meets_half_a_row(config, recwarn):
    job = threading.Thread(
        target=train,
        args=(config, "run"),
        kwargs={"overrides": {"training.max_steps": 40, "training.eval_frequency": 1}},
    )
    job.start()
    seen = []
    while job.is_alive():
        if os.path.exists("run/history.jsonl"):
            seen.append(run_summary("run"))
    assert all(
        [row["step"] for row in each["history"]] == list(range(len(each["history"])))
        for each in seen
    )
    assert len({len(each["history"]) for each in seen if each["status"] == "going"}) > 5
    assert not [each for each in recwarn if "damaged" in str(each.message)]


def test_a_damaged_history_costs_only_its_own_line(config):
    train(config, "run")
    lines = Path("run/history.jsonl").read_text().splitlines()
    Path("run/history.jsonl").write_text(
        f"\ufeff{lines[0]}\n{lines[1][:30]}\n\n{lines[2]}", newline="\r\n"
    )
    with pytest.warns(UserWarning, match="line 2 is damaged"):
        assert [bool(row["losses"]) for row in run_summary("run")["history"]] == [
            True,
            False,
            True,
        ]


def test_resume_needs_only_the_folder_from_anywhere(config, tmp_path, monkeypatch):
    overrides = {"training.dropout": 0.3}
    train(config, "whole", overrides=overrides)
    with recording(stop_after=3):
        train(config, "run", overrides=overrides)
    config.unlink()
    monkeypatch.chdir(tmp_path.parent)
    assert "pass --resume" in command("train", tmp_path / "run").stderr
    assert "Finished at step 10" in command("train", f"{tmp_path.name}/run", "--resume").stdout
    assert (
        weights(tmp_path / "run") == weights(tmp_path / "whole") and Path.cwd() == tmp_path.parent
    )


CODE = """
import copy, spacy
from scripts import helper

open("ran", "a").write("x")

@spacy.registry.callbacks("replacing.v1")
def replacing(on_a_copy: bool):
    def before_to_disk(nlp):
        nlp = copy.deepcopy(nlp) if on_a_copy else nlp
        if nlp.get_pipe("tok2vec").listeners:
            nlp.replace_listeners("tok2vec", "tagger", ["model.tok2vec"])
        return nlp
    return before_to_disk
"""


def test_code_is_asked_for_and_before_to_disk_may_replace_listeners(config, tmp_path):
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts" / "helper.py").touch()
    (code := tmp_path / "scripts" / "functions.py").write_text(CODE)
    block = {"@callbacks": "replacing.v1", "on_a_copy": True}
    write_varied(tmp_path, {"training.before_to_disk": block, "training.max_steps": 10})
    train(config, "whole", code=code)
    with recording(stop_after=3):
        train(config, "run", code=code)
    script = Path(sys.executable).with_name("schedgen")
    done = subprocess.run([script, "train", "run", "--resume"], capture_output=True, text=True)
    assert done.returncode == 2 and f"--code {code}" in done.stderr
    train("run", resume=True, code=code)
    assert weights("run") == weights("whole") and Path("ran").read_text() == "x"
    with pytest.warns(UserWarning, match="cannot be resumed"):
        train(config, "changed", overrides={"training.before_to_disk.on_a_copy": False})


@pytest.mark.parametrize("what", ["sentence", "link", "extension"])
def test_any_change_to_the_corpus_is_noticed(tmp_path, what):
    config = write_for(tmp_path, "ner", ["A"])

    def write(changed):
        docs = [spacy.blank("en")("we see Oslo")] * 4
        docs[0][1].is_sent_start = changed == "sentence"
        docs[0].ents = [spacy.tokens.Span(docs[0], 2, 3, "A", kb_id=f"Q{changed == 'link'}")]
        docs[0].user_data["._.", "rank", None, None] = int(changed == "extension")
        spacy.tokens.DocBin(docs=docs, store_user_data=True).to_disk(tmp_path / "train.spacy")

    write(None)
    train(config, tmp_path / "run")
    write(what)
    with pytest.raises(sg.ScheduleError, match="another training corpus"):
        train(config, tmp_path / "run", resume=True)


def test_a_finished_run_with_other_settings_is_an_error_or_with_force_replaced(config):
    train(config, "run")
    changed = {"system.seed": 3, RATE: 0.5}
    with pytest.raises(sg.ScheduleError, match=r"system.seed is 3, not 0.*learn_rate is 0.5"):
        train(config, "run", resume=True, overrides=changed)
    assert train(config, "run", resume=True, force=True).updates == 0
    assert train(config, "run", resume=True, force=True, overrides=changed).updates == 11


def test_files_that_are_not_ours_stay_and_a_refused_run_leaves_nothing(config):
    Path("out").mkdir()
    Path("out/history.jsonl").write_text("mine")
    train_here(config, Path("theirs"))
    for folder in ("out", "theirs"):
        before = sorted(Path(folder).rglob("*")), files(folder)
        assert "--force" in command("train", config, "-o", folder).stderr
        assert "is not a run" in command("finish", folder).stderr
        assert (sorted(Path(folder).rglob("*")), files(folder)) == before
    Path("mine.png").write_text("mine")
    assert "--force" in command("plot", config, "-o", "mine.png").stderr
    for name in ("a.png", "a.svg", "a.pdf"):
        assert [command("plot", config, "-o", name).exit_code for _ in range(2)] == [0, 0]


def test_a_new_run_ignores_the_requests_to_the_one_that_it_replaces(config):
    with recording(stop_after=2):
        train(config, "run")
    command("scale", "run", 0.1), command("finish", "run")
    Path("run", STATE).unlink()
    outcome = train(config, "run", force=True)
    assert (outcome.step, outcome.changes) == (10, [])
    assert "no requests" in command("requests", "run").stdout


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_request_that_ruins_the_run_is_named_and_can_be_withdrawn(config):
    with recording(stop_after=2):
        train(config, "run")
    command("scale", "run", "1e30")
    assert "factor 1e+30  waiting" in command("requests", "run").stdout
    said = command("train", "run", "--resume").stderr
    assert "diverged" in said and "--force" not in said
    assert "withdrawn" in command(*said.split("`")[1].split()[1:]).stdout
    assert train("run", resume=True).changes == []


def test_several_runs_get_a_table(config):
    best = train(config, "=run").best
    with recording(stop_after=7):
        train(config, "other")
    lines = command("show", "=run", "other").stdout.splitlines()
    assert [line.split()[:3] for line in lines[1:]] == [
        ["=run", "finished", "10"],
        ["other", "stopped", "6"],
    ]
    row, _ = csv.DictReader(command("show", "=run", "other", "--csv").stdout.splitlines())
    assert (row["run"], int(row["best_step"]), float(row["best_score"])) == ("'=run", *best)


@pytest.mark.parametrize("value", ["NaN", '{"a": 1}', "9" * 400, '"text"'], ids=lambda v: v[:4])
def test_a_value_that_is_no_number_costs_a_history_one_line(config, value):
    train(config, "run")
    path = Path("run/history.jsonl")
    path.write_text(re.sub(r'"score": [\d.]+', f'"score": {value}', path.read_text(), count=1))
    done = command("show", "run")
    assert done.exit_code == 0 and "history.jsonl: line 1 is damaged" in done.stderr


def test_damaged_strings_are_blamed_on_their_file(config):
    with recording(stop_after=2):
        train(config, "run")
    Path("run/model-last/vocab/strings.json").write_text("[1")
    assert "strings.json: is truncated" in command("train", "run", "--resume").stderr


def test_a_cooldown_is_continued_only_as_it_was_begun_and_its_advice_works(config, tmp_path):
    for seed, name in enumerate("ab"):
        train(config, name, overrides={"system.seed": seed})
    with recording(stop_after=2):
        finish("a", "c", steps=10)
    for source, steps in [("b", 10), ("a", 40)]:
        with pytest.raises(sg.ScheduleError, match="another checkpoint or --steps"):
            finish(source, "c", steps=steps, resume=True)
    finish("a", "c", steps=10, resume=True)
    with recording() as used:
        follow(command("finish", "a", "-o", "c", "--steps", 10, "--resume").stdout)
    assert max(used.of("tagger")) > 0 and finish("a", "d", steps="1 epoch").updates == 30

    with pytest.raises(sg.ScheduleError, match=r"another dev corpus.*train --from"):
        finish("a", "e", overrides={"paths.dev": "train.spacy"})
    train(None, "e", from_="a", overrides={"paths.dev": "train.spacy"})
    Path("b", STATE).write_text("?")
    with pytest.raises(sg.ScheduleError, match=r"damaged.*a copy of .*model-best.*--step"):
        finish("b", "f")
    assert finish(shutil.copytree("b/model-best", "copy"), "f", step=10).updates == 1


def failing(monkeypatch, owner, name, number, when):
    """Make a function raise the system's error `number` when its first argument suits `when`."""
    original = getattr(owner, name)

    def patched(first, *args, **kwargs):
        if when(str(first)):
            raise OSError(number, os.strerror(number), str(first))
        return original(first, *args, **kwargs)

    monkeypatch.setattr(owner, name, patched)


def test_after_a_full_disk_resume_starts_the_run_that_was_forced(config, monkeypatch):
    train(config, "run")
    train(config, "wanted", overrides={"system.seed": 7})
    with (
        monkeypatch.context() as patch,
        pytest.raises(sg.ScheduleError, match=r"make room.*--resume"),
    ):
        failing(patch, np, "savez", errno.ENOSPC, lambda _: True)
        train(config, "run", force=True, overrides={"system.seed": 7})
    assert train(config, "run", resume=True, overrides={"system.seed": 7}).updates == 11
    assert weights("run") == weights("wanted")


def test_a_state_that_may_not_be_read_is_not_called_damaged(config, monkeypatch):
    train(config, "run")
    failing(monkeypatch, Path, "open", errno.EACCES, lambda path: path.endswith(STATE))
    with pytest.raises(sg.ScheduleError, match=r"cannot be read: Permission denied\.$"):
        train(config, "run", resume=True)


def test_a_busy_file_or_a_rename_that_fails_once_does_not_end_the_run(config, monkeypatch):
    once = iter([False] * 6 + [True])
    failing(monkeypatch, os, "unlink", errno.EBUSY, lambda path: ".nfs" in path)
    failing(monkeypatch, Path, "replace", errno.EACCES, lambda _: next(once, False))
    with after_update({3: Path("run/model-last/.nfs0001").touch}):
        assert train(config, "run", overrides={"training.max_steps": 20}).step == 20
    assert next(once, None) is None and list(Path("run").rglob(".nfs0001"))


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"training.patience": -1}, "ends the run at step 0"),
        ({"paths.dev": "empty.spacy"}, "the dev set is empty"),
        ({RATE: -0.01}, "negative"),
        ({RATE: sg.plateau(0.01, mode="min", patience=1).to_config()}, "mode"),
    ],
)
def test_checks_errors_stop_a_run_before_its_first_update(config, changes, said):
    spacy.tokens.DocBin().to_disk("empty.spacy")
    write_varied(config.parent, RELATIVE | changes)
    assert [said in each.message for each in check(config) if each.severity == "error"] == [True]
    with recording() as used, pytest.raises(sg.ScheduleError, match=said):
        train(config, "run")
    assert not used and not Path("run").exists()


def test_checks_warnings_are_printed_and_the_last_step_is_evaluated(config):
    write_varied(config.parent, {RATE: sg.linear(0.01, 0, 10), "training.eval_frequency": 200})
    assert "warning: " in (said := command("train", config, "-o", "run").stderr) and "zero" in said
    assert [row["step"] for row in history("run")] == [0, 30]


def test_no_evaluations_at_all_is_an_error(config):
    for name in ("train", "check"):
        assert "divide by zero" in command(name, config, "--training.eval_frequency", 0).output


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("kind", "rate"), [("tagger", 1e12), ("textcat", 1e38)])
def test_divergence_is_one_line(tmp_path, kind, rate):
    config = write_for(tmp_path, kind, ["A", "B"], {RATE: rate, "training.max_steps": 50})
    done = command("train", config, "-o", tmp_path / "run")
    assert (
        done.exit_code == 2
        and "the run diverged at step" in done.stderr
        and f"{rate:g}" in done.stderr
    )


@pytest.mark.any_stack
def test_spacys_log_file_has_every_evaluation_once(config, tmp_path):
    logger = {"@loggers": "spacy.ConsoleLogger.v3", "output_file": "log.jsonl"}
    write_varied(tmp_path, {"training.logger": logger})
    train_here(config)
    theirs = Path("log.jsonl").rename("theirs.jsonl")
    for updates in (12, 6):
        with recording(stop_after=updates):
            train(config, "run", resume=True)
        Path("log.jsonl").write_text(Path("log.jsonl").read_text()[:-20])  # as a kill leaves it
    train("run", resume=True)
    ours, wanted = (
        map(json.loads, path.read_text().splitlines()) for path in (Path("log.jsonl"), theirs)
    )
    for row, other in zip(ours, wanted, strict=True):
        assert all(row[key] == pytest.approx(other[key]) for key in other)


def test_spacy_trains_own_flags(config, caplog):
    assert "nothing will be kept" in command("train", config).stdout
    with caplog.at_level("WARNING", "spacy"):
        for flag in ("--verbose", "-V"):
            assert command("train", config, flag, "--output-path", flag[-1]).exit_code == 0
            assert spacy.util.logger.getEffectiveLevel() == 10
    with config.open() as file:
        subprocess.run(
            [sys.executable, "-m", "schedgen", "train", "-", "-o", "piped"],
            stdin=file,
            check=True,
            capture_output=True,
        )
    assert weights("piped") == weights("V")


@pytest.mark.any_stack
def test_paths_stay_text(config, tmp_path):
    is_old = version("confection").startswith("0.")  # which garbles any "$" as it reads it
    name = shutil.copy("train.spacy", "a b.spacy" if is_old else "a$b.spacy")
    with recording(stop_after=2):
        done = command("train", config, "-o", "a\u3000b\tc", "--paths.train", name)
    assert "Finished" in follow(done.stdout).stdout and len(history("a\u3000b\tc")) == 3
    assert train("a\u3000b\tc", resume=True, overrides={"training.max_steps": 11}).updates == 1
    write_varied(tmp_path, {"nlp.pipeline": ["a/b"], "components": {"a/b": {"factory": "tagger"}}})
    assert "no folder can be named" in command("train", config, "-o", "run").stderr


def test_a_printed_command_suits_the_shell(monkeypatch):
    word = "a\x1b[0m 'é\n$b"
    line = command_line(["printf", "%s", word])
    assert line.isprintable() and subprocess.check_output(["bash", "-c", line]).decode() == word
    monkeypatch.setattr(sys, "platform", "win32")
    assert command_line(["-o", "C:\\a b\\", "a&b", "C:\\x"]) == '-o "C:\\a b\\\\" "a&b" C:\\x'


def test_ctrl_break_stops_a_run(config, monkeypatch):
    """Only Windows has that signal, so another stands in for it."""
    monkeypatch.setattr(signal, "SIGBREAK", signal.SIGUSR2, raising=False)
    with after_update({2: lambda: signal.raise_signal(signal.SIGUSR2)}):
        assert train(config, "run").signal == signal.SIGUSR2


def test_it_says_when_model_best_has_been_moved_away(config):
    write_varied(config.parent, {RATE: sg.chain(0.01, 5, milestones=[11])})
    train(config, "run", overrides={"training.max_steps": 11})
    shutil.move("run/model-best", "kept")
    said = command("train", "run", "--resume", "--training.max_steps", 13).stdout
    assert "Saved model-last in run. Its model-best, of step" in said


def test_what_a_gpu_would_need(tmp_path, monkeypatch):
    """Stand-ins: the current ops differ from the layers' own, and seeding the GPU is recorded."""
    import thinc.api

    config, seeds = write_varied(tmp_path, PARSER | {"system.seed": 5}), []
    with recording(stop_after=2):
        train(config, tmp_path / "run")
    seed = spacy.util.fix_random_seed
    monkeypatch.setattr(spacy.util, "fix_random_seed", lambda n=0: (seeds.append(n), seed(n)))
    monkeypatch.setattr(thinc.api, "get_current_ops", lambda: None)
    assert train(tmp_path / "run", resume=True).step == 30 and set(seeds) == {5}
