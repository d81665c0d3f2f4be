"""`train`, `scale`, `finish` and `requests`: making and steering runs."""

from __future__ import annotations

import logging
import os
from pathlib import Path
from typing import Annotated

import typer

from .._config.overrides import read_overrides
from .._core import arguments as check
from ..errors import ScheduleError
from .options import Code, Gpu, one_config, steps_option
from .terminal import say, say_command

Resume = Annotated[
    bool, typer.Option("--resume", help="Continue from the saved state, or start if there is none.")
]
Replace = Annotated[
    bool, typer.Option("--force", help="Replace a saved run. With --resume, only if it differs.")
]
Step = Annotated[
    int | None,
    steps_option(
        "--step", "A checkpoint's step in spaCy's table, if it does not know it.", least=0
    ),
]
Jobs = Annotated[int, typer.Option(min=1, help="How many seeds to train at once.")]
Run = Annotated[
    Path, typer.Argument(help="The --output of schedgen train, or a Scheduler's control folder.")
]


def train(
    context: typer.Context,
    config: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="CONFIG",
            help="A spaCy config, - for standard input, or a run or checkpoint to resume. "
            "Overrides such as --paths.train FILE may follow.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "--output-path", "-o", help="The folder for models and state."),
    ] = None,
    resume: Resume = False,
    force: Replace = False,
    auto: Annotated[
        bool, typer.Option("--auto", help="Average the weights, and end when the score stalls.")
    ] = False,
    budget: Annotated[
        str | None, typer.Option(metavar="TIME", help="End within this time, such as 20m or 2h.")
    ] = None,
    from_: Annotated[
        str | None,
        typer.Option("--from", metavar="RUN", help="Start from this run's or pipeline's weights."),
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, help="Train this many runs, which differ in their seed.")
    ] = None,
    jobs: Jobs = 1,
    step: Step = None,
    gpu_id: Gpu = -1,
    code: Code = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-V", "-VV", help="Show spaCy's debugging messages.")
    ] = False,
) -> None:
    """Train a spaCy pipeline as spacy train does, in a run that can be steered and resumed."""
    from ..integrations import spacy
    from .outcome_report import report_outcome

    paths, overrides = read_overrides(config or [])
    path = None
    if config and (paths or from_ is None):  # with --from, overrides alone will do
        path, _ = one_config(config)
    keeps = output is not None or os.path.isdir(path or "")
    if verbose:
        logging.getLogger("spacy").setLevel(logging.DEBUG)
    if not keeps:
        say("There is no --output, so nothing will be kept.")
    outcome = spacy.train(
        path,
        output,
        resume=resume,
        force=force,
        overrides=overrides,
        gpu_id=gpu_id,
        code=code,
        budget=budget,
        auto=auto,
        from_=from_,
        step=step,
        seeds=seeds,
        jobs=jobs,
        spent=context.obj() if context.obj else 0.0,
    )
    report_outcome(outcome, code, gpu_id, keeps)
    if from_ is not None and keeps and outcome.updates:
        say("To see whether it is better than the old model, on documents that neither has seen:")
        new = outcome.runs[0].output if outcome.runs else outcome.output
        say_command("schedgen", "compare", from_, new, "--data", "TEST.spacy")


def scale(
    run: Run, factor: Annotated[str, typer.Argument(help="A number above zero, such as 0.5.")]
) -> None:
    """Multiply a run's learning rate from now on."""
    from .requesting import post

    post(run, {"kind": "scale", "factor": check.positive("factor", factor)})


def finish(
    run: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN",
            help="The --output of schedgen train, or a Scheduler's control folder. With --output, "
            "a spaCy checkpoint will do, and overrides may follow.",
        ),
    ],
    steps: Annotated[
        str | None,
        typer.Option(help="A number of updates, or a percentage of those made. Default: 10%."),
    ] = None,
    within: Annotated[
        str | None, typer.Option(metavar="TIME", help="End within this time, such as 5m.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="Train a spaCy run's cooldown here, and leave RUN as it is."
        ),
    ] = None,
    step: Step = None,
    resume: Resume = False,
    force: Replace = False,
    jobs: Jobs = 1,
    gpu_id: Gpu = -1,
    code: Code = None,
) -> None:
    """Cool a run down: take its learning rate to zero, evaluate, save and end."""
    from .requesting import post

    if within is not None and (steps is not None or output is not None):
        raise ScheduleError("--within is for a running run, without --steps or --output.")
    path, overrides = one_config(run)
    if output is not None:
        from ..integrations import spacy
        from .outcome_report import report_outcome

        outcome = spacy.finish(
            path,
            output,
            steps="10%" if steps is None else steps,
            step=step,
            resume=resume,
            force=force,
            overrides=overrides,
            gpu_id=gpu_id,
            code=code,
            jobs=jobs,
        )
        report_outcome(outcome, code, gpu_id)
    elif len(run) > 1 or step is not None or resume or force or code:
        raise ScheduleError("those options are for a cooldown in a new folder. Name an --output.")
    elif within is not None:
        post(Path(path), {"kind": "finish", "within": within})
    else:
        length = check.from_text("10%" if steps is None else steps)
        post(Path(path), {"kind": "finish", "steps": length})


def requests(
    run: Run,
    withdraw: Annotated[
        str | None, typer.Option(metavar="NAME", help='Delete this request, or "all".')
    ] = None,
) -> None:
    """List the scale and finish requests to a run, or withdraw one."""
    from .requesting import print_requests

    print_requests(run, withdraw)
