"""`config`: an expression as a block, printed or put into a config."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated

import typer

from .._config.sections import RATE_SECTION
from .._config.user_code import import_code
from .._config.writing import format_block
from ..errors import ScheduleError, brief
from ..expressions import parse
from .options import Code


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
    from .writing_blocks import write_block

    write_block(block, into, section)


def _check_name(section: str) -> None:
    if not section.isprintable() or not re.fullmatch(r"[^\[\]\s.]+(\.[^\[\]\s.]+)*", section):
        raise ScheduleError(
            f"--section {brief(section)} cannot head a block. Write dotted names with no spaces "
            f"or brackets, such as {RATE_SECTION}."
        )
