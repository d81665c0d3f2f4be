"""The rules about how a schedule's warmup, phases and decay suit the length of its run."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from .._core.curves import Array, Curve
from .cutoffs import cutoffs
from .problems import Problem
from .runs import Run
from .traces import Outlook, Trace

_IDLE = 0.05  # of the run
_UNFINISHED = 0.1  # of the decay's height
_MANY_EPOCHS = 1000  # beside early stopping, a larger `max_epochs` stands for no limit
LENGTH_RULES = ("zero-rate", "short-decay", "unfinished-decay", "negative-rate", "unreached-phase")


def judge_length(curve: Curve, seen: Trace, ahead: Outlook, run: Run) -> Iterator[Problem]:
    """Whether a rate's decay and warmup suit the run."""
    known = run.updates is not None
    if not ahead.unbounded:
        zero = list(_zero(seen, run)) if known or run.endless else []
        yield from zero or _over_at_once(ahead, run)
        if known and not seen.failure:
            yield from _long_warmup(curve, seen)
            yield from _unfinished(curve, seen, ahead)
    if curve.lazy or not run.is_ours:  # `schedgen train` cools our own decays down first
        yield from _early_stopping(ahead, run, is_ours=not curve.lazy)
    if not any(tracker.ending for tracker in curve.trackers):  # which needs no length
        yield from _unknown_length(ahead, run)


def unreached(curve: Curve, seen: Trace) -> Iterator[Problem]:
    missed = [
        point.t
        for point in curve.breaks()
        if point.kind in ("phase", "milestone") and point.t > seen.total - 1
    ]
    if missed:
        yield Problem(
            "unreached-phase",
            f"a phase begins at step {missed[0]:,.0f}, but the run's last step is "
            f"{seen.total - 1:,}.",
            "Move it earlier, or lengthen the run.",
        )


def cut_off(curve: Curve) -> Iterator[Problem]:
    if cut := next(cutoffs(curve), None):
        if cut.by_restart:
            cause = "its cycle begins again"
            advice = "Move it earlier, or give the cycle a longer period."
        else:
            cause = "the phase after it begins"
            advice = "Move it earlier, or begin that phase later, with a chain's durations or "
            advice += "a shorter cooldown."
        yield Problem(
            "unreached-phase",
            f"an inner schedule never reaches the {cut.point.kind} at its step "
            f"{cut.point.step:,}, as {cause} after {cut.steps:,.10g} steps.",
            advice,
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
    idle = _idle(seen.values)
    widths = np.diff(seen.steps, append=seen.covered)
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
        until = f", and the run goes on until {limit} ends it" if run.spacy else ""
        message = f"the rate is zero from step {ahead.settles:,}{until}."
        yield Problem("zero-rate", message, _end_with(run))
    elif not dead and early and 1 < falls <= epochs + 1 and epochs <= _MANY_EPOCHS:
        yield Problem(
            "short-decay",
            f"the decay is over at step {ahead.settles:,}, in a run of {epochs} epochs. A plain "
            "number counts updates, not epochs.",
            f'Write lengths such as "{epochs} epochs".',
        )


def _long_warmup(curve: Curve, seen: Trace) -> Iterator[Problem]:
    if grows_as_a_count(curve, seen):
        return
    falls = np.flatnonzero(np.diff(seen.values) < 0)
    rising = seen.values[: falls[0] + 1] if len(falls) else seen.values
    top = int(rising.argmax())
    rises = seen.steps[top] - seen.steps[0]
    if rises > seen.total / 2 and seen.values[0] < seen.values[top] / 2:
        yield Problem(
            "long-warmup",
            f"the rate rises for {rises:,.0f} of the run's {seen.total:,} steps "
            f"({rises / seen.total:.0%}).",
            "Shorten the warmup: a tenth of the run is usual.",
        )


def _unfinished(curve: Curve, seen: Trace, ahead: Outlook) -> Iterator[Problem]:
    if seen.covered < seen.total:
        return
    values = ahead.trace.values
    last = seen.values[-1]
    left = last - ahead.final
    height = ahead.peak - ahead.final
    if (ahead.settles or 0) > seen.total and left > _UNFINISHED * height > 0:
        yield Problem(
            "unfinished-decay",
            f"the run stops at step {seen.total - 1:,} with the rate at {last:.4g} "
            f"({last / ahead.peak:.0%} of its peak), but the decay goes on to step "
            f"{ahead.settles:,}.",
            f"Make the schedule end with the run, at step {seen.total - 1:,}.",
        )
    elif curve.lazy and np.ptp(seen.values) == 0:
        changes = (values != last) & (ahead.trace.steps >= seen.total)
        if changes.any():
            yield Problem(
                "unreached-phase",
                f"the rate first changes at step {changes.argmax():,}, but the run's last step "
                f"is {seen.total - 1:,}.",
                "Move that earlier, or lengthen the run.",
            )


def _early_stopping(ahead: Outlook, run: Run, is_ours: bool) -> Iterator[Problem]:
    """Only where a stop is likely to cost the decay. Any patience at all could."""
    if not ahead.decays or not 0 < run.patience < min(ahead.settles or 0, run.updates or math.inf):
        return
    if is_ours and 2 * run.patience < min(ahead.settles or 0, run.updates or math.inf):
        yield Problem(
            "stopped-decay",
            f"with patience = {run.patience}, spacy train can stop the run long before the decay "
            f"ends at step {ahead.settles:,}, while the rate is still high.",
            "Set training.patience = 0, or use schedgen train, which cools down first.",
        )
        return
    at_peak = ahead.trace.steps[ahead.trace.values == ahead.peak]
    held = at_peak[-1] - at_peak[0] if (np.diff(at_peak) == 1).all() else 0
    if (misses := math.ceil(run.patience / run.eval_frequency)) <= 2:
        why = "one evaluation without a gain" if misses == 1 else "two evaluations without a gain"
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
        how = "the corpus (--paths.train) or " if run.spacy else ""
        fix = f"Pass {how}--steps-per-epoch to check against it."
    else:
        why = "only patience ends it" if run.patience else "nothing sets it"
        fix = "Pass the number of steps (--steps, or steps= in Python) to check against it."
    yield Problem("unknown-length", f"the run's length is not known: {why}.{end}", fix)


def grows_as_a_count(curve: Curve, seen: Trace) -> bool:
    """Whether it rises in ints, or from 1 up, as a batch size does. Such a rise is no warmup.

    A schedule that is checked by itself has no section to say what it drives.
    """
    is_count = curve.integral or seen.values.min() >= 1
    return bool(is_count and seen.values[0] <= seen.values[-1])
