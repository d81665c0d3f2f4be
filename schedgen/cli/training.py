"""`train`, `cooldown` and `resume`: the commands that run or continue a spaCy training."""

from __future__ import annotations

import contextlib
import shlex
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from .._config.user_code import import_code
from ..integrations import spacy
from ..integrations.spacy.training import Outcome
from .options import Code, Config, Force, Gpu, Output, one_config
from .terminal import say

Folder = Annotated[Path, typer.Option("--output", "-o", help="The folder for models and state.")]
Resume = Annotated[
    bool, typer.Option("--resume", help="Continue from the saved state, or start if there is none.")
]
Replace = Annotated[bool, typer.Option("--force", help="Replace a saved run.")]
Step = Annotated[
    int | None, typer.Option(help="The model's step, if it was made without schedgen's logger.")
]


def train(
    config: Config,
    output: Folder,
    resume: Resume = False,
    force: Replace = False,
    gpu_id: Gpu = -1,
    code: Code = None,
) -> None:
    """Train as spacy train does, so that the run can be stopped and continued exactly."""
    path, overrides = one_config(config)
    with _warnings_as_lines():
        outcome = spacy.train(
            path, output, resume=resume, force=force, overrides=overrides, gpu_id=gpu_id, code=code
        )
    _report(outcome)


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
        str, typer.Option(help="A number of steps, or a percentage of the updates made.")
    ] = "10%",
    step: Step = None,
    resume: Resume = False,
    force: Replace = False,
    gpu_id: Gpu = -1,
    code: Code = None,
) -> None:
    """Train on from a run, in a new folder, while every rate falls to zero."""
    path, overrides = one_config(run)
    with _warnings_as_lines():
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
    _report(outcome)


@contextlib.contextmanager
def _warnings_as_lines() -> Iterator[None]:
    def show(message: Any, *args: Any, **kwargs: Any) -> None:
        say(("warning: ", "bold yellow"), str(message), stderr=True)

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield


def _report(outcome: Outcome) -> None:
    if outcome.signal is not None:
        words = [word for word in sys.argv[1:] if word not in ("--resume", "--force")]
        say(f"Stopped and saved after step {outcome.step:,}. To continue:")
        say(f"  schedgen {shlex.join(words)} --resume")
        raise typer.Exit(128 + outcome.signal)
    if not outcome.updates:
        say(
            f"The run had finished, at step {outcome.step:,}. To extend it, raise the limit that "
            "ended it: training.max_steps, max_epochs or patience."
        )
        return
    step, score = max(outcome.scores, key=lambda result: result[::-1])
    say(f"Finished at step {outcome.step:,}. The best score was {score:.4f}, at step {step:,}.")
    say(f"Saved model-best and model-last in {outcome.output}.")


def resume(
    checkpoint: Annotated[Path, typer.Argument(help="A model-last or model-best folder.")],
    output: Output,
    step: Step = None,
    force: Force = False,
    code: Code = None,
) -> None:
    """Write a config that continues a run of spacy train from its checkpoint."""
    import_code(code)
    with _warnings_as_lines():
        done = spacy.resume(checkpoint, output, step=step, force=force)
    left = "" if done.remaining is None else f", for {done.remaining:,} more updates"
    say(f"Wrote {output}. It continues at step {done.first_step:,}{left}.")
    for note in done.notes:
        say(note)
    say("Train into a new folder, as spaCy empties the one that it is given:")
    words = [str(output.absolute()), "--output", f"{checkpoint.resolve().parent}-resumed"]
    words += ["--code", str(code.absolute())] if code else []
    say(f"  python -m spacy train {shlex.join(words)}")
