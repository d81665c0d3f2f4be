"""A description of the public API as plain data, to compare releases by.

`python tests/helpers/api.py > tests/fixtures/api/COMMIT.json` records the release that Python
imports. It needs every framework.
"""

import dataclasses
import importlib
import inspect
import json
import re
import sys
import tempfile
from pathlib import Path

PACKAGES = ["", ".analysis", ".tuning", ".integrations.spacy"]
FRAMEWORKS = ["thinc", "torch", "transformers", "lightning", "accelerate", "optax", "keras"]
OTHERS = [  # what the exported functions return, and what pickles and entry points name
    "schedgen.binding:Binding",
    "schedgen.call:rebuild",
    "schedgen.cli:main",
    "schedgen.errors:UnsupportedError",
    "schedgen.integrations.spacy.resuming:Resumption",
    "schedgen.integrations.spacy.training:Outcome",
    "schedgen.schedule:restore",
    "schedgen.tuning.range_test:RangeTest",
    "schedgen.tuning.range_test:find_valley",
    "schedgen.tuning.range_test:peak_for",
    "schedgen.tuning.search:Search",
    "schedgen.tuning.search:Trial",
]
NOT_BUILT_BY_USERS = ("Binding", "Schedule")
OPERATOR = re.compile(r"__(r?(add|sub|mul|truediv|pow)|neg|next|iter|copy|deepcopy)__")


def find(place):
    module, _, name = place.partition(":")
    return getattr(importlib.import_module(module), name)


def arguments(function):
    """Each argument's name, kind and default."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def describe(member):
    if not inspect.isclass(member):
        return {"arguments": arguments(member)}
    ours = [base for base in member.__mro__ if base.__module__.startswith("schedgen")]
    names = {n for base in ours for n in vars(base) if n[0] != "_" or OPERATOR.fullmatch(n)}
    if dataclasses.is_dataclass(member):
        names |= {field.name for field in dataclasses.fields(member)}
    if issubclass(member, Exception):
        names |= set(vars(member("a problem")))
    methods = {n: f for n in names if inspect.isfunction(f := getattr(member, n, None))}
    if inspect.isfunction(member.__init__) and member.__name__ not in NOT_BUILT_BY_USERS:
        methods["__init__"] = member.__init__
    return {
        "attributes": sorted(names),
        "methods": {name: arguments(methods[name]) for name in sorted(methods)},
    }


def places():
    """Each public name, in the package that exports it and in the module that defines it."""
    modules = [f"schedgen{name}" for name in PACKAGES]
    modules += [f"schedgen.integrations.{name}" for name in FRAMEWORKS]
    found = set(OTHERS)
    for module in modules:
        for name in importlib.import_module(module).__all__:
            found |= {f"{module}:{name}", f"{find(f'{module}:{name}').__module__}:{name}"}
    return sorted(found)


def flags():
    import typer.main

    from schedgen.cli import app

    return {
        name: sorted(flag for p in command.params for flag in p.opts if flag.startswith("-"))
        for name, command in typer.main.get_command(app).commands.items()
    }


def json_keys():
    """Of `show` and `check`. Those of `find-lr` are the fields of `RangeTest`."""
    from typer.testing import CliRunner

    from schedgen.cli import app

    def first(*words):
        return json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout)[0]

    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "a.cfg")
        config.write_text("[training]\nmax_steps = 9\n[training.optimizer]\nlearn_rate = -1.0\n")
        finding, shown = first("check", str(config)), first("show", "linear(1, 0, 4)")
    return {"show": sorted(shown), "phase": sorted(shown["phases"][0]), "check": sorted(finding)}


def record():
    import schedgen
    from schedgen.analysis.findings import RULES

    return {
        "members": {place: describe(find(place)) for place in places()},
        "registry": [name for name in schedgen.names() if name.startswith("schedgen.")],
        "rules": sorted(RULES),
        "flags": flags(),
        "json": json_keys(),
    }


if __name__ == "__main__":
    parts = [f'"{key}": {json.dumps(value)}' for key, value in record().items()]
    sys.stdout.write("{\n" + ",\n".join(parts).replace(' "schedgen', '\n"schedgen') + "\n}\n")
