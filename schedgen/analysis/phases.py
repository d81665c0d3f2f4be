"""A schedule in numbers: its first, peak and last values, and its phases."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from .._core.cursor import curve_of
from .._rules.traces import Trace, boundaries
from .series import Series

_MOST_TURNS = 100
_KINDS = {  # by whether a phase rises, and whether it falls
    (False, False): "holds",
    (True, False): "rises",
    (False, True): "falls",
    (True, True): "varies",
}


def summarize(series: Series, seen: Trace) -> dict[str, Any]:
    """Plain JSON types. These keys are the output of `schedgen show --json`."""
    top = int(seen.values.argmax())
    return {
        "source": series.source,
        "section": series.section,
        "schedule": repr(series.schedule),
        "unit": series.unit,
        "steps": seen.total,
        "coverage": seen.coverage,
        "assumed": series.assumption(seen),
        "first": float(seen.values[0]),
        "peak": float(seen.values[top]),
        "peak_step": int(seen.steps[top]),
        "last": float(seen.values[-1]),
        "last_step": seen.covered - 1,
        "phases": _phases(series, seen),
    }


@np.errstate(over="ignore")
def _phases(series: Series, seen: Trace) -> list[dict[str, Any]]:
    curve = curve_of(series.schedule)
    edges = set(seen.steps.searchsorted(boundaries(curve, seen.covered - 1)).tolist())
    if curve.lazy:  # a plain generator tells nothing of its parts, so go by where it turns
        turns = np.flatnonzero(np.diff(np.sign(np.diff(seen.values)))) + 1
        edges |= set(turns[:_MOST_TURNS].tolist())
    phases = []
    for low, high in itertools.pairwise([0, *sorted(edges), len(seen.values)]):
        values = seen.values[low:high]
        rises = (np.diff(values) > 0).any()
        falls = (np.diff(values) < 0).any()
        phases.append(
            {
                "kind": _KINDS[bool(rises), bool(falls)],
                "first_step": int(seen.steps[low]),
                "last_step": int(seen.steps[high - 1]),
                "first": float(values[0]),
                "last": float(values[-1]),
            }
        )
    return phases
