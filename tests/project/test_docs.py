"""The examples in the docstrings, the README and docs/ are run, and say what they print."""

import doctest
import importlib
import pkgutil
import re
import shlex
import shutil
import sys

import pytest
from confection import Config
from support import ROOT
from typer.testing import CliRunner

import schedgen as sg
from schedgen.analysis import check
from schedgen.cli import app

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = [
    m.name for m in pkgutil.iter_modules(sg.__path__, "schedgen.") if m.name != "schedgen.__main__"
]
OPTIONAL = dict.fromkeys(["torch", "transformers", "lightning", "accelerate"], "test-torch")
OPTIONAL |= dict.fromkeys(["jax", "optax", "keras"], "test-jax")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def test_docstrings():
    results = [
        doctest.testmod(importlib.import_module(name))
        for name in [*MODULES, "schedgen.analysis.checks"]
    ]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 35


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "python")], ids=lambda page: page.name
)
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example", **(vars(sg) if page.name == "gallery.md" else {})}
    for code in blocks(page, "python"):
        for module in re.findall(r"^(?:from|import) (\w+)", code, re.M):
            if module in OPTIONAL:
                pytest.importorskip(module, reason=f"needs the extra `{OPTIONAL[module]}`")
        if code.startswith(">>>"):
            test = doctest.DocTestParser().get_doctest(code, names, page.name, str(page), 0)
            assert doctest.DocTestRunner().run(test, clear_globs=False).failed == 0
            names = test.globs
        else:
            exec(code, names)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "ini")], ids=lambda page: page.name)
def test_config_examples_build(page):
    for text in blocks(page, "ini"):
        parents = [
            "[training]\nmax_steps = 1000\n",
            "[training.optimizer]\n",
            "[training.batcher]\n",
        ]
        config = Config().from_str("".join(p for p in parents if p.split()[0] not in text) + text)
        assert not [f for f in check(config, ignore=["plateau-unfed"]) if f.severity == "error"], (
            text
        )


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "console")], ids=lambda page: page.name
)
def test_commands_print_what_the_page_shows(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    for session in blocks(page, "console"):
        for example in session.split("$ schedgen ")[1:]:
            command, _, shown = example.partition("\n")
            printed = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False).stdout
            if "┤" in shown:  # the plotting library may move a dot
                shown, printed = (text.partition("\nfirst ")[2] for text in (shown, printed))
            assert printed.split() == shown.split() != []


@each_page
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^)#\s]*\.[^)#\s]+)(?:#\S*)?\)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_the_gallery_is_current_and_has_every_schedule(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    gallery = importlib.import_module("gallery")
    del sys.modules["gallery"]
    assert {f"schedgen.{name}.v1" for name in gallery.EXAMPLES} == {
        n for n in sg.names() if n.startswith("schedgen.")
    }
    # On confection 0.1 more floats are written as strings.
    assert re.sub(r'"\+(.*?)"', r"\1", gallery.page()) == (ROOT / "docs" / "gallery.md").read_text()


@pytest.mark.slow
def test_the_guides_commands_train_steer_build_on_and_compare(tmp_path, monkeypatch):
    from components import write_annotated, write_for
    from pipelines import command

    monkeypatch.chdir(tmp_path)
    stock = {"training.max_steps": 20000, "training.eval_frequency": 200}
    write_for(tmp_path, "tagger", ["A", "B"], stock | {"training.patience": 1600})
    (tmp_path / "later").mkdir()
    for name in ("more.spacy", "test.spacy"):
        write_annotated(tmp_path / "later" / name, ["A", "B", "NEW"], spans=False, sentences=60)
        shutil.copy(tmp_path / "later" / name, name)
    said = {}
    for page in ("training.md", "steering.md"):
        for line in "".join(blocks(ROOT / "docs" / page, "sh")).splitlines():
            words = shlex.split(line)[1:]
            said[words[0]] = done = command(
                *words, *["--training.patience", 200] * ("--budget" in words)
            )
            assert done.exit_code == 0, done.output
    assert "better" in said["compare"].stdout and "waits" in said["finish"].stdout
