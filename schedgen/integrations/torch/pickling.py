"""Pickles: a `Scheduler` as its schedules and plain data, and schedules under `weights_only`."""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from typing import Any

import torch

from ..._core import state as states
from ..._core.calls import rebuild
from ...errors import brief
from ...registration import THINC_NAMES, get
from ...schedule import restore
from .groups import Layout, as_one

VERSION = 3
"""Version 1 had no number. Version 2 has one optimizer, and no budget or control folder."""

_REBUILT = ("_running", "_writer", "_watch", "_loaded", "_guessed_bases", "_controller", "_lock")


def pack(attributes: Mapping[str, Any], layout: Layout) -> dict[str, Any]:
    return {
        "version": VERSION,
        "attributes": {key: value for key, value in attributes.items() if key not in _REBUILT},
        "layout": {key: value for key, value in vars(layout).items() if key != "optimizer"},
    }


def unpack(state: Mapping[str, Any]) -> tuple[dict[str, Any], Layout]:
    if "_plan" in state:
        state = _from_version_1(dict(state))
    attributes, layout = states.fields(state, VERSION, "attributes", "layout")
    attributes = {"_optimizers": [attributes["optimizer"]], "_order": [], **attributes}
    return attributes, Layout(as_one(attributes["_optimizers"], attributes["_order"]), **layout)


def _from_version_1(old: dict[str, Any]) -> dict[str, Any]:
    count, names = len(old.pop("_plan")), list(old["_schedules"])
    layout = {key: old.pop(f"_{key}") for key in ("keys", "relative", "starts")}
    del old["_reactive"], old["_values"]
    return {
        "version": VERSION,
        "attributes": old | {"_origins": dict.fromkeys(names, 0), "_offset": 0},
        "layout": layout | {"names": names, "original": count, "known": count},
    }


def allow_loading() -> None:
    """Let `torch.load(weights_only=True)` build schedgen's and thinc's schedules, and no others.

    Lightning pickles a module's hyperparameters into its checkpoints, and reads them that way.
    """

    def trusted(name: str) -> Any:
        if not str(name).startswith("schedgen.") and name not in THINC_NAMES:
            raise pickle.UnpicklingError(
                f"the schedule {brief(name)} is not built in, so loading it would run other code. "
                "If you trust the file, load it with weights_only=False."
            )
        return get(name)

    trusted.__module__, trusted.__name__, trusted.__qualname__ = get.__module__, "get", "get"
    if hasattr(torch.serialization, "add_safe_globals"):
        torch.serialization.add_safe_globals([restore, rebuild, trusted])
