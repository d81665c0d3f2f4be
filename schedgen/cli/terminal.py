"""What the commands share: their options, and output in which the user's text stays text."""

from __future__ import annotations

import contextlib
import csv
import functools
import io
import json
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ParamSpec

import numpy as np
import typer
from typer.core import TyperCommand

from .._config.reading import Section, read_overrides
from .._core import arguments
from .._core.curves import Array
from .._core.shell import command_line
from ..errors import ScheduleError, brief, printable

if TYPE_CHECKING:
    from rich.console import Console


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


P = ParamSpec("P")


def console(stderr: bool = False) -> Console:
    from rich.console import Console  # on first use, so that --help and check start sooner

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(*parts: str | tuple[str, str], stderr: bool = False) -> None:
    """One line, of plain parts and (text, style) pairs. A style is "bold", a colour, or both."""
    pairs = [(part, "") if isinstance(part, str) else part for part in parts]
    line = "".join(_styled(printable(text), style) for text, style in pairs)
    typer.echo(line, sys.stderr if stderr else sys.stdout, err=stderr)


def _styled(text: str, style: str) -> str:
    if not style or os.environ.get("NO_COLOR"):
        return text
    return typer.style(text, style.removeprefix("bold").strip(), bold="bold" in style)


def complain(message: str) -> None:
    say(("error: ", "bold red"), message, stderr=True)


def say_command(*words: object) -> None:
    """A command to copy. Its quoting has made it plain text, and must not be changed again."""
    typer.echo(f"  {command_line(words)}")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], right: Sequence[str] = (), wrap: int = -1
) -> None:
    """In a terminal of the usual width or more, only the column `wrap` is wrapped."""
    from rich.table import Table
    from rich.text import Text

    out = console()
    table = Table(box=None, pad_edge=False, header_style="dim")
    for name in header:
        whole = out.width >= 80 and name != header[wrap]
        table.add_column(
            name, justify="right" if name in right else "left", overflow="fold", no_wrap=whole
        )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    out.print(table)


def print_csv(header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """A spreadsheet would run a cell of text that starts like a formula."""

    @functools.cache
    def as_text(text: str) -> str:
        is_formula = text.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{printable(text)}" if is_formula else printable(text)

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(header)
    writer.writerows([as_text(c) if isinstance(c, str) else c for c in row] for row in rows)


def print_curve(
    x: Array,
    y: Array,
    x_label: Callable[[float], str],
    extent: tuple[float, float] | None = None,
    mark: float | None = None,
    height: int = 14,
) -> None:
    """A line plot as wide as the terminal, in ASCII if the terminal knows no more.

    `extent` is that of the x axis, and `mark` an x that gets an "o".
    """
    import plotext

    out = console()
    fancy = out.encoding.startswith("utf")
    # The library gets values in [0, 1] and our labels, so no size of number can upset it.
    low, high = float(y.min()), float(y.max())
    low = 0.0 if 0 < low < high / 2 else low
    size = max(abs(low), abs(high)) or 1.0
    bottom = low / size
    top = high / size
    heights = (y / size - bottom) / (top - bottom) if top > bottom else np.full(len(y), 0.5)
    levels = [0.0, 0.5, 1.0] if high > low else [0.5]
    first, last = extent or (float(x[0]), float(x[-1]))
    span = last - first or 1.0
    figure = plotext.figure
    figure.clear()
    plotext.terminal.limit(False, False)
    figure.plot_size(max(min(out.width, 120) - 1, 30), height if fancy else height - 2)
    figure.axes(fancy)
    line = figure.signal(
        ((x - first) / span).tolist(), heights.tolist(), marker="braille" if fancy else "*"
    )
    figure.draw(line.lines().density("full"))
    if mark is not None:
        point = [(mark - first) / span], [float(np.interp(mark, x, heights))]
        figure.draw(figure.signal(*point, marker="o"))
    figure.ruler("y").lim(0, 1)
    figure.ruler("y").ticks(levels, [f"{low * (1 - p) + high * p:.4g} " for p in levels])
    figure.ruler("x").lim(0, 1)
    marks = np.linspace(0, 1, 5 if span >= 4 else 2).tolist()
    figure.ruler("x").ticks(marks, [x_label(first + p * (last - first)) for p in marks])
    for row in figure.build().string(colorless=True).splitlines():
        say(row.rstrip())


@contextmanager
def progress() -> Iterator[Callable[[str, int, int], None]]:
    """A reporter of (task, done, total): a bar on a terminal, a line for each task in a log."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    errors = console(stderr=True)
    bar = Progress(*columns, console=errors, transient=True)
    with bar if errors.is_terminal else nullcontext():  # a disabled bar prints a line in rich 13
        task = bar.add_task("starting", total=None)
        begun = set()

        def report(name: str, done: int, total: int) -> None:
            bar.update(task, description=name, completed=done, total=total or None)
            if not errors.is_terminal and name not in begun:
                begun.add(name)
                say(f"{name} ...", stderr=True)

        yield report


def prepare_output() -> None:
    """Make sure that output which is lost raises an error."""
    if sys.stdout is None:  # it is closed
        sys.stdout = open(os.open(os.devnull, os.O_RDONLY), "w")  # noqa: SIM115
    if isinstance(out := sys.stdout, io.TextIOWrapper):
        if isinstance(out.buffer, io.FileIO):  # unbuffered, it would overlook a partial write
            file = io.BufferedWriter(io.FileIO(out.fileno(), "w", closefd=False))
            sys.stdout = out = io.TextIOWrapper(file, out.encoding, line_buffering=True)
        out.reconfigure(errors="backslashreplace")  # for terminals that know only ASCII


@contextlib.contextmanager
def errors_as_lines() -> Iterator[None]:
    """Report bad input and the system's errors, among them output that cannot be written."""
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        _drop_unwritten()
        raise SystemExit(1) from None
    except (ScheduleError, OSError) as error:
        with contextlib.suppress(OSError):
            complain(_describe(error))
        _drop_unwritten()
        raise SystemExit(2) from None


def _describe(error: Exception) -> str:
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    return f"{error.filename or 'reading or writing failed'}: {error.strerror}."


def _drop_unwritten() -> None:
    """Python would try the output again on exit, and print a traceback."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def guarded(command: Callable[P, None]) -> Callable[P, None]:
    """Make a command's warnings one line each, and its errors one line and exit status 2."""

    def show(message: object, *args: object, **kwargs: object) -> None:
        say(("warning: ", "bold yellow"), str(message), stderr=True)

    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        with errors_as_lines(), warnings.catch_warnings():
            warnings.showwarning = show
            command(*args, **kwargs)

    return run
