"""The `schedgen` command: arguments in, text out."""

from __future__ import annotations

import time
from typing import Annotated

import typer

from .. import __version__
from .._run.control import Clock
from . import training, tuning, viewing
from .options import guarded
from .terminal import errors_as_lines, prepare_output

app = typer.Typer(
    help="Plot, check and tune hyperparameter schedules, and train spaCy with them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_EXIT = 0.4  # seconds that Python takes to end once spaCy is loaded. A budget includes them

# Unknown options are left among the arguments, where they are read as spaCy's overrides.
_OVERRIDES = {"ignore_unknown_options": True}

app.command("list")(guarded(viewing.list_schedules))
app.command("show", context_settings=_OVERRIDES)(guarded(viewing.show))
app.command("plot", context_settings=_OVERRIDES)(guarded(viewing.plot))
app.command("config")(guarded(viewing.config))
app.command("check", context_settings=_OVERRIDES)(guarded(viewing.check))
app.command("train", context_settings=_OVERRIDES)(guarded(training.train))
app.command("cooldown", context_settings=_OVERRIDES)(guarded(training.cooldown))
app.command("scale", context_settings=_OVERRIDES)(guarded(training.scale))
app.command("finish")(guarded(training.finish))
app.command("compare")(guarded(training.compare))
app.command("resume")(guarded(training.resume))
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


def main() -> None:
    Clock.outside = time.process_time() + _EXIT
    prepare_output()
    with errors_as_lines():
        app(prog_name="schedgen")
