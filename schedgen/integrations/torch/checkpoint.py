"""A `Scheduler`'s saved state, and its pickle. docs/formats.md gives the formats."""

from __future__ import annotations

import json
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from ..._core import arguments as check
from ..._core.calls import rebuild
from ..._core.running import ScheduleSet
from ..._core.state import State, carried_over, fields
from ..._run.control import read_control
from ...errors import ScheduleError, brief, locating
from ...registration import THINC_NAMES, get
from ...schedule import restore
from . import groups as numbers
from .groups import Groups, Place, base_rate, same

VERSION = 4
"""Of a state, and of a pickle."""

_BY_GROUP = ("last_lrs", "base_lrs", "lr_scales")


def dump(running: ScheduleSet, groups: Groups, last_epoch: int, run: State) -> State:
    """`run` has the entries that are not about the schedules or the groups."""
    # `torch.distributed.checkpoint` loads into the keys of a new scheduler's state, and fails on a
    # key that the checkpoint lacks. So all versions have the same keys, and what varies is in
    # lists without dicts, which it takes whole.
    schedules, each = running.state_dict()["schedules"], groups.groups
    rest = run | {
        "changes": {name: own.pop("changes") for name, own in schedules.items()},
        "places": groups.places,
        "original": groups.original,
        "defaults": [groups.default(index) for index in range(len(each))],
        "factors": [group.get("lr_factor") for group in each],
    }
    fixed = [(index, key, numbers.read(each[index], key)) for index, key in sorted(groups.fixed)]
    return {
        "version": VERSION,
        "schedules": schedules,
        "last_epoch": last_epoch,
        "values": dict(groups.values),
        "last_lrs": [float(group["lr"]) for group in each],
        "base_lrs": [base_rate(group) for group in each],
        "lr_scales": [float(group.get("lr_scale", 1)) for group in each],
        "fixed": [*([i, key, float(v)] for i, key, v in fixed if v is not None), json.dumps(rest)],
    }


@dataclass
class SavedGroup:
    place: Place | None  # not known in the states of torch's schedulers and of older releases
    last: float
    base: float
    scale: float = 1.0
    factor: float | None = None
    default: float | None = None  # its optimizer's rate, as the code then gave it
    was_added: bool = False


@dataclass
class Checkpoint:
    """A state of ours, or of one of torch's schedulers. What it does not hold is empty."""

    last_epoch: int
    schedules: State | None = None
    values: dict[str, float] = field(default_factory=dict)
    groups: list[SavedGroup] = field(default_factory=list)
    fixed: list[tuple[int, str, float]] = field(default_factory=list)
    control: State = field(default_factory=lambda: read_control({}))
    reported_at: int | None = None  # the trainer's step at which it last reported a metric

    def restore(self, groups: Groups) -> None:
        """Give the groups what their optimizer's own checkpoint may lack."""
        indices = [
            groups.places.index(saved.place) if saved.place in groups.places else None
            for saved in self.groups
        ]
        for number, saved in enumerate(self.groups):
            index = indices[number] if saved.place else number
            if index is not None and index < len(groups.groups):
                _restore_group(groups, index, saved)
                if saved.was_added:
                    groups.fixed = {(own, key) for own, key in groups.fixed if own != index}
        for number, key, value in self.fixed:
            index = indices[number] if number < len(indices) and self.groups[0].place else number
            groups.fixed.add((number if index is None else index, key))
            if index is not None and index < len(groups.groups):
                numbers.write(groups.groups[index], key, value)
        groups.plan()

    def adapted(self, fresh: State) -> State:
        """The schedules' states, for code that has gained or lost a plateau or a key since."""
        assert self.schedules is not None
        first, states = next(iter(self.schedules.values())), {}
        for name, own in fresh.items():
            instead = first if name.startswith("lr") else own | {"step": first["step"]}
            states[name] = carried_over(self.schedules.get(name, instead), own)
        return states


def _restore_group(groups: Groups, index: int, saved: SavedGroup) -> None:
    """The base rate is the code's, unless the code's could not be read from the group."""
    group, default = groups.groups[index], groups.default(index)
    was_added = saved.was_added or index >= groups.original
    is_decayed = same(base_rate(group), saved.last) and base_rate(group) != default
    if was_added or is_decayed:
        group["initial_lr"] = saved.base
    if default and base_rate(group) == saved.base == saved.default:  # it came with the optimizer
        group["initial_lr"] = default
    if was_added and saved.scale != 1:
        group["lr_scale"] = saved.scale
    group.pop("lr_factor", None)
    if saved.factor is not None:
        group["lr_factor"] = saved.factor


def read(state: Any, origins: Mapping[str, int]) -> Checkpoint:
    """Check a state, and change nothing. `origins` are where the schedules stood at first."""
    with locating(function="load_state_dict"):
        if isinstance(state, Mapping) and "version" not in state:
            first = (state.get("_schedulers") or [state])[0]  # SequentialLR and ChainedScheduler
            if "last_epoch" in first:
                return _read_torchs({**first, **state})
        fields(state, VERSION, "schedules")
        try:
            return _read_ours(_upgrade(state, origins))
        except ScheduleError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError, IndexError, StopIteration):
            raise ScheduleError(f"the state {brief(state)} is damaged.") from None


def _read_torchs(state: Mapping[str, Any]) -> Checkpoint:
    if "num_bad_epochs" in state:
        raise ScheduleError(
            "this state is of a scheduler that counts evaluations, so it does not tell the step. "
            "In place of loading it, call seek(step) with the number of updates made."
        )
    lasts, bases = (_numbers(key, state.get(key, [])) for key in ("_last_lr", "base_lrs"))
    groups = [SavedGroup(None, last, base) for last, base in zip(lasts, bases, strict=False)]
    return Checkpoint(check.whole("last_epoch", state["last_epoch"]), groups=groups)


def _upgrade(old: Mapping[str, Any], origins: Mapping[str, int]) -> Mapping[str, Any]:
    """Version 1 has only schedules, which count from where they stood when it was built.

    Version 2 has no JSON at the end of `fixed`, and version 3 only the changes and the clock in it.
    """
    state = dict(old)
    if old["version"] == 1:
        own = old["schedules"]
        moved = {n: each | {"step": each["step"] + origins.get(n, 0)} for n, each in own.items()}
        state = {"schedules": moved, "last_epoch": next(iter(own.values()))["step"], "values": {}}
        state |= {key: [] for key in (*_BY_GROUP, "fixed")}
    if old["version"] < 4:
        fixed = list(state["fixed"])
        rest = json.loads(fixed.pop()) if old["version"] == 3 else {"changes": {}, "control": {}}
        unknown = [None] * len(state["last_lrs"])
        rest |= dict.fromkeys(("places", "defaults", "factors"), unknown)
        rest |= {"original": len(unknown), "reported_at": None}
        state["fixed"] = [*fixed, json.dumps(rest)]
    return state


def _read_ours(state: Mapping[str, Any]) -> Checkpoint:
    *fixed, text = state["fixed"]
    rest, number = json.loads(text), check.optional(check.number)
    if not isinstance(state["values"], Mapping):
        raise check.refuse("values", state["values"], "in the state is not a dict.")
    columns: list[list[Any]] = [_numbers(key, state[key]) for key in _BY_GROUP]
    columns += [check.each(key, rest[key], number, empty=True) for key in ("factors", "defaults")]
    if len(set(map(len, [*columns, rest["places"]]))) > 1:
        raise ScheduleError(f"{', '.join(_BY_GROUP)} in the state differ in length.")
    rows = enumerate(zip(rest["places"], *columns, strict=True))
    return Checkpoint(
        last_epoch=check.whole("last_epoch", state["last_epoch"]),
        schedules={
            name: {**own, "changes": rest["changes"].get(name, [])}
            for name, own in state["schedules"].items()
        },
        values={name: check.number(f"values[{name!r}]", v) for name, v in state["values"].items()},
        groups=[
            SavedGroup(place and (place[0], place[1]), *row, was_added=index >= rest["original"])  # type: ignore[misc]
            for index, (place, *row) in rows
        ],
        fixed=check.each("fixed", fixed, _fixed, empty=True),
        control=read_control(rest["control"]),
        reported_at=rest["reported_at"],
    )


def _numbers(name: str, values: object) -> list[float]:
    return check.each(name, values, check.number, empty=True)


def _fixed(name: str, entry: object) -> tuple[int, str, float]:
    if not isinstance(entry, list) or len(entry) != 3:
        raise check.refuse(name, entry, "in the state is not [group, key, value].")
    return check.whole(name, entry[0]), str(entry[1]), check.number(name, entry[2])


def read_pickle(state: State) -> State:
    """The entries of a pickle of any version."""
    state = _upgrade_pickle(state)
    fields(state, VERSION, "optimizers", "schedules", "options", "groups", "offset", "control")
    return state | {"control": read_control(state["control"])}


def _upgrade_pickle(old: State) -> State:
    """Earlier pickles held a scheduler's attributes. Version 1 had them alone, with no number."""
    if old.get("version", 1) >= VERSION:
        return old
    own = old.get("attributes", old)
    layout = old.get("layout") or {"relative": own["_relative"], "starts": own["_starts"]}
    optimizers = own.get("_optimizers", [own["optimizer"]])
    count = sum(len(optimizer.param_groups) for optimizer in optimizers)
    total = own.get("_total")  # 10**12 stood for a run that only its budget ends
    options = {"budget": own.get("_budget"), "control": own.get("_control")}
    options |= {"relative": layout["relative"], "steps": total if total and total < 1e12 else None}
    groups = {"places": own.get("_order"), "original": layout.get("original", count)}
    groups |= {"starts": layout["starts"], "fixed": layout.get("fixed", ())}
    return {
        "version": VERSION,
        "optimizers": optimizers,
        "schedules": {name: each.seek(each.step - 1) for name, each in own["_schedules"].items()},
        "options": options,
        "groups": groups,
        "offset": own.get("_offset", 0),
        "control": own.get("_saved_control", {}),
    }


def allow_loading() -> None:
    """Let `torch.load(weights_only=True)` build schedgen's and thinc's schedules, and no others.

    Lightning pickles a module's hyperparameters into its checkpoints, and reads them that way.
    """

    def trusted(name: str) -> object:
        if not str(name).startswith("schedgen.") and name not in THINC_NAMES:
            raise pickle.UnpicklingError(
                f"the schedule {brief(name)} is not built in, so loading it would run other code. "
                "If you trust the file, load it with weights_only=False."
            )
        return get(name)

    trusted.__module__, trusted.__name__, trusted.__qualname__ = get.__module__, "get", "get"
    if hasattr(torch.serialization, "add_safe_globals"):
        torch.serialization.add_safe_globals([restore, rebuild, trusted])
