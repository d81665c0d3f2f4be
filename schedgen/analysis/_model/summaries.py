"""A schedule in a few numbers: first, peak, last and its phases."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ..._core.calls import curve_of
from .sources import Series
from .traces import Trace, boundaries

_MOST_TURNS = 100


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
        "assumed": series.assumed,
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
        rises, falls = (np.diff(values) > 0).any(), (np.diff(values) < 0).any()
        phases.append(
            {
                "kind": ("varies" if falls else "rises")
                if rises
                else ("falls" if falls else "holds"),
                "first_step": int(seen.steps[low]),
                "last_step": int(seen.steps[high - 1]),
                "first": float(values[0]),
                "last": float(values[-1]),
            }
        )
    return phases
