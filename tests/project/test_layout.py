"""Imports make no circle, a user loads what they use, and CONTRIBUTING maps every folder."""

import ast
import graphlib
from importlib.util import resolve_name

import pytest
from support import ROOT, python

FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "schedgen").rglob("*.py")
}


def imports(module):
    """Those inside functions count too, and so do those for types."""
    package = module if FILES[module].name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            source = resolve_name("." * node.level + (node.module or ""), package)
            for name in (f"{source}.{alias.name}" for alias in node.names):
                yield name if name in FILES else source


def test_there_is_no_circle():
    found = {(module, other) for module in FILES for other in imports(module)}
    graph = {module: {b for a, b in found if a == module} for module in FILES}
    graphlib.TopologicalSorter(graph).prepare()  # it raises for a circle
    inner = {b for a, b in found if a.startswith("schedgen._core")}
    assert {module.split(".")[1] for module in inner} == {"_core", "errors"}


@pytest.mark.slow
def test_a_scheduler_loads_nothing_of_spacys_side():
    pytest.importorskip("torch", reason="needs the extra `torch`")
    code = """if True:
        import sys, torch, schedgen as sg
        from schedgen.integrations.torch import Scheduler
        for length, options in [(10, {}), ("100%", {"steps": 10, "budget": 3600})]:
            optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
            scheduler = Scheduler(optimizer, sg.cosine(0.1, 0, length), **options)
            optimizer.step()
            scheduler.step()
            scheduler.load_state_dict(scheduler.state_dict())
        print(*sys.modules)
    """
    loaded = python("-c", code).stdout.split()
    assert "schedgen._rules.values" in loaded
    unused = ("schedgen.integrations.spacy", "schedgen.analysis", "schedgen.tuning", "spacy")
    assert [name for name in loaded if name.startswith(unused)] == []


def test_a_registry_call_loads_no_trainer():
    code = """if True:
        import sys, schedgen
        from thinc.api import registry
        assert next(registry.schedules.get("schedgen.cosine.v1")(1, 0, 10)) == 1
        print(*sys.modules)
    """
    loaded = python("-c", code).stdout.split()
    assert "schedgen.integrations.spacy.connection" in loaded
    assert [name for name in loaded if "spacy.training" in name or "._run" in name] == []


def test_contributing_maps_each_folder():
    page = (ROOT / "CONTRIBUTING.md").read_text()
    for folder in {path.parent for path in FILES.values()}:
        assert f"{folder.name}/`" in page, folder
