"""Judge one schedule by its values."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from .._config.runs import ConfigRun
from .._core.cursor import Cursor, call_of, curve_of
from .._core.curves import Curve
from ..combinators import skip
from ..schedule import Schedule
from .lengths import cut_off, grows_as_a_count, judge_length, unreached
from .problems import RULES, Problem
from .ranges import RANGES, in_range, role_of_key
from .runs import Run
from .traces import Outlook, Trace, natural_steps, open_ended, outlook, trace

_JUMP = 0.1  # of the peak
_FIRST_STEPS = 10**5  # that are read of a run whose length is not known


def judge(schedule: Schedule, role: str, run: Run, thaw: int = 0) -> Iterator[Problem]:
    """Every problem with one schedule's values in this run. Before `thaw`, zero is meant."""
    curve = curve_of(schedule)
    known = run.updates is not None
    seen = trace(curve, run.updates) if run.updates else open_ended(curve)
    if seen.failure:
        yield Problem("failure", seen.failure)
    if not len(seen.values):
        return
    if seen.coverage and (known or seen.slow):
        yield Problem("coverage", f"the check {seen.coverage}.")
    yield from in_range(seen, role)
    yield from cut_off(curve)
    if known:
        yield from unreached(curve, seen)
    if role == "rate" and thaw < seen.covered:
        yield from _rate(curve, seen.since(thaw), run)


def judge_values(
    schedule: Cursor, key: str, first: int, steps: int | None, may_wait: bool
) -> list[tuple[str, str]]:
    """The severity and the message of each error and warning about an optimizer's `key`.

    Args:
        schedule: It is judged from its step `first`. The user's own code is not run ahead.
        key: What it sets, such as "lr" or "momentum".
        first: The step of the run's first update.
        steps: The run's updates. Without them, only values that are out of range are found.
        may_wait: Whether a rate of zero at the start is meant, as for a group that is frozen.
    """
    kind = role_of_key(key)
    rest = skip(Schedule(call_of(schedule)), first)
    if (curve := curve_of(rest)).lazy:
        problems = in_range(trace(curve, 1), kind)
    elif steps is None:
        problems = in_range(trace(curve, min(natural_steps(curve), _FIRST_STEPS)), kind)
    else:
        seen = trace(curve, steps)
        thaw = 0
        if may_wait:
            moving = seen.steps[seen.values != 0]
            thaw = max(int(moving[0]) - 1, 0) if len(moving) else steps
        problems = judge(rest, kind, Run(ConfigRun({})).lasting(steps), thaw)
    found = [(RULES[each.rule], f"{each.message} {each.advice}".rstrip()) for each in problems]
    return [each for each in found if each[0] != "note"]


def out_of_range(key: str, value: float) -> str | None:
    """The advice, if `value` cannot be meant for an optimizer's `key`, such as "lr" or "beta1"."""
    limits = RANGES.get(role_of_key(key))
    if limits is None or limits.allows(value):
        return None
    return limits.advice


def _rate(curve: Curve, seen: Trace, run: Run) -> Iterator[Problem]:
    if not grows_as_a_count(curve, seen):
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
