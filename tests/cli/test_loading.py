"""A command loads what it uses."""

import pytest
from support import ROOT, python

from schedgen._run.folder import RunFolder

pytestmark = pytest.mark.slow

COMMAND = """if True:
    import atexit, sys
    from schedgen.cli import main
    atexit.register(lambda: print(*sys.modules))
    main()
"""


def loaded_by(code, *words):
    return python("-c", code, *words).stdout.splitlines()[-1].split()


def starting_with(names, *prefixes):
    return [name for name in names if name.startswith(prefixes)]


def test_help_loads_no_integration_and_no_rules():
    loaded = loaded_by(COMMAND, "--help")
    assert "schedgen.cli.training" in loaded
    unused = "schedgen.integrations", "schedgen._rules", "schedgen._run", "schedgen.analysis."
    assert starting_with(loaded, *unused) == []


def test_check_loads_no_trainer_and_no_pictures():
    loaded = loaded_by(COMMAND, "check", ROOT / "configs" / "spacy_tagger.cfg")
    assert "schedgen.analysis.checks" in loaded
    unused = "schedgen.integrations.spacy.training", "schedgen.analysis.pictures"
    assert starting_with(loaded, *unused) == []


@pytest.mark.parametrize("words", [["show"], ["scale", "0.5"], ["finish"], ["requests"]], ids=str)
def test_a_control_folder_needs_nothing_of_spacys_side(tmp_path, words):
    RunFolder(tmp_path).create()
    loaded = loaded_by(COMMAND, words[0], tmp_path, *words[1:])
    assert "schedgen.analysis.summaries" in loaded
    assert starting_with(loaded, "schedgen.integrations") == []


def test_a_range_test_of_any_model_needs_nothing_of_spacys_side():
    imports = "import sys, schedgen.tuning.finding; from schedgen.tuning import sweep"
    loaded = loaded_by(f"{imports}; print(*sys.modules)")
    assert "schedgen.tuning.sweeping" in loaded
    assert starting_with(loaded, "schedgen.integrations") == []
