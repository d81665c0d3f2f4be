"""Whether a run has made its last update."""

from __future__ import annotations

from ...._run.control import Controller
from .loop import Loop
from .options import Ending, Options, Pipeline
from .stalls import is_stalled


def has_ended(loop: Loop, options: Options, controller: Controller) -> bool:
    """After a cooldown, the last update is the one that has the end value."""
    has_only_a_budget = options.budget and controller.limits.steps is None
    last = controller.last_step if has_only_a_budget else controller.stop
    if last is not None and loop.progress.step >= last:
        return True
    if options.ending is Ending.COOLDOWN:
        return False
    return loop.out_of_steps or loop.out_of_epochs or _stops_early(loop, options)


def _stops_early(loop: Loop, options: Options) -> bool:
    """By its patience or a stall, where no cooldown is to come first."""
    if loop.live.cooling:
        return False
    if loop.out_of_patience:
        return not loop.live.cools_before_stopping()
    return bool(loop.optimizer.averages) and has_stalled(loop, options)


def has_stalled(loop: Loop, options: Options) -> bool:
    """Under `--auto`, whether an evaluation of this very step has shown a stall."""
    if options.ending is not Ending.STALL:
        return False
    results = loop.progress.regular_results
    is_due = bool(results) and results[-1][1] == loop.progress.step
    return is_due and is_stalled(results, options.pipeline is Pipeline.LOADED)
