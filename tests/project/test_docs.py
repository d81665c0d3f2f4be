"""The examples in the docstrings, the README and docs/ are run, and say what they print."""

import doctest
import importlib
import json
import math
import pkgutil
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from confection import Config
from pipelines import after_update, command, train_here, write_varied, write_varied_corpus
from support import CONFIGS, ROOT, python

import schedgen as sg
from schedgen.analysis import check

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
MODULES = [
    m.name for m in pkgutil.iter_modules(sg.__path__, "schedgen.") if m.name != "schedgen.__main__"
]
OPTIONAL = dict.fromkeys(
    ["torch", "transformers", "lightning", "accelerate", "hydra"], "test-torch"
)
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


def test_the_readmes_excerpt_is_from_an_example_that_is_run():
    (excerpt,) = blocks(ROOT / "README.md", "py")
    assert excerpt in blocks(ROOT / "docs" / "fine-tuning.md", "python")[0]


def pasted(stock, text):
    """A stock config with a block's values, and with each of its functions in place of the old."""
    parents = [f"[{name}]\n" for name in ("training", "training.optimizer", "training.batcher")]
    whole = [p for p in parents if p not in text] + text.split("\n\n")
    own = Config().from_str("\n".join(sorted(whole, key=depth)), interpolate=False)["training"]
    config = stock.copy()
    for name in ("optimizer", "batcher"):
        config["training"][name] |= own.pop(name)
    config["training"] |= own
    return config


def depth(section):
    return re.search(r"^\[.*", section + "\n[", re.M)[0].count(".")


RECOMMENDED = [text for page in PAGES if page.name != "gallery.md" for text in blocks(page, "ini")]
RECOMMENDED += [text for path in CONFIGS if "[nlp]" not in (text := path.read_text())]


@pytest.mark.parametrize("text", RECOMMENDED, ids=range(len(RECOMMENDED)))
def test_each_recommended_block_is_right_in_a_stock_config(text, stock):
    config = pasted(stock, text)
    assert [finding.message for finding in check(config) if finding.severity != "note"] == []


@pytest.mark.slow
@pytest.mark.parametrize("text", RECOMMENDED, ids=range(len(RECOMMENDED)))
def test_each_recommended_block_starts_under_spacy_train(text, stock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_varied_corpus(tmp_path / "train.spacy", 20)
    pasted(stock, text).to_disk("config.cfg", interpolate=False)
    with after_update({2: sys.exit}), pytest.raises(SystemExit):
        train_here("config.cfg", **{"paths.train": "train.spacy", "paths.dev": "dev.spacy"})


@pytest.fixture(scope="module")
def stock():
    from spacy.cli.init_config import init_config

    return init_config(lang="xx", pipeline=["ner"], optimize="efficiency", silent=True)


def test_the_gallerys_blocks_build():
    for code in blocks(ROOT / "docs" / "gallery.md", "python"):
        exec(code, dict(vars(sg)))  # one registers a rule
    for text in blocks(ROOT / "docs" / "gallery.md", "ini"):
        config = Config().from_str(f"[training]\n[training.optimizer]\n[training.batcher]\n{text}")
        assert math.isfinite(next(sg.from_config(config, steps=1000)))


def test_the_state_and_the_hook_that_the_docs_show_exist():
    (state,) = map(json.loads, blocks(ROOT / "docs" / "formats.md", "json"))
    rate = sg.plateau(1.0, mode="max", patience=2)
    rate.load_state_dict(state)
    assert rate.state_dict() == state
    (hook,) = blocks(ROOT / "docs" / "command.md", "yaml")
    assert hook.splitlines()[-1].strip() in (ROOT / ".pre-commit-hooks.yaml").read_text()


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "console")], ids=lambda page: page.name
)
def test_commands_print_what_the_page_shows(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    for session in blocks(page, "console"):
        for example in session.split("$ schedgen ")[1:]:
            line, _, shown = example.partition("\n")
            printed = command(*shlex.split(line)).stdout
            if "┤" in shown:  # the plotting library may move a dot
                shown, printed = (text.partition("\nfirst ")[2] for text in (shown, printed))
            assert printed.split() == shown.split() != []


@each_page
def test_links_and_anchors_lead_somewhere(page):
    for name, anchor in re.findall(
        r"\]\(([^)#\s]*)(?:#([^)\s]+))?\)",
        re.sub(r"`.*?`|\n    .*|(?s:```.*?```)", "", page.read_text()),
    ):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_the_gallery_is_current_and_has_every_schedule(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs")
    gallery = importlib.import_module("gallery")
    del sys.modules["gallery"]
    assert {f"schedgen.{name}.v1" for name in gallery.EXAMPLES} == {
        n for n in sg.names() if n.startswith("schedgen.")
    }
    # On confection 0.1 more floats are written as strings.
    assert re.sub(r'"\+(.*?)"', r"\1", gallery.page()) == (ROOT / "docs" / "gallery.md").read_text()


@pytest.mark.slow
def test_the_commands_of_the_readme_and_the_guides(tmp_path, monkeypatch):
    """On a tiny pipeline, with two seeds and one trial. `.ci/run` has the README's first two."""
    monkeypatch.chdir(tmp_path)
    limits = {"training.max_steps": 20, "training.eval_frequency": 10}
    write_varied(tmp_path, limits | {"training.optimizer.learn_rate": 0.001})
    for name, seed in (("more", 1), ("test", 2)):
        (tmp_path / name).mkdir()
        write_varied_corpus(tmp_path / name / "train.spacy", seed=seed)
        shutil.copy(tmp_path / name / "train.spacy", f"{name}.spacy")
    shutil.copy("more/dev.spacy", "more-dev.spacy")
    smaller = {"--seeds 5": "--seeds 2", "30m": "30m --trials 1", "2400": "20", "3000": "30"}
    guides = ("spacy", "training", "comparing", "steering", "tuning", "tune")
    pages = [ROOT / "docs" / f"{name}.md" for name in guides]
    others = {page.name for page in PAGES if blocks(page, "sh")} - {page.name for page in pages}
    assert others == {"README.md", "CONTRIBUTING.md", "measurements.md"}
    for page in [*pages, ROOT / "README.md"]:
        for line in "".join(blocks(page, "sh")).splitlines():
            for old, new in smaller.items():
                line = line.replace(old, new)
            program, *words = shlex.split(line, comments=True)
            if program == "python":
                python(*words)
            elif program == "schedgen":
                done = command(*words)
                assert done.exit_code == 0, line + done.output
        Path("new.cfg").unlink(missing_ok=True)
