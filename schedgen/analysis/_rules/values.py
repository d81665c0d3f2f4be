"""The rules that judge a schedule by its values, whoever wrote it."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ..._core.calls import curve_of
from ..._core.curves import Array
from ...schedule import Schedule
from .._model.runs import Run
from .._model.traces import Outlook, Trace, open_ended, outlook, trace
from ..findings import Problem

_IDLE = 0.05  # of the run
_UNFINISHED = 0.1  # of the decay's height
_JUMP = 0.1  # of the peak
_MANY_EPOCHS = 1000  # beside early stopping, a larger `max_epochs` stands for no limit


def judge(schedule: Schedule, role: str, run: Run, thaw: int = 0) -> Iterator[Problem]:
    """Every problem with one schedule's values in this run. Before `thaw`, zero is meant."""
    known = run.updates is not None
    seen = trace(schedule, run.updates) if run.updates else open_ended(schedule)
    if seen.failure:
        yield Problem("failure", seen.failure)
    if not len(seen.values):
        return
    if known and seen.coverage:
        yield Problem("coverage", f"the check {seen.coverage}.")
    yield from in_range(seen, role)
    if known:
        yield from _unreached(schedule, seen)
    if role == "rate" and thaw < seen.covered:
        yield from _rate(schedule, seen.since(thaw), run)


def _rate(schedule: Schedule, seen: Trace, run: Run) -> Iterator[Problem]:
    known = run.updates is not None
    ahead = outlook(schedule, seen.total if known else 0)
    yield from _jumps(schedule, seen)
    if ahead.unbounded:
        yield Problem(
            "unbounded",
            f"the rate grows without bound: it is {seen.values[-1]:.3g} at step "
            f"{seen.covered - 1:,} and keeps rising.",
            "Give it an end, or clip it.",
        )
    else:
        zero = list(_zero(seen, run)) if known or run.endless else []
        yield from zero or _over_at_once(ahead, run)
        if known and not seen.failure:
            yield from _long_warmup(seen)
            yield from _unfinished(schedule, seen, ahead)
    yield from _early_stopping(ahead, run)
    yield from _unknown_length(ahead, run)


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


def _unreached(schedule: Schedule, seen: Trace) -> Iterator[Problem]:
    missed = [
        point.t
        for point in curve_of(schedule).breaks()
        if point.kind in ("phase", "milestone") and point.t > seen.total - 1
    ]
    if missed:
        yield Problem(
            "unreached-phase",
            f"a phase begins at step {missed[0]:,.0f}, but the run's last step is "
            f"{seen.total - 1:,}.",
            "Move it earlier, or lengthen the run.",
        )


def _idle(values: Array) -> np.ndarray[tuple[int], np.dtype[np.bool_]]:
    """Zero in effect: nothing beside the peak, or held at a ten-thousandth of it."""
    size = np.abs(values)
    return (size <= 1e-9 * size.max()) | ((size <= 1e-4 * size.max()) & (size == size[-1]))  # type: ignore[no-any-return]


def _end_with(run: Run) -> str:
    if run.updates is None:
        return "Make the schedule as long as the run, or end it above zero."
    return f"Make the schedule end with the run, at step {run.updates - 1:,}."


def _zero(seen: Trace, run: Run) -> Iterator[Problem]:
    idle, widths = _idle(seen.values), np.diff(seen.steps, append=seen.covered)
    inner = widths[1:-1][idle[1:-1]].sum()  # a warmup begins at zero, and a decay ends there
    if not inner or inner < _IDLE * seen.covered:
        return
    idle[[0, -1]] &= idle[[1, -2]]
    count = widths[idle].sum()
    if run.endless:
        extent = "and nothing ends this run"
    else:
        read = "" if seen.covered == seen.total else "the first "
        extent = f"for {count:,.0f} of {read}{seen.covered:,} steps ({count / seen.covered:.0%})"
    if run.epochs_may_end_it:
        extent += f", unless max_epochs = {run.max_epochs} ends the run first"
    yield Problem(
        "zero-rate",
        f"the rate is {'all but zero' if seen.values[idle].any() else 'zero'} from step "
        f"{seen.steps[idle.argmax()]:,.0f}, {extent}.",
        _end_with(run),
    )


def _over_at_once(ahead: Outlook, run: Run) -> Iterator[Problem]:
    """A decay that is too short for any run, as when its length is 0 or `max_epochs`."""
    if ahead.settles is None or ahead.peak < 0 or (ahead.final > 0 and not ahead.decays):
        return
    dead = bool(_idle(np.array([ahead.peak, ahead.final]))[1])
    epochs = 0 if run.max_epochs > _MANY_EPOCHS and run.patience else max(run.max_epochs, 0)
    falls = ahead.settles - ahead.peak_step
    unknown = run.updates is None or run.epochs_may_end_it
    early = (run.updates or math.inf) > 2 * ahead.settles
    if dead and unknown and (falls <= epochs + 1 or (not epochs and ahead.settles < run.patience)):
        limit = f"max_epochs = {epochs}" if epochs else f"patience = {run.patience}"
        until = f", and the run goes on until {limit} ends it" * run.spacy
        message = f"the rate is zero from step {ahead.settles:,}{until}."
        yield Problem("zero-rate", message, _end_with(run))
    elif not dead and early and 1 < falls <= epochs + 1 and epochs <= _MANY_EPOCHS:
        yield Problem(
            "short-decay",
            f"the decay is over at step {ahead.settles:,}, in a run of {epochs} epochs. A plain "
            "number counts updates, not epochs.",
            f'Write lengths such as "{epochs} epochs".',
        )


def _long_warmup(seen: Trace) -> Iterator[Problem]:
    falls = np.flatnonzero(np.diff(seen.values) < 0)
    top = int(seen.values[: falls[0] + 1 if len(falls) else None].argmax())
    rises = seen.steps[top] - seen.steps[0]
    if rises > seen.total / 2 and seen.values[0] < seen.values[top] / 2:
        yield Problem(
            "long-warmup",
            f"the rate rises for {rises:,.0f} of the run's {seen.total:,} steps "
            f"({rises / seen.total:.0%}).",
            "Shorten the warmup: a tenth of the run is usual.",
        )


def _unfinished(schedule: Schedule, seen: Trace, ahead: Outlook) -> Iterator[Problem]:
    if seen.covered < seen.total:
        return
    values, last = ahead.trace.values, seen.values[-1]
    left, height = last - ahead.final, ahead.peak - ahead.final
    if (ahead.settles or 0) > seen.total and left > _UNFINISHED * height > 0:
        yield Problem(
            "unfinished-decay",
            f"the run stops at step {seen.total - 1:,} with the rate at {last:.4g} "
            f"({last / ahead.peak:.0%} of its peak), but the decay goes on to step "
            f"{ahead.settles:,}.",
            f"Make the schedule end with the run, at step {seen.total - 1:,}.",
        )
    elif curve_of(schedule).lazy and np.ptp(seen.values) == 0:
        changes = (values != last) & (ahead.trace.steps >= seen.total)
        if changes.any():
            yield Problem(
                "unreached-phase",
                f"the rate first changes at step {changes.argmax():,}, but the run's last step "
                f"is {seen.total - 1:,}.",
                "Move that earlier, or lengthen the run.",
            )


def _early_stopping(ahead: Outlook, run: Run) -> Iterator[Problem]:
    """Only where a stop is likely to cost the decay. Any patience at all could."""
    if not ahead.decays or not 0 < run.patience < min(ahead.settles or 0, run.updates or math.inf):
        return
    at_peak = ahead.trace.steps[ahead.trace.values == ahead.peak]
    held = at_peak[-1] - at_peak[0] if (np.diff(at_peak) == 1).all() else 0
    if (misses := math.ceil(run.patience / run.eval_frequency)) <= 2:
        why = f"{('one evaluation', 'two evaluations')[misses - 1]} without a gain"
    elif held >= run.patience:
        why = f"a stall in the {held:,.0f} steps at the peak"
    else:
        return
    yield Problem(
        "early-stopping",
        f"with patience = {run.patience}, {why} will stop the run before the decay ends at step "
        f"{ahead.settles:,}, and much of a decay's gain comes last.",
        "Raise patience.",
    )


def _unknown_length(ahead: Outlook, run: Run) -> Iterator[Problem]:
    if run.updates is not None and not run.epochs_may_end_it:
        return
    end = f" The rate reaches {ahead.final:.3g} at step {ahead.settles:,}." if ahead.decays else ""
    if run.max_epochs > 0:
        why = f"max_epochs = {run.max_epochs} counts epochs"
        fix = f"Pass {'--count or ' * run.spacy}--steps-per-epoch to check against it."
    else:
        why = "only patience ends it" if run.patience else "nothing sets it"
        fix = "Pass the number of steps (--steps, or steps= in Python) to check against it."
    yield Problem("unknown-length", f"the run's length is not known: {why}.{end}", fix)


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
        yield Problem(
            "jump",
            f"the rate jumps from {seen.values[i - 1]:.4g} to {seen.values[i]:.4g} at step "
            f"{seen.steps[i]:,.0f}.",
            "If that is not meant, start the phase where the last one ends.",
        )
