"""An optimizer's parameter groups: which schedule sets which number, and writing it there.

A rate is the schedule's value times the group's factors, which are saved with the optimizer:
`initial_lr` if relative, timm's `lr_scale`, and `lr_factor`. One rule serves whatever the user
does to a group: **a number that is not the one last written is theirs, and takes effect.** A rate
then sets `lr_factor`. Any other number stays as they set it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim import Optimizer

from ..._core import arguments as check
from ...errors import ScheduleError, brief

Group = dict[str, Any]
Place = tuple[int, int]
"""A group's optimizer, and its index there."""

_BETAS = {"beta1": 0, "beta2": 1}


def listed(given: object) -> list[Optimizer]:
    """The optimizers that make the updates. GaLore's layer-wise one only stands for its own."""
    own = getattr(given, "optimizer_dict", None) or getattr(innermost(given), "optimizer_dict", {})
    found = list(own.values()) or (list(given) if isinstance(given, Sequence) else [given])
    if not found or not all(isinstance(each, Optimizer) for each in found):
        problem = "is not a torch Optimizer, or a list of them."
        raise check.refuse("Scheduler: optimizer", given, problem)
    if len({id(innermost(each)) for each in found}) < len(found):
        raise check.refuse("Scheduler: optimizer", given, "has one optimizer twice.")
    return found


def innermost(optimizer: Any) -> Any:
    """Wrappers such as Accelerate's and timm's `Lookahead` take no hooks. What they wrap does."""
    if isinstance(optimizer, Optimizer) and not takes_hooks(optimizer):
        for inner in vars(optimizer).values():
            if isinstance(inner, Optimizer) and inner.param_groups is optimizer.param_groups:
                return innermost(inner)
    return optimizer


def takes_hooks(optimizer: Optimizer) -> bool:
    return "_optimizer_load_state_dict_post_hooks" in vars(optimizer)


def is_per_group(source: object) -> bool:
    """Whether this is a dict of schedules, rather than the dict that describes one."""
    return isinstance(source, Mapping) and "@schedules" not in source


def read(group: Group, key: str) -> Any:
    """A group's number, tensor or one of its `betas`. `None` if it has none of that name."""
    value = group["betas"][_BETAS[key]] if _in_betas(group, key) else group.get(key)
    is_number = isinstance(value, (int, float, torch.Tensor)) and not isinstance(value, bool)
    return value if is_number else None


def write(group: Group, key: str, value: float) -> None:
    if isinstance(held := read(group, key), torch.Tensor):
        held.fill_(value)  # in place, so that a compiled step is not compiled again
    else:
        _replace(group, key, value)


def _replace(group: Group, key: str, value: object) -> None:
    if _in_betas(group, key):
        betas = group["betas"]
        group["betas"] = tuple(value if i == _BETAS[key] else b for i, b in enumerate(betas))
    else:
        group[key] = value


def _in_betas(group: Group, key: str) -> bool:
    return key in _BETAS and key not in group and "betas" in group


def base_rate(group: Group) -> float:
    return float(group["initial_lr" if "initial_lr" in group else "lr"])


def same(a: float, b: float) -> bool:
    """Equal, but for the rounding of a float32 tensor."""
    return math.isclose(a, b, rel_tol=1e-6)


@dataclass(slots=True)
class _Slot:
    """One number that a schedule sets."""

    index: int
    group: Group
    key: str
    name: str  # of the schedule
    factors: tuple[str, ...]  # the group's entries that multiply it
    written: float | None = None
    version: int | None = None  # of a tensor, which saves reading it back from the GPU


class Groups:
    """The groups of one optimizer or several, numbered through. One that is added comes last.

    Args:
        optimizers: The optimizers.
        relative: Whether the schedules multiply each group's base rate.
        reference: Given a schedule's name and its value in force, gives the value at which a
            rate that the user sets anew is meant.
    """

    def __init__(
        self, optimizers: list[Optimizer], relative: bool, reference: Callable[[str, float], float]
    ) -> None:
        self.optimizers: list[Optimizer] = list(map(innermost, optimizers))
        self.relative, self._reference = relative, reference
        self.places = self._all_places()
        self.original = len(self.places)  # those from this index on were added during the run
        self.names: list[str] = []  # of the schedules: "lr" is for all groups, "lr.1" for group 1
        self.starts: dict[str, float] = {}  # each key's value before it was scheduled
        self.fixed: set[tuple[int, str]] = set()  # each group and key that is left alone
        self.values: Mapping[str, float] = {}  # the last that were written
        self.groups = [self.optimizers[i].param_groups[j] for i, j in self.places]
        self._slots: list[_Slot] = []
        self._seen: list[tuple[Optimizer, Group, int]] = []  # each one's first group, and count

    def _all_places(self) -> list[Place]:
        return [(i, j) for i, o in enumerate(self.optimizers) for j in range(len(o.param_groups))]

    def default(self, index: int, key: str = "lr") -> float | None:
        value = read(self.optimizers[self.places[index][0]].defaults, key)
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
                    f"The groups are {brief(handles)}."
                )
            found |= {f"{key}.{index}": source for index in meant}
        if key == "lr" and len(found) < len(handles):
            missing = next(own for i, own in enumerate(handles) if f"lr.{i}" not in found)
            raise ScheduleError(
                f"{label} has no entry for group {missing}. Give each group one; a number will do."
            )
        return found

    def assign(self, names: list[str]) -> None:
        """Check that these schedules suit the groups. After an error the groups are unchanged."""
        self.names = names
        for name in names:
            key, _, own = name.partition(".")
            meant = [int(own)] if own else list(range(len(self.groups)))
            having = [i for i in meant if read(self.groups[i], key) is not None]
            if not having:
                group = self.groups[meant[0]]
                offered = [each for each in (*group, *_BETAS) if read(group, each) is not None]
                owner = f"group {own}" if own else type(self.optimizers[0]).__name__
                raise ScheduleError(
                    f"{owner} has no number {key!r} to schedule. It has {', '.join(offered)}."
                )
            if not own:
                self._compare(key, having)
        for index, group in enumerate(self.groups):
            if "lr" not in names and not self.relative:
                group.pop("lr_factor", None)  # an earlier scheduler's. A dict gives exact rates
            self._prepare(index)
        self.plan()

    def restore(
        self,
        names: list[str],
        places: list[Place] | None,
        original: int,
        starts: dict[str, float],
        fixed: list[tuple[int, str]],
    ) -> None:
        """In place of `assign`, for groups that have been scheduled before."""
        self.names, self.places, self.original = names, list(places or self.places), original
        self.starts, self.fixed = starts, set(fixed)
        self.groups = [self.optimizers[i].param_groups[j] for i, j in self.places]
        self.plan()

    def _compare(self, key: str, indices: list[int]) -> None:
        """One schedule serves groups that agree. Those that turn a setting off with 0 keep it."""
        own = {index: self._start(self.groups[index], key) for index in indices}
        if key != "lr" and any(own.values()):
            self.fixed |= {(index, key) for index, value in own.items() if not value}
            own = {index: value for index, value in own.items() if value}
        first, self.starts[key] = next(iter(own.items()))
        for index, value in own.items():
            if not same(value, own[first]) and not (key == "lr" and self.relative):
                ways = "relative=True to scale each group's own rate, or " if key == "lr" else ""
                raise ScheduleError(
                    f"groups {first} and {index} differ in {key} ({own[first]:g} and {value:g}), "
                    f"and one schedule would erase that. Pass {ways}a dict of schedules by group."
                )

    def _start(self, group: Group, key: str) -> float:
        if key != "lr":
            return float(read(group, key))
        return base_rate(group) / (float(group["lr_scale"]) if self._is_prescaled(group) else 1)

    def _is_prescaled(self, group: Group) -> bool:
        """Whether the base rate includes `lr_scale`. timm's does not, but some recipes set both."""
        scale = float(group.get("lr_scale", 1))
        full = [base_rate(each) for each in self.groups if each.get("lr_scale", 1) == 1]
        rates = filter(None, [*full, self.default(0)])
        return scale not in (0, 1) and any(same(base_rate(group), rate * scale) for rate in rates)

    def _prepare(self, index: int) -> None:
        """Give a group a base rate, and tensors of its own: groups share the defaults' tensors."""
        group = self.groups[index]
        group.setdefault("initial_lr", float(group["lr"]))
        for key in {name.partition(".")[0] for name in self.names}:
            held = read(group, key)
            if torch.is_tensor(held) and any(read(g, key) is held for g in self.groups[:index]):
                _replace(group, key, held.clone())

    def _factors(self, group: Group) -> tuple[str, ...]:
        is_scaled = "lr" in self.names and not (self.relative and self._is_prescaled(group))
        used = {"initial_lr": self.relative, "lr_scale": is_scaled, "lr_factor": True}
        return tuple(key for key, is_used in used.items() if is_used and key in group)

    def factor(self, index: int) -> float:
        """What a group's rate is, as a multiple of its schedule's value."""
        group = self.groups[index]
        return math.prod(float(group[key]) for key in self._factors(group))

    def plan(self) -> None:
        """List the numbers to write, once the groups or their factors have changed."""
        self._seen = [(o, o.param_groups[0], len(o.param_groups)) for o in self.optimizers]
        self._slots = []
        for name in self.names:
            key, _, own = name.partition(".")
            for index in [int(own)] if own else range(len(self.groups)):
                group = self.groups[index]
                if (index, key) not in self.fixed and read(group, key) is not None:
                    factors = self._factors(group) if key == "lr" else ()
                    self._slots.append(_Slot(index, group, key, name, factors))

    def write(self, values: Mapping[str, float]) -> None:
        """Put the schedules' values in the groups, after taking in what the user has done."""
        for optimizer, first, count in self._seen:
            if optimizer.param_groups[0] is not first or len(optimizer.param_groups) != count:
                self._catch_up()
                break
        for slot in self._slots:
            group, value = slot.group, values[slot.name]
            is_untouched = slot.written is not None and group.get(slot.key) is slot.written
            if not is_untouched and not self._take_edit(slot):
                continue
            for factor in slot.factors:
                value *= float(group[factor])
            slot.written = value
            if is_untouched:
                group[slot.key] = value
            else:
                write(group, slot.key, value)
                slot.version = getattr(read(group, slot.key), "_version", None)
        self.values = values

    def _take_edit(self, slot: _Slot) -> bool:
        """Keep a number that the user has set. Returns whether the schedule still sets it."""
        if (slot.index, slot.key) in self.fixed:
            return False
        held = read(slot.group, slot.key)
        is_same_tensor = slot.version and getattr(held, "_version", None) == slot.version
        if slot.written is None or is_same_tensor or same(float(held), slot.written):
            return True
        if slot.key != "lr":
            self.fixed.add((slot.index, slot.key))
            return False
        in_force = self.values[slot.name]
        self._set_rate(slot.index, float(held), in_force or self._reference(slot.name, in_force))
        slot.factors = self._factors(slot.group)
        return True

    def _set_rate(self, index: int, rate: float, value: float) -> None:
        """Make a group's rate be `rate` when its schedule is at `value`."""
        self.groups[index].pop("lr_factor", None)
        if scheduled := value * self.factor(index):
            self.groups[index]["lr_factor"] = rate / scheduled

    def _catch_up(self) -> None:
        """Take in groups that were added, or that loading an optimizer has put in the old ones'."""
        for slot in self._slots:
            i, j = self.places[slot.index]
            if self.optimizers[i].param_groups[j] is slot.group:
                self._take_edit(slot)
        before = self.groups
        self.places += [place for place in self._all_places() if place not in self.places]
        self.groups = [self.optimizers[i].param_groups[j] for i, j in self.places]
        for index, group in enumerate(self.groups):
            if index >= len(before):
                self._take_in(index)
            elif index < self.original or "initial_lr" not in group:  # the code's base rate wins
                group["initial_lr"] = before[index]["initial_lr"]
            if index < len(before) and "lr_factor" in before[index]:
                group.setdefault("lr_factor", before[index]["lr_factor"])
            self._prepare(index)
        self.plan()

    def _take_in(self, index: int) -> None:
        """A new group follows the others, but for the numbers that it was given of its own."""
        group = self.groups[index]
        for key in self.starts.keys() - {"lr"}:
            own = read(group, key)
            usual = [self.starts[key], self.default(index, key), self.values[key]]
            is_off = not own and any(fixed_key == key for _, fixed_key in self.fixed)
            if own is None or is_off or not any(v is not None and same(own, v) for v in usual):
                self.fixed.add((index, key))
        if "lr" not in self.names or {"lr_scale", "lr_factor"} & group.keys():
            return
        sharing = [each for each in self.groups[:index] if each["lr"] is group["lr"]]
        if torch.is_tensor(group["lr"]) and sharing:  # the default's, which has been filled since
            group.setdefault("initial_lr", base_rate(sharing[0]))
            return
        rate, start, in_force = float(group["lr"]), self.starts["lr"], self.values["lr"]
        follows = base_rate(group) == self.default(index) or not (rate or in_force)
        if self.relative and ("initial_lr" in group or follows):
            group["initial_lr"] = base_rate(group) or start
        elif self.relative:
            group["initial_lr"] = rate / (self._reference("lr", in_force) or 1)
        else:
            if not follows and group.get("initial_lr") != start:
                self._set_rate(index, rate, self._reference("lr", in_force))
            group["initial_lr"] = start
