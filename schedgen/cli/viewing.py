"""The `list`, `show` and `plot` commands."""

from __future__ import annotations

import csv
import inspect
import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from .. import analysis
from .._config.sections import RATE_SECTION
from .._config.user_code import import_code
from .._core.calls import curve_of
from ..analysis._model.histories import are_runs, read_history
from ..analysis._model.sources import Series, read_series
from ..analysis._model.summaries import summarize
from ..analysis._model.traces import Trace
from ..errors import ScheduleError, printable
from ..registration import get, names
from .histories import print_runs
from .options import Code, Count, Json, StepsPerEpoch, split_overrides
from .terminal import console, print_curve, print_json, print_table, say, warnings_as_lines

Sources = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE...",
        help='Config files, runs, or expressions such as "warmup(cosine(1e-3, 0, 1000), 100)". '
        "Overrides such as --training.max_steps 5000 may follow.",
    ),
]
Section = Annotated[str | None, typer.Option(help="Only this section of each config.")]
Steps = Annotated[
    int | None, typer.Option(help="How many steps. Default: the run's length, else the schedule's.")
]

_MOST_PHASES = 12


def list_schedules(
    name: Annotated[str | None, typer.Argument(help="One schedule to describe.")] = None,
    code: Code = None,
) -> None:
    """List the registered schedules, or describe one."""
    import_code(code)
    if name is not None:
        _describe(get(name))
        return
    every, out = names(), console()
    width = max(map(len, every)) + 2
    for each in every:
        try:
            about = " ".join((inspect.getdoc(get(each)) or "").partition("\n\n")[0].split())
            about = about.partition(". ")[0].removesuffix(".")
        except ScheduleError as error:
            about = str(error)
        room = max(out.width - width, 20)
        if out.is_terminal and len(about) > room:
            about = about[: room - 3] + "..."
        say((each.ljust(width), "bold"), about)


def _describe(factory: Any) -> None:
    origin = factory.origin
    parameters = list(origin.signature.parameters.values())
    bare = [p.replace(annotation=p.empty) for p in parameters]
    say((origin.name, "bold"), str(inspect.Signature(bare)))
    lines = ["", *(inspect.getdoc(factory) or "").splitlines(), ""]
    lines += [f"[{RATE_SECTION}]", f"@schedules = {json.dumps(origin.name)}"]
    children = []
    for p in parameters:
        if p.kind is p.VAR_POSITIONAL:
            children += ["*.first", "*.second"]
        elif p.name == "schedule":
            children.append(p.name)
        elif p.kind is not p.VAR_KEYWORD:
            default = "..." if p.default is p.empty else json.dumps(p.default, default=repr)
            lines.append(f"{p.name} = {default}")
    for child in children:
        lines += ["", f"[{RATE_SECTION}.{child}]", "@schedules = ..."]
    for line in lines:
        say(line)


def show(
    sources: Sources,
    section: Section = None,
    steps: Steps = None,
    steps_per_epoch: StepsPerEpoch = None,
    count: Count = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print every value as CSV.")] = False,
    as_json: Json = False,
    code: Code = None,
) -> None:
    """Draw each schedule in the terminal with its phases, or each run's score, losses and rates."""
    if as_csv and as_json:
        raise ScheduleError("got both --csv and --json. Choose one.")
    plain, overrides = split_overrides(sources)
    if are_runs(plain):
        if as_csv:
            raise ScheduleError("--csv is for schedules. For a run, pass --json.")
        with warnings_as_lines():
            (print_json if as_json else print_runs)(list(map(read_history, plain)))
        return
    import_code(code)
    series = read_series(
        plain,
        section=section,
        overrides=overrides,
        steps=steps,
        steps_per_epoch=steps_per_epoch,
        count=count,
    )
    traced = ((each, each.trace(steps, thin=not as_csv)) for each in series)
    if as_json:
        print_json([summarize(*pair) for pair in traced])
    elif as_csv:
        _print_csv(list(traced))
    else:
        for index, pair in enumerate(traced):
            if index:
                say()
            _print_series(*pair)


def _print_csv(traced: list[tuple[Series, Trace]]) -> None:
    def cell(text: str) -> str:
        """A spreadsheet would run a cell that starts like a formula."""
        return "'" * text.lstrip().startswith(("=", "+", "-", "@")) + printable(text)

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["source", "section", "step", "value"])
    for each, seen in traced:
        if seen.coverage:
            say(f"{each.source} {each.section}: this {seen.coverage}.", stderr=True)
        if each.assumed:
            say(f"{each.source} {each.section}: {each.assumed}", stderr=True)
        labels = cell(each.source), cell(each.section)
        kind = int if curve_of(each.schedule).integral else float
        rows = zip(map(int, seen.steps), map(kind, seen.values), strict=True)
        writer.writerows((*labels, *row) for row in rows)


def _print_series(each: Series, seen: Trace) -> None:
    summary, unit = summarize(each, seen), each.unit
    say((each.source, "bold"), f" [{each.section}]" if each.section else "")
    if each.section:
        console().print(printable(summary["schedule"][:400]), style="dim")
    print_curve(*seen.envelope(240), lambda step: f"{step:,.0f}")
    say(
        f"first {summary['first']:.4g}   peak {summary['peak']:.4g} at {unit} "
        f"{summary['peak_step']:,}   last {summary['last']:.4g} at {unit} {summary['last_step']:,}"
    )
    rows = [
        (
            f"{p['first_step']:,}",
            f"{p['last_step']:,}",
            p["kind"],
            f"{p['first']:.4g}",
            f"{p['last']:.4g}",
        )
        for p in summary["phases"]
    ]
    header = f"from {unit}", f"to {unit}", "phase", "first", "last"
    print_table(header, rows[:_MOST_PHASES], right=header[:2])
    if len(rows) > _MOST_PHASES:
        say("... and more phases; see --json.")
    if unit == "draw":
        say("The batcher draws at its own pace, so the run may not get this far.")
    trackers = curve_of(each.schedule).trackers
    if any(not tracker.ending for tracker in trackers):
        say("A plateau's reductions depend on the scores, and are not drawn.")
    for fraction, end, _ in (tracker.ending for tracker in trackers if tracker.ending):
        say(f"At a stall it goes to {end:g}, over {fraction:.0%} of the steps made by then.")
    if seen.coverage:
        say(f"This {seen.coverage}.")
    if each.assumed:
        say(each.assumed)


def plot(
    sources: Sources,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .png, .svg or .pdf file.")],
    section: Section = None,
    steps: Steps = None,
    steps_per_epoch: StepsPerEpoch = None,
    count: Count = False,
    log: Annotated[bool, typer.Option("--log", help="Use a log scale for the values.")] = False,
    code: Code = None,
) -> None:
    """Save a plot of schedules, or of runs' scores, losses and rates."""
    plain, overrides = split_overrides(sources)
    import_code(code)
    figure = analysis.plot(
        *plain,
        output=output,
        steps=steps,
        section=section,
        log=log,
        overrides=overrides,
        steps_per_epoch=steps_per_epoch,
        count=count,
    )
    for title in figure.texts:  # what was assumed
        for line in title.get_text().splitlines():
            say(line)
    say(f"Wrote {output}.")
