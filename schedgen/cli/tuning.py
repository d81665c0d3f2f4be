"""`find-lr` and `tune`."""

from __future__ import annotations

import contextlib
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from .. import tuning
from ..analysis.pictures import check_picture
from ..tuning.range_test import END, START, STEPS
from .options import Code, Config, Force, Gpu, Json, Output, one_config
from .terminal import print_curve, print_json, print_table, progress, say


def find_lr(
    config: Config,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .png, .svg or .pdf of the curve.")
    ] = None,
    steps: Annotated[int, typer.Option(help="The most updates to make.")] = STEPS,
    start: Annotated[float, typer.Option(help="The first rate.")] = START,
    end: Annotated[float, typer.Option(help="The last rate.")] = END,
    as_json: Json = False,
    gpu_id: Gpu = -1,
    code: Code = None,
) -> None:
    """Suggest a peak rate from one short run in which the rate rises until the loss diverges.

    Exits with 1 if the curve supports no suggestion.
    """
    path, overrides = one_config(config)
    if output is not None:
        check_picture(output)
    with progress() as report, contextlib.redirect_stdout(sys.stderr):
        result = tuning.find_lr(
            path,
            overrides=overrides,
            steps=steps,
            start=start,
            end=end,
            gpu_id=gpu_id,
            code=code,
            progress=report,
        )
    if as_json:
        print_json(asdict(result))
    else:
        if len(result.rates) > 1:
            say(("Smoothed loss per word, against the rate", "bold"))
            shown = np.minimum(result.smoothed, 2 * result.smoothed[0])
            print_curve(np.log10(result.rates), shown, lambda x: f"{10**x:.1e}")
        say(result.reason)
        if result.block:
            say("Paste this in place of your learn_rate:")
            print(f"\n{result.block}")
    if output is not None:
        result.plot(output)
    raise typer.Exit(int(result.peak is None))


def tune(
    config: Config,
    output: Output,
    trials: Annotated[
        int, typer.Option(help="Training runs in the study, besides the baseline.")
    ] = 7,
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
    """Search for a better rate schedule with real training runs."""
    path, overrides = one_config(config)
    with progress() as report:
        result = tuning.tune(
            path,
            output,
            trials=trials,
            overrides=overrides,
            storage=storage,
            study=study,
            force=force,
            gpu_id=gpu_id,
            code=code,
            progress=report,
        )
    rows = [
        (
            str(t.number),
            t.shape or "your own",
            "" if t.peak is None else f"{t.peak:.3g}",
            "" if t.warmup is None else f"{t.warmup:.0%}",
            "" if t.score is None else f"{t.score:.4f}",
            "best" if t is result.best else t.problem or "",
        )
        for t in result.trials
    ]
    print_table(
        ("trial", "schedule", "peak", "warmup", "score", ""),
        rows,
        right=("trial", "peak", "warmup"),
    )
    if result.best is None:
        say("No trial beat your own schedule, so nothing was written.")
        return
    own = "failed" if result.baseline.score is None else f"scored {result.baseline.score:.4f}"
    say(f"Trial {result.best.number} scored {result.best.score:.4f}; your own schedule {own}.")
    say(f"Wrote {output}.")
    say("The dev set chose among single runs, so expect a little less on new data and seeds.")
