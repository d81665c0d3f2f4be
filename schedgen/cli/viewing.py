"""`show` and `plot`: the commands that draw schedules and runs."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from .. import analysis
from .._config.files import import_code
from ..analysis.phases import summarize
from ..analysis.series import read_series
from ..analysis.summaries import overview, read_runs
from ..errors import ScheduleError
from .options import Code, Count, Force, Json, StepsPerEpoch, split_overrides, steps_option
from .run_report import print_run, print_runs
from .series_report import print_series, value_rows
from .terminal import print_csv, print_json, say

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
    if as_csv and as_json:
        raise ScheduleError("got both --csv and --json. Choose one.")
    plain, overrides = split_overrides(sources)
    if runs := read_runs(plain):
        if as_json:
            print_json(runs)
        elif as_csv:
            print_csv(list(overview(runs[0])), (overview(run).values() for run in runs))
        elif len(runs) > 1:
            print_runs(runs)
        else:
            print_run(runs[0])
        return
    import_code(code)
    series = read_series(plain, section, overrides, steps, steps_per_epoch, count)
    traced = ((each, each.trace(steps, every=as_csv)) for each in series)
    if as_json:
        print_json([summarize(*pair) for pair in traced])
    elif as_csv:
        print_csv(["source", "section", "step", "value"], value_rows(list(traced)))
    else:
        for index, pair in enumerate(traced):
            if index:
                say()
            print_series(*pair)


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
