"""What `train` and `finish` print when a run ends, and the command that goes on from there."""

from __future__ import annotations

import sys
from pathlib import Path

import typer

from .._run.seed_folders import STATE, seed_runs
from ..integrations import spacy
from ..integrations.spacy.training import snapshot
from ..integrations.spacy.training.saving import BEFORE, BEST
from .terminal import say, say_command


def report_outcome(
    outcome: spacy.Outcome, code: Path | None, gpu_id: int, keeps: bool = True
) -> None:
    if outcome.signal is not None:
        _report_stopped(outcome, code, gpu_id, keeps)
        raise typer.Exit(128 + outcome.signal)
    if outcome.runs:
        mean = sum(score for _, score in outcome.scores) / len(outcome.scores)
        say(f"The mean of the best scores is {mean:.4f}. The runs are in {outcome.output}.")
        return
    if not outcome.updates:
        _report_finished(outcome, code)
        return
    step, score = outcome.best
    say(f"Finished at step {outcome.step:,}. The best score was {score:.4f}, at step {step:,}.")
    if outcome.to_beat is not None:
        say(f"The old model scored {outcome.to_beat:.4f}.")
    if keeps and (outcome.output / BEST).exists():
        say(f"Saved model-best and model-last in {outcome.output}.")
    elif keeps:
        say(f"Saved model-last in {outcome.output}. Its model-best, of step {step:,}, is gone.")


def _report_stopped(outcome: spacy.Outcome, code: Path | None, gpu_id: int, keeps: bool) -> None:
    if not keeps:
        say(f"Stopped after step {outcome.step:,}.")
        return
    where = "" if outcome.runs else f" after step {outcome.step:,}"
    say(f"Stopped and saved{where}. To continue:")
    has_seeds = bool(seed_runs(outcome.output))
    # Seeds that `--resume --force` has yet to replace must not be continued.
    dropped = ["--resume"] if has_seeds and "--resume" in sys.argv else ["--resume", "--force"]
    words = [word for word in sys.argv[1:] if word not in dropped]
    state = outcome.output / STATE
    saved = snapshot.read(state, weights=False) if state.exists() else None
    has_source = saved is not None and (saved.options.origin or saved.options.source)
    if "-" in words or has_source:  # standard input is gone, and a source may train on
        words = ["train", str(outcome.output), *_code_words(code), *_gpu_words(gpu_id)]
    say_command("schedgen", *words, "--resume")


def _report_finished(outcome: spacy.Outcome, code: Path | None) -> None:
    ended = f"The run had finished, at step {outcome.step:,}"
    more = f"{outcome.output}-more"
    if (outcome.output / BEFORE).exists():
        say(f"{ended}, with a cooldown. To train on from where that began:")
        words = [outcome.output / BEFORE, "--resume", "-o", more]
        say_command("schedgen", "train", *words, *_code_words(code))
    elif not snapshot.read(outcome.output / STATE, weights=False).next.get("learn_rate", 1):
        say(f"{ended}, and its rate has fallen to zero. To train on from its weights:")
        say_command("schedgen", "train", "--from", outcome.output, "-o", more, *_code_words(code))
    else:
        limits = "training.max_steps, max_epochs or patience"
        say(f"{ended}. To extend it, raise the limit that ended it: {limits}.")


def _code_words(code: Path | None) -> list[str]:
    return ["--code", str(code)] if code else []


def _gpu_words(gpu_id: int) -> list[str]:
    return ["--gpu-id", str(gpu_id)] if gpu_id >= 0 else []
