"""The `config` command."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from .. import analysis
from .._config.editing import with_values
from .._config.files import write_text
from .._config.reading import load, read_config
from .._config.sections import RATE_SECTION
from .._config.user_code import import_code
from .._config.writing import format_block
from ..errors import ScheduleError, brief, explain
from ..expressions import parse
from .options import Code
from .terminal import say


def config(
    expression: Annotated[
        str, typer.Argument(help='Such as "warmup(cosine(1e-3, 0, 1000), 100)".')
    ],
    section: Annotated[str, typer.Option(help="The block's section.")] = RATE_SECTION,
    into: Annotated[
        Path | None,
        typer.Option(
            metavar="CONFIG", help="Put the block in this file, in place of the old value."
        ),
    ] = None,
    code: Code = None,
) -> None:
    """Print the config block for an expression, or write it into a config."""
    if not section.isprintable() or not re.fullmatch(r"[^\[\]\s.]+(\.[^\[\]\s.]+)*", section):
        raise ScheduleError(
            f"--section {brief(section)} cannot head a block. Write dotted names with no spaces "
            f"or brackets, such as {RATE_SECTION}."
        )
    import_code(code)
    block = parse(expression).to_config()
    if into is None:
        print(format_block(section, block))
        return
    write_text(into, _edited(into, section, block), force=True)
    say(f"Wrote [{section}] in {into}.")
    _warn(into, section)


def _edited(path: Path, section: str, block: dict[str, Any]) -> str:
    load(path, interpolate=False)  # for its errors
    text = read_config(path, verbatim=True)
    try:
        return with_values(text, {section: block})
    except ScheduleError as error:
        raise error.located(file=path) from None
    except Exception as error:
        raise ScheduleError(f"cannot be edited: {explain(error)}", file=path) from None


def _warn(path: Path, section: str) -> None:
    """Say what `check` has against the new block. Overrides may yet put it right."""
    try:
        problems = [
            finding.message
            for finding in analysis.check(path)
            if finding.severity != "note" and f"{section}.".startswith(f"{finding.section}.")
        ]
    except ScheduleError as error:
        problems = [str(error)]
    for problem in problems:
        say(("warning: ", "bold yellow"), problem, stderr=True)
