import configparser
import csv
import io
import json
import os
import re

import pytest
from confection import Config, ConfigValidationError
from support import ROOT, SHARED, needs_shared, python, take
from typer.testing import CliRunner

import schedgen as sg
from schedgen.cli import app

TRANSFORMER = ROOT / "configs" / "transformer.cfg"
FAULTY = re.sub("total_steps = .*", "total_steps = 5000", TRANSFORMER.read_text())
BLOCK = '@schedules = "schedgen.linear.v1"\nstart = 1\nend = -1\nsteps = 4\n'


def run(*args):
    return CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_list():
    lines = run("list").stdout.splitlines()
    assert [line.split()[0] for line in lines] == sg.names()
    assert "compounding.v1" in sg.names() and any("half a cosine wave" in line for line in lines)
    one = run("list", "warmup").stdout
    assert "steps = ..." in one and "overlap = false" in one and "learn_rate.schedule]" in one
    assert "base_rate = ..." in run("list", "decaying.v1").stdout


def test_show_json():
    (shown,) = json.loads(run("show", TRANSFORMER, "--json", "--training.max_steps=1000").stdout)
    assert [shown[key] for key in ("steps", "first", "peak", "peak_step", "last")] == [
        1001,
        0,
        5e-5,
        60,
        0,
    ]
    assert [(p["kind"], p["first_step"], p["last_step"]) for p in shown["phases"]] == [
        ("rises", 0, 59),
        ("falls", 60, 1000),
    ]


def test_show_finds_the_phases_and_the_length_of_a_plain_generator():
    (shown,) = json.loads(run("show", "warmup_linear.v1(1.0, 10, 5000)", "--json").stdout)
    assert [(p["kind"], p["first_step"]) for p in shown["phases"]] == [
        ("rises", 0),
        ("falls", 10),
        ("holds", 5000),
    ]


def test_show_csv_of_one_section():
    args = ROOT / "configs" / "spacy_tagger.cfg", "--section", "training.batcher", "--steps", 3
    rows = list(csv.DictReader(io.StringIO(run("show", *args, "--csv").stdout)))
    assert [(row["step"], row["value"]) for row in rows] == [
        ("0", "100"),
        ("1", "100"),
        ("2", "101"),
    ]


@pytest.mark.parametrize(
    "source",
    [
        "constant(0)",
        "linear(-1e308, 1e307, 2)",
        "linear(0, 5e-324, 9)",
        "from_values([1])",
        "cycle([0, 1], growth=1e300)",
    ],
)
@pytest.mark.parametrize("steps", [[], ["--steps", 1], ["--steps", 10**11]])
def test_show_draws_awkward_schedules_within_80_columns(source, steps):
    result = run("show", source, *steps)
    assert result.exit_code == 0
    assert (
        max(len(line) for line in result.stdout.splitlines() if not line.startswith("This ")) <= 80
    )


def test_config_prints_a_block_that_reads_back():
    text = run("config", "warmup(cosine(1e-3, 0, 2), 1)").stdout
    assert text.startswith("[training.optimizer.learn_rate]\n")
    config = Config().from_str("[training]\n[training.optimizer]\n" + text)
    assert take(sg.from_config(config), 4) == [0, 1e-3, 5e-4, 0]
    assert run("config", "constant(1)", "--section", "a.b").stdout.startswith("[a.b]\n")


def test_check_exit_statuses_and_json(tmp_path):
    (tmp_path / "bad.cfg").write_text(FAULTY)
    assert run("check", TRANSFORMER).exit_code == 0
    assert run("check", TRANSFORMER, "bad.cfg").exit_code == 1
    assert run("check", "bad.cfg", "--ignore", "zero-rate").exit_code == 0
    assert run("check", "--training.max_steps", 5000, "bad.cfg").exit_code == 0
    assert (
        run("check", "bad.cfg", "--training.max_epochs", 5, "--steps-per-epoch", 1000).exit_code
        == 0
    )
    both = run("check", "absent.cfg", "bad.cfg", "--json")
    findings = json.loads(both.stdout)
    assert both.exit_code == 2
    assert [list(finding) for finding in findings] == [
        ["file", "section", "rule", "severity", "message"]
    ] * 2
    assert [(f["file"], f["rule"]) for f in findings] == [
        ("absent.cfg", "unreadable"),
        ("bad.cfg", "zero-rate"),
    ]


@pytest.mark.parametrize(
    "content",
    [
        FAULTY.encode("utf-8-sig"),
        FAULTY.replace("\n", "\r\n").encode(),
        FAULTY.replace("\n", "\r").encode(),
        FAULTY.replace("\n", " \t\n").rstrip().encode(),
        ("# r\xe9glage\n" + FAULTY).encode("cp1252"),
    ],
    ids=["bom", "crlf", "cr", "trailing-space", "cp1252"],
)
def test_a_file_as_editors_save_it_gives_the_same_findings(tmp_path, content):
    (tmp_path / "a.cfg").write_text(FAULTY)
    expected = json.loads(run("check", "a.cfg", "--json").stdout)
    (tmp_path / "a.cfg").write_bytes(content)
    *notes, last = json.loads(run("check", "a.cfg", "--json").stdout)
    assert [last] == expected and last["rule"] == "zero-rate"
    try:
        Config().from_disk("a.cfg")  # as spacy train does
        assert not notes
    except (UnicodeError, ConfigValidationError, configparser.Error):
        assert [(note["rule"], note["severity"]) for note in notes] == [("encoding", "note")]


@pytest.mark.parametrize(
    "command",
    [["check"], ["show"], ["plot", "-o", "a.png"], ["find-lr"], ["tune", "-o", "b.cfg"]],
    ids=lambda c: c[0],
)
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (bytes(range(256)), "binary"),
        (b"x" * 3_000_000, "limit"),
        (b"just words", "not a valid config"),
    ],
    ids=["missing", "empty", "binary", "huge", "prose"],
)
def test_an_unreadable_file_is_one_line_and_status_2(tmp_path, command, content, cause):
    if content is not None:
        (tmp_path / "a.cfg").write_bytes(content)
    result = run(*command, "a.cfg")
    assert result.exit_code == 2
    assert re.fullmatch(f"error: a.cfg: .*{cause}.*\n", result.stderr)


@needs_shared("spacy-configs")
def test_a_real_config_that_does_not_parse():
    result = run("check", SHARED / "spacy-configs" / "explosion__spacy-transformers.cfg")
    assert result.exit_code == 2
    assert re.fullmatch("error: .*Section 'pipeline' is not defined\n", result.stderr)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["show", "cosin(1, 0, 5)"], "Did you mean 'schedgen.cosine.v1'"),
        (["list", "warmup_lin"], "Did you mean"),
        (["show", "cosine(1, 0"], "not an expression"),
        (["show", "exponential(1, 1e9)"], "not finite"),
        (["show", "slanted_triangular.v1(1.0, 1)"], "ZeroDivisionError"),
        (["show", "constant(1)", "--steps", 0], "steps=0"),
        (["show", "constant(1)", "--stpes", 9], "no such option"),
        (["show", TRANSFORMER, "--section", "training.optimiser.learn_rate"], "Did you mean"),
        (["check", TRANSFORMER, "--ignore", "zero_rate"], "Did you mean 'zero-rate'"),
        (["check", TRANSFORMER, "--nowhere.key", 1], "overridden"),
        (["check", TRANSFORMER, "--code", "absent.py"], "not a Python file"),
        (["plot", "constant(1)", "-o", "a.jpg"], ".png"),
        (["plot", "constant(1)", "-o", "absent/a.png"], "folder"),
        (["plot", "constant(1.7e308)", "-o", "a.png"], "too large"),
        (["plot", "constant(0)", "-o", "a.png", "--log"], "log scale"),
        (["config", "constant(1)", "--section", "a]\n[b"], "cannot head a block"),
        (["find-lr", TRANSFORMER], "not a whole spaCy config"),
    ],
)
def test_an_error_is_one_line(args, cause):
    result = run(*args)
    assert result.exit_code == 2
    assert cause in result.stderr and result.stderr.count("\n") == 1


def test_the_users_code_runs_only_with_code(tmp_path):
    (tmp_path / "a.cfg").write_text('[learn_rate]\n@schedules = "tests.from_file.v1"')
    (tmp_path / "mine.py").write_text(
        "import schedgen\nschedgen.register('tests.from_file.v1')(lambda: -1)"
    )
    assert "build: no schedule is registered" in run("check", "a.cfg").stdout
    assert "negative-rate" in run("check", "a.cfg", "--code", "mine.py").stdout


@pytest.mark.parametrize("name", ["[bold]x[/red]:smile:", "$HOME$(x)", "=SUM(1)", "\x1b[31mred"])
def test_names_come_out_as_text(tmp_path, name):
    (tmp_path / "a.cfg").write_text(f"[{name}]\n[{name}.lr]\n{BLOCK}")
    text = name.replace("\x1b", "\\x1b") + ".lr"
    for command in ("show", "check"):
        assert f"[{text}]" in run(command, "a.cfg").stdout
    cell = list(csv.reader(io.StringIO(run("show", "a.cfg", "--csv").stdout)))[1][1]
    assert cell == ("'" if name[0] == "=" else "") + text


@pytest.mark.slow
@pytest.mark.parametrize(
    "args",
    [
        ["--help"],
        ["show", "a.cfg"],
        ["check", "a.cfg"],
    ],
    ids=lambda a: a[0],
)
def test_piped_ascii_output_and_no_framework_imported(tmp_path, args):
    (tmp_path / "a.cfg").write_text(f"[d\xe9bit]\n{BLOCK}", encoding="utf-8")
    done = python(
        "-X", "importtime", "-m", "schedgen", *args, env={**os.environ, "PYTHONIOENCODING": "ascii"}
    )
    assert done.stdout.isascii() and "\x1b" not in done.stdout and "\\u2" not in done.stdout
    imported = {line.split()[-1].partition(".")[0] for line in done.stderr.splitlines()}
    assert "typer" in imported and not imported & {
        "thinc",
        "spacy",
        "torch",
        "matplotlib",
        "optuna",
    }


def test_show_draws_a_constant_rate_beside_the_batch_size(tmp_path):
    path = tmp_path / "config.cfg"
    path.write_text(
        "[training]\n[training.batcher]\n[training.batcher.size]\nstart = 100\nstop = 1000\n"
    )
    shown = json.loads(CliRunner().invoke(app, ["show", str(path), "--json"]).stdout)
    assert [(each["section"], each["first"]) for each in shown] == [
        ("training.optimizer.learn_rate", 0.001),
        ("training.batcher.size", 100),
    ]
