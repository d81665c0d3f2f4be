"""When the system says no, a command prints one line and exits with 2."""

import os
import re
import subprocess
import sys

import pytest
from support import ROOT
from typer.testing import CliRunner

from schedgen.cli import app

resource = pytest.importorskip("resource", reason="needs a POSIX system")

CONFIG = str(ROOT / "configs" / "wsd.cfg")
COMMAND = [sys.executable, "-m", "schedgen"]


def started(args, **options):
    return subprocess.run(
        [*COMMAND, *args], stderr=subprocess.PIPE, text=True, timeout=300, **options
    )


def full_disk():
    """No file can grow past 20 bytes. Python ignores the signal, so a write raises."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "prepare"),
    [
        (["--help"], full_disk),
        (["check", CONFIG], full_disk),
        (["show", CONFIG, "--json"], full_disk),
        (["config", "constant(1)"], full_disk),
        (["train", "--help"], lambda: os.close(1)),
        (["show", CONFIG, "--csv"], lambda: os.close(1)),
    ],
)
def test_output_that_cannot_be_written(tmp_path, args, prepare):
    unbuffered = "1" * ("--json" not in args and "config" not in args)
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": unbuffered}
    with (tmp_path / "out").open("w") as out:
        done = started(args, stdout=out, preexec_fn=prepare, env=env)
    assert done.returncode == 2 and re.fullmatch("error: .*\n", done.stderr), done.stderr


@pytest.mark.slow
def test_a_reader_that_leaves_is_not_an_error_to_print():
    reader, writer = os.pipe()
    os.close(reader)
    done = started(["config", "constant(1)"], stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, "")


@pytest.mark.parametrize(
    "args",
    [["plot", CONFIG, "--force", "-o", "old.png"], ["config", "constant(1)", "--into", "old.cfg"]],
)
def test_a_full_disk_leaves_the_old_file_whole(tmp_path, monkeypatch, args):
    pytest.importorskip("matplotlib.figure")
    monkeypatch.chdir(tmp_path)
    old = tmp_path / args[-1]
    old.write_text("[training]\n# " + "x" * 100)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, limits[1]))
    try:
        with monkeypatch.context() as patch:
            patch.setattr(sys, "dont_write_bytecode", True)
            result = CliRunner().invoke(app, args, catch_exceptions=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.exit_code == 2 and re.fullmatch(
        "error: old.*cannot be written.*\n", result.stderr
    )
    assert old.read_text() == "[training]\n# " + "x" * 100 and list(tmp_path.iterdir()) == [old]


@pytest.mark.parametrize(
    "args",
    [
        "check NAME.cfg",
        "check CONFIG --code NAME.py",
        "show NAME",
        "list --code NAME.py",
        "plot CONFIG -o NAME.png",
        "config constant(1) --into NAME.cfg",
        "requests NAME",
        "train NAME.cfg -o out",
        "finish NAME -o out",
        "find-lr NAME.cfg",
        "tune CONFIG -o NAME.cfg",
    ],
)
def test_a_name_that_is_too_long(tmp_path, monkeypatch, args):
    monkeypatch.chdir(tmp_path)
    words = [CONFIG if w == "CONFIG" else w.replace("NAME", "n" * 300) for w in args.split()]
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == 2 and re.fullmatch("error: .*\n", result.stderr)


def test_a_name_that_just_fits(tmp_path):
    pytest.importorskip("matplotlib")
    output = tmp_path / ("n" * 250 + ".svg")
    assert CliRunner().invoke(app, ["plot", "constant(1)", "-o", str(output)]).exit_code == 0
    assert output.read_text().startswith("<?xml")
