"""What the commands share in reading their arguments."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from .._config.overrides import read_overrides
from .._config.reading import Section
from ..errors import ScheduleError

Code = Annotated[
    Path | None, typer.Option("--code", "-c", help="A Python file that registers your functions.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Force = Annotated[bool, typer.Option("--force", help="Overwrite the output file.")]
Config = Annotated[
    list[str],
    typer.Argument(
        metavar="CONFIG", help="A spaCy config. Overrides such as --paths.train FILE may follow."
    ),
]
Gpu = Annotated[int, typer.Option("--gpu-id", "-g", help="The GPU to use, or -1 for the CPU.")]
Output = Annotated[Path, typer.Option("--output", "-o", help="The config to write.")]
StepsPerEpoch = Annotated[int | None, typer.Option(min=1, help="The updates in an epoch.")]
Count = Annotated[
    bool, typer.Option("--count", help="Count the epochs from the corpus. This loads spaCy.")
]


def split_overrides(words: list[str]) -> tuple[list[str], Section]:
    """The plain arguments, and spaCy's overrides from among them and from the environment."""
    plain, overrides = read_overrides(words)
    if not plain:
        raise ScheduleError("got only overrides. Name a config too.")
    return plain, overrides


def one_config(words: list[str]) -> tuple[str, Section]:
    paths, overrides = split_overrides(words)
    if len(paths) > 1:
        raise ScheduleError(f"takes one config, got {len(paths)}: {paths}.")
    return paths[0], overrides
