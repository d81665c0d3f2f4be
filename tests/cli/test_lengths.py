"""The commands on lengths such as "100%" and "1 epoch", on components, and on overrides."""

import csv
import io
import json
import math
import shlex

import pytest
from confection import Config
from pipelines import write_config
from typer.testing import CliRunner

import schedgen as sg
from schedgen.analysis import plot
from schedgen.cli import app
from schedgen.cli.options import split_overrides

RATE = "training.optimizer.learn_rate"
RELATIVE = 'warmup_cosine(0.005, "1 epoch", "100%")'
BY_EPOCHS = """\
[training]
max_steps = 0
max_epochs = 10

[training.optimizer]
@optimizers = "Adam.v1"
# the peak is from a sweep
learn_rate = 0.001
L2 = 0.01

[training.batcher]
size = 100
"""
COMPONENTS = """\
[training]
max_steps = 10

[training.optimizer]
learn_rate = [1.0, 2.0, 3.0, 4.0]

[training.before_update]
@callbacks = "schedgen.dropout.v1"
schedule = 0.1

[training.before_update.before_update]
@callbacks = "schedgen.components.v1"

[training.before_update.before_update.components]

[training.before_update.before_update.components.encoder]
scale = 0.5
frozen_steps = "20%"

[training.before_update.before_update.components.head]
learn_rate = [7.0, 8.0]
frozen_steps = 1
"""


def run(*args, status=0):
    result = CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def shown(*args):
    found = json.loads(run("show", *args, "--json").stdout)
    return [(each["peak_step"], each["last_step"], each["assumed"]) for each in found]


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.cfg").write_text(BY_EPOCHS)
    run("config", RELATIVE, "--into", "a.cfg")
    return tmp_path / "a.cfg"


def test_show_says_what_it_assumed(config):
    ((peak, last, assumed),) = shown(config)
    assert (peak, last) == (1000, 9999) and "An epoch is assumed to be 1,000 steps" in assumed
    assert assumed in run("show", config).stdout and assumed in run("show", config, "--csv").stderr
    assert shown(config, "--steps-per-epoch", 30) == [(30, 299, None)]
    assert shown(config, "--steps-per-epoch", 30, "--training.max_steps", 100) == [(30, 100, None)]
    ((peak, last, assumed),) = shown(config, "--training.max_steps", 500)
    assert (peak, last) == (100, 500) and "100 steps" in assumed  # 1,000 would not fit


@pytest.mark.parametrize("rate", ["0.001", "inverse_sqrt(0.001, 50)", "cosine(0.001, 0, 300)"])
@pytest.mark.parametrize("max_steps", [0, 5000])
def test_show_says_so_when_only_the_drawing_needs_the_epochs(config, rate, max_steps):
    run("config", rate, "--into", config)
    words = [config, "--training.max_steps", max_steps]
    ((_, last, assumed),) = shown(*words)
    assert f"assumed to be {last + 1:,} steps" in assumed and "max_epochs = 10" in assumed
    assert assumed in " ".join(run("show", *words).stdout.split())
    assert shown(*words, "--steps-per-epoch", 30)[0][1:] == (299, None)
    assert shown(*words, "--steps", 70)[0][1:] == (69, None)


def test_an_expression_takes_the_options_or_a_configs_run(config):
    assert shown(RELATIVE, "--steps", 80, "--steps-per-epoch", 7) == [(7, 79, None)]
    assert shown(RELATIVE, config, "--steps-per-epoch", 30) == [(30, 300, None), (30, 299, None)]
    ((_, last, assumed),) = shown('cosine(1, 0, "50%")')
    assert last == 5000 and "10,000 steps" in assumed and "epoch" not in assumed
    ((_, last, assumed),) = shown('cosine(1, 0, "2 epochs")')
    assert last == 2000 and "The run" not in assumed and "--count" not in assumed


def test_plot_says_what_it_assumed(config):
    pytest.importorskip("matplotlib")
    assert "assumed to be 1,000 steps" in run("plot", config, "-o", "a.svg").stdout
    assert "assumed to be 1,000 steps" in plot(config).texts[0].get_text()
    known = plot(config, steps_per_epoch=30)
    steps, values = known.axes[0].lines[0].get_data()
    assert (steps[values.argmax()], steps[-1], list(known.texts)) == (30, 299, [])


def test_a_run_with_no_end_is_an_error_that_says_what_to_write(config):
    assert (
        "Set training.max_steps" in run("show", config, "--training.max_epochs", 0, status=2).stderr
    )
    assert "streamed" in run("check", config, "--training.max_epochs", -1, status=1).stdout


@pytest.mark.slow
def test_epochs_are_counted_from_the_corpus(tmp_path):
    pytest.importorskip("spacy")
    limits = {"training.max_steps": 0, "training.max_epochs": 3, "training.batcher.size": 7}
    # No component is built, so one that is not installed does not matter.
    absent = {"components.tok2vec.factory": "absent", "nlp.lang": "xx"}
    path = write_config(tmp_path, {RATE: sg.parse(RELATIVE).to_config(), **limits, **absent})
    epoch = math.ceil(600 / 7)
    assert shown(path, "--count") == [(epoch, 3 * epoch - 1, None)]
    assert "no findings" in run("check", path, "--count").stdout
    short = run("check", path, "--count", f"--{RATE}.total_steps", 2 * epoch, status=1).stdout
    assert f'for {epoch} of {3 * epoch} steps (33%). Set total_steps = "100%".' in short
    for wrong in (["--paths.train", "absent.spacy"], ["--steps-per-epoch", 5]):
        assert run("show", path, "--count", *wrong, status=2).stderr.count("\n") == 1


def test_each_components_resulting_rate_is_drawn(tmp_path):
    (tmp_path / "a.cfg").write_text(COMPONENTS)
    rates = {}
    text = run("show", tmp_path / "a.cfg", "--csv", "--steps", 5).stdout
    for row in csv.DictReader(io.StringIO(text)):
        rates.setdefault(row["section"].rpartition(".")[2], []).append(float(row["value"]))
    assert rates == {
        "learn_rate": [1, 2, 3, 4, 4],
        "encoder": [0, 0, 1.5, 2, 2],
        "head": [0, 7, 8, 8, 8],
    }
    pytest.importorskip("matplotlib")
    (axes,) = plot(tmp_path / "a.cfg", steps=5).axes
    assert [line.get_ydata().tolist() for line in axes.lines] == list(rates.values())
    assert axes.get_legend().get_texts()[1].get_text().endswith("[encoder]")


@pytest.mark.parametrize(
    "expression",
    [
        RELATIVE,
        'warmup_cosine(1, "1 epoch", 1000)',
        'wsd(1, "0.5 epochs", "20%", "10 epochs")',
        'step_decay(1, [7, "30%", "60%"])',
        '2 * warmup(cosine(1, 0, "90%"), "10%") + linear(0, 1, 10**8)',
        'chain(1, linear(1, 0, "1 epoch"), durations=["1 epoch"])',
    ],
)
def test_config_prints_lengths_as_they_were_written(expression):
    text = run("config", expression, "--section", "rate").stdout
    assert all(f'"{length}"' in text for length in expression.split('"')[1::2])
    for lengths in ({"steps": 900, "steps_per_epoch": 70}, {"steps": 333, "steps_per_epoch": 12}):
        read = sg.from_config(Config().from_str(text), **lengths)
        assert (read.values(1000) == sg.parse(expression, **lengths).values(1000)).all()


@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda text: f"\ufeff{text}".replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: f"# r\xe9glage\n{text}".encode("latin-1"),
    ],
    ids=["plain", "windows", "cr", "latin-1"],
)
def test_config_into_changes_only_the_old_value(tmp_path, saved):
    (tmp_path / "a.cfg").write_bytes(saved(BY_EPOCHS))
    run("config", "constant(5)", "--into", tmp_path / "a.cfg")
    run("config", RELATIVE, "--into", tmp_path / "a.cfg")
    block = run("config", RELATIVE).stdout
    expected = BY_EPOCHS.replace("learn_rate = 0.001\nL2 = 0.01\n", f"L2 = 0.01\n\n{block}")
    assert (tmp_path / "a.cfg").read_bytes() == saved(expected)


def test_config_into_warns_of_a_block_that_does_not_suit_the_run(config):
    assert not run("config", RELATIVE, "--into", config).stderr
    warned = run("config", "linear(0.2, 0, 9)", "--into", config)
    assert "the rate is zero from step 9" in warned.stderr
    before = config.read_bytes()
    run("config", "cosin(1, 0, 9)", "--into", config, status=2)
    run("config", RELATIVE, "--into", "absent.cfg", status=2)
    assert config.read_bytes() == before and not config.with_name("absent.cfg").exists()


@pytest.mark.parametrize("environment", ["", "--a.b 'two words' --c.d-e=0.3 --a.flag"])
@pytest.mark.parametrize(
    "line",
    [
        "--paths.train-data x --paths.dev-data=y-z",
        "--a.b 1 --a.c=1e-3 --a.d -1 --a.e .5 --a.f 01 --a.g 0.3 --a.h NaN --a.i=x=y",
        """--a.flag --a.b '["x", 1]' --a.c null --a.d 100% --a.e '' --a.b 2 --a.last""",
    ],
)
def test_overrides_are_read_as_spacy_reads_them(monkeypatch, environment, line):
    util = pytest.importorskip("spacy.cli._util")
    monkeypatch.setenv("SPACY_CONFIG_OVERRIDES", environment)
    expected = util.parse_config_overrides(shlex.split(line))
    assert repr(split_overrides(["a.cfg", *shlex.split(line)])) == repr((["a.cfg"], expected))


def test_overrides_in_the_environment_reach_the_commands(config, monkeypatch):
    monkeypatch.setenv("SPACY_CONFIG_OVERRIDES", "--training.max_epochs 4")
    assert shown(config, "--steps-per-epoch", 5, "--training.max_epochs", 9) == [(5, 19, None)]
    monkeypatch.setenv("SPACY_CONFIG_OVERRIDES", "max_epochs=4")
    assert "SPACY_CONFIG_OVERRIDES: " in run("check", config, status=2).stderr


def test_check_takes_the_trainer(config):
    run("config", "cosine(1e-3, 0, '100%')", "--into", config)
    words = "check", config, "--steps", 9000
    assert "stopped-decay" in run(*words, status=1).stdout
    assert "no findings" in run(*words, "--trainer", "schedgen").stdout
    assert "'schedgen'" in run("check", config, "--trainer", "shedgen", status=2).stderr


def test_config_into_leaves_each_line_its_own_ending(tmp_path):
    lines = BY_EPOCHS.splitlines()
    mixed = [
        line + ["\n", "\r\n", "\n", "\r"][i % 4] if line else "\r\n" for i, line in enumerate(lines)
    ]
    (tmp_path / "a.cfg").write_bytes("".join(mixed).encode())
    run("config", "constant(5)", "--into", tmp_path / "a.cfg")
    after = iter((tmp_path / "a.cfg").read_bytes().decode().splitlines(keepends=True))
    assert all(line in after for line in mixed if not line.startswith("learn_rate"))
