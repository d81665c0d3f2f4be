"""What to tell the user about a run that does not go on as it left off."""

from __future__ import annotations

import inspect
import math
from collections.abc import Iterator, Mapping
from typing import Any

from ..._core.state import carried_over
from ._groups.layout import Layout, base_rate, same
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


def other_bases(layout: Layout, wanted: list[float] | None) -> Iterator[str]:
    """A message if a checkpoint has replaced the base rates that the code gave, `wanted`.

    If the optimizer was loaded first, only its default can show that.
    """
    bases = [base_rate(group) for group in layout.groups[: layout.original]]
    if wanted is None:
        default = float(layout.optimizer.defaults.get("lr") or 0)
        own = inspect.signature(type(layout.optimizer)).parameters.get("lr")
        is_given = default and own is not None and default != own.default
        wanted = [default] if is_given and len(set(bases)) == 1 else []
    for base, new in zip(bases, wanted, strict=False):
        if base and not same(base, new):
            yield (
                f"the checkpoint's base rate of {base:g} is used, and not lr={new:g}. To train on "
                f"at {new:g}, call scheduler.scale({new / base:g}) once after loading, or multiply "
                "the schedule by that."
            )
            return


def adapted(saved: Mapping[str, Any], fresh: Mapping[str, Any]) -> dict[str, Any]:
    """The schedules' states, for code that has gained or lost a plateau or a key since."""
    old = saved["schedules"]
    first = next(iter(old.values()))
    states = {
        name: carried_over(
            old.get(name, first if name.startswith("lr") else own | {"step": first["step"]}), own
        )
        for name, own in fresh["schedules"].items()
    }
    return {**saved, "schedules": states}
