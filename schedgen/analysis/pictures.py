"""`plot`: schedules or runs as a matplotlib figure."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping
from importlib.util import find_spec
from itertools import cycle
from typing import TYPE_CHECKING, Any

from .._core.cursor import curve_of
from .._core.curves import Curve
from .._core.lengths import curve_needs
from .._core.state import State
from .._rules.traces import Trace, natural_steps, trace
from ..errors import ScheduleError, printable
from .figures import check_picture, legend, new_figure, save_figure, style, without_latex
from .series import Drawable, Series, read_series
from .summaries import panels as panels_of
from .summaries import read_runs, shared_unit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_MOST_PANELS = 20
_BINS = 1500
_LARGEST = 1e250  # matplotlib's own arithmetic overflows near the largest float
_DASHES = ("-", "--", "-.", ":")


def plot(
    *sources: Drawable,
    output: str | os.PathLike[str] | None = None,
    steps: int | None = None,
    section: str | None = None,
    log: bool = False,
    overrides: Mapping[str, Any] | None = None,
    steps_per_epoch: int | None = None,
    count: bool = False,
    force: bool = False,
) -> Figure:
    """Draw schedules, configs or expressions, with a panel for each hyperparameter.

    For runs, it draws the score, the losses and the rates so far.

    Args:
        *sources: Schedules, expressions, dicts of those by name, and configs as paths or dicts;
            or runs' folders.
        output: A PNG, SVG or PDF file to save the figure to.
        steps: How many steps to draw. By default the run's length, or else the schedule's.
        section: Only this section of each config.
        log: Whether to use a log scale for the values.
        overrides: Values by dotted name, as in spaCy.
        steps_per_epoch: The updates in an epoch. A length that has to be assumed is in the title.
        count: Whether to count the epochs from each config's corpus. This imports spaCy.
        force: Replace an `output` that is not a plot of schedgen's.
    """
    if not sources:
        raise ScheduleError(
            "got no sources. Give a schedule, a config or an expression.", function="plot"
        )
    if output is not None:
        check_picture(output, force)
    if runs := read_runs(sources):
        figure = _plot_runs(runs, log)
    else:
        series = read_series(sources, section, overrides, steps, steps_per_epoch, count)
        figure = _plot_series(series, steps, log)
    without_latex(figure)
    if output is not None:
        save_figure(figure, output)
    return figure


def _plot_series(series: list[Series], steps: int | None, log: bool) -> Figure:
    panels: dict[str, list[Series]] = {}
    named = [each.quantity for each in series if each.quantity]
    default = named[0] if named else "value"
    if "learn_rate" in named:
        default = "learn_rate"
    for each in series:  # an expression joins the rate's panel
        panels.setdefault(each.quantity or default, []).append(each)
    if len(panels) > _MOST_PANELS:
        raise ScheduleError(
            f"{len(panels)} panels is past the limit of {_MOST_PANELS}. Pass --section.",
            function="plot",
        )
    figure = new_figure(8, 0.8 + 2.6 * len(panels))
    column = figure.subplots(len(panels), squeeze=False)[:, 0]
    assumed: list[str] = []
    for axes, (quantity, lines) in zip(column, panels.items(), strict=True):
        assumed += _draw(axes, quantity, lines, steps, log)
    if assumed:
        figure.suptitle("\n".join(dict.fromkeys(assumed)), fontsize="small", wrap=True)
    return figure


def _draw(
    axes: Axes, quantity: str, lines: list[Series], steps: int | None, log: bool
) -> list[str]:
    """Draw one panel, and return what had to be assumed for it."""
    assumed = []
    longest = max((each.updates or 0 for each in lines), default=0) or None
    handles = []
    labels = []
    ends = set()
    for each in lines:
        seen = each.trace(steps if steps is not None else each.updates or longest)
        if words := each.assumption(seen):
            assumed.append(words)
        if log and not (seen.values > 0).any():
            raise ScheduleError(
                f"{each.source} has no value above zero to draw on a log scale.", function="plot"
            )
        if abs(seen.values).max() > _LARGEST:
            raise ScheduleError(
                f"{each.source} is too large to draw. Pass fewer --steps.", function="plot"
            )
        line = draw_trace(axes, seen, curve_of(each.schedule), log)
        twice = sum(other.source == each.source for other in lines) > 1
        label = f"{each.source} [{each.component or each.section}]" if twice else each.source
        if seen.covered < seen.total:
            label += f" (first {seen.covered:,} steps)"
        handles.append(line)
        labels.append(label)
        marked = (each.source, each.updates) in ends or each.unit != "step"
        if each.updates and each.updates <= seen.total and not marked:
            ends.add((each.source, each.updates))
            end = axes.axvline(each.updates - 1, color=line.get_color(), linestyle=":", linewidth=1)
            handles.append(end)
            labels.append(f"the run ends: step {each.updates - 1:,}")
    if log:
        axes.set_yscale("log", nonpositive="mask")
    style(axes, lines[0].unit, printable(quantity))
    legend(axes, handles, labels)
    return assumed


def _plot_runs(runs: list[State], log: bool) -> Figure:
    unit = shared_unit(runs)
    metrics = ", ".join(dict.fromkeys(run["metric"] for run in runs))
    figure = new_figure(8, 8)
    for axes, quantity in zip(figure.subplots(3, sharex=True), panels_of(runs[0]), strict=True):
        handles, labels = _draw_runs(axes, runs, quantity)
        if log and quantity != "score":
            axes.set_yscale("log", nonpositive="mask")
        title = printable(metrics) if quantity == "score" else quantity
        style(axes, unit if quantity == "rate" else "", title)
        if handles:
            legend(axes, handles, labels)
    return figure


def _draw_runs(axes: Axes, runs: list[State], quantity: str) -> tuple[list[Any], list[str]]:
    """Draw one panel, and return its lines and their labels.

    A run has a colour, and each of its losses and rates a kind of line.
    """
    handles = []
    labels = []
    marker = "" if quantity == "rate" else "."
    for number, run in enumerate(runs):
        colour = f"C{number}"
        best = run["best"]
        lines = panels_of(run)[quantity]
        for (name, line), dashes in zip(lines.items(), cycle(_DASHES), strict=False):
            handles += axes.plot(*line, color=colour, linestyle=dashes, marker=marker)
            if best and quantity == "score":
                name = f"best {best['score']:.4f} at {run['unit']} {best['step']:,}"
            labels.append(f"{run['run']}: {name}")
        if best:
            axes.axvline(best["step"], color=colour, linestyle=":", linewidth=1)
        if best and quantity == "score":
            axes.plot(best["step"], best["score"], "*", color=colour, markersize=12)
    return handles, labels


def draw_trace(axes: Axes, seen: Trace, curve: Curve, log: bool = False) -> Any:
    stairs = len(seen.steps) <= 60 or curve.integral
    return axes.plot(*seen.envelope(_BINS, log), drawstyle="steps-post" if stairs else "default")[0]


def thumbnail(curve: Curve, label: str) -> bytes | None:
    """A PNG for a notebook. Without matplotlib there is none, and the repr is shown."""
    if find_spec("matplotlib") is None or curve_needs(curve):
        return None
    # Showing a value must not run the user's generator millions of steps ahead.
    seen = trace(curve, 1000 if curve.lazy and not curve.length else natural_steps(curve))
    if seen.failure or abs(seen.values).max() > _LARGEST:
        return None
    figure = new_figure(6, 2.6)
    image = io.BytesIO()
    axes = figure.subplots()
    legend(axes, [draw_trace(axes, seen, curve)], [label])
    style(axes, "step", "value")
    without_latex(figure)
    figure.savefig(image, format="png", dpi=100)
    return image.getvalue()
