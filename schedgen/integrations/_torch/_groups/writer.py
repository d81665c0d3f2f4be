"""Writing the schedules' values to an optimizer's groups, which change under a scheduler."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any

from . import added, fields
from .fields import Group
from .layout import Layout, same, warn

_UNKNOWN = object()
_writers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
"""How many schedulers each optimizer has had. What another one writes is not the user's edit."""


class Writer:
    """A layout, flattened into a list that is quick to go through at each step."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.optimizer = layout, layout.optimizer
        self.values: Mapping[str, float] = {}  # the last that were written
        self._plan: list[list[Any]] = []  # group, key, name, factors, and the float last written
        self._edited: set[str] = set()
        _writers[self.optimizer] = _writers.get(self.optimizer, 0) + 1
        self._first: Group | None = None  # loading an optimizer replaces its groups

    def write(self, values: Mapping[str, float]) -> None:
        groups = self.optimizer.param_groups
        if groups[0] is not self._first:
            self.refresh(loaded=True)
        elif len(groups) != self.layout.original:
            self.refresh(loaded=False)
        self.values = values
        for entry in self._plan:
            group, key, name, factors, last = entry
            value = values[name]
            for factor in factors:
                value *= float(group[factor])
            if group.get(key) is last:
                group[key] = entry[4] = value
            else:
                self._write_checked(entry, value)

    def _write_checked(self, entry: list[Any], value: float) -> None:
        """For a tensor, one of the `betas`, or a number that someone else has set."""
        group, key, _, _, last = entry
        held = group.get(key)
        is_edited = last is not _UNKNOWN and held is not None and not same(float(held), last)
        if is_edited and key not in self._edited and _writers[self.optimizer] == 1:
            self._edited.add(key)
            how = "call scheduler.scale(factor)" if key == "lr" else "put it in the schedule"
            warn(
                f"a group's {key} was set to {float(held):g} from outside, and the schedule now "
                f"overwrites that. To change it for good, {how}."
            )
        fields.write(group, key, value)
        entry[4] = value if group.get(key) is value else _UNKNOWN

    def refresh(self, *, loaded: bool) -> None:
        """Catch up with groups that were added, or `loaded` from a checkpoint."""
        layout, groups = self.layout, self.layout.groups
        if loaded:
            for index in range(min(layout.known, len(groups))):
                layout.prepare(index)  # the checkpoint may be of a run with no scheduler
        elif not self._follow_edits() and len(groups) == layout.known:
            return
        for index in range(layout.known, len(groups)):
            added.take_in(layout, index, loaded)
        layout.known, self._first = len(groups), groups[0]
        self._plan = [
            [group, key, name, layout.factors(group) if key == "lr" else (), _UNKNOWN]
            for index, group in enumerate(groups)
            for key in layout.keys
            if (name := layout.name(index, key))
        ]

    def _follow_edits(self) -> bool:
        """Keep a rate that was set in an added group, as Lightning's `BackboneFinetuning` does."""
        layout, edited = self.layout, False
        for group in layout.groups[layout.original : layout.known] if "lr" in layout.names else ():
            if not same(float(group["lr"]), self.values["lr"] * layout.factor(group)):
                edited |= added.keep_ratio(layout, group)
        return edited
