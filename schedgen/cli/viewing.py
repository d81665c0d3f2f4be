"""`show` and `plot`: the commands that draw schedules and runs."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from .. import analysis
from .._config.user_code import import_code
from ..errors import ScheduleError
from .options import Code, Count, Force, Json, StepsPerEpoch, split_overrides, steps_option
from .terminal import Form, say

Sources = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE...",
        help='Config files, runs, or expressions such as "warmup(cosine(1e-3, 0, 1000), 100)". '
        "Overrides such as --training.max_steps 5000 may follow.",
    ),
]
Section = Annotated[str | None, typer.Option(help="Only this section of each config.")]
Steps = Annotated[
    int | None,
    steps_option("--steps", "How many steps. Default: the run's length, else the schedule's."),
]


def show(
    sources: Sources,
    section: Section = None,
    steps: Steps = None,
    steps_per_epoch: StepsPerEpoch = None,
    count: Count = False,
    as_csv: Annotated[
        bool, typer.Option("--csv", help="Print CSV: every value, or a row for each run.")
    ] = False,
    as_json: Json = False,
    code: Code = None,
) -> None:
    """Draw schedules or a run in the terminal. Several runs get a table."""
    from ..analysis.summaries import read_runs
    from .run_report import show_runs

    form = _form(as_csv, as_json)
    plain, overrides = split_overrides(sources)
    if runs := read_runs(plain):
        show_runs(runs, form)
        return
    from ..analysis.series import read_series
    from .series_report import show_series

    import_code(code)
    series = read_series(plain, section, overrides, steps, steps_per_epoch, count)
    show_series(series, steps, form)


def _form(as_csv: bool, as_json: bool) -> Form:
    if as_csv and as_json:
        raise ScheduleError("got both --csv and --json. Choose one.")
    if as_csv:
        return "csv"
    return "json" if as_json else "text"


def plot(
    sources: Sources,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .png, .svg or .pdf file.")],
    section: Section = None,
    steps: Steps = None,
    steps_per_epoch: StepsPerEpoch = None,
    count: Count = False,
    log: Annotated[bool, typer.Option("--log", help="Use a log scale for the values.")] = False,
    force: Force = False,
    code: Code = None,
) -> None:
    """Save a plot of schedules, or of runs' scores, losses and rates."""
    plain, overrides = split_overrides(sources)
    import_code(code)
    figure = analysis.plot(
        *plain,
        output=output,
        steps=steps,
        section=section,
        log=log,
        overrides=overrides,
        steps_per_epoch=steps_per_epoch,
        count=count,
        force=force,
    )
    for title in figure.texts:  # what was assumed
        for line in title.get_text().splitlines():
            say(line)
    say(f"Wrote {output}.")
