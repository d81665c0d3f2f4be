"""`scale` and `finish`: leave a request for a run."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from .._control.requests import Inbox, Request
from .._core import arguments as check
from ..errors import ScheduleError
from ..integrations.spacy._trainer.folder import STATE
from .terminal import say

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
    from ..integrations.spacy._trainer import state

    with contextlib.suppress(ScheduleError):  # a Scheduler's folder holds no state
        return bool(state.read(run / STATE, weights=False).ended)
    return False
