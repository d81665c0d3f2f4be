"""What the commands share in reading their arguments and in failing."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ParamSpec

import typer

from .._config.overrides import read_overrides
from ..errors import ScheduleError
from .terminal import errors_as_lines

P = ParamSpec("P")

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


def guarded(command: Callable[P, None]) -> Callable[P, None]:
    """Make a command's errors one line and exit status 2."""

    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        with errors_as_lines():
            command(*args, **kwargs)

    return run


def split_overrides(words: list[str]) -> tuple[list[str], dict[str, Any]]:
    """The plain arguments, and spaCy's overrides from among them and from the environment."""
    plain, overrides = read_overrides(words)
    if not plain:
        raise ScheduleError("got only overrides. Name a config too.")
    return plain, overrides


def one_config(words: list[str]) -> tuple[str, dict[str, Any]]:
    paths, overrides = split_overrides(words)
    if len(paths) > 1:
        raise ScheduleError(f"takes one config, got {len(paths)}: {paths}.")
    return paths[0], overrides
