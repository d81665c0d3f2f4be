"""`train --seeds`, and the commands that take its folder."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from pipelines import command, history, weights, write_varied, write_varied_corpus

import schedgen as sg
from schedgen._run.folder import RunFolder
from schedgen.integrations.spacy import compare, train

pytest.importorskip("spacy")
pytestmark = pytest.mark.slow

LIMITS = {"training.max_steps": 150, "training.eval_frequency": 10, "system.seed": 4}
PIDS = "import os; open(f'pid-{os.getpid()}', 'w')"


@pytest.fixture(scope="module")
def singles(tmp_path_factory):
    """A config, and the weights of single runs with three seeds."""
    folder = tmp_path_factory.mktemp("singles")
    config = write_varied(folder, LIMITS)
    for seed in (4, 5, 6):
        train(config, folder / "all" / f"seed-{seed}", overrides={"system.seed": seed})
    return config, weights(folder / "all")


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("victim", ["parent", "child", "Ctrl-C"])
def test_each_seed_has_the_weights_of_a_single_run_whatever_is_killed(
    singles, tmp_path, monkeypatch, victim
):
    monkeypatch.chdir(tmp_path)
    Path("code.py").write_text(PIDS)
    words = ["train", singles[0], "-o", "runs", "--seeds", "3", "--jobs", "2", "--code", "code.py"]
    with subprocess.Popen(
        [sys.executable, "-m", "schedgen", *words],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as parent:
        wait_for(lambda: any(Path("runs").glob("*/schedgen-state.npz")))
        if victim == "Ctrl-C":
            os.killpg(parent.pid, signal.SIGINT)
        else:
            child = int(next(Path().glob("pid-*")).name[4:])
            os.kill(parent.pid if victim == "parent" else child, signal.SIGKILL)
        said = parent.stdout.read()
    wait_for(lambda: not any(RunFolder(run).is_running() for run in Path("runs").iterdir()))
    if victim == "child":
        assert parent.returncode == 2 and said.count("finished at") == 2 and "--resume" in said
    if victim == "Ctrl-C":
        assert parent.returncode == 130 and said.count("stopped and saved") == 2, said
    with pytest.raises(sg.ScheduleError, match="has not finished"):
        compare("runs", "runs", data=singles[0].with_name("dev.spacy"))
    done = command("train", "runs", "--resume", "--jobs", 2, "--code", "code.py")
    assert done.exit_code == 0 and weights("runs") == singles[1]


@pytest.mark.any_stack
def test_a_folder_of_seeds_is_extended_shown_steered_cooled_and_compared(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = write_varied(tmp_path)
    (tmp_path / "test").mkdir()
    write_varied_corpus(tmp_path / "test" / "test.spacy", 200, seed=1)
    assert [run.step for run in train(config, "good", seeds=2, jobs=2).runs] == [30, 30]
    for seed in range(4):
        train(config, f"bad/seed-{seed}", overrides={"system.seed": seed, "training.max_steps": 1})
    words = ["compare", "good", "bad", "--data", "test/test.spacy", "--fail-if-worse"]
    assert "too few seeds" in command(*words).stdout
    assert [run.updates for run in train("good", resume=True, seeds=3, jobs=2).runs] == [0, 0, 31]
    done = command(*words, "--json")
    (found,) = json.loads(done.stdout)
    assert (found["verdict"], found["seeds"], found["baseline_seeds"]) == ("worse", 4, 3)
    assert done.exit_code == 1 and found["baseline_seconds"] > 0
    assert command("show", "good").stdout.count("finished") == 3
    assert command("scale", "good", 2).stdout.count("The request waits") == 3
    assert command("requests", "good", "--withdraw", "all").stdout.count("withdrawn") == 3
    command("finish", "good", "-o", "cooled", "--steps", 4, "--jobs", 2)
    assert [history(f"cooled/seed-{n}")[-1]["step"] for n in range(3)] == [34] * 3

    for options, cause in [
        ({}, "holds seeds"),
        ({"seeds": 3}, "--resume"),
        ({"seeds": 2, "force": True}, "also holds seed-2"),
        ({"seeds": 0}, "seeds=0"),
        ({"seeds": 2, "output": "good/seed-0"}, "single run"),
        ({"seeds": 2, "output": None}, "needs an --output"),
        ({"jobs": 2, "output": "new"}, "Pass --seeds"),
        ({"seeds": 1, "output": "new", "overrides": {"paths.train": "absent"}}, "seed-0: "),
    ]:
        with pytest.raises(sg.ScheduleError, match=cause):
            train(config, **{"output": "good"} | options)
    assert not Path("new").exists()
