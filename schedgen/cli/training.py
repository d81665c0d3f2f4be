"""`resume`, `find-lr` and `tune`: the commands round a spaCy run."""

from __future__ import annotations

import contextlib
import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from .. import tuning
from .._core.user_code import import_code
from ..analysis.pictures import check_picture
from ..errors import ScheduleError
from ..integrations import spacy as spacy_host
from ..tuning.range_test import END, START, STEPS
from .options import Code, Force, Json, split_overrides
from .terminal import print_curve, print_json, print_table, progress, say

Config = Annotated[
    list[str],
    typer.Argument(
        metavar="CONFIG", help="A spaCy config. Overrides such as --paths.train FILE may follow."
    ),
]
Gpu = Annotated[int, typer.Option("--gpu-id", "-g", help="The GPU to use, or -1 for the CPU.")]
Output = Annotated[Path, typer.Option("--output", "-o", help="The config to write.")]


def resume(
    checkpoint: Annotated[Path, typer.Argument(help="A model-last or model-best folder.")],
    output: Output,
    step: Annotated[
        int | None,
        typer.Option(help="The checkpoint's step, if it was made without schedgen's logger."),
    ] = None,
    force: Force = False,
    code: Code = None,
) -> None:
    """Write a config that continues a run from its checkpoint."""
    import_code(code)
    done = spacy_host.resume(checkpoint, output, step=step, force=force)
    left = "" if done.remaining is None else f", for {done.remaining:,} more updates"
    say(f"Wrote {output}. It continues at step {done.first_step:,}{left}.")
    for note in done.notes:
        say(note)
    say("Train into a new folder, as spaCy empties the one that it is given:")
    folder = f"{checkpoint.resolve().parent}-resumed"
    words = [
        str(output.absolute()),
        "--output",
        folder,
        *(["--code", str(code.absolute())] if code else []),
    ]
    say(f"  python -m spacy train {shlex.join(words)}")


def _one_config(words: list[str]) -> tuple[str, dict[str, Any]]:
    paths, overrides = split_overrides(words)
    if len(paths) > 1:
        raise ScheduleError(f"takes one config, got {len(paths)}: {paths}.")
    return paths[0], overrides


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
    path, overrides = _one_config(config)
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
    path, overrides = _one_config(config)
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
