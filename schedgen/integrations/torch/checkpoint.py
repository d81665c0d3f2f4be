"""A `Scheduler`'s saved state and its pickle."""

from __future__ import annotations

import inspect
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..._core import arguments as check
from ..._core import running
from ..._core import state as states
from ..._core.state import carried_over
from ..._run.control import read_state
from ...errors import ScheduleError
from . import groups as fields
from .groups import Layout, base_rate, same

VERSION = 3
"""Version 2 has no changes, clock or requests. It is still written where it can hold the state."""


def dump(
    schedules: running.ScheduleSet,
    layout: Layout,
    values: Mapping[str, float],
    last_epoch: int,
    control: dict[str, Any] | None,
) -> dict[str, Any]:
    # `torch.distributed.checkpoint` loads into the keys of a new scheduler's state, and fails on a
    # key that the checkpoint lacks. So all versions have the same keys, and what varies is in
    # lists without dicts, which it takes whole.
    state, groups = schedules.state_dict(), layout.groups[: layout.known]
    fixed = [(i, key, fields.read(groups[i], key)) for i, key in layout.fixed if i < len(groups)]
    changes = {n: own.pop("changes") for n, own in state["schedules"].items()}
    changes = {name: own for name, own in changes.items() if own}
    steering = (
        [json.dumps({"changes": changes, "control": control or {}})] if changes or control else []
    )
    return state | {
        "version": VERSION if steering else 2,
        "last_epoch": last_epoch,
        "values": dict(values),
        "last_lrs": [float(group["lr"]) for group in groups],
        "base_lrs": [base_rate(group) for group in groups],
        "lr_scales": [float(group.get("lr_scale", 1)) for group in groups],
        "fixed": sorted([i, key, float(value)] for i, key, value in fixed if value is not None)
        + steering,
    }


@dataclass
class Saved:
    """A state of any version or origin. What it does not hold is empty."""

    schedules: Any = None  # for `ScheduleSet`; None in torch's own states
    last_epoch: int | None = None  # None in version 1
    values: dict[str, float] = field(default_factory=dict)
    last_lrs: list[float] = field(default_factory=list)
    base_lrs: list[float] = field(default_factory=list)
    lr_scales: list[float] = field(default_factory=list)
    fixed: list[tuple[int, str, float]] = field(default_factory=list)
    control: dict[str, Any] = field(default_factory=lambda: read_state({}))

    def restore_bases(self, layout: Layout) -> None:
        """Put back the base rates that the optimizer's checkpoint did not bring.

        It shows in a base that is the saved current rate, or in a group that was added later.
        """
        rows = zip(layout.groups, self.last_lrs, self.base_lrs, strict=False)
        for index, (group, last, base) in enumerate(rows):
            added = index >= layout.original
            if added or same(base_rate(group), last):
                group["initial_lr"] = base
            if added and self.lr_scales and self.lr_scales[index] != 1:
                group["lr_scale"] = self.lr_scales[index]

    def restore_fixed(self, layout: Layout) -> None:
        for index, key, value in self.fixed:
            layout.fixed.add((index, key))
            if index < len(layout.groups) and key in fields.numbers(layout.groups[index]):
                fields.write(layout.groups[index], key, value)


def read(state: Any) -> Saved:
    """Check a state, and change nothing."""
    try:
        if isinstance(state, Mapping) and "version" not in state:
            first = (state.get("_schedulers") or [state])[0]  # SequentialLR and ChainedScheduler
            if "last_epoch" in first:
                return _read_torchs({**first, **state})
        return _read_ours(state)
    except ScheduleError as error:
        raise error.located(function="load_state_dict") from None


def _read_torchs(state: Mapping[str, Any]) -> Saved:
    return Saved(
        last_epoch=check.whole("last_epoch", state["last_epoch"]),
        last_lrs=_numbers("_last_lr", state.get("_last_lr", [])),
        base_lrs=_numbers("base_lrs", state.get("base_lrs", [])),
    )


def _read_ours(state: Any) -> Saved:
    version, schedules = states.fields(state, VERSION, "version", "schedules")
    saved = Saved({"version": running.VERSION, "schedules": schedules})
    if version == 1:
        return saved
    lists = ("last_lrs", "base_lrs", "lr_scales")
    last_epoch, values, fixed, *rates = states.fields(
        state, VERSION, "last_epoch", "values", "fixed", *lists
    )
    saved.last_epoch = check.whole("last_epoch", last_epoch)
    saved.last_lrs, saved.base_lrs, saved.lr_scales = map(_numbers, lists, rates)
    if len(set(map(len, rates))) > 1:
        raise ScheduleError(f"{', '.join(lists)} in the state differ in length.")
    if not isinstance(values, Mapping):
        raise check.refuse("values", values, "in the state is not a dict.")
    saved.values = {name: check.number(f"values[{name!r}]", v) for name, v in values.items()}
    if version > 2:
        *fixed, steering = check.each("fixed", fixed, lambda _, entry: entry)
        _add_steering(saved, steering)
    saved.fixed = check.each("fixed", fixed, _fixed, empty=True)
    return saved


def _add_steering(saved: Saved, text: Any) -> None:
    try:
        steering, own = json.loads(text), saved.schedules["schedules"]
        changed = {name: {**own[name], "changes": c} for name, c in steering["changes"].items()}
        saved.schedules["schedules"], control = {**own, **changed}, steering["control"]
    except (ValueError, TypeError, KeyError, AttributeError):
        raise check.refuse("fixed[-1]", text, "in the state does not hold its changes.") from None
    saved.control = read_state(control)


def _numbers(name: str, values: Any) -> list[float]:
    return check.each(name, values, check.number, empty=True)


def _fixed(name: str, entry: Any) -> tuple[int, str, float]:
    if not isinstance(entry, list) or len(entry) != 3:
        raise check.refuse(name, entry, "in the state is not [group, key, value].")
    return check.whole(name, entry[0]), str(entry[1]), check.number(name, entry[2])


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
