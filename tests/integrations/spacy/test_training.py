"""`schedgen train` against `spacy train`, and broken runs against unbroken ones."""

import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from pipelines import (
    ENCODER,
    GROWING,
    LOGGER,
    PADDED,
    PARSER,
    Watched,
    different,
    files,
    for_components,
    history,
    recording,
    train_here,
    transformer,
    weights,
    write_varied,
    write_varied_corpus,
)
from support import PROGRAMS, python

import schedgen as sg
from schedgen.integrations.spacy import train
from schedgen.integrations.spacy.training import snapshot as run_state
from schedgen.integrations.spacy.training.saving import OutputFolder

spacy = pytest.importorskip("spacy")
pytestmark = pytest.mark.slow

RATE, STATE = "training.optimizer.learn_rate", "schedgen-state.npz"
AVERAGES = {"training.optimizer.use_averages": True}
AUGMENTER = {
    "corpora.train": {
        "@readers": "spacy.Corpus.v1",
        "path": "${paths.train}",
        "augmenter": {"@augmenters": "spacy.lower_case.v1", "level": 0.5},
    }
}
READS_TAGS = {
    "@architectures": "spacy.Tok2Vec.v2",
    "embed": {
        "@architectures": "spacy.MultiHashEmbed.v2",
        "width": 16,
        "attrs": ["NORM", "TAG"],
        "rows": [50, 50],
        "include_static_vectors": False,
    },
    "encode": {
        "@architectures": "spacy.MaxoutWindowEncoder.v2",
        "width": 16,
        "depth": 1,
        "window_size": 1,
        "maxout_pieces": 2,
    },
}
HALVING = {RATE: sg.warmup(sg.plateau(0.05, mode="max", patience=1, factor=0.7), 4)}
OWN_RATES = for_components(
    {"@callbacks": "schedgen.dropout.v1", "schedule": sg.linear(0.3, 0, 40).to_config()},
    tok2vec={"scale": sg.warmup(0.5, 5), "frozen_steps": 7, "L2": 0.1},
    tagger={"learn_rate": sg.plateau(0.02, mode="max", patience=1, factor=0.8)},
)
RUNS = {
    "parser": PARSER,
    "averages": PARSER | AVERAGES | GROWING,
    "accumulated": PARSER | {"training.accumulate_gradient": 3},
    "frozen": PARSER | {"training.frozen_components": ["tagger"], "components.tagger": "source"},
    "sourced": PARSER | {"components.tagger": "source"},
    "annotating": PARSER
    | GROWING
    | {"training.annotating_components": ["tagger"], "components.parser.model.tok2vec": READS_TAGS},
    "augmented": PARSER | AUGMENTER | GROWING,
    "padded": PARSER | PADDED,
    "epochs": GROWING | {"training.max_steps": 0, "training.max_epochs": 3},
    "patience": {"training.max_steps": 0, "training.patience": 20, RATE: 0.003},
    "streamed": PARSER | AUGMENTER | GROWING | {"training.max_epochs": -1},
    "streamed and padded": PARSER | AUGMENTER | PADDED | {"training.max_epochs": -1},
    "RAdam": {"training.optimizer": {"@optimizers": "RAdam.v1", "learn_rate": 0.01}},
    "our blocks": PARSER | OWN_RATES | HALVING | {"training.logger": LOGGER},
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    train_here(write_varied(folder, {"components.tagger.model.tok2vec": ENCODER}), folder)
    return {"source": str(folder / "model-last")}


def progress(folder):
    saved = run_state.read(folder / STATE).progress
    return saved.step, saved.results, saved.words


def assert_same_models(a, b, but=()):
    for model in ("model-best", "model-last"):
        assert not different(files(a / model, but), files(b / model, but))


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.any_stack
def test_unbroken_or_stopped_it_gives_spacys_models_bit_for_bit(tmp_path, name, source):
    changes = {key: source if value == "source" else value for key, value in RUNS[name].items()}
    base = {"training.max_steps": 40, "training.eval_frequency": 10}
    config = write_varied(tmp_path, base | changes, sentences=70)
    train_here(config, tmp_path / "spacy")
    whole = train(config, tmp_path / "whole")
    # We also evaluate the last step of a run by epochs.
    assert_same_models(
        tmp_path / "spacy", tmp_path / "whole", ["meta.json"] if name == "epochs" else []
    )
    assert whole.signal is None and whole.step > 25

    for updates in (3, 8, 13):
        with recording(stop_after=updates):
            stopped = train(config, tmp_path / "broken", resume=True)
        assert (stopped.signal, stopped.updates) == (signal.SIGTERM, updates)
    assert train(config, tmp_path / "broken", resume=True).scores == whole.scores
    assert_same_models(tmp_path / "whole", tmp_path / "broken")
    assert progress(tmp_path / "whole") == progress(tmp_path / "broken")


@pytest.mark.parametrize(
    "changes",
    [PARSER | AVERAGES | GROWING | {"training.patience": 100}, HALVING | OWN_RATES | PADDED],
    ids=["parser", "plateaus and components"],
)
def test_killed_twenty_times_it_ends_as_the_unbroken_run(tmp_path, changes):
    config = write_varied(tmp_path, changes | {"training.max_steps": 143})
    train(config, tmp_path / "whole")
    python(PROGRAMS / "killed_runs.py", config, tmp_path / "killed", 20, 2, 12)
    assert_same_models(tmp_path / "whole", tmp_path / "killed")
    assert progress(tmp_path / "whole") == progress(tmp_path / "killed")
    assert history(tmp_path / "whole") == history(tmp_path / "killed") != []
    left = {path.name for path in (tmp_path / "killed" / ".schedgen").iterdir()}
    assert left <= {"lock", "status.json", "trained-on.npy"}


def test_a_killed_transformer_ends_as_the_unbroken_run(tmp_path):
    pytest.importorskip("spacy_transformers", reason="needs the extra `test-torch`")
    rates = for_components(transformer={"scale": 0.01, "frozen_steps": 1, "layer_decay": 0.8})
    changes = transformer() | rates | {"training.max_steps": 7, "training.eval_frequency": 3}
    config = write_varied(tmp_path, changes)
    train(config, tmp_path / "whole")
    python(PROGRAMS / "killed_runs.py", config, tmp_path / "killed", 2, 5, 5)
    ours, theirs = (run_state.read(tmp_path / name / STATE).arrays for name in ("killed", "whole"))
    assert len(ours) == len(theirs) > 300
    assert all(np.array_equal(ours[name], theirs[name]) for name in theirs)
    assert progress(tmp_path / "whole") == progress(tmp_path / "killed")


@pytest.mark.parametrize(
    ("key", "short", "long"), [("max_steps", 100, 200), ("max_epochs", 2, 4)], ids=str
)
def test_an_extended_run_equals_a_longer_one(tmp_path, key, short, long, recwarn):
    rate = {RATE: sg.inverse_sqrt(0.02, 10), "training.eval_frequency": 30, "training.max_steps": 0}
    config = write_varied(tmp_path, PARSER | GROWING | AVERAGES | rate | {f"training.{key}": long})
    train_here(config, tmp_path / "long")
    train(config, tmp_path / "extended", overrides={f"training.{key}": short})
    assert not train(
        config, tmp_path / "extended", overrides={f"training.{key}": short}, resume=True
    ).updates
    train(config, tmp_path / "extended", resume=True)
    assert not different(*(weights(tmp_path / run / "model-last") for run in ("long", "extended")))
    assert not [warning for warning in recwarn if "jumps" in str(warning.message)]


def test_extending_a_decay_warns_of_the_jump(tmp_path):
    rate = {**sg.linear(0.01, 0, 1).to_config(), "steps": "100%"}
    config = write_varied(tmp_path, {RATE: rate, "training.max_steps": 9})
    train(config, tmp_path / "run")
    with pytest.warns(UserWarning, match=r"learn_rate jumps from 0 to 0\.005 at step 10"):
        train(config, tmp_path / "run", resume=True, overrides={"training.max_steps": 20})


def test_it_shows_the_values_and_feeds_plateaus_without_our_logger(tmp_path, capsys):
    _, logged = train_here(write_varied(tmp_path, HALVING | {"training.logger": LOGGER}))
    train(write_varied(tmp_path, HALVING), tmp_path / "run")
    table = Watched([], capsys.readouterr().out, None).table()
    assert table == logged.table() and 0 < table[-1]["LEARN_RATE"] < 0.03


@pytest.fixture(scope="module")
def saved_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    train(write_varied(folder, {"training.max_steps": 10}), folder / "run")
    return folder


@pytest.fixture
def run(saved_run, tmp_path):
    return saved_run / "config.cfg", shutil.copytree(saved_run / "run", tmp_path / "run")


LONGER = {"training.max_steps": 20}


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"components.tok2vec.model.depth": 2}, "another pipeline"),
        ({"training.optimizer.use_averages": True}, "another optimizer"),
        ({"paths.train": "train.spacy"}, "another training corpus"),
        ({"paths.dev": "dev.spacy"}, "another dev corpus"),
        ({"training.max_epochs": -1}, "another training corpus"),
    ],
)
def test_a_change_that_cannot_be_continued_is_an_error(
    run, tmp_path, monkeypatch, overrides, cause
):
    monkeypatch.chdir(tmp_path)
    write_varied_corpus(tmp_path / "train.spacy", seed=1)
    before = files(run[1])
    with pytest.raises(sg.ScheduleError, match=cause):
        train(*run, resume=True, overrides=LONGER | overrides)
    assert files(run[1]) == before


def test_a_corpus_that_has_only_moved_is_the_same(run, tmp_path):
    moved = shutil.copy(run[0].with_name("train.spacy"), tmp_path)
    assert train(*run, resume=True, overrides=LONGER | {"paths.train": moved}).updates == 10


def test_a_saved_run_is_replaced_only_with_force(run):
    config, folder = run
    before = files(folder)
    with pytest.raises(sg.ScheduleError, match=r"--resume.*--force"):
        train(config, folder)
    with pytest.raises(sg.ScheduleError, match="cannot set up"):
        train(config, folder, force=True, overrides={"paths.train": "absent.spacy"})
    with pytest.raises(sg.ScheduleError, match="not in the pipeline"):
        wrong = for_components(absent={"scale": 2})
        train(config, folder, force=True, overrides=wrong)
    assert files(folder) == before
    (folder / STATE).unlink()  # as spacy train leaves a folder
    with pytest.raises(sg.ScheduleError, match="no state to continue"):
        train(config, folder, resume=True)
    assert train(config, folder, force=True).updates == 11


def test_a_second_process_on_the_folder_gets_an_error(run):
    with OutputFolder(run[1]).locked():
        done = python("-m", "schedgen", "train", run[0], "-o", run[1], "--resume", check=False)
    assert done.returncode == 2 and "another process is training" in done.stderr


def test_a_full_disk_leaves_the_last_state_and_models(run):
    config, folder = run
    before = files(folder)
    code = """if True:
        import resource, signal, sys
        from schedgen.cli import main
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv.pop(1)),) * 2)
        main()
    """
    room = (folder / STATE).stat().st_size - 999  # for each file of the models, but not the state
    args = ["train", config, "-o", folder, "--resume", "--training.max_steps", 20]
    done = python("-B", "-c", code, room, *args, check=False)
    assert done.returncode == 2 and "cannot be written" in done.stderr
    assert files(folder) == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_says_how_to_continue(saved_run, tmp_path, number):
    args = ["train", saved_run / "config.cfg", "-o", tmp_path / "a b", "--training.max_steps", 0]
    command = [sys.executable, "-m", "schedgen", *map(str, args)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.split()[1:2] == ["5"])
        process.send_signal(number)
        said = process.stdout.read()
    assert process.returncode == 128 + number
    assert f"saved after step {progress(tmp_path / 'a b')[0]}" in said
    assert said.rstrip().endswith("a b' --training.max_steps 0 --resume")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_damaged_pickled_or_newer_state_gets_a_clear_error(run, tmp_path):
    state = run[1] / STATE
    arrays = dict(np.load(state))
    newer = json.dumps(json.loads(arrays["json"].tobytes()) | {"version": 99}).encode()
    for damage, cause in [
        (lambda: state.write_bytes(state.read_bytes()[:5000]), "is damaged"),
        (
            lambda: np.savez(state, **arrays, x=np.array([Trap(str(tmp_path / "ran"))])),
            "is damaged",
        ),
        (lambda: np.savez(state, json=np.frombuffer(newer, np.uint8)), "newer release"),
    ]:
        damage()
        with pytest.raises(sg.ScheduleError, match=cause):
            train(*run, resume=True)
    assert not (tmp_path / "ran").exists()
