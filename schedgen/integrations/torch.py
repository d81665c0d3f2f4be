"""`Scheduler`: schedules as a PyTorch `LRScheduler`."""

from __future__ import annotations

import math
import weakref
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from .._core import arguments as check
from .._core.calls import curve_of
from .._core.running import ScheduleSet, observe_all, read_metric
from ..combinators import skip
from ..errors import ScheduleError, brief
from ..schedule import Schedule, ScheduleLike, coerce

__all__ = ["Scheduler"]

PerGroup = ScheduleLike | Mapping[int | str, ScheduleLike]
Group = dict[str, Any]

_BETAS = {"beta1": 0, "beta2": 1}


class Scheduler(LRScheduler):
    """Set an optimizer's rate, and any of its other numbers, from schedules.

    `schedule` is the rate or, with `relative`, a multiplier of each group's own base rate.
    `others` schedule keys such as `momentum`, `weight_decay`, `beta1` and `beta2`. Each may be a
    dict by group index or group "name". Call `step()` once after each update.

    It takes the schedules from where they stand, and never moves them.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        schedule: PerGroup,
        *,
        relative: bool = False,
        **others: PerGroup,
    ) -> None:
        # The base class's constructor would step once, and patch the optimizer to count calls.
        if not isinstance(optimizer, Optimizer):
            raise check.refuse("Scheduler: optimizer", optimizer, "is not a torch Optimizer.")
        if "lr" in others:
            raise ScheduleError("the rate is `schedule`. Leave out lr=.", function="Scheduler")
        self.optimizer = optimizer
        self._relative = check.flag("Scheduler: relative", relative)
        self._keys = ["lr", *others]
        self._schedules: dict[str, Schedule] = {}  # "lr" for all groups, "lr.1" for group 1
        for key, given in {"lr": schedule, **others}.items():
            label = f"Scheduler: {'schedule' if key == 'lr' else key}"
            for name, source in self._by_group(key, label, given).items():
                self._schedules[name] = skip(coerce(label, source), 0)
        self._reactive = any(curve_of(s).trackers for s in self._schedules.values())
        self._plan: list[list[tuple[str, str]]] = []  # for each group: (key, schedule's name)
        self._starts: dict[str, float] = {}
        self._step_count = 0  # Accelerate's wrapper writes to it
        self.step()
        # Loading the optimizer's state brings back the checkpoint's rates; the code's must win.
        inner = getattr(optimizer, "optimizer", optimizer)  # Accelerate's wrapper takes no hooks
        inner.register_load_state_dict_post_hook(partial(_reapply, weakref.ref(self)))

    def step(self, metric: Any = None) -> None:
        """Set the next update's values, after reporting `metric` if there is one."""
        if len(self.optimizer.param_groups) != len(self._plan):
            self._plan_groups()
        if metric is not None and self._reactive:
            observe_all(self._schedules.values(), _agreed(metric))
        self._values = {name: next(schedule) for name, schedule in self._schedules.items()}
        self._apply()

    def observe(self, metric: Any) -> None:
        """Report a metric without advancing. A cut affects the very next update.

        In a distributed run every rank must call this: they all observe the ranks' mean.
        """
        if self._reactive:
            self._values.update(ScheduleSet(self._schedules).observe(_agreed(metric)))
            self._apply()

    def state_dict(self) -> dict[str, Any]:
        """The positions and plateau cuts, as plain types. The shapes stay in your code."""
        return ScheduleSet(self._schedules).state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from a saved state, before or after the optimizer's is loaded."""
        self._values = ScheduleSet(self._schedules).load_state_dict(state_dict)
        self._apply()

    def get_last_lr(self) -> list[Any]:
        """Each group's rate for the next update, as floats."""
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    get_lr = get_last_lr

    @property
    def last_epoch(self) -> int:  # type: ignore[override]
        """How many times it has been stepped."""
        return next(iter(self._schedules.values())).step - 1

    @property
    def base_lrs(self) -> list[Any]:  # type: ignore[override]
        return [group["initial_lr"] for group in self.optimizer.param_groups]

    def _apply(self) -> None:
        values, relative = self._values, self._relative
        # Loading an optimizer replaces its groups, so they are looked up each time.
        for group, plan in zip(self.optimizer.param_groups, self._plan):  # noqa: B905 (slower)
            for key, name in plan:
                value = values[name]
                if relative and key == "lr":
                    value *= float(group["initial_lr"])
                if type(group.get(key)) is float:
                    group[key] = value
                else:
                    _write(group, key, value)

    def _by_group(self, key: str, label: str, given: PerGroup) -> dict[str, Any]:
        if not isinstance(given, Mapping):
            return {key: given}
        groups = self.optimizer.param_groups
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

    def _plan_groups(self) -> None:
        """Take in the groups not seen before: all at first, later those added on unfreezing."""
        groups = self.optimizer.param_groups
        new = range(len(self._plan), len(groups))
        plans = [[(key, self._name_for(key, i)) for key in self._keys] for i in new]
        for i in new:
            groups[i].setdefault("initial_lr", self._base_rate(i))
            for key in self._keys:  # groups share the tensors among the optimizer's defaults
                held = _read(groups[i], key)
                if torch.is_tensor(held) and any(_read(g, key) is held for g in groups[:i]):
                    _replace(groups[i], key, held.clone())
        self._plan = [*self._plan, *plans][: len(groups)]

    def _base_rate(self, index: int) -> float:
        groups = self.optimizer.param_groups
        group = groups[index]
        if torch.is_tensor(group["lr"]) and "initial_lr" not in group:
            # A shared tensor may have been filled already: its first owner knows the base.
            group = next(g for g in groups if g["lr"] is group["lr"])
        return float(group.get("initial_lr", group["lr"]))

    def _name_for(self, key: str, index: int) -> str:
        """The schedule for one key of one group, if scheduling that key makes sense."""
        group = self.optimizer.param_groups[index]
        if not _is_number(_read(group, key)):
            offered = [name for name in (*group, *_BETAS) if _is_number(_read(group, name))]
            raise ScheduleError(
                f"{type(self.optimizer).__name__} has no number {key!r} to schedule. "
                f"It has {', '.join(offered)}.",
                function="Scheduler",
            )
        if f"{key}.{index}" in self._schedules:
            return f"{key}.{index}"
        if key not in self._schedules:
            raise ScheduleError(
                f"the dict for {key} has no entry for group {index}. Give each group "
                "one; a number will do. After adding a group, build the Scheduler anew.",
                function="Scheduler",
            )
        own = self._base_rate(index) if key == "lr" else float(_read(group, key))
        first = self._starts.setdefault(key, own)
        inherited = bool(self._plan) and _read(group, key) is _read(self.optimizer.defaults, key)
        if own != first and not inherited and not (key == "lr" and self._relative):
            ways = "relative=True to scale each group's own rate, or " if key == "lr" else ""
            raise ScheduleError(
                f"groups 0 and {index} differ in {key} ({first:g} and {own:g}), and one "
                f"schedule would erase that. Pass {ways}a dict with a schedule for each group.",
                function="Scheduler",
            )
        return key


def _reapply(reference: weakref.ref[Scheduler], optimizer: Optimizer) -> None:
    if (scheduler := reference()) is not None:
        for group in optimizer.param_groups:  # the checkpoint may be of a run with no scheduler
            group.setdefault("initial_lr", float(group["lr"]))
        scheduler._apply()


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float, torch.Tensor)) and not isinstance(value, bool)


def _in_betas(group: Group, key: str) -> bool:
    return key in _BETAS and key not in group and "betas" in group


def _read(group: Group, key: str) -> Any:
    return group["betas"][_BETAS[key]] if _in_betas(group, key) else group.get(key)


def _replace(group: Group, key: str, value: Any) -> None:
    if _in_betas(group, key):
        group["betas"] = tuple(
            value if i == _BETAS[key] else b for i, b in enumerate(group["betas"])
        )
    else:
        group[key] = value


def _write(group: Group, key: str, value: float) -> None:
    if isinstance(held := _read(group, key), torch.Tensor):
        held.fill_(value)  # in place, so that a compiled step is not compiled again
    else:
        _replace(group, key, value)


def _agreed(metric: Any) -> float:
    """The metric or, in a distributed run, its mean over the ranks: the same bits on each."""
    distributed = torch.distributed
    if not (distributed.is_available() and distributed.is_initialized()):
        return read_metric(metric)
    own: Any
    try:
        own = read_metric(metric)
    except ScheduleError as error:  # every rank must raise, or the others would wait for ever
        own = f"rank {distributed.get_rank()}: {error}"
    gathered: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(gathered, own)
    for value in gathered:
        if isinstance(value, str):
            raise ScheduleError(value)
    return math.fsum(gathered) / len(gathered)
