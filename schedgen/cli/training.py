"""`resume`, `find-lr` and `tune`: the commands round a spaCy run."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

import typer

from .._core.user_code import import_code
from ..integrations import spacy as spacy_host
from .options import Code, Force, Output
from .terminal import say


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
