"""Output in which the user's text stays text: lines, tables, curves and progress."""

from __future__ import annotations

import csv
import functools
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Literal

import numpy as np
import typer

from .._core.curves import Array
from .._core.shell import command_line
from ..errors import printable

if TYPE_CHECKING:
    from rich.console import Console


Form = Literal["text", "csv", "json"]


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
