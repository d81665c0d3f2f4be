"""`config`: an expression as a block, printed or put into a config."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated

import typer

from .. import analysis
from .._config.files import import_code, write_text
from .._config.reading import (
    RATE_SECTION,
    Section,
    find_blocks,
    is_within,
    load_text,
    plain_text,
    read_config,
)
from .._config.replacing import with_schedule
from .._config.writing import format_block
from ..configs import build
from ..errors import ScheduleError, brief, explained, locating
from ..expressions import parse
from .options import Code
from .rate_section import rate_section
from .terminal import say


def config(
    expression: Annotated[
        str, typer.Argument(help='Such as "warmup(cosine(1e-3, 0, 1000), 100)".')
    ],
    section: Annotated[
        str | None,
        typer.Option(
            help=f"The block's section. Default: the config's learning rate, or {RATE_SECTION}."
        ),
    ] = None,
    into: Annotated[
        Path | None,
        typer.Option(
            metavar="CONFIG", help="Put the block in this file, in place of the old value."
        ),
    ] = None,
    code: Code = None,
) -> None:
    """Print the config block for an expression, or write it into a config."""
    if section is not None:
        _check_name(section)
    import_code(code)
    block = parse(expression).to_config()
    if into is None:
        print(format_block(section or RATE_SECTION, block))
        return
    text = read_config(into, verbatim=True)
    before = load_text(plain_text(text), into, interpolate=False)
    with locating(file=into), explained("cannot be edited"):
        section = section or rate_section(before)
        edit = with_schedule(text, section, block)
        _check_result(text, edit.text, edit.section)
    write_text(into, edit.text, force=True)
    say(f"Wrote [{edit.section}] in {into}.")
    for name in edit.users:
        say(f"{name} refers to it, and so has the new schedule too.")
    _warn(into, [edit.section, *edit.users])


def _check_name(section: str) -> None:
    if not section.isprintable() or not re.fullmatch(r"[^\[\]\s.]+(\.[^\[\]\s.]+)*", section):
        raise ScheduleError(
            f"--section {brief(section)} cannot head a block. Write dotted names with no spaces "
            f"or brackets, such as {RATE_SECTION}."
        )


def _check_result(old: str, new: str, section: str) -> None:
    """Refuse an edit after which the config no longer loads, or the schedule no longer builds."""
    for check in (_loaded, lambda text: _build_around(_loaded(text), section)):
        try:
            check(old)
        except ScheduleError:  # a base config may refer to values that it has yet to be given
            return
        try:
            check(new)
        except ScheduleError as error:
            raise ScheduleError(f"a schedule at {section} would break it: {error}") from None


def _loaded(text: str) -> Section:
    loaded: Section = load_text(plain_text(text), None)
    return loaded


def _build_around(config: Section, section: str) -> None:
    for name, block in find_blocks(config):
        if section.startswith(f"{name}."):
            build(block, name)


def _warn(path: Path, sections: list[str]) -> None:
    """Say what `check` has against the new block. Overrides may yet put it right."""
    try:
        problems = [
            finding.message
            for finding in analysis.check(path)
            if finding.severity != "note"
            and any(is_within(name, finding.section) for name in sections)
        ]
    except ScheduleError as error:
        problems = [str(error)]
    for problem in problems:
        say(("warning: ", "bold yellow"), problem, stderr=True)
