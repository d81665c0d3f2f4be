"""A `Scheduler`'s pickle, and schedules in torch's own. docs/formats.md gives the format."""

from __future__ import annotations

import pickle
from dataclasses import replace

import torch

from ..._core.calls import rebuild
from ..._core.state import State, fields
from ..._run.control_state import read_control
from ...errors import brief
from ...registration import THINC_NAMES, get
from ...schedule import restore
from .checkpoint import VERSION
from .groups import Groups


def read_pickle(state: State) -> State:
    """The entries of a pickle of any version."""
    state = _upgrade_pickle(state)
    fields(state, VERSION, "optimizers", "schedules", "options", "groups", "offset", "control")
    return state | {"control": state["control"] and read_control(state["control"])}


def _upgrade_pickle(old: State) -> State:
    """Up to version 4, the groups themselves held all that was known of them."""
    if old.get("version", 1) >= VERSION:
        return old
    state = old if old.get("version") == 4 else _from_attributes(old)
    layout = state["groups"]
    options = state["options"]
    groups = Groups(state["optimizers"], options["relative"])
    groups.places = layout["places"] or groups.places
    groups.names = list(state["schedules"])
    seen = [
        replace(
            groups.first_seen(group),
            was_added=index >= layout["original"],
            fixed=frozenset(key for own, key in layout["fixed"] if own == index),
        )
        for index, group in enumerate(groups.groups)
    ]
    groups.seen = seen
    groups.starts = layout["starts"]
    return state | {"version": VERSION, "groups": layout_of(groups)}


def layout_of(groups: Groups) -> State:
    """The `groups` of a pickle."""
    places = [*groups.places, *groups.unseen()]
    seen = [*groups.seen, *map(groups.added, groups.unseen())]
    return {"places": places, "seen": [dict(vars(each)) for each in seen], "starts": groups.starts}


def _from_attributes(old: State) -> State:
    """The first pickles held a scheduler's attributes. Version 1 had them alone, with no number."""
    own = old.get("attributes", old)
    layout = old.get("layout") or {"relative": own["_relative"], "starts": own["_starts"]}
    listed = own.get("_optimizers", [own["optimizer"]])
    count = sum(len(optimizer.param_groups) for optimizer in listed)
    total = own.get("_total")  # 10**12 stood for a run that only its budget ends
    options = {"budget": own.get("_budget"), "control": own.get("_control")}
    options |= {"relative": layout["relative"], "steps": total if total and total < 1e12 else None}
    groups = {"places": own.get("_order"), "original": layout.get("original", count)}
    groups |= {"starts": layout["starts"], "fixed": layout.get("fixed", ())}
    return {
        "optimizers": listed,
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

    trusted.__module__ = get.__module__
    trusted.__name__ = "get"
    trusted.__qualname__ = "get"
    torch.serialization.add_safe_globals([restore, rebuild, trusted])
