"""A `Scheduler`'s saved state. docs/formats.md gives the format."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..._core import arguments as check
from ..._core.running import ScheduleSet
from ..._core.state import State, carried_over, fields
from ..._run.control_state import read_control
from ...errors import ScheduleError, brief, locating
from . import optimizers
from .groups import Groups, Place, Seen
from .optimizers import same

VERSION = 5
"""Of a state, and of a pickle."""

_BY_GROUP = ("last_lrs", "base_lrs", "lr_scales")


def dump(running: ScheduleSet, groups: Groups, last_epoch: int, run: State) -> State:
    """`run` has the entries that are not about the schedules or the groups."""
    # `torch.distributed.checkpoint` loads into the keys of a new scheduler's state, and fails on a
    # key that the checkpoint lacks. So all versions have the same keys, and what varies is in
    # lists without dicts, which it takes whole.
    schedules = running.state_dict()["schedules"]
    places = [*groups.places, *groups.unseen()]
    seen = [*groups.seen, *map(groups.added, groups.unseen())]
    each = list(map(groups.at, places))
    rest = run | {
        "changes": {name: own.pop("changes") for name, own in schedules.items()},
        "places": places,
        "original": sum(not own.was_added for own in seen),
        "defaults": list(map(groups.default, places)),
        "factors": [group.get("lr_factor") for group in each],
        "shares": [own.share for own in seen],
        "scheduled": groups.scheduled_rates(),
    }
    fixed = [
        [index, key, float(value)]
        for index, own in enumerate(seen)
        for key in sorted(own.fixed)
        if (value := optimizers.read(each[index], key)) is not None
    ]
    return {
        "version": VERSION,
        "schedules": schedules,
        "last_epoch": last_epoch,
        "values": dict(groups.values),
        "last_lrs": [float(group["lr"]) for group in each],
        "base_lrs": [own.base for own in seen],
        "lr_scales": [float(group.get("lr_scale", 1)) for group in each],
        "fixed": [*fixed, json.dumps(rest)],
    }


@dataclass
class SavedGroup:
    place: Place | None  # not known in the states of torch's schedulers and of older releases
    last: float
    base: float
    scale: float = 1.0
    factor: float | None = None
    default: float | None = None  # its optimizer's rate, as the code then gave it
    share: float = 1.0
    scheduled: float | None = None  # `last` is this, unless other code wrote the rate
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

    @property
    def needs_run(self) -> bool:
        """Whether it holds a change but a `scale`, or counts tokens."""
        changes = [c for own in (self.schedules or {}).values() for c in own.get("changes", ())]
        has_ending = any(isinstance(c, Mapping) and c.get("kind") != "scale" for c in changes)
        return has_ending or self.control["stride"] != 1 or self.control["unit"] != "step"

    def restore(self, groups: Groups) -> None:
        """Give the groups what their optimizer's own checkpoint may lack."""
        groups.take_in()
        indices = {place: index for index, place in enumerate(groups.places)}
        for number, saved in enumerate(self.groups):
            place = self._place(groups, number)
            if place in indices:
                _restore_group(groups, indices[place], saved)
            else:
                groups.expected[place] = Seen(saved.base, saved.share, was_added=True)
        for number, key, value in self.fixed:
            place = self._place(groups, number)
            if place in indices:
                groups.seen[indices[place]].fixed |= {key}
                optimizers.write(groups.at(place), key, value)
            elif place in groups.expected:
                groups.expected[place].fixed |= {key}
        groups.plan()

    def _place(self, groups: Groups, number: int) -> Place:
        if number < len(self.groups) and (place := self.groups[number].place):
            return place
        return groups.places[number] if number < len(groups.places) else (0, number)

    def put_back_others_rates(self, groups: Groups) -> None:
        """A rate that other code had written lasts until the next step, also over a checkpoint."""
        for number, saved in enumerate(self.groups):
            place = self._place(groups, number)
            if saved.scheduled is None or same(saved.last, saved.scheduled):
                continue
            if place in groups.places:
                index = groups.places.index(place)
                if groups.rates[index] == saved.scheduled:
                    groups.put_rate(index, saved.last)

    def adapted(self, fresh: State) -> State:
        """The schedules' states, for code that has gained or lost a plateau or a key since."""
        assert self.schedules is not None
        first = next(iter(self.schedules.values()))
        states = {}
        for name, own in fresh.items():
            instead = first if name.startswith("lr") else own | {"step": first["step"]}
            states[name] = carried_over(self.schedules.get(name, instead), own)
        return states


def _restore_group(groups: Groups, index: int, saved: SavedGroup) -> None:
    """The base rate is the code's, unless the code's could not be read from the group."""
    seen = groups.seen[index]
    place = groups.places[index]
    group = groups.at(place)
    default = groups.default(place)
    if saved.was_added or seen.was_added:
        seen = replace(seen, base=saved.base, share=saved.share, was_added=True)
        if saved.was_added:
            seen.fixed = frozenset(() if "lr" in groups.names else ("lr",))
        if saved.scale != 1:
            group["lr_scale"] = saved.scale
    elif not seen.had_base and same(seen.base, saved.last) and seen.base != default:
        seen = replace(seen, base=saved.base)  # the optimizer was loaded without its `initial_lr`
    if default and seen.base == saved.base == saved.default:  # it came with the optimizer
        seen = replace(seen, base=default)
    group.pop("lr_factor", None)
    if saved.factor is not None:
        group["lr_factor"] = saved.factor
    groups.settle(index, seen)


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
    return Checkpoint(_last_epoch(state["last_epoch"]), groups=groups)


def _upgrade(old: Mapping[str, Any], origins: Mapping[str, int]) -> Mapping[str, Any]:
    """Version 1 has only schedules, which count from where they stood when it was built.

    Version 2 has no JSON at the end of `fixed`, and version 3 only the changes and the clock in it.
    Up to version 4, a group that was added with its own rate has a factor in place of a share.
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
    if old["version"] < 5:
        *fixed, text = state["fixed"]
        count = len(state["last_lrs"])
        rest = json.loads(text) | {"shares": [1.0] * count, "scheduled": [None] * count}
        state["fixed"] = [*fixed, json.dumps(rest)]
    return state


def _read_ours(state: Mapping[str, Any]) -> Checkpoint:
    *fixed, text = state["fixed"]
    rest = json.loads(text)
    number = check.optional(check.number)
    if not isinstance(state["values"], Mapping):
        raise check.refuse("values", state["values"], "in the state is not a dict.")
    columns: list[list[Any]] = [_numbers(key, state[key]) for key in _BY_GROUP]
    for key in ("factors", "defaults", "shares", "scheduled"):
        columns.append(check.each(key, rest[key], number, empty=True))
    if len(set(map(len, [*columns, rest["places"]]))) > 1:
        raise ScheduleError(f"{', '.join(_BY_GROUP)} in the state differ in length.")
    rows = enumerate(zip(rest["places"], *columns, strict=True))
    return Checkpoint(
        last_epoch=_last_epoch(state["last_epoch"]),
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


def _last_epoch(saved: object) -> int:
    return -1 if saved == -1 else check.whole("last_epoch", saved)


def _numbers(name: str, values: object) -> list[float]:
    return check.each(name, values, check.number, empty=True)


def _fixed(name: str, entry: object) -> tuple[int, str, float]:
    if not isinstance(entry, list) or len(entry) != 3:
        raise check.refuse(name, entry, "in the state is not [group, key, value].")
    return check.whole(name, entry[0]), str(entry[1]), check.number(name, entry[2])
