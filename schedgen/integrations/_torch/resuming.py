"""What to tell the user about a run that does not go on as it left off."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from .layout import Layout, base_rate, same
from .saved import Saved

_JUMP = 0.01  # a smaller relative change is not worth a warning


def jumps(saved: Saved, layout: Layout, values: Mapping[str, float], step: int) -> Iterator[str]:
    """A message for each value that the code gives otherwise than the saved run did."""
    pairs = {name: (saved.values[name], values[name]) for name in values if name in saved.values}
    if saved.schedules is None and saved.last_lrs:  # torch's own schedulers save only the rates
        rates = zip(saved.last_lrs, (float(group["lr"]) for group in layout.groups), strict=False)
        pairs["lr"] = max(rates, key=lambda pair: abs(pair[0] - pair[1]))
    for name, (before, now) in pairs.items():
        if not math.isclose(before, now, rel_tol=_JUMP):
            yield (
                f"{name} jumps from {before:g} in the saved run to {now:g} at step {step}. If "
                "that is not meant, give the saved run's schedule up to here: a length such as "
                '"10%" moves with total_steps.'
            )


def decayed_bases(layout: Layout, value: float) -> Iterator[str]:
    """A message if a base rate looks like the current rate of a run whose multiplier is `value`."""
    default = float(layout.optimizer.defaults.get("lr") or 0)
    bases = [base_rate(group) for group in layout.groups]
    if default not in bases and any(same(base, default * value) for base in bases):
        yield (
            f"the base rate {default * value:g} is the optimizer's lr={default:g} with the "
            "schedule already applied, as if it had been loaded without its initial_lr. Then the "
            "schedule is applied twice: build the Scheduler before you load the optimizer."
        )
