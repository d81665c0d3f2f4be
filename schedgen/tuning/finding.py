"""`Found`: the rates that `find_lr` suggests for a torch model, in a loop or in a trainer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from .._config.files import PathLike
from ..errors import ScheduleError
from ..recipes import warmup_linear
from ..schedule import Schedule
from .fine_tuning import read_whole, run_both
from .measuring import LossCurve
from .results import RangeTest, plot_tests, result_of
from .valleys import significant

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NEW = "the new layers"
_PRETRAINED = "the pretrained layers"
_WHOLE = "the model"


class Rates(NamedTuple):
    """The rates of one update in a range test."""

    new: float
    rest: float | None  # `None` if those layers are frozen


Test = Callable[[Callable[[float], Rates], str], LossCurve]
"""Makes one range test, given the rates for each rate of the sweep, and a title."""


@dataclass(frozen=True)
class Found:
    """What `find_lr` suggests.

    Args:
        peak: The peak rate of the pretrained layers, or `None` if the curves support none.
        parts: The new layers' rate as a factor on that, for `attach` or `param_groups`.
        tests: Each range test, by what it was of.
    """

    peak: float | None
    parts: dict[str, dict[str, float]]
    tests: dict[str, RangeTest] = field(repr=False)

    @property
    def schedule(self) -> Schedule:
        """A warmup to the peak over a tenth of the run, and a linear decay over the rest."""
        if self.peak is None:
            raise ScheduleError(f"found no peak. {self.reason}", function="find_lr")
        return warmup_linear(self.peak, "10%", "100%")

    @property
    def reason(self) -> str:
        """How each curve was read."""
        return "\n".join(f"For {name}: {test.reason}" for name, test in self.tests.items())

    @property
    def updates(self) -> int:
        """How many the curves have."""
        return sum(len(test.rates) for test in self.tests.values())

    def plot(self, output: PathLike | None = None, force: bool = False) -> Figure:
        """Plot the loss against the rate, for each test.

        Args:
            output: A .png, .svg or .pdf file to save it to.
            force: Replace a file that is not a plot of schedgen's.
        """
        return plot_tests({f"rate of {n}": test for n, test in self.tests.items()}, output, force)

    def summary(self, lines: str) -> str:
        """The reason and, if there is a peak, the code that uses it.

        Args:
            lines: That code.
        """
        return self.reason if self.peak is None else f"{self.reason}\n\n{lines}"


def find(test: Test, new: Sequence[str], total_steps: int | None, plain_sgd: bool = False) -> Found:
    """Make two range tests or, where no layers are `new`, one."""
    if not new:
        curve = read_whole(test(lambda rate: Rates(rate, rate), _WHOLE), total_steps, plain_sgd)
        return Found(curve.peak, {}, {_WHOLE: result_of(curve, total_steps)})
    head, others = run_both(
        lambda: test(lambda rate: Rates(rate, None), _NEW),
        lambda name, own: test(lambda rate: Rates(own, rate), name),
        [_PRETRAINED],
        total_steps,
        plain_sgd,
    )
    tests = {name: result_of(curve, total_steps) for name, curve in ({_NEW: head} | others).items()}
    peak = others[_PRETRAINED].peak if others else None
    if head.peak is None or peak is None:
        return Found(None, {}, tests)
    return Found(peak, {key: {"scale": significant(head.peak / peak)} for key in new}, tests)
