"""Writing the schedules' values to an optimizer's groups, which change under a scheduler."""

from __future__ import annotations

from collections.abc import Mapping

from . import added, fields
from .fields import Group
from .layout import Layout, same


class Writer:
    """A layout, flattened into a list that is quick to go through at each step."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.optimizer = layout, layout.optimizer
        self.values: Mapping[str, float] = {}  # the last that were written
        self._plan: list[tuple[Group, str, str, tuple[str, ...]]] = []  # group, key, name, factors
        self._first: Group | None = None  # loading an optimizer replaces its groups

    def write(self, values: Mapping[str, float]) -> None:
        groups = self.optimizer.param_groups
        if groups[0] is not self._first:
            self.refresh(loaded=True)
        elif len(groups) != self.layout.original:
            self.refresh(loaded=False)
        self.values = values
        for group, key, name, factors in self._plan:
            value = values[name]
            for factor in factors:
                value *= float(group[factor])
            if type(group.get(key)) is float:
                group[key] = value
            else:
                fields.write(group, key, value)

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
            (group, key, name, layout.factors(group) if key == "lr" else ())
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
