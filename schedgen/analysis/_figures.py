"""What all matplotlib figures share, and the small one that a notebook shows."""

from __future__ import annotations

import io
import os
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._config.files import check_output, write_bytes
from .._core.curves import Curve
from .._core.lengths import curve_needs
from ..errors import ScheduleError, need, printable
from ._model.traces import Trace, natural_steps, trace

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_BINS = 1500
LARGEST = 1e250  # matplotlib's own arithmetic overflows near the largest float
_FORMATS = (".png", ".svg", ".pdf")


def new_figure(width: float, height: float) -> Figure:
    need("matplotlib", "plot")
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def style(axes: Axes, x_label: str, y_label: str) -> None:
    axes.set_xlabel(x_label)
    axes.set_ylabel(y_label, parse_math=False)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def check_picture(output: str | os.PathLike[str]) -> None:
    need("matplotlib", "plot")
    if Path(output).suffix.lower() not in _FORMATS:
        raise ScheduleError(f"a plot's name must end in {', '.join(_FORMATS)}.", file=output)
    check_output(output, force=True)


def save_figure(figure: Figure, output: str | os.PathLike[str]) -> None:
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(image, format=Path(output).suffix[1:].lower(), dpi=130)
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
        ncols=1 + (len(handles) > 1 and max(map(len, labels)) < 50),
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
    if seen.failure or abs(seen.values).max() > LARGEST:
        return None
    figure, image = new_figure(6, 2.6), io.BytesIO()
    axes = figure.subplots()
    legend(axes, [draw_trace(axes, seen, curve)], [label])
    style(axes, "step", "value")
    figure.savefig(image, format="png", dpi=100)
    return image.getvalue()
