"""`compare`: judging runs and pipelines on a test set."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from .options import Code, Gpu, Json
from .terminal import print_json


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
    from ..integrations import spacy
    from .comparison_report import print_differences, print_overlap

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
            print_differences([each for each in found if each.pipeline == name])
        print_overlap(found[0])
    if fail_if_worse and any(each.verdict == "worse" for each in found):
        raise typer.Exit(1)
