"""What has been released stays where it was, and editors can see it."""

import importlib
import inspect
import json
import re

import api
import pytest
from support import FIXTURES, ROOT, python

import schedgen
from schedgen.analysis.findings import RULES

RELEASED = {
    "arithmetic": "add clip multiply power rounded",
    "binding": "bind",
    "combinators": "chain cooldown resumed skip stretch warmup",
    "configs": "from_config",
    "cycles": "cycle",
    "errors": "ScheduleError",
    "expressions": "parse",
    "plateaus": "cooldown_on_plateau greedy plateau",
    "randomness": "noise",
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
    "integrations.spacy.comparing": "compare",
    "integrations.spacy.loggers": "logger",
    "integrations.spacy.resuming": "resume",
}
MODULES = {
    "binding": "Binding",
    "cli": "app main",
    "tuning.range_test": "RangeTest",
    "tuning.search": "Search Trial",
    "integrations.spacy.comparing": "Difference",
    "integrations.spacy.resuming": "Resumption",
    "integrations.thinc": "finish finished load_state_dict observe scale state_dict",
    "integrations.torch": "Scheduler",
    "integrations.accelerate": "per_update",
    "integrations.lightning": "PlateauCallback StopCallback per_update",
    "integrations.transformers": "PlateauCallback StopCallback",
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


RELEASES = {path.stem: json.loads(path.read_text()) for path in sorted(FIXTURES.glob("api/*"))}


def accepts(now, then):
    """Whether every call that suited the arguments `then` means the same to those `now`."""
    by_place = [each for each in then if each[1].startswith("POSITIONAL")]
    known = {name: (kind, default) for name, kind, default in now}
    for name, kind, default in then:
        if name not in known or known[name][0] not in (kind, "POSITIONAL_OR_KEYWORD"):
            return False
        if default is not None and known[name][1] != default:
            return False
    added = [each for each in now if each[0] not in {name for name, _, _ in then}]
    in_order = [each[0] for each in now[: len(by_place)]] == [each[0] for each in by_place]
    return in_order and all(default or kind.startswith("VAR") for _, kind, default in added)


@pytest.mark.parametrize(
    ("now", "fits"),
    [
        (lambda a, b=1, c=2, *, d=3, e=4: 0, True),
        (lambda b, a=1, *, d=3: 0, False),
        (lambda a, b=2, *, d=3: 0, False),
        (lambda a, *, b=1, d=3: 0, False),
        (lambda a, b=1, *, d=3, e: 0, False),
        (lambda a, b=1: 0, False),
    ],
)
def test_the_comparison_of_arguments_notices_a_break(now, fits):
    assert accepts(api.arguments(now), api.arguments(lambda a, b=1, *, d=3: 0)) == fits


@pytest.mark.parametrize("framework", [None, *api.FRAMEWORKS])
@pytest.mark.parametrize("release", RELEASES)
def test_every_released_name_attribute_and_argument_is_still_there(release, framework):
    if framework:
        pytest.importorskip(framework, reason="needs the extras `test-torch` and `test-jax`")
    for place, then in RELEASES[release]["members"].items():
        module = place.partition(":")[0].removeprefix("schedgen.integrations.")
        if (module if module in api.FRAMEWORKS else None) != framework:
            continue
        now = api.describe(api.find(place))
        assert accepts(now.get("arguments", []), then.get("arguments", [])), place
        assert set(then.get("attributes", ())) <= set(now.get("attributes", ())), place
        for name, arguments in then.get("methods", {}).items():
            assert accepts(now["methods"][name], arguments), f"{place}.{name}"


@pytest.mark.parametrize("release", RELEASES)
def test_every_released_registry_name_rule_flag_and_json_key_is_still_there(release):
    then = RELEASES[release]
    assert set(then["registry"]) <= set(schedgen.names()) and set(then["rules"]) <= set(RULES)
    for kind, now in {"flags": api.flags(), "json": api.json_keys()}.items():
        for name, words in then[kind].items():
            assert set(words) <= set(now[name]), name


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
