"""No modules import each other in a circle, and CONTRIBUTING maps every folder."""

import ast
import graphlib
import re
from importlib.util import resolve_name

from support import ROOT

FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "schedgen").rglob("*.py")
}


def imports(module):
    """Those inside functions count too. Those for the type checker alone do not."""
    package = module if FILES[module].name == "__init__.py" else module.rpartition(".")[0]
    waiting = [ast.parse(FILES[module].read_text())]
    for node in waiting:
        if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            waiting += ast.iter_child_nodes(node)
        if isinstance(node, ast.ImportFrom) and node.level:
            source = resolve_name("." * node.level + (node.module or ""), package)
            for name in (f"{source}.{alias.name}" for alias in node.names):
                yield name if name in FILES else source


def test_there_is_no_circle_but_through_the_imports_that_the_contract_names():
    named = set(re.findall(r'"(\S+) -> (\S+?)"', (ROOT / "pyproject.toml").read_text()))
    found = {(module, other) for module in FILES for other in imports(module)}
    assert named <= found
    graph = {module: {b for a, b in found - named if a == module} for module in FILES}
    graphlib.TopologicalSorter(graph).prepare()  # it raises for a circle
    inner = {b for a, b in found if a.startswith("schedgen._core")}
    assert {module.split(".")[1] for module in inner} == {"_core", "errors"}


def test_contributing_maps_each_folder():
    page = (ROOT / "CONTRIBUTING.md").read_text()
    for folder in {path.parent for path in FILES.values()}:
        assert f"{folder.name}/`" in page, folder
