"""What has been released stays where it was, and editors can see it."""

import importlib
import inspect
import re

import pytest
from support import ROOT, python

import schedgen

RELEASED = {
    "arithmetic": "add clip multiply rounded",
    "binding": "bind",
    "combinators": "chain cooldown resumed skip stretch warmup",
    "configs": "from_config",
    "cycles": "cycle",
    "errors": "ScheduleError",
    "expressions": "parse",
    "plateaus": "plateau",
    "recipes": "cosine_restarts cyclic inverse_sqrt one_cycle warmup_cosine warmup_linear wsd",
    "registration": "get names register",
    "schedule": "Schedule as_schedule",
    "shapes": "constant cosine exponential from_function from_values inverse_time linear "
    "piecewise polynomial ramp step_decay",
    "analysis.checks": "check",
    "analysis.findings": "Finding",
    "analysis.pictures": "plot",
    "tuning.range_test": "find_lr",
    "tuning.search": "tune",
    "integrations.spacy.callbacks": "dropout",
    "integrations.spacy.loggers": "logger",
    "integrations.spacy.resuming": "resume",
}
MODULES = {
    "binding": "Binding",
    "cli": "app main",
    "tuning.range_test": "RangeTest",
    "tuning.search": "Search Trial",
    "integrations.spacy.resuming": "Resumption",
    "integrations.thinc": "load_state_dict observe state_dict",
    "integrations.torch": "Scheduler",
    "integrations.accelerate": "per_update",
    "integrations.lightning": "PlateauCallback per_update",
    "integrations.transformers": "PlateauCallback",
}


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_name_is_in_its_module_and_its_package(name):
    module = importlib.import_module(f"schedgen.{name}")
    package = importlib.import_module(module.__package__)
    for member in RELEASED[name].split():
        assert getattr(module, member) is getattr(package, member) and member in package.__all__


@pytest.mark.parametrize("name", MODULES)
def test_a_released_name_is_in_its_module(name):
    if (framework := name.partition(".")[2]) in (
        "torch",
        "accelerate",
        "lightning",
        "transformers",
    ):
        pytest.importorskip(framework, reason="needs the extra `test-torch`")
    module = importlib.import_module(f"schedgen.{name}")
    assert set(MODULES[name].split()) <= set(vars(module))


@pytest.mark.parametrize("package", ["", ".analysis", ".tuning", ".integrations.spacy"])
def test_public_docstrings_list_their_arguments(package):
    module = importlib.import_module(f"schedgen{package}")
    for function in filter(inspect.isfunction, (getattr(module, name) for name in module.__all__)):
        listed = re.findall(r"^    \*{0,2}(\w+): ", inspect.getdoc(function), re.MULTILINE)
        assert set(listed) == set(inspect.signature(function).parameters), function.__name__


@pytest.mark.slow
def test_an_editor_shows_the_signature():
    jedi = pytest.importorskip("jedi")
    own = "@sg.register('a.v1')\ndef mine(low, high): ...\n"
    for call, function in [("sg.wsd(", schedgen.wsd), ("mine(", lambda low, high: None)]:
        script = jedi.Script(f"import schedgen as sg\n{own}{call}", project=jedi.Project(ROOT))
        (signature,) = script.get_signatures()
        assert [p.name for p in signature.params] == list(inspect.signature(function).parameters)


@pytest.mark.slow
def test_a_type_checker_passes_what_works_and_finds_a_misspelt_choice(tmp_path):
    pytest.importorskip("mypy", reason="needs mypy")
    code = """if True:
        from thinc.api import decaying
        import schedgen as sg
        rate: sg.Schedule = sg.chain(1e-3, decaying(1e-3, 0.1), milestones=["10%"])
        sg.ramp(0, 1, 2, shape="cosin")
        sg.plateau(1.0, mode="maximum", patience=1)
    """
    options = "--follow-imports=silent", "--no-error-summary"
    (tmp_path / "user.py").write_text(code)
    said = python("-m", "mypy", *options, tmp_path / "user.py", check=False, cwd=ROOT).stdout
    assert re.findall(r":(\d+): error", said) == ["5", "6"], said
