"""The `schedgen` command: arguments in, text out.

Every start loads the modules that declare the commands. So each command imports what does its
work only when it is run.
"""

from __future__ import annotations

import time
from typing import Annotated

import typer

from .. import __version__
from . import blocks, checking, comparing, listing, training, tuning, viewing
from .failures import errors_as_lines, guarded, prepare_output
from .options import ExpressionCommand

app = typer.Typer(
    help="Plot, check and tune learning-rate schedules, steer runs, and train spaCy pipelines.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_EXIT = 0.5  # seconds. With thrice the time so far, it covers starting and ending on a busy machine

# Unknown options are left among the arguments, where they are read as spaCy's overrides.
_OVERRIDES = {"ignore_unknown_options": True}

app.command("list")(guarded(listing.list_schedules))
app.command("show", cls=ExpressionCommand, context_settings=_OVERRIDES)(guarded(viewing.show))
app.command("plot", cls=ExpressionCommand, context_settings=_OVERRIDES)(guarded(viewing.plot))
app.command("config", cls=ExpressionCommand)(guarded(blocks.config))
app.command("check", cls=ExpressionCommand, context_settings=_OVERRIDES)(guarded(checking.check))
app.command("train", context_settings=_OVERRIDES)(guarded(training.train))
app.command("scale", context_settings=_OVERRIDES)(guarded(training.scale))
app.command("finish", context_settings=_OVERRIDES)(guarded(training.finish))
app.command("requests")(guarded(training.requests))
app.command("compare")(guarded(comparing.compare))
app.command("find-lr", context_settings=_OVERRIDES)(guarded(tuning.find_lr))
app.command("tune", context_settings=_OVERRIDES)(guarded(tuning.tune))


def _print_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"schedgen {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def _overhead() -> float:
    """The seconds of a budget that go on starting and ending Python."""
    return 3 * time.process_time() + _EXIT


def main() -> None:
    prepare_output()
    with errors_as_lines():
        app(prog_name="schedgen", obj=_overhead)
