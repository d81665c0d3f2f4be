"""`compare`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ..integrations import spacy
from .options import Code, Gpu, Json
from .terminal import print_json, print_table, say, warnings_as_lines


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
