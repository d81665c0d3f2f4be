"""An optimizer's parameter groups: which schedule sets which number, and writing it there."""

from __future__ import annotations

import math
import warnings
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.optim import Optimizer

from ..._core import arguments as check
from ...errors import ScheduleError, brief
from . import trainers as callers

Group = dict[str, Any]

_BETAS = {"beta1": 0, "beta2": 1}


def read(group: Group, key: str) -> Any:
    return group["betas"][_BETAS[key]] if _in_betas(group, key) else group.get(key)


def replace(group: Group, key: str, value: Any) -> None:
    if _in_betas(group, key):
        group["betas"] = tuple(
            value if i == _BETAS[key] else b for i, b in enumerate(group["betas"])
        )
    else:
        group[key] = value


def write(group: Group, key: str, value: float) -> None:
    if isinstance(held := read(group, key), torch.Tensor):
        held.fill_(value)  # in place, so that a compiled step is not compiled again
    else:
        replace(group, key, value)


def numbers(group: Group) -> list[str]:
    """The keys that can be scheduled."""
    found = {key: read(group, key) for key in (*group, *_BETAS)}
    return [
        key
        for key, value in found.items()
        if isinstance(value, (int, float, torch.Tensor)) and not isinstance(value, bool)
    ]


def _in_betas(group: Group, key: str) -> bool:
    return key in _BETAS and key not in group and "betas" in group


@dataclass
class Layout:
    optimizer: Optimizer  # from `optimizers.as_one`
    names: list[str]  # of the schedules: "lr" is for all groups, "lr.1" for group 1
    keys: list[str]
    relative: bool
    original: int  # groups from this index on were added during the run
    known: int  # groups from this index on have not been looked at yet
    starts: dict[str, float] = field(default_factory=dict)  # each key's value before scheduling
    fixed: set[tuple[int, str]] = field(default_factory=set)  # (group, key) that are left alone

    @property
    def groups(self) -> list[Group]:
        return self.optimizer.param_groups

    def name(self, index: int, key: str) -> str | None:
        """The schedule for one key of one group, if there is one."""
        if (index, key) in self.fixed:
            return None
        return next((name for name in (f"{key}.{index}", key) if name in self.names), None)

    def factors(self, group: Group) -> tuple[str, ...]:
        """The entries of the group that multiply its rate."""
        scaled = "lr_scale" in group and "lr" in self.names
        if not self.relative:
            return ("lr_scale",) if scaled else ()
        if scaled and not self.is_prescaled(group):
            return ("initial_lr", "lr_scale")
        return ("initial_lr",)

    def factor(self, group: Group) -> float:
        return math.prod(float(group[key]) for key in self.factors(group))

    def is_prescaled(self, group: Group) -> bool:
        """Whether the base rate includes `lr_scale`. timm's does not, but some recipes set both."""
        scale = float(group.get("lr_scale", 1))
        full = [base_rate(g) for g in self.groups if g.get("lr_scale", 1) == 1]
        full.append(float(self.optimizer.defaults.get("lr") or 0))
        return scale != 1 and any(rate and same(base_rate(group), rate * scale) for rate in full)

    def prepare(self, index: int) -> None:
        """Give a group a base rate, and tensors of its own: groups share the defaults' tensors."""
        group, earlier = self.groups[index], self.groups[:index]
        group.setdefault("initial_lr", float(group["lr"]))
        for key in self.keys:
            held = read(group, key)
            if torch.is_tensor(held) and any(read(g, key) is held for g in earlier):
                replace(group, key, held.clone())


def base_rate(group: Group) -> float:
    return float(group["initial_lr" if "initial_lr" in group else "lr"])


def same(a: float, b: float) -> bool:
    """Equal, but for the rounding of a float32 tensor."""
    return math.isclose(a, b, rel_tol=1e-6)


def warn(problem: str, about: str = "Scheduler") -> None:
    """`about` is the scheduler, or else the setting that is at fault."""
    warnings.warn(f"{about}: {problem}", stacklevel=2)


def listed(given: Any) -> list[Optimizer]:
    """The optimizers that make the updates. GaLore's layer-wise one only stands for its own."""
    own = getattr(given, "optimizer_dict", None) or getattr(
        innermost(given), "optimizer_dict", None
    )
    found = list(own.values()) if own else list(given) if isinstance(given, Sequence) else [given]
    if not found or not all(isinstance(each, Optimizer) for each in found):
        raise check.refuse(
            "Scheduler: optimizer", given, "is not a torch Optimizer, or a list of them."
        )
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


class Several:
    """Stands for several optimizers. A group that is added to any of them is numbered last."""

    def __init__(self, optimizers: list[Optimizer], order: list[tuple[int, int]]) -> None:
        self.optimizers, self.order = list(map(innermost, optimizers)), order
        self.defaults = self.optimizers[0].defaults

    @property
    def param_groups(self) -> list[Group]:
        own = [optimizer.param_groups for optimizer in self.optimizers]
        if sum(map(len, own)) > len(self.order):
            places = [(i, j) for i, groups in enumerate(own) for j in range(len(groups))]
            self.order += [place for place in places if place not in self.order]
        return [own[i][j] for i, j in self.order]


def as_one(optimizers: list[Optimizer], order: list[tuple[int, int]]) -> Any:
    """`order` is kept up to date with each group's optimizer and its place there."""
    return Several(optimizers, order) if len(optimizers) > 1 else innermost(optimizers[0])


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
        lacking = {(i, key) for i in indices if key not in numbers(layout.groups[i])}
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
    offered = numbers(layout.groups[index])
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
        return float(read(group, key))
    scale = float(group["lr_scale"]) if layout.is_prescaled(group) else 1
    return base_rate(group) / (scale or 1)


def is_per_group(source: object) -> bool:
    """Whether this is a dict of schedules, rather than the dict that describes one."""
    return isinstance(source, Mapping) and "@schedules" not in source


def take_in_added(layout: Layout, index: int, loaded: bool) -> None:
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
    if key not in numbers(layout.groups[index]):
        return False
    own = float(read(layout.groups[index], key))
    scheduled = [group for i, group in enumerate(layout.groups[:index]) if layout.name(i, key)]
    if own == 0 and len(scheduled) < index:  # like those that are left alone
        return False
    usual = [read(group, key) for group in (layout.optimizer.defaults, *scheduled)]
    return any(v is not None and same(own, float(v)) for v in (layout.starts[key], *usual))


def _leave_alone(layout: Layout, index: int, key: str) -> None:
    layout.fixed.add((index, key))
    if value := read(layout.groups[index], key):
        warn(
            f"group {index} was added with {key}={float(value):g}, and no schedule is meant for "
            "it, so it keeps that value. To schedule it, build a new Scheduler with a dict that "
            "has every group, and seek to this step."
        )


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
        write(group, key, value)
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
            take_in_added(layout, index, loaded)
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
                edited |= keep_ratio(layout, group)
        return edited
