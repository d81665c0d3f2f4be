"""An optimizer's parameter groups: which schedule sets which number, and writing it there.

A rate is the schedule's value times the group's multiplier, which is worked out when the group is
first seen. A rate that someone else writes lasts until the next step, as with `LambdaLR`.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim import Optimizer

from ...errors import ScheduleError, brief
from .optimizers import BETAS, Group, base_rate, defaults, innermost, read, replace, same, write
from .slots import Mark, Slot, marks, version

Place = tuple[int, int]
"""A group's optimizer, and its index there."""

SHARE = "lr_share"
"""The key for a group's rate as a share of the schedule's. Its `lr` includes that already."""
PART = "lr_part"
"""The key for the name of the model's part that a group is of. Empty for the rest."""


def is_per_group(source: object) -> bool:
    """Whether this is a dict of schedules, rather than the dict that describes one."""
    return isinstance(source, Mapping) and "@schedules" not in source


@dataclass
class Seen:
    """What a group was when it was first seen."""

    base: float  # its `initial_lr`
    share: float = 1.0
    included: float = 1.0  # the `lr_scale` that does not multiply the rate again
    had_base: bool = True  # otherwise `base` was read from its `lr`
    was_added: bool = False
    fixed: frozenset[str] = frozenset()  # the keys that are left alone


class Groups:
    """The groups of one optimizer or several, numbered through. One that is added comes last.

    Args:
        optimizers: The optimizers.
        relative: Whether the schedules multiply each group's base rate.
    """

    def __init__(self, optimizers: list[Optimizer], relative: bool) -> None:
        self.optimizers: list[Optimizer] = list(map(innermost, optimizers))
        self.relative = relative
        self.places = self._all_places()
        self.seen: list[Seen] = []
        self.multipliers: list[float] = []
        self.rates: list[float] = []  # the last that were written
        self.names: list[str] = []  # of the schedules: "lr" is for all groups, "lr.1" for group 1
        self.starts: dict[str, float] = {}  # each key's value before it was scheduled
        self.expected: dict[Place, Seen] = {}  # from a checkpoint, for groups yet to be added
        # From the rate's value in force, the one at which a new group's own rate is meant.
        self.reference: Callable[[float], float] = float
        self._row: Sequence[float] = ()
        self._slots: list[Slot] = []
        self._counts: list[tuple[Optimizer, int]] = []
        self._has_warned = False

    def _all_places(self) -> list[Place]:
        return [(i, j) for i, o in enumerate(self.optimizers) for j in range(len(o.param_groups))]

    def at(self, place: Place) -> Group:
        return self.optimizers[place[0]].param_groups[place[1]]

    @property
    def groups(self) -> list[Group]:
        """Those that have been seen. Loading an optimizer replaces them, so they are looked up."""
        return list(map(self.at, self.places))

    def unseen(self) -> list[Place]:
        """The groups that have been added since the last step."""
        if all(len(optimizer.param_groups) == count for optimizer, count in self._counts):
            return []
        known = set(self.places)
        now = self._all_places()
        if not known <= set(now):
            raise ScheduleError(
                "the optimizer has lost a parameter group. Build a new Scheduler for it.",
                function="Scheduler",
            )
        return [place for place in now if place not in known]

    def default(self, place: Place, key: str = "lr") -> float | None:
        value = read(defaults(self.optimizers[place[0]]), key)
        return None if value is None else float(value)

    def title(self, name: str) -> str:
        """A schedule's name as the user knows it."""
        key, _, index = name.partition(".")
        return f"{key} of group {self.groups[int(index)].get('name', index)}" if index else key

    def by_name(self, key: str, label: str, given: Any) -> dict[str, Any]:
        """What was given for `key`, by the names of its schedules."""
        if not is_per_group(given):
            return {key: given}
        found: dict[str, Any] = {}
        handles = [group.get("name", index) for index, group in enumerate(self.groups)]
        for handle, source in given.items():
            meant = [index for index, own in enumerate(handles) if handle in (index, own)]
            if not meant or any(f"{key}.{index}" in found for index in meant):
                raise ScheduleError(
                    f"{label} has the key {handle!r}, which must name a group, and only once. "
                    f"By name or else by index, the optimizer's groups are {brief(handles)}. To "
                    'name one, give it a "name" beside its "params".'
                )
            found |= {f"{key}.{index}": source for index in meant}
        if key == "lr" and len(found) < len(handles):
            missing = next(own for i, own in enumerate(handles) if f"lr.{i}" not in found)
            raise ScheduleError(
                f"{label} has no entry for group {missing}. Give each group one; a number will do."
            )
        return found

    def check(self, names: list[str]) -> None:
        """Work out what these schedules would set, and refuse groups that they do not suit."""
        self.names = names
        groups = self.groups
        having = {name: self._having(name) for name in names}
        self.seen = [self.first_seen(group) for group in groups]
        for name in names:
            if "." not in name:
                self._compare(name, having[name])

    def _having(self, name: str) -> list[int]:
        """The groups that have the number which a schedule is for."""
        key, _, own = name.partition(".")
        meant = [int(own)] if own else list(range(len(self.places)))
        having = [i for i in meant if read(self.at(self.places[i]), key) is not None]
        if not having:
            group = self.at(self.places[meant[0]])
            offered = [each for each in (*group, *BETAS) if read(group, each) is not None]
            owner = f"group {own}" if own else type(self.optimizers[0]).__name__
            raise ScheduleError(
                f"{owner} has no number {key!r} to schedule. It has {', '.join(offered)}."
            )
        return having

    def first_seen(self, group: Group) -> Seen:
        included = 1.0
        if "lr" not in self.names or (self.relative and self._includes_scale(group)):
            included = float(group.get("lr_scale", 1))
        return Seen(base_rate(group), float(group.get(SHARE, 1)), included, "initial_lr" in group)

    def _includes_scale(self, group: Group) -> bool:
        """Whether the base rate includes `lr_scale`. timm's does not, but some recipes set both."""
        scale = float(group.get("lr_scale", 1))
        if scale in (0, 1):
            return False
        full = [base_rate(each) for each in self.groups if each.get("lr_scale", 1) == 1]
        rates = filter(None, [*full, self.default((0, 0))])
        return any(same(base_rate(group), rate * scale) for rate in rates)

    def _compare(self, key: str, indices: list[int]) -> None:
        """One schedule serves groups that agree. Those that turn a setting off with 0 keep it."""
        own = {index: self._start(index, key) for index in indices}
        if key == "lr":
            own = {index: value for index, value in own.items() if self.seen[index].share} or own
        elif any(own.values()):
            for index in (index for index, value in own.items() if not value):
                self.seen[index].fixed |= {key}
            own = {index: value for index, value in own.items() if value}
        first, self.starts[key] = next(iter(own.items()))
        for index, value in own.items():
            if not same(value, own[first]) and not (key == "lr" and self.relative):
                ways = "relative=True to scale each group's own rate, or " if key == "lr" else ""
                raise ScheduleError(
                    f"groups {first} and {index} differ in {key} ({own[first]:g} and {value:g}), "
                    f"and one schedule would erase that. Pass {ways}a dict of schedules by group. "
                    "If a run that you resume added a group, add it after the Scheduler is built."
                )

    def _start(self, index: int, key: str) -> float:
        group = self.at(self.places[index])
        seen = self.seen[index]
        if key != "lr":
            return float(read(group, key))
        scale = float(group["lr_scale"]) if self._includes_scale(group) else 1
        return seen.base / (seen.share or 1) / scale

    def take_over(self) -> None:
        """Begin to write the groups that have been checked, or restored from a pickle."""
        for optimizer in self.optimizers:
            own = defaults(optimizer)
            # A group that is added with no rate gets this very object, which tells it apart.
            if (rate := read(own, "lr")) is not None:
                own["lr"] = rate.clone() if torch.is_tensor(rate) else float(rate) * 1.0
        for index, seen in enumerate(self.seen):
            self.settle(index, seen)
        self.plan()

    def settle(self, index: int, seen: Seen) -> None:
        """Store a group's multiplier, and give it tensors of its own, which are filled in place."""
        group = self.at(self.places[index])
        self.seen[index : index + 1] = [seen]
        self.multipliers[index : index + 1] = [self._multiplier(seen)]
        if index == len(self.rates):
            self.rates.append(float(group["lr"]))
        if "initial_lr" not in group or base_rate(group) != seen.base:
            group["initial_lr"] = seen.base
        if seen.share != 1:
            group[SHARE] = seen.share
        elif SHARE in group:
            group[SHARE] = 1.0
        for key in {name.partition(".")[0] for name in self.names}:
            if torch.is_tensor(held := read(group, key)):
                others = [*map(defaults, self.optimizers), *map(self.at, self.places[:index])]
                if any(read(other, key) is held for other in others):
                    replace(group, key, held.clone())

    def _multiplier(self, seen: Seen) -> float:
        if self.relative:
            return seen.base
        return seen.share if "lr" in self.names else 1.0

    def plan(self) -> None:
        """List the numbers to write."""
        self._counts = [(optimizer, len(optimizer.param_groups)) for optimizer in self.optimizers]
        self._slots = []
        for column, name in enumerate(self.names):
            key, _, own = name.partition(".")
            for index in [int(own)] if own else range(len(self.places)):
                number, position = self.places[index]
                optimizer = self.optimizers[number]
                has_it = read(optimizer.param_groups[position], key) is not None
                if has_it and key not in self.seen[index].fixed:
                    mark = marks.setdefault(optimizer, {}).setdefault((position, key), Mark())
                    self._slots.append(Slot(index, optimizer, position, key, column, mark))

    def factor(self, index: int) -> float:
        """What a group's rate is, as a multiple of its schedule's value."""
        return self.multipliers[index] * _scale(self.seen[index], self.at(self.places[index]))

    def top_base(self) -> float:
        """The highest base rate, without the factor of any part."""
        return max(seen.base / (seen.share or 1) for seen in self.seen)

    def rates_for(self, values: Mapping[str, float]) -> list[float]:
        """Each group's rate where the schedules have these values. Nothing is written."""
        rates = self.last_rates()
        for slot in self._slots:
            if slot.key == "lr":
                rates[slot.index] = values[self.names[slot.column]] * self.factor(slot.index)
        return rates

    def last_rates(self) -> list[Any]:
        """As they were written. A group that no schedule has set gives its own."""
        rates: list[Any] = list(self.rates)
        for index, seen in enumerate(self.seen):
            if "lr" in seen.fixed:
                rates[index] = self.at(self.places[index])["lr"]
        rates += [self.at(place)["lr"] for place in self.unseen()]
        return [rate.clone() if torch.is_tensor(rate) else rate for rate in rates]

    def scheduled_rates(self) -> list[float]:
        """The same, but that a new group has the rate which it would have been given."""
        rates = list(map(float, self.last_rates()))
        if "lr" in self.names:
            for index, place in enumerate(self.unseen(), len(self.places)):
                seen = self.added(place)
                rates[index] = self.values["lr"] * self._multiplier(seen)
                rates[index] *= _scale(seen, self.at(place))
        return rates

    def catch_up(self) -> None:
        """Take in any new group. Its own rate is meant now, so do this before a schedule moves."""
        if self.unseen():
            self.take_in()

    @property
    def values(self) -> dict[str, float]:
        """The schedules' values that were written last, if any were."""
        return dict(zip(self.names, self._row, strict=False))

    def write(self, values: Mapping[str, float], with_rates: bool = True) -> None:
        """Put the schedules' values in the groups."""
        row = [values[name] for name in self.names]
        self.write_next(iter([row]), with_rates)

    def write_next(self, rows: Iterator[Sequence[float]], with_rates: bool = True) -> None:
        """Catch up, and then draw and write a value for each of `names`."""
        for optimizer, count in self._counts:  # as `catch_up`, whose calls would slow each step
            if len(optimizer.param_groups) != count:
                self.take_in()
                break
        row = next(rows)
        for slot in self._slots:
            group = slot.optimizer.param_groups[slot.position]
            key = slot.key
            mark = slot.mark
            value = row[slot.column]
            if key == "lr":
                value *= self.multipliers[slot.index]
                if "lr_scale" in group or "lr_factor" in group:
                    value *= _scale(self.seen[slot.index], group)
                self.rates[slot.index] = value
                if not with_rates:
                    mark.group = None
                    continue
            if group is mark.group and group.get(key) is mark.value:
                group[key] = mark.value = value
            elif self._may_write(slot, group):
                self._put(slot, group, value)
        self._row = row

    def _put(self, slot: Slot, group: Group, value: float) -> None:
        write(group, slot.key, value)
        slot.mark.group = group
        slot.mark.value = value
        slot.mark.version = version(read(group, slot.key))

    def put_rate(self, index: int, rate: float) -> None:
        """Give a group another rate than its schedule's, until the next step."""
        for slot in self._slots:
            if (slot.index, slot.key) == (index, "lr"):
                self._put(slot, self.at(self.places[index]), rate)

    def _may_write(self, slot: Slot, group: Group) -> bool:
        """A rate that other code has written is replaced. Any other number stays as it was set."""
        mark = slot.mark
        held = read(group, slot.key)
        if slot.key in self.seen[slot.index].fixed:
            return False
        if mark.group is not group or mark.value is None or (slot.key == "lr" and self._has_warned):
            return True
        if torch.is_tensor(held) and version(held) == mark.version:
            return True
        if held is not None and same(float(held), mark.value):
            return True
        if slot.key != "lr":
            self.seen[slot.index].fixed |= {slot.key}
            return False
        self._has_warned = True
        warnings.warn(
            "Scheduler: other code has set a group's lr, which lasts only until the scheduler's "
            "next step, as with LambdaLR. For a change that lasts, call scale(factor), or set the "
            'group\'s "lr_scale".',
            stacklevel=5,
        )
        return True

    def forget_writes(self) -> None:
        """What the groups hold now is nobody's edit."""
        for slot in self._slots:
            slot.mark.group = None

    def take_in(self) -> None:
        """Begin to write the groups that have been added."""
        for place in self.unseen():
            seen = self.expected.pop(place, None) or self.added(place)
            self.places.append(place)
            self.settle(len(self.places) - 1, seen)
        self.plan()

    def reread_added(self) -> None:
        """A loaded optimizer knows what an added group's rate was when the saved run added it."""
        for index, seen in enumerate(self.seen):
            group = self.at(self.places[index])
            if seen.was_added and "initial_lr" in group:
                seen.base = base_rate(group)
                seen.share = float(group.get(SHARE, 1))
                self.settle(index, seen)

    def added(self, place: Place) -> Seen:
        """A new group follows the others, but for the numbers that it was given of its own."""
        group = self.at(place)
        seen = self.first_seen(group)
        seen.was_added = True
        seen.fixed = frozenset(key for key in self.starts if self._is_own(place, key))
        if "lr" not in self.names:
            seen.fixed |= {"lr"}
            return seen
        start = self.starts["lr"]
        in_force = self.values["lr"]
        has_a_base = seen.had_base and (self.relative or same(seen.base, start))
        if has_a_base or {"lr_scale", "lr_factor", SHARE} & group.keys():
            return seen
        rate = float(group["lr"])
        is_default = group["lr"] is defaults(self.optimizers[place[0]]).get("lr")
        if is_default or not (rate or in_force):
            seen.base = (rate or start) if self.relative else start
        elif self.relative:
            seen.base = rate / (self.reference(in_force) or 1)
        else:
            seen.share = rate / (self.reference(in_force) or rate or 1)
            seen.base = start * seen.share
        return seen

    def _is_own(self, place: Place, key: str) -> bool:
        if key == "lr":
            return False
        if (own := read(self.at(place), key)) is None:
            return True
        is_off = not own and any(key in seen.fixed for seen in self.seen)
        usual = [self.starts[key], self.default(place, key), self.values[key]]
        return is_off or not any(value is not None and same(own, value) for value in usual)


def _scale(seen: Seen, group: Group) -> float:
    """`lr_factor` is only in what earlier releases have stored."""
    scale = float(group.get("lr_scale", 1))
    own = 1.0 if scale == seen.included else scale / (seen.included or 1)
    return own * float(group.get("lr_factor", 1))
