"""The rules that judge a schedule by its values, whoever wrote it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..._core.calls import curve_of
from ..._core.curves import Curve
from ...schedule import Schedule
from .._model.parts import role as role_of
from .._model.runs import Run, read_run
from .._model.traces import Outlook, Trace, natural_steps, open_ended, outlook, trace
from ..findings import RULES, Problem
from .lengths import judge_length, unreached

_JUMP = 0.1  # of the peak
_FIRST_STEPS = 10**5  # that are read of a run whose length is not known


def judge(schedule: Schedule, role: str, run: Run, thaw: int = 0) -> Iterator[Problem]:
    """Every problem with one schedule's values in this run. Before `thaw`, zero is meant."""
    curve, known = curve_of(schedule), run.updates is not None
    seen = trace(curve, run.updates) if run.updates else open_ended(curve)
    if seen.failure:
        yield Problem("failure", seen.failure)
    if not len(seen.values):
        return
    if seen.coverage and (known or seen.slow):
        yield Problem("coverage", f"the check {seen.coverage}.")
    yield from in_range(seen, role)
    if known:
        yield from unreached(curve, seen)
    if role == "rate" and thaw < seen.covered:
        yield from _rate(curve, seen.since(thaw), run)


def warnings_about(schedule: Schedule, key: str, steps: int | None) -> list[str]:
    """What `check` would warn of, for an optimizer's `key` in a run of `steps` updates.

    Where that number is not known, only values that are out of range.
    """
    kind, curve = role_of({}, key), curve_of(schedule)
    if steps is None:
        problems = in_range(trace(curve, min(natural_steps(curve), _FIRST_STEPS)), kind)
    else:
        problems = judge(schedule, kind, read_run({}).lasting(steps))
    return [f"{p.message} {p.advice}".rstrip() for p in problems if RULES[p.rule] != "note"]


def _rate(curve: Curve, seen: Trace, run: Run) -> Iterator[Problem]:
    yield from _jumps(curve, seen)
    ahead = None if seen.slow else outlook(curve, seen.total if run.updates else 0)
    if ahead and ahead.trace.slow:
        yield Problem(
            "coverage",
            f"the check could not look past step {ahead.trace.covered - 1:,}, as a plain generator "
            "is too slow to read on. So it does not know where the schedule ends.",
        )
    if not ahead or ahead.trace.slow:
        ahead = Outlook(seen, settles=None, unbounded=False)
    if ahead.unbounded:
        yield Problem(
            "unbounded",
            f"the rate grows without bound: it is {seen.values[-1]:.3g} at step "
            f"{seen.covered - 1:,} and keeps rising.",
            "Give it an end, or clip it.",
        )
    yield from judge_length(curve, seen, ahead, run)


def in_range(seen: Trace, role: str) -> Iterator[Problem]:
    values = seen.values
    if role == "rate":
        rule, wrong = "negative-rate", values < 0
        fix = "Keep it at 0 or more: a negative rate raises the loss."
    elif role in ("beta", "dropout"):
        rule, wrong, fix = "out-of-range", (values < 0) | (values >= 1), "Keep it in [0, 1)."
    elif role == "adam-beta1":
        rule, wrong = "out-of-range", (values <= 0) | (values >= 1)
        fix = "Keep it in (0, 1): thinc's Adam raises an error at 0."
    elif role == "adam-eps":
        rule, wrong, fix = "out-of-range", values <= 0, "Keep it above 0, or the weights turn NaN."
    elif role == "batch":
        rule, wrong = "batch-size", values < 1
        fix = "Keep it at 1 or more: a smaller size can give no batches, and training hangs."
    elif role == "positive":
        rule, wrong, fix = "out-of-range", values < 0, "Keep it at 0 or more."
    else:
        return
    if wrong.any():
        first, unit = wrong.argmax(), "draw" if role == "batch" else "step"
        yield Problem(
            rule, f"the value is {values[first]:.4g} at {unit} {seen.steps[first]:,.0f}.", fix
        )


def _jumps(curve: Curve, seen: Trace) -> Iterator[Problem]:
    """A change in one step that is large, and far larger than its neighbours."""
    change = np.pad(np.abs(np.diff(seen.values)), 1)
    large = np.flatnonzero(change > _JUMP * np.abs(seen.values).max())
    sudden = large[change[large] > 5 * np.maximum(change[large - 1], change[large + 1])]
    breaks = curve.breaks()
    joints = [point.step for point in breaks if point.kind == "phase"]
    # Restarts and stairs jump on purpose. A plain generator shows them only by their number.
    if breaks or not curve.lazy or len(sudden) > 1:
        sudden = sudden[np.isin(seen.steps[sudden], joints)]
    if len(sudden):
        i = sudden[0]
        yield Problem(
            "jump",
            f"the rate jumps from {seen.values[i - 1]:.4g} to {seen.values[i]:.4g} at step "
            f"{seen.steps[i]:,.0f}.",
            "If that is not meant, start the phase where the last one ends.",
        )
