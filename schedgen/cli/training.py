"""`train`, `cooldown` and `resume`: the commands that run or continue a spaCy training."""

from __future__ import annotations

import logging
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from .._config.overrides import read_overrides
from .._config.user_code import import_code
from ..integrations import spacy
from ..integrations.spacy._trainer import state as run_state
from ..integrations.spacy._trainer.folder import BEFORE, BEST, STATE
from ..integrations.spacy.training import Outcome
from .options import Code, Force, Gpu, Output, one_config
from .terminal import say, say_command, warnings_as_lines

Folder = Annotated[Path, typer.Option("--output", "-o", help="The folder for models and state.")]
Resume = Annotated[
    bool, typer.Option("--resume", help="Continue from the saved state, or start if there is none.")
]
Replace = Annotated[bool, typer.Option("--force", help="Replace a saved run.")]
Step = Annotated[
    int | None, typer.Option(help="The model's step, if it was made without schedgen's logger.")
]


def train(
    config: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="CONFIG",
            help="A spaCy config, - for standard input, or a run to resume. Overrides such as "
            "--paths.train FILE may follow.",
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
    gpu_id: Gpu = -1,
    code: Code = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-V", "-VV", help="Show spaCy's debugging messages.")
    ] = False,
) -> None:
    """Train as spacy train does, so that the run can be stopped, steered and continued exactly."""
    paths, overrides = read_overrides(config or [])
    path = one_config(config)[0] if config and (paths or from_ is None) else None
    keeps = output is not None or os.path.isdir(path or "")
    if verbose:
        logging.getLogger("spacy").setLevel(logging.DEBUG)
    if not keeps:
        say("There is no --output, so nothing will be kept.")
    with warnings_as_lines():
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
        )
    _report(outcome, code, keeps)


def cooldown(
    run: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN",
            help="A run's folder, or a model in one. Overrides may follow.",
        ),
    ],
    output: Folder,
    steps: Annotated[
        str, typer.Option(help="A number of steps, a percentage of the updates made, or epochs.")
    ] = "10%",
    step: Step = None,
    resume: Resume = False,
    force: Replace = False,
    gpu_id: Gpu = -1,
    code: Code = None,
) -> None:
    """Train on from a run, in a new folder, while every rate falls to zero."""
    path, overrides = one_config(run)
    with warnings_as_lines():
        outcome = spacy.cooldown(
            path,
            output,
            steps=steps,
            step=step,
            resume=resume,
            force=force,
            overrides=overrides,
            gpu_id=gpu_id,
            code=code,
        )
    _report(outcome, code)


def _report(outcome: Outcome, code: Path | None, keeps: bool = True) -> None:
    if outcome.signal is not None:
        say(f"Stopped {'and saved ' * keeps}after step {outcome.step:,}.{' To continue:' * keeps}")
        words = [word for word in sys.argv[1:] if word not in ("--resume", "--force")]
        if "-" in words:  # the config came from standard input
            words = ["train", str(outcome.output), *(["--code", str(code)] if code else [])]
        if keeps:
            say_command("schedgen", *words, "--resume")
        raise typer.Exit(128 + outcome.signal)
    if not outcome.updates:
        _report_finished(outcome)
        return
    step, score = max(outcome.scores, key=lambda result: result[::-1])
    say(f"Finished at step {outcome.step:,}. The best score was {score:.4f}, at step {step:,}.")
    if outcome.to_beat is not None:
        verdict = "beats" if score > outcome.to_beat else "does not beat"
        say(f"That {verdict} the old model's {outcome.to_beat:.4f}.")
    if keeps and (outcome.output / BEST).exists():
        say(f"Saved model-best and model-last in {outcome.output}.")
    elif keeps:
        say(f"Saved model-last in {outcome.output}. Its model-best, of step {step:,}, is gone.")


def _report_finished(outcome: Outcome) -> None:
    ended = f"The run had finished, at step {outcome.step:,}"
    stops = [c for c in outcome.changes if c["kind"] != "scale"]
    if (outcome.output / BEFORE).exists():
        say(f"{ended}, with a cooldown. To train on from where that began:")
        say_command("schedgen", "train", outcome.output / BEFORE, "--resume")
    elif stops or run_state.read(outcome.output / STATE, weights=False).cooldown:
        say(f"{ended}, and its rate has fallen to its end. To train on from its weights:")
        say_command("schedgen", "train", "--from", outcome.output, "-o", f"{outcome.output}-more")
    else:
        limits = "training.max_steps, max_epochs or patience"
        say(f"{ended}. To extend it, raise the limit that ended it: {limits}.")


def resume(
    checkpoint: Annotated[Path, typer.Argument(help="A model-last or model-best folder.")],
    output: Output,
    step: Step = None,
    force: Force = False,
    code: Code = None,
) -> None:
    """Write a config that continues a run of spacy train from its checkpoint."""
    import_code(code)
    with warnings_as_lines():
        done = spacy.resume(checkpoint, output, step=step, force=force)
    left = "" if done.remaining is None else f", for {done.remaining:,} more updates"
    say(f"Wrote {output}. It continues at step {done.first_step:,}{left}.")
    for note in done.notes:
        say(note)
    say("Train into a new folder, as spaCy empties the one that it is given:")
    words = [str(output.absolute()), "--output", f"{checkpoint.resolve().parent}-resumed"]
    words += ["--code", str(code.absolute())] if code else []
    say_command("python", "-m", "spacy", "train", *words)
