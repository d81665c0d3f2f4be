"""The options that commands share, and the reading of expressions and overrides."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from .._config.overrides import read_overrides
from .._config.sections import Section
from .._core import arguments
from ..errors import ScheduleError, brief
from .failures import errors_as_lines


def steps_option(name: str, help: str, least: int = 1) -> Any:
    """An option for a whole number of steps, which may be written as 10_000 or 14.8e12."""

    def read(text: str) -> int:
        with errors_as_lines():
            return arguments.whole(name, arguments.from_text(str(text)), least)

    return typer.Option(name, parser=read, metavar="N", help=help)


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
StepsPerEpoch = Annotated[int | None, steps_option("--steps-per-epoch", "The updates in an epoch.")]
Count = Annotated[
    bool, typer.Option("--count", help="Count the epochs from the corpus. This loads spaCy.")
]


_NEGATED = re.compile(r"-\s*([\d.]|[\w.]*\()")
_FILE_NAME = re.compile(r".*\.[a-zA-Z]+")  # as in -oplot(1).png


class ExpressionCommand(TyperCommand):
    """A command that takes expressions, where a leading minus can be taken for an option."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        names = [name for param in self.params for name in param.opts]
        flags = [name for p in self.params if getattr(p, "is_flag", False) for name in p.opts]
        letters = {name[1] for name in names if re.fullmatch(r"-\w", name)}
        is_value = False
        for word in args:
            if word == "--":
                break
            is_negated = _NEGATED.match(word) and not _FILE_NAME.fullmatch(word)
            is_misread = not ctx.ignore_unknown_options or not letters.isdisjoint(word)
            if is_negated and is_misread and not is_value:
                with errors_as_lines():
                    raise ScheduleError(
                        f"{brief(word)} starts with a minus, so it reads as an option. "
                        f"Put it in parentheses: {brief(f'({word})')}."
                    )
            is_option = word in names or (word.startswith("--") and "=" not in word)
            is_value = is_option and word not in flags
        return super().parse_args(ctx, args)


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
