"""The groups that are there when a `Scheduler` is built. What does not suit them is an error."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ....errors import ScheduleError, brief
from . import fields
from .fields import Group
from .layout import Layout, base_rate, same, warn


def by_name(groups: Sequence[Group], key: str, label: str, given: Any) -> dict[str, Any]:
    """What was given for `key`, under the names that `Layout` uses."""
    if not is_per_group(given):
        return {key: given}
    found: dict[str, Any] = {}
    for handle, source in given.items():
        meant = [i for i, group in enumerate(groups) if handle in (i, group.get("name", i))]
        if not meant or any(f"{key}.{i}" in found for i in meant):
            known = [group.get("name", i) for i, group in enumerate(groups)]
            raise ScheduleError(
                f"{label} has the key {handle!r}, which must name a group, and only once. "
                f"The groups are {brief(known)}."
            )
        found |= {f"{key}.{i}": source for i in meant}
    return found


def take_in(layout: Layout) -> None:
    """Check the groups and fill in the layout. After an error the optimizer is as it was."""
    indices = range(len(layout.groups))
    for key in layout.keys:
        # Where only some groups have it, as with Muon beside Adam, the others are left alone.
        lacking = {(i, key) for i in indices if key not in fields.numbers(layout.groups[i])}
        if len(lacking) < len(indices):
            layout.fixed |= {(i, key) for i, _ in lacking if f"{key}.{i}" not in layout.names}
        for index in (index for index in indices if (index, key) not in layout.fixed):
            _check(layout, index, key)
        if key in layout.names:
            _compare(layout, key)
    for index in indices:
        layout.prepare(index)
    if "lr" not in layout.names and any(g.get("lr_scale", 1) != 1 for g in layout.groups):
        warn(
            "a dict gives each group its own rate, so their lr_scale is not applied. "
            "To apply it, give one schedule for all groups."
        )


def _check(layout: Layout, index: int, key: str) -> None:
    offered = fields.numbers(layout.groups[index])
    if key not in offered:
        is_several = hasattr(layout.optimizer, "optimizers")
        owner = f"group {index}" if is_several else type(layout.optimizer).__name__
        raise ScheduleError(
            f"{owner} has no number {key!r} to schedule. It has {', '.join(offered)}.",
            function="Scheduler",
        )
    if layout.name(index, key) is None:
        raise ScheduleError(
            f"the dict for {key} has no entry for group {index}. Give each group "
            "one; a number will do.",
            function="Scheduler",
        )


def _compare(layout: Layout, key: str) -> None:
    """One schedule serves groups that agree. Those that turn a setting off with 0 keep the 0."""
    groups = [(i, group) for i, group in enumerate(layout.groups) if (i, key) not in layout.fixed]
    own = {index: _start(layout, group, key) for index, group in groups}
    if key != "lr" and any(own.values()):
        layout.fixed |= {(index, key) for index, value in own.items() if not value}
        own = {index: value for index, value in own.items() if value}
    first, start = next(iter(own.items()))
    layout.starts[key] = start
    for index, value in own.items():
        if not same(value, start) and not (key == "lr" and layout.relative):
            ways = "relative=True to scale each group's own rate, or " if key == "lr" else ""
            raise ScheduleError(
                f"groups {first} and {index} differ in {key} ({start:g} and {value:g}), and one "
                f"schedule would erase that. Pass {ways}a dict with a schedule for each group.",
                function="Scheduler",
            )


def _start(layout: Layout, group: Group, key: str) -> float:
    if key != "lr":
        return float(fields.read(group, key))
    scale = float(group["lr_scale"]) if layout.is_prescaled(group) else 1
    return base_rate(group) / (scale or 1)


def is_per_group(source: object) -> bool:
    """Whether this is a dict of schedules, rather than the dict that describes one."""
    return isinstance(source, Mapping) and "@schedules" not in source
