"""`compare`: judging runs and pipelines on a test set."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from .._run.clock import clock_time
from ..integrations import spacy
from ..integrations.spacy.training.comparing import FEWEST_SEEDS
from .options import Code, Gpu, Json
from .terminal import print_json, print_table, say


def compare(
    pipelines: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...", help="Seeds, runs or pipelines. The first is the baseline."
        ),
    ],
    data: Annotated[Path, typer.Option(help="The .spacy file, or a folder of them, to score on.")],
    score: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Such as ents_f, or ents_per_type. May be repeated."),
    ] = None,
    gold_preproc: Annotated[
        bool, typer.Option("--gold-preproc", "-G", help="Use the annotated sentences and tokens.")
    ] = False,
    fail_if_worse: Annotated[
        bool, typer.Option("--fail-if-worse", help='Exit with 1 if any verdict is "worse".')
    ] = False,
    as_json: Json = False,
    gpu_id: Gpu = -1,
    code: Code = None,
) -> None:
    """Score spaCy pipelines on the same documents, and say which differences are not noise."""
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
    else:
        for name in dict.fromkeys(each.pipeline for each in found):
            _print_differences([each for each in found if each.pipeline == name])
        _print_overlap(found[0])
    if fail_if_worse and any(each.verdict == "worse" for each in found):
        raise typer.Exit(1)


def _print_overlap(found: spacy.Difference) -> None:
    if found.known_left_out:
        say(f"{found.known_left_out:,} documents were left out, as a run was trained on them.")
    if found.unchecked:
        say("Not checked: whether these were trained on the test data, which would lift a score.")
        for reason in found.unchecked:
            say(f"  {reason}")


def _print_differences(found: list[spacy.Difference]) -> None:
    first = found[0]
    rows = []
    has_seeds = max(first.seeds, first.baseline_seeds) > 1
    counts = f", with {first.seeds} and {first.baseline_seeds} seeds" if has_seeds else ""
    say((first.pipeline, "bold"), f" against {first.baseline}{counts}")
    for each in found:
        values = f"{each.baseline_value:.4f}", f"{each.value:.4f}", f"{each.difference:+.4f}"
        if each.low is None:
            rows.append((each.score, *values, each.verdict.removesuffix(" to tell"), "can't tell"))
        else:
            verdict = each.verdict.replace("no clear difference", "not clear")
            rows.append((each.score, *values, f"{each.low:+.4f} to {each.high:+.4f}", verdict))
    judged = "config" if has_seeds else "this model"
    header = "score", "base", "this", "change", "95% interval", judged
    print_table(header, rows, right=header[1:-1], wrap=0)
    if first.seconds and first.baseline_seconds:
        times = clock_time(first.seconds), clock_time(first.baseline_seconds)
        say(f"A run took {times[0]}, against {times[1]}.")
    if has_seeds and min(first.seeds, first.baseline_seeds) < FEWEST_SEEDS:
        say(f"Each config needs at least {FEWEST_SEEDS} runs: train with --seeds 5 --resume.")
    elif not has_seeds:
        say(
            "This compares these two models. Another seed can move a score as much, so to compare "
            "their configs, train each with --seeds 5."
        )
