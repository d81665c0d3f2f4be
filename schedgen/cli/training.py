"""`train`, `scale`, `finish` and `compare`: the commands that make, steer and judge runs."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from .._config.files import import_code
from .._config.overrides import read_overrides
from .._core import arguments as check
from .._run.folder import Inbox, Request
from ..errors import ScheduleError
from ..integrations import spacy
from ..integrations.spacy.training import snapshot as run_state
from ..integrations.spacy.training.saving import BEFORE, BEST, STATE
from ..integrations.spacy.training.starting import Outcome
from .options import Code, Force, Gpu, Json, Output, one_config
from .terminal import print_json, print_table, say, say_command, warnings_as_lines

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


Run = Annotated[
    Path, typer.Argument(help="The --output of schedgen train, or a Scheduler's control folder.")
]


def scale(
    run: Run, factor: Annotated[str, typer.Argument(help="A number above zero, such as 0.5.")]
) -> None:
    """Multiply a run's rate from now on."""
    _post(run, {"kind": "scale", "factor": check.positive("factor", factor)})


def finish(
    run: Run,
    steps: Annotated[
        str | None,
        typer.Option(help="A number of steps, or a percentage of those made. Default: 10%."),
    ] = None,
    within: Annotated[
        str | None, typer.Option(metavar="TIME", help="End within this time, such as 5m.")
    ] = None,
) -> None:
    """Have a run take its rate down to zero, evaluate, save and end."""
    if steps is not None and within is not None:
        raise ScheduleError("got both --steps and --within. Choose one.")
    length = {"steps": check.from_text("10%" if steps is None else steps)}
    _post(run, {"kind": "finish", **(length if within is None else {"within": within})})


def _post(run: Path, request: Request) -> None:
    inbox = Inbox(run)
    if not inbox.work.is_dir() and not (run / STATE).is_file():
        raise ScheduleError(
            "is not a run. Name the --output of schedgen train, or a Scheduler's control folder.",
            file=run,
        )
    inbox.post(request)
    if inbox.is_going():
        say("The run is going, and will take the request in a moment.")
    elif _has_finished(run):
        say("The run has finished. The request waits, in case you extend the run with --resume.")
    else:
        say("The run is not going, so the request waits until it is continued with --resume.")


def _has_finished(run: Path) -> bool:
    from ..integrations.spacy.training import snapshot as state

    with contextlib.suppress(ScheduleError):  # a Scheduler's folder holds no state
        return bool(state.read(run / STATE, weights=False).ended)
    return False


def compare(
    pipelines: Annotated[
        list[str],
        typer.Argument(metavar="RUN...", help="Runs or pipelines. The first is the baseline."),
    ],
    data: Annotated[Path, typer.Option(help="The .spacy file, or a folder of them, to score on.")],
    score: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A score such as ents_f. It may be given several times."),
    ] = None,
    gold_preproc: Annotated[
        bool, typer.Option("--gold-preproc", "-G", help="Use the annotated sentences and tokens.")
    ] = False,
    as_json: Json = False,
    gpu_id: Gpu = -1,
    code: Code = None,
) -> None:
    """Score pipelines on the same documents, and say which differences are more than noise."""
    with warnings_as_lines():
        found = spacy.compare(
            *pipelines,
            data=data,
            scores=score or (),
            gold_preproc=gold_preproc,
            gpu_id=gpu_id,
            code=code,
        )
    if as_json:
        print_json(list(map(asdict, found)))
        return
    header = "score", "baseline", "this", "difference", "95% interval", "verdict"
    for name in dict.fromkeys(each.pipeline for each in found):
        say((name, "bold"), f" against {pipelines[0]}, in points")
        rows = [
            (
                each.score,
                f"{100 * each.baseline_value:.2f}",
                f"{100 * each.value:.2f}",
                f"{100 * each.difference:+.2f}",
                ""
                if each.low is None or each.high is None
                else f"{100 * each.low:+.2f} to {100 * each.high:+.2f}",
                each.verdict,
            )
            for each in found
            if each.pipeline == name
        ]
        print_table(header, rows, right=header[1:-1])
    say("The interval is the noise of this test set. Training with another seed moves a score too.")
