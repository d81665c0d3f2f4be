"""Making, styling and saving a matplotlib figure."""

from __future__ import annotations

import contextlib
import importlib
import io
import os
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._config.files import check_output, read_text, write_bytes
from ..errors import ScheduleError, need, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FORMATS = (".png", ".svg", ".pdf")
_MAKER = "schedgen plot"  # in a picture's metadata, so that we know which we may replace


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


def without_latex(figure: Figure) -> None:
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
    without_latex(figure)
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
