"""`RangeTest`: what a range test found, and its plot."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from .._config.files import PathLike
from ..analysis import figures
from .measuring import LossCurve
from .valleys import smooth

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class RangeTest:
    """The result of `find_lr` and `sweep`. The fields are the keys of `schedgen find-lr --json`.

    Args:
        peak: The suggested peak rate, or `None` if the curve supports none.
        reason: How it was read from the curve.
        block: Config text that uses it.
        total_steps: The length of run that it is meant for, if there is one.
        rates: Each update's rate.
        losses: Each update's loss. `find_lr` gives it per word.
        smoothed: The losses as they were read.
        components: The range test of each pretrained encoder. `peak` is then for the rest.
        changes: The values that `find_lr` would write into the config, by dotted name.
    """

    peak: float | None
    reason: str
    block: str | None
    total_steps: int | str | None
    rates: list[float]
    losses: list[float]
    smoothed: list[float]
    components: dict[str, RangeTest] = field(default_factory=dict)
    changes: dict[str, Any] = field(default_factory=dict)

    def plot(self, output: PathLike | None = None, force: bool = False) -> Figure:
        """Plot the loss against the rate.

        Args:
            output: A .png, .svg or .pdf file to save it to.
            force: Replace a file that is not a plot of schedgen's.
        """
        tests = {"learn_rate": self} | {f"rate of {n}": t for n, t in self.components.items()}
        return plot_tests(tests, output, force)


def result_of(curve: LossCurve, total_steps: int | None) -> RangeTest:
    reason = curve.reason
    if curve.peak is not None:
        run = f"{total_steps:,} steps" if total_steps else "a run with no set end"
        reason += f" Suggested peak for {run}: {curve.peak:g}."
    smoothed = smooth(np.array(curve.rates), np.array(curve.losses)).tolist()
    return RangeTest(curve.peak, reason, None, total_steps, curve.rates, curve.losses, smoothed)


def plot_tests(tests: Mapping[str, RangeTest], output: PathLike | None, force: bool) -> Figure:
    """A panel for each, by the label of its axis."""
    figure = figures.new_figure(7, 3.6 * len(tests))
    for row, (label, test) in enumerate(tests.items(), 1):
        _draw(test, figure.add_subplot(len(tests), 1, row), label)
    if output is not None:
        figures.check_picture(output, force)
        figures.save_figure(figure, output)
    return figure


def _draw(test: RangeTest, axes: Axes, label: str) -> None:
    axes.plot(test.rates, test.losses, ".", color="silver", label="each update")
    axes.plot(test.rates, test.smoothed, label="smoothed")
    if test.peak is not None:
        axes.axvline(test.peak, color="C1", linestyle=":", label=f"suggested peak: {test.peak:g}")
    axes.set_xscale("log")
    if test.smoothed and min(test.smoothed) >= 0 and test.smoothed[0] > 0:
        axes.set_ylim(0, 2 * test.smoothed[0])
    figures.style(axes, label, "loss")
    axes.legend(frameon=False, loc="lower left")
