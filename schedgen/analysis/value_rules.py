"""The rules that judge a schedule by its values, whoever wrote it."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from .._core.calls import curve_of
from ..schedule import Schedule
from .findings import Problem
from .runs import Run
from .traces import QUICK, Outlook, Trace, outlook, trace

_REAL_SHARE = 0.05  # of the run
_UNFINISHED = 0.1  # of the decay's height
_JUMP = 0.1  # of the peak
_FOLLOW = "total_steps = ${training.max_steps}"


def judge(schedule: Schedule, role: str, run: Run) -> Iterator[Problem]:
    """Every problem with one schedule's values in this run."""
    known = run.updates is not None
    seen = trace(schedule, run.updates or max(QUICK, math.ceil(schedule.length or 0) + 1))
    if seen.failure:
        yield "failure", seen.failure
    if not len(seen.values):
        return
    if known and seen.coverage:
        yield "coverage", f"the check {seen.coverage}."
    yield from in_range(seen, role)
    if known:
        yield from _unreached(schedule, seen)
    if role != "rate":
        return
    ahead = outlook(schedule, seen.total if known else 0)
    if ahead.unbounded:
        yield (
            "unbounded",
            f"the rate grows without bound: it is {seen.values[-1]:.3g} at step "
            f"{seen.covered - 1:,} and keeps rising. Give it an end, or clip it.",
        )
    yield from _jumps(schedule, seen)
    if (known or run.endless) and not ahead.unbounded:
        yield from _zero(seen, run)
    if known and not ahead.unbounded and not seen.failure:
        yield from _long_warmup(seen)
        yield from _unfinished(schedule, seen, ahead)
    yield from _cut_short(ahead, run)


def in_range(seen: Trace, role: str) -> Iterator[Problem]:
    values = seen.values
    if role == "rate":
        rule, wrong = "negative-rate", values < 0
        fix = "A negative rate climbs the loss. End the schedule with the run, or clip it at 0."
    elif role in ("beta", "dropout"):
        rule, wrong, fix = "out-of-range", (values < 0) | (values >= 1), "Keep it in [0, 1)."
    elif role == "adam-beta1":
        rule, wrong = "out-of-range", (values <= 0) | (values >= 1)
        fix = "Keep it in (0, 1): thinc's Adam raises an error at 0."
    elif role == "batch":
        rule, wrong = "batch-size", values < 1
        fix = "A size under 1 can give no batches, and training hangs. Use schedgen.rounded.v1."
    elif role == "positive":
        rule, wrong, fix = "out-of-range", values < 0, "Keep it at 0 or more."
    else:
        return
    if wrong.any():
        first, unit = wrong.argmax(), "draw" if role == "batch" else "step"
        yield rule, f"the value is {values[first]:.4g} at {unit} {seen.steps[first]:,.0f}. {fix}"


def _unreached(schedule: Schedule, seen: Trace) -> Iterator[Problem]:
    missed = [
        point.t
        for point in curve_of(schedule).breaks()
        if point.kind in ("phase", "milestone") and point.t > seen.total - 1
    ]
    if missed:
        yield (
            "unreached-phase",
            f"a phase begins at step {missed[0]:,.0f}, but the run's last step is "
            f"{seen.total - 1:,}. Move it earlier, or lengthen the run.",
        )


def _zero(seen: Trace, run: Run) -> Iterator[Problem]:
    size = np.abs(seen.values)
    # Zero in effect: nothing beside the peak, or parked at a ten-thousandth of it.
    idle = (size <= 1e-9 * size.max()) | ((size <= 1e-4 * size.max()) & (size == size[-1]))
    idle[[0, -1]] = False  # a warmup begins at zero, and a decay ends there
    count = np.diff(seen.steps, append=seen.covered)[idle].sum()
    if not count or count < _REAL_SHARE * seen.covered:
        return
    first = seen.steps[idle.argmax()]
    if run.endless:
        extent = "and nothing ends this run"
    else:
        read = "" if seen.covered == seen.total else "the first "
        extent = f"for {count:,.0f} of {read}{seen.covered:,} steps ({count / seen.covered:.0%})"
    if run.epochs_may_end_it:
        extent += f", unless max_epochs = {run.max_epochs} ends the run first (--steps-per-epoch)"
    yield (
        "zero-rate",
        f"the rate is {'zero' if not size[idle].any() else 'all but zero'} from step "
        f"{first:,.0f}, {extent}. Make the schedule end with the run, as {_FOLLOW} does.",
    )


def _long_warmup(seen: Trace) -> Iterator[Problem]:
    falls = np.flatnonzero(np.diff(seen.values) < 0)
    top = int(seen.values[: falls[0] + 1 if len(falls) else None].argmax())
    if seen.steps[top] > seen.total / 2 and seen.values[0] < seen.values[top] / 2:
        yield (
            "long-warmup",
            f"the rate rises for {seen.steps[top]:,.0f} of the run's {seen.total:,} steps "
            f"({seen.steps[top] / seen.total:.0%}). Shorten the warmup: a tenth is usual.",
        )


def _unfinished(schedule: Schedule, seen: Trace, ahead: Outlook) -> Iterator[Problem]:
    if seen.covered < seen.total:
        return
    values, last = ahead.trace.values, seen.values[-1]
    peak, final = values.max(), max(values[-1], 0)
    if (ahead.settles or 0) >= seen.total and last - final > _UNFINISHED * (peak - final) > 0:
        yield (
            "unfinished-decay",
            f"the run stops at step {seen.total - 1:,} with the rate at {last:.4g} "
            f"({last / peak:.0%} of its peak), but the decay goes on to step {ahead.settles:,}. "
            f"Make the schedule end with the run, as {_FOLLOW} does.",
        )
    elif curve_of(schedule).lazy and np.ptp(seen.values) == 0 and np.ptp(values) > 0:
        yield (
            "unreached-phase",
            f"the rate first changes at step {(values != last).argmax():,}, but the run's last "
            f"step is {seen.total - 1:,}. Move that earlier, or lengthen the run.",
        )


def _cut_short(ahead: Outlook, run: Run) -> Iterator[Problem]:
    values = ahead.trace.values
    decays = bool(ahead.settles) and values[-1] < values.max()
    if decays and 0 < run.patience < min(ahead.settles or 0, run.updates or math.inf):
        yield (
            "early-stopping",
            f"patience = {run.patience} can stop the run long before the decay ends at step "
            f"{ahead.settles:,}, and much of a decay's gain comes last. Consider patience = 0.",
        )
    if run.updates is None or run.epochs_may_end_it:
        end = (
            f"The rate settles at {values[-1]:.3g} from step {ahead.settles:,}. " if decays else ""
        )
        if run.max_epochs > 0:
            why = f"max_epochs = {run.max_epochs} counts epochs"
            fix = "Pass --steps-per-epoch to check the schedule against it."
        else:
            why, fix = "nothing sets it", "Set max_steps under [training] to check against it."
        yield "unknown-length", f"the run's length is not known: {why}. {end}{fix}"


def _jumps(schedule: Schedule, seen: Trace) -> Iterator[Problem]:
    """A change in one step that is large, and far larger than its neighbours."""
    change = np.pad(np.abs(np.diff(seen.values)), 1)
    large = np.flatnonzero(change > _JUMP * np.abs(seen.values).max())
    sudden = large[change[large] > 5 * np.maximum(change[large - 1], change[large + 1])]
    breaks = curve_of(schedule).breaks()
    joints = [point.step for point in breaks if point.kind == "phase"]
    # Restarts and stairs jump on purpose. A plain generator shows them only by their number.
    if breaks or not curve_of(schedule).lazy or len(sudden) > 1:
        sudden = sudden[np.isin(seen.steps[sudden], joints)]
    if len(sudden):
        i = sudden[0]
        yield (
            "jump",
            f"the rate jumps from {seen.values[i - 1]:.4g} to {seen.values[i]:.4g} at step "
            f"{seen.steps[i]:,.0f}. If that is not meant, start the phase where the last one ends.",
        )
