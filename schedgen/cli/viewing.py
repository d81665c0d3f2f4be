"""`list`, `show`, `plot` and `check`: the commands that look at schedules and runs."""

from __future__ import annotations

import inspect
import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from .. import analysis
from .._config.files import import_code
from .._config.reading import RATE_SECTION
from .._core import arguments
from .._core.cursor import curve_of
from .._core.state import State
from .._rules.problems import RULES
from .._rules.traces import Trace
from .._run.clock import clock_time
from .._run.control import describe
from ..analysis.checks import TRAINERS
from ..analysis.parts import Finding
from ..analysis.series import Series, read_series, summarize
from ..analysis.summaries import overview, panels, read_runs, shared_unit
from ..errors import ScheduleError, printable
from ..registration import get, names
from .terminal import (
    Code,
    Count,
    Force,
    Json,
    StepsPerEpoch,
    complain,
    console,
    print_csv,
    print_curve,
    print_json,
    print_table,
    say,
    split_overrides,
    steps_option,
)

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
    int | None,
    steps_option("--steps", "How many steps. Default: the run's length, else the schedule's."),
]

_MOST_PHASES = 12
_STATUS = {"going": "running", "finished": "finished", "stopped": "stopped", "not going": "stopped"}


def list_schedules(
    name: Annotated[str | None, typer.Argument(help="One schedule to describe.")] = None,
    code: Code = None,
) -> None:
    """List the registered schedules, or describe one."""
    import_code(code)
    if name is not None:
        _describe(get(name))
        return
    every = names()
    out = console()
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
    as_csv: Annotated[
        bool, typer.Option("--csv", help="Print CSV: every value, or a row for each run.")
    ] = False,
    as_json: Json = False,
    code: Code = None,
) -> None:
    """Draw schedules or a run in the terminal. Several runs get a table."""
    if as_csv and as_json:
        raise ScheduleError("got both --csv and --json. Choose one.")
    plain, overrides = split_overrides(sources)
    if runs := read_runs(plain):
        if as_json:
            print_json(runs)
        elif as_csv:
            print_csv(list(overview(runs[0])), (overview(run).values() for run in runs))
        elif len(runs) > 1:
            _print_runs(runs)
        else:
            _print_run(runs[0])
        return
    import_code(code)
    series = read_series(plain, section, overrides, steps, steps_per_epoch, count)
    traced = ((each, each.trace(steps, every=as_csv)) for each in series)
    if as_json:
        print_json([summarize(*pair) for pair in traced])
    elif as_csv:
        print_csv(["source", "section", "step", "value"], _values(list(traced)))
    else:
        for index, pair in enumerate(traced):
            if index:
                say()
            _print_series(*pair)


def _values(traced: list[tuple[Series, Trace]]) -> Iterator[tuple[str, str, int, float]]:
    for each, seen in traced:
        if seen.coverage:
            say(f"{each.source} {each.section}: this {seen.coverage}.", stderr=True)
        if assumed := each.assumption(seen):
            say(f"{each.source} {each.section}: {assumed}", stderr=True)
        kind = int if curve_of(each.schedule).integral else float
        for step, value in zip(seen.steps.tolist(), seen.values.tolist(), strict=True):
            yield each.source, each.section, int(step), kind(value)


def _print_series(each: Series, seen: Trace) -> None:
    summary = summarize(each, seen)
    unit = each.unit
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
    if summary["assumed"]:
        say(summary["assumed"])


def plot(
    sources: Sources,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .png, .svg or .pdf file.")],
    section: Section = None,
    steps: Steps = None,
    steps_per_epoch: StepsPerEpoch = None,
    count: Count = False,
    log: Annotated[bool, typer.Option("--log", help="Use a log scale for the values.")] = False,
    force: Force = False,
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
        force=force,
    )
    for title in figure.texts:  # what was assumed
        for line in title.get_text().splitlines():
            say(line)
    say(f"Wrote {output}.")


def _print_runs(runs: list[State]) -> None:
    forms: dict[str, Callable[[Any], str]] = {
        "run": str,
        "status": _STATUS.__getitem__,
        "step": "{:,}".format,
        "seconds": clock_time,
        "best_score": "{:.4f}".format,
        "best_step": "{:,}".format,
        "last_score": "{:.4f}".format,
        "rate": "{:.3g}".format,
    }
    rows = [
        ["" if each[key] is None else form(each[key]) for key, form in forms.items()]
        for each in map(overview, runs)
    ]
    unit = shared_unit(runs)
    header = "run", "status", unit, "time", "best", f"at {unit}", "last", "rate"
    print_table(header, rows, right=header[2:], wrap=0)


def _print_run(run: State) -> None:
    best = run["best"]
    name = (run["run"], "bold")
    status = _STATUS[run["status"]]
    if run["step"] is None:
        say(name, f": {status}, with nothing to show yet")
        return
    took = f", after {clock_time(run['seconds'])}" if run["seconds"] else ""
    unit = run["unit"]
    say(name, f": {status}, at {unit} {run['step']:,}{took}")
    extent = (0, max(run["step"], 1))
    mark = best and best["step"]
    for quantity, lines in panels(run).items():
        for label, (steps, values) in lines.items():
            say(f"loss of {label}" if quantity == "loss" and label != "loss" else label)
            x = np.array(steps)
            y = np.array(values, float)
            height = 12 if quantity == "score" else 8
            print_curve(x, y, lambda step: f"{step:,.0f}", extent, mark, height)
    if best:
        old = "" if run["to_beat"] is None else f" The old model scored {run['to_beat']:.4f}."
        where = f"at {unit} {best['step']:,}"
        say(f"The best {run['metric']} (o) was {best['score']:.4f}, {where}.{old}")
    for change in run["changes"]:
        say(describe(change, unit))


_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "cyan"}


def check(
    configs: Annotated[
        list[str],
        typer.Argument(
            metavar="CONFIG...",
            help="Configs or expressions. Overrides such as --training.max_steps 5000 may follow.",
        ),
    ],
    as_json: Json = False,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="RULE", help="A rule to leave out. May be repeated.")
    ] = None,
    steps: Annotated[
        int | None, steps_option("--steps", "The run's updates, in place of the config's.")
    ] = None,
    steps_per_epoch: StepsPerEpoch = None,
    count: Count = False,
    trainer: Annotated[
        str,
        typer.Option(
            metavar="spacy|schedgen", help="Whether spacy train or schedgen train will run it."
        ),
    ] = "spacy",
    code: Code = None,
) -> None:
    """Find mistakes in a config's schedules, without building its model.

    Exits with 1 on an error or a warning, 2 on a file that it cannot read, and otherwise 0.
    """
    paths, overrides = split_overrides(configs)
    rules = [
        arguments.choice("--ignore", r, RULES) for word in ignore or () for r in word.split(",")
    ]
    arguments.choice("--trainer", trainer, TRAINERS)
    import_code(code)
    findings: list[Finding] = []
    for path in paths:
        try:
            found = analysis.check(
                path,
                overrides=overrides,
                steps=steps,
                steps_per_epoch=steps_per_epoch,
                count=count,
                trainer=trainer,
                ignore=rules,
            )
        except ScheduleError as error:
            complain(str(error))
            findings.append(Finding(path, "", "unreadable", "error", str(error.located(file=None))))
            continue
        findings += found
        if not as_json:
            _print(path, found)
    if as_json:
        print_json([asdict(finding) for finding in findings])
    if any(finding.rule == "unreadable" for finding in findings):
        raise typer.Exit(2)
    raise typer.Exit(int(any(finding.severity != "note" for finding in findings)))


def _print(path: str, findings: list[Finding]) -> None:
    for each in findings:
        say(
            f"{path} [{each.section}] " if each.section else f"{path} ",
            (each.severity, _STYLES[each.severity]),
            f" {each.rule}: {each.message}",
        )
    counts = Counter(finding.severity for finding in findings)
    tally = [f"{counts[s]} {s}{'s' if counts[s] > 1 else ''}" for s in _STYLES if counts[s]]
    say((f"{path}: {', '.join(tally) or 'no findings'}", "bold"))
