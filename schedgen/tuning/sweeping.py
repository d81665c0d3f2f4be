"""`sweep`: a range test of a model in any framework."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from .._config.sections import RATE_SECTION
from .._config.writing import format_block
from .._core import arguments as check
from .blocks import rate_block
from .fine_tuning import read_whole
from .measuring import END, START, STEPS, Sweep
from .results import RangeTest, result_of


def sweep(
    update: Callable[[float], object],
    *,
    steps: int = STEPS,
    start: float = START,
    end: float = END,
    total_steps: int | None = None,
) -> RangeTest:
    """Suggest a peak rate for a model in any framework.

    The last updates ruin the weights, so build the model and its optimizer again to train.

    Args:
        update: Makes one update on a new batch at the rate that it is given, and returns the loss.
        steps: The most updates to make. It stops earlier when the loss diverges.
        start: The first rate.
        end: The last rate.
        total_steps: The length of the run that the peak is for. A longer run gets a lower peak.
    """
    if not callable(update):
        raise check.refuse("sweep: update", update, "is not a function of the rate.")
    rising = Sweep.checked("sweep", steps, start, end)
    if total_steps is not None:
        total_steps = check.whole("sweep: total_steps", total_steps, least=1)
    curve = read_whole(rising.measure(update), total_steps, plain_sgd=False)
    result = result_of(curve, total_steps)
    if result.peak is None:
        return result
    block = rate_block(result.peak, total_steps)
    return replace(result, block=format_block(RATE_SECTION, block))
