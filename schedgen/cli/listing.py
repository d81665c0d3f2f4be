"""`list`: the registered schedules."""

from __future__ import annotations

import inspect
import json
from typing import Annotated, Any

import typer

from .._config.sections import RATE_SECTION
from .._config.user_code import import_code
from ..errors import ScheduleError
from ..registration import get, names
from .options import Code
from .terminal import console, say


def list_schedules(
    name: Annotated[str | None, typer.Argument(help="One schedule to describe.")] = None,
    code: Code = None,
) -> None:
    """List the registered schedules, or describe one."""
    import_code(code)
    if name is not None:
        _describe(get(name))
        return
    every = names()
    out = console()
    width = max(map(len, every)) + 2
    for each in every:
        try:
            about = " ".join((inspect.getdoc(get(each)) or "").partition("\n\n")[0].split())
            about = about.partition(". ")[0].removesuffix(".")
        except ScheduleError as error:
            about = str(error)
        room = max(out.width - width, 20)
        if out.is_terminal and len(about) > room:
            about = about[: room - 3] + "..."
        say((each.ljust(width), "bold"), about)


def _describe(factory: Any) -> None:
    origin = factory.origin
    parameters = list(origin.signature.parameters.values())
    bare = [p.replace(annotation=p.empty) for p in parameters]
    say((origin.name, "bold"), str(inspect.Signature(bare)))
    lines = ["", *(inspect.getdoc(factory) or "").splitlines(), ""]
    lines += [f"[{RATE_SECTION}]", f"@schedules = {json.dumps(origin.name)}"]
    children = []
    for p in parameters:
        if p.kind is p.VAR_POSITIONAL:
            children += ["*.first", "*.second"]
        elif p.name == "schedule":
            children.append(p.name)
        elif p.kind is not p.VAR_KEYWORD:
            default = "..." if p.default is p.empty else json.dumps(p.default, default=repr)
            lines.append(f"{p.name} = {default}")
    for child in children:
        lines += ["", f"[{RATE_SECTION}.{child}]", "@schedules = ..."]
    for line in lines:
        say(line)
