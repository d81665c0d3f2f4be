"""What `show` prints of a schedule."""

from __future__ import annotations

from collections.abc import Iterator

from .._core.cursor import curve_of
from .._rules.traces import Trace
from ..analysis.phases import summarize
from ..analysis.series import Series
from ..errors import printable
from .terminal import Form, console, print_csv, print_curve, print_json, print_table, say

_MOST_PHASES = 12


def show_series(series: list[Series], steps: int | None, form: Form) -> None:
    if form == "json":
        print_json([summarize(each, each.trace(steps)) for each in series])
    elif form == "csv":
        traced = [(each, each.trace(steps, every=True)) for each in series]
        print_csv(["source", "section", "step", "value"], _values(traced))
    else:
        for index, each in enumerate(series):
            seen = each.trace(steps)
            if index:
                say()
            _print_series(each, seen)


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
    for tracker in trackers:
        if tracker.ending:
            fraction, end, _ = tracker.ending
            say(f"At a stall it goes to {end:g}, over {fraction:.0%} of the steps made by then.")
    if seen.coverage:
        say(f"This {seen.coverage}.")
    if summary["assumed"]:
        say(summary["assumed"])
