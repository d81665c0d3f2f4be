"""Rates by part: each parameter's share of the schedule's rate, and groups that hold it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from ..._core import arguments as check
from ..._core.layer_depths import layer_depths
from ...errors import ScheduleError, brief, locating, suggest
from .groups import PART, SHARE
from .modules import covered, named_parameters
from .optimizers import Group, same

Parts = Mapping[str, Mapping[str, float]]
"""By a module's dotted name or a glob, its `scale` and `layer_decay`."""

_OPTIONS = ("scale", "layer_decay")
_ADVICE = {  # for the keys that only a spaCy component has
    "frozen_steps": " In torch a part is not thawed. To freeze it, call its requires_grad_(False).",
    "learn_rate": " Give its rate as a scale: that rate over the schedule's peak.",
    "L2": " All parts have the same weight_decay.",
    "dropout": " Set it on the model's modules.",
}
_REST = "rest"
_NORMS = (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)  # the first and the last may have several axes


@dataclass(frozen=True)
class Share:
    """The rate of some parameters, as a multiple of the schedule's."""

    factor: float = 1.0
    keys: tuple[str, ...] = ()  # that cover them
    depths: tuple[int, ...] = ()  # below the top block, for each of those with a `layer_decay`

    @property
    def part(self) -> str:
        """Empty for what is not named."""
        return "+".join(self.keys)

    @property
    def name(self) -> str:
        depths = "".join(f"/depth_{depth}" for depth in self.depths if any(self.depths))
        return (self.part or _REST) + depths


def param_groups(
    model: nn.Module, parts: Parts | None = None, *, lr: float, weight_decay: float | None = None
) -> list[dict[str, Any]]:
    """Groups for an optimizer, with a rate for each part of a model. The model is not changed.

    Args:
        model: The model. What is frozen is left out.
        parts: By a module's dotted name or a glob, a `scale` for its rate, and a `layer_decay` for
            each block below its top one. Where several cover a parameter, their factors multiply.
        lr: The rate of what is not named: the schedule's peak.
        weight_decay: For all but biases and norms, which get none. By default, the optimizer's.
    """
    with locating(function="param_groups"):
        if lr is None:
            raise ScheduleError(
                "lr is None. If that is found.peak, find_lr found no peak: found.reason says why."
            )
        own = {"lr": check.positive("lr", lr)}
        if weight_decay is not None:
            own["weight_decay"] = check.non_negative("weight_decay", weight_decay)
        shares = shares_of(model, parts)
        trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
        if not trained:
            raise ScheduleError("the model has no parameter that is not frozen.")
    spared = {id(p) for name, p in trained.items() if p.ndim < 2 or name.split(".")[-1] == "bias"}
    spared |= {id(p) for m in model.modules() if isinstance(m, _NORMS) for p in m.parameters()}
    decayed = {**own, "params": [p for p in trained.values() if id(p) not in spared]}
    others = {**own, "params": [p for p in trained.values() if id(p) in spared]}
    return split([("", decayed), ("/no_decay", others | {"weight_decay": 0.0})], shares)


def split(groups: Iterable[tuple[str, Group]], shares: Mapping[int, Share]) -> list[Group]:
    """Divide groups by their parameters' shares. Each comes with an ending for its pieces' names.

    The first piece has the schedule's own rate, if any has.
    """
    pieces = []
    for ending, group in groups:
        members: dict[Share, list[int]] = {}
        for index, parameter in enumerate(group["params"]):
            members.setdefault(shares.get(id(parameter), Share()), []).append(index)
        for share, indices in members.items():
            piece = {**group, "name": share.name + ending, PART: share.part, SHARE: share.factor}
            for key in group.keys() & {"params", "param_names"}:
                piece[key] = [group[key][index] for index in indices]
            for key in group.keys() & {"lr", "initial_lr"}:
                piece[key] = group[key] * share.factor
            pieces.append(piece)
    return sorted(pieces, key=lambda piece: piece[SHARE] != 1)


def shares_of(model: nn.Module, parts: Parts | None) -> dict[int, Share]:
    """The share of each parameter that is not frozen, by its `id`."""
    parameters = named_parameters(model)
    by_name = dict.fromkeys(parameters, Share())
    parts = read_parts(parts)
    for key, options in parts.items():
        names = list(covered(parameters, key))
        scale = options.get("scale", 1)
        decay = options.get("layer_decay", 1)
        depths = _depths(key, names) if decay != 1 else {}
        for name in names:
            before = by_name[name]
            by_name[name] = Share(
                before.factor * scale * decay ** depths.get(name, 0),
                (*before.keys, key),
                (*before.depths, depths[name]) if depths else before.depths,
            )
    aliases: dict[int, list[str]] = {}
    for name, parameter in parameters.items():
        if parameter.requires_grad:
            aliases.setdefault(id(parameter), []).append(name)
    _check_ties(aliases.values(), by_name, parts)
    return {identity: by_name[names[0]] for identity, names in aliases.items()}


def _check_ties(aliases: Iterable[list[str]], by_name: Mapping[str, Share], parts: Parts) -> None:
    """The advice keeps the factor of the name that the most keys cover."""
    clashes = []
    for names in aliases:
        kept = max(names, key=lambda name: len(by_name[name].keys))
        clashes += [(kept, n) for n in names if not same(by_name[kept].factor, by_name[n].factor)]
    if not clashes:
        return
    entries = {}
    for kept, name in clashes:
        module = name.rpartition(".")[0]
        is_alone = sum(other.startswith(f"{module}.") for other in by_name) == 1
        key = module if is_alone else name
        scale = parts.get(key, {}).get("scale", 1) * by_name[kept].factor / by_name[name].factor
        entries[key] = {"scale": float(f"{scale:.8g}")}
    kept, name = clashes[0]
    raise ScheduleError(
        f"{kept!r} and {name!r} are one tied weight, which parts gives two factors "
        f"({by_name[kept].factor:g} and {by_name[name].factor:g}). Untie them, or give both the "
        f"same with this in parts: {json.dumps(entries)[1:-1]}"
    )


def _depths(key: str, names: list[str]) -> dict[str, int]:
    try:
        depths = layer_depths(names)
    except ScheduleError as error:
        advice = "Give each a key of its own, or use scale in place of layer_decay."
        raise ScheduleError(f"parts[{key!r}]: {error} {advice}") from None
    if not depths:
        raise ScheduleError(
            f"parts[{key!r}]: layer_decay needs a numbered stack of blocks, and this part has "
            "none. Name the module that holds the blocks, or give only a scale."
        )
    return depths


def read_parts(parts: Parts | None) -> Parts:
    """A checked copy, in plain numbers."""
    if parts is None:
        return {}
    if not isinstance(parts, Mapping):
        raise check.refuse("parts", parts, 'is not a dict such as {"classifier": {"scale": 20}}.')
    return {key: _read_options(f"parts[{brief(key)}]", given) for key, given in parts.items()}


def _read_options(label: str, given: object) -> dict[str, float]:
    if not isinstance(given, Mapping):
        raise check.refuse(label, given, 'is not a dict such as {"scale": 20}.')
    for option in given:
        if option not in _OPTIONS:
            advice = _ADVICE.get(option) or suggest(str(option), _OPTIONS)
            raise ScheduleError(
                f"{label} has {brief(option)}, but takes only scale and layer_decay.{advice}"
            )
    options = {key: check.positive(f"{label}[{key!r}]", value) for key, value in given.items()}
    if (decay := options.get("layer_decay", 1)) > 1:
        problem = "must be at most 1. A usual value is 0.8."
        raise check.refuse(f"{label}['layer_decay']", decay, problem)
    return options
