"""`find-lr` and `tune`."""

from __future__ import annotations

import contextlib
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from .. import tuning
from ..tuning.measuring import END, START, STEPS
from .options import Code, Config, Force, Gpu, Json, Output, one_config, steps_option
from .terminal import print_json, progress, say


def find_lr(
    config: Config,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .png, .svg or .pdf of the curve.")
    ] = None,
    write: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the config with the suggestion.")
    ] = None,
    component: Annotated[
        str | None, typer.Option(metavar="NAME", help="Test this component's rate alone.")
    ] = None,
    steps: Annotated[int, steps_option("--steps", "The most updates to make.")] = STEPS,
    start: Annotated[float, typer.Option(help="The first rate.")] = START,
    end: Annotated[float, typer.Option(help="The last rate.")] = END,
    as_json: Json = False,
    force: Force = False,
    gpu_id: Gpu = -1,
    code: Code = None,
) -> None:
    """Suggest a peak learning rate for a spaCy config, from a short run in which the rate rises.

    A pretrained encoder gets a rate of its own. Exits with 1 if there is no suggestion.
    """
    from ..analysis.figures import check_picture
    from .tuning_report import show_advice, show_test, warn_of_overrides

    path, overrides = one_config(config)
    if output is not None:
        check_picture(output, force)
    with progress() as report, contextlib.redirect_stdout(sys.stderr):
        result = tuning.find_lr(
            path,
            overrides=overrides,
            steps=steps,
            start=start,
            end=end,
            component=component,
            write=write,
            force=force,
            gpu_id=gpu_id,
            code=code,
            progress=report,
        )
    if as_json:
        print_json(asdict(result))
    else:
        show_test(result, component or ("the new layers" if result.components else ""))
        for name, test in result.components.items():
            show_test(test, name)
        show_advice(result, write)
        if write is not None:
            warn_of_overrides(result.changes, overrides)
    if output is not None:
        result.plot(output, force)
    raise typer.Exit(int(result.peak is None))


def tune(
    config: Config,
    output: Output,
    budget: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="End within this time, such as 90s, 30m or 2h."),
    ] = None,
    search: Annotated[
        str | None,
        typer.Option(
            metavar="NAMES",
            help="With --budget, search only some of rate,components,dropout,L2,batch,length.",
        ),
    ] = None,
    trials: Annotated[
        int | None,
        typer.Option(help="The most settings to try, besides your own. Without --budget: 7."),
    ] = None,
    storage: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="A database that workers share. Default: OUTPUT.db, in SQLite."
        ),
    ] = None,
    study: Annotated[str, typer.Option(help="The study's name in the database.")] = "schedgen",
    force: Force = False,
    gpu_id: Gpu = -1,
    code: Code = None,
) -> None:
    """Search a spaCy config's learning rate with real runs; with --budget, other settings too."""
    from .tuning_report import show_outcome, show_table, show_trial, warn_of_overrides

    path, overrides = one_config(config)
    with progress() as report:
        result = tuning.tune(
            path,
            output,
            trials=trials,
            budget=budget,
            search=search,
            overrides=overrides,
            storage=storage,
            study=study,
            force=force,
            gpu_id=gpu_id,
            code=code,
            progress=report,
            on_trial=show_trial,
        )
    show_table(result)
    show_outcome(result, output)
    if result.best and overrides:
        say("The file has your overrides too, except for paths, the logger and what was tuned.")
        warn_of_overrides(result.best.changes, overrides)
