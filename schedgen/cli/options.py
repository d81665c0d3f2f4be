"""What the commands share in reading their arguments and in failing."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ParamSpec

import typer

from ..errors import ScheduleError
from .terminal import complain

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


def guarded(command: Callable[P, None]) -> Callable[P, None]:
    """A refusal is one line and exit status 2."""

    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            command(*args, **kwargs)
        except ScheduleError as error:
            complain(str(error))
            raise typer.Exit(2) from None

    return run


def split_overrides(words: list[str]) -> tuple[list[str], dict[str, Any]]:
    """The plain arguments, and spaCy's `--section.key value` overrides from among them."""
    plain, overrides, rest = [], {}, words[::-1]
    while rest:
        word = rest.pop()
        if not word.startswith("--"):
            plain.append(word)
            continue
        key, equals, text = word[2:].partition("=")
        if "." not in key:
            raise ScheduleError(
                f"no such option: --{key}. An override has a dot, as in --training.max_steps 5000."
            )
        if not equals:
            text = rest.pop() if rest and not rest[-1].startswith("--") else "true"
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            value = text
        overrides[key.replace("-", "_")] = value
    if not plain:
        raise ScheduleError("got only overrides. Name a config too.")
    return plain, overrides


def one_config(words: list[str]) -> tuple[str, dict[str, Any]]:
    paths, overrides = split_overrides(words)
    if len(paths) > 1:
        raise ScheduleError(f"takes one config, got {len(paths)}: {paths}.")
    return paths[0], overrides
