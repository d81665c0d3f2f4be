"""Groups that are added during a run. Nothing about them stops it."""

from __future__ import annotations

import torch

from .. import callers
from . import fields
from .fields import Group
from .layout import Layout, base_rate, same, warn


def take_in(layout: Layout, index: int, loaded: bool) -> None:
    """Decide what the schedules set in a new group. With `loaded`, it came from a checkpoint."""
    for key in layout.keys:
        if (index, key) in layout.fixed:
            continue
        if key not in layout.names:  # a dict was given
            _leave_alone(layout, index, key)
        elif key == "lr":
            _take_rate(layout, index, loaded)
        elif not _is_ordinary(layout, index, key):
            _leave_alone(layout, index, key)
    layout.prepare(index)


def keep_ratio(layout: Layout, group: Group) -> bool:
    """Set the factor that keeps the group's rate in its present ratio to an original group's.

    It fails while the schedule is at 0, when there is no ratio.
    """
    for other in layout.groups[: layout.original]:
        if layout.factor(other) and float(other["lr"]):
            factor = layout.factor(other) * float(group["lr"]) / float(other["lr"])
            if layout.relative:
                group["initial_lr"] = factor / float(group.get("lr_scale") or 1)
            else:
                group.update(initial_lr=layout.starts["lr"], lr_scale=factor)
            return True
    return False


def _take_rate(layout: Layout, index: int, loaded: bool) -> None:
    """A rate of the group's own is its current rate, as it is for torch's `ExponentialLR`."""
    group, default = layout.groups[index], layout.optimizer.defaults.get("lr")
    rate = float(group["lr"])
    if torch.is_tensor(default) and group["lr"] is default:  # it may have been filled since
        first = next(g for g in layout.groups if g["lr"] is default)
        group.setdefault("initial_lr", base_rate(first))
        return
    if layout.relative:
        is_base = "initial_lr" in group or rate == default
    else:
        is_base = base_rate(group) in (layout.starts["lr"], default)
    if is_base or "lr_scale" in group:
        return
    if keep_ratio(layout, group):
        meant = loaded or callers.inside_lightning()  # whose callbacks mean the current rate
        if layout.relative and not meant and not same(rate, base_rate(group)):
            warn(
                f"group {index} was added with lr={rate:g}, which is taken as its current rate, "
                f"so its base rate is {base_rate(group):g}. To choose the base rate, add the "
                "group with initial_lr."
            )
        return
    if layout.relative:
        group["initial_lr"] = rate or layout.starts["lr"]
        outcome = f"Its base rate is {base_rate(group):g}. Add it later, or with initial_lr."
    else:
        group["initial_lr"] = layout.starts["lr"]
        outcome = "It gets the full rate. Add it later, or with lr_scale."
    warn(f"group {index} was added while the rate is 0, so it has no ratio to keep. {outcome}")


def _is_ordinary(layout: Layout, index: int, key: str) -> bool:
    """Whether the group's value is the default, or what the scheduled groups have or had."""
    if key not in fields.numbers(layout.groups[index]):
        return False
    own = float(fields.read(layout.groups[index], key))
    scheduled = [group for i, group in enumerate(layout.groups[:index]) if layout.name(i, key)]
    if own == 0 and len(scheduled) < index:  # like those that are left alone
        return False
    usual = [fields.read(group, key) for group in (layout.optimizer.defaults, *scheduled)]
    return any(v is not None and same(own, float(v)) for v in (layout.starts[key], *usual))


def _leave_alone(layout: Layout, index: int, key: str) -> None:
    layout.fixed.add((index, key))
    if value := fields.read(layout.groups[index], key):
        warn(
            f"group {index} was added with {key}={float(value):g}, and no schedule is meant for "
            "it, so it keeps that value. To schedule it, build a new Scheduler with a dict that "
            "has every group, and seek to this step."
        )
