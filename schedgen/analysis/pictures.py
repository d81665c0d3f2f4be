"""`plot`: schedules or runs as a matplotlib figure."""

from __future__ import annotations

import contextlib
import importlib
import io
import os
import sys
import warnings
from collections.abc import Mapping
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._config.files import check_output, read_text, write_bytes
from .._core.cursor import curve_of
from .._core.curves import Curve
from .._core.lengths import curve_needs
from .._core.state import State
from .._rules.traces import Trace, natural_steps, trace
from ..errors import ScheduleError, need, printable
from .series import Drawable, Series, read_series
from .summaries import panels as panels_of
from .summaries import read_runs, shared_unit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PANELS = 20
_BINS = 1500
_LARGEST = 1e250  # matplotlib's own arithmetic overflows near the largest float
_FORMATS = (".png", ".svg", ".pdf")
_MAKER = "schedgen plot"  # in a picture's metadata, so that we know which we may replace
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
    _without_latex(figure)
    if output is not None:
        save_figure(figure, output)
    return figure


def _plot_series(series: list[Series], steps: int | None, log: bool) -> Figure:
    panels: dict[str, list[Series]] = {}
    named = [each.quantity for each in series if each.quantity]
    default = "learn_rate" if "learn_rate" in named else next(iter(named), "value")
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
        handles.append(line)
        labels.append(
            label + (f" (first {seen.covered:,} steps)" if seen.covered < seen.total else "")
        )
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
    """A run has a colour, and each of its losses and rates a kind of line."""
    unit = shared_unit(runs)
    metrics = ", ".join(dict.fromkeys(run["metric"] for run in runs))
    figure = new_figure(8, 8)
    for axes, quantity in zip(figure.subplots(3, sharex=True), panels_of(runs[0]), strict=True):
        handles = []
        labels = []
        marker = "" if quantity == "rate" else "."
        for number, run in enumerate(runs):
            colour = f"C{number}"
            best = run["best"]
            lines = panels_of(run)[quantity]
            for (name, line), dashes in zip(lines.items(), cycle(_DASHES), strict=False):
                handles += axes.plot(*line, color=colour, linestyle=dashes, marker=marker)
                mark = f"best {best['score']:.4f} at {unit} {best['step']:,}" if best else name
                labels.append(f"{run['run']}: {mark if quantity == 'score' else name}")
            if best:
                axes.axvline(best["step"], color=colour, linestyle=":", linewidth=1)
            if best and quantity == "score":
                axes.plot(best["step"], best["score"], "*", color=colour, markersize=12)
        if log and quantity != "score":
            axes.set_yscale("log", nonpositive="mask")
        title = printable(metrics) if quantity == "score" else quantity
        style(axes, unit if quantity == "rate" else "", title)
        if handles:
            legend(axes, handles, labels)
    return figure


def new_figure(width: float, height: float) -> Figure:
    need("matplotlib", "plot")
    _import_matplotlib()
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def _import_matplotlib() -> None:
    """It fails on an `MPLBACKEND` that it cannot find, as a notebook's. A `Figure` needs none."""
    if "matplotlib" in sys.modules or not os.environ.get("MPLBACKEND"):
        return
    backend = os.environ.pop("MPLBACKEND")
    try:
        matplotlib = importlib.import_module("matplotlib")
    finally:
        os.environ["MPLBACKEND"] = backend
    with contextlib.suppress(ValueError):
        matplotlib.rcParams["backend"] = backend  # for the user's own plots


def _without_latex(figure: Figure) -> None:
    """Under `text.usetex`, a label such as "100%" would go to LaTeX, which may be absent."""
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        text.set_usetex(False)


def style(axes: Axes, x_label: str, y_label: str) -> None:
    axes.set_xlabel(x_label)
    axes.set_ylabel(y_label, parse_math=False)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def check_picture(output: str | os.PathLike[str], force: bool) -> None:
    need("matplotlib", "plot")
    if Path(output).suffix.lower() not in _FORMATS:
        raise ScheduleError(f"a plot's name must end in {', '.join(_FORMATS)}.", file=output)
    is_ours = os.path.isfile(output) and _MAKER in read_text(output, 10**8)
    check_output(output, force=force or is_ours)


def save_figure(figure: Figure, output: str | os.PathLike[str]) -> None:
    image = io.BytesIO()
    _without_latex(figure)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        kind = Path(output).suffix[1:].lower()
        figure.savefig(image, format=kind, dpi=130, metadata={"Creator": _MAKER})
    write_bytes(output, image.getvalue(), force=True)


def legend(axes: Axes, handles: list[Any], labels: list[str]) -> None:
    """Labels are set afterwards: matplotlib would drop one that starts with "_" and typeset "$"."""
    labels = [text if len(text) <= 70 else f"{text[:30]} ... {text[-35:]}" for text in labels]
    box = axes.legend(
        handles,
        ["."] * len(handles),
        fontsize="small",
        frameon=False,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=2 if len(handles) > 1 and max(map(len, labels)) < 50 else 1,
        borderaxespad=0.2,
    )
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=printable(label), parse_math=False)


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
    _without_latex(figure)
    figure.savefig(image, format="png", dpi=100)
    return image.getvalue()
