"""The settings that a search may change: how far, and in what steps."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ..._core import arguments as check
from .. import policy
from ..jobs import Outline, Settings
from ..range_test import significant
from .sampling import Range

SEARCHES = ("rate", "components", "dropout", "L2", "batch", "length")

_SEARCH_OF = {"scale": "components", "steps": "length"} | dict.fromkeys(
    ("peak", "warmup", "shape"), "rate"
)

Move = Mapping[str, Any]
"""The settings that change together: each with its steps up or down, or a shape with its name."""

# A shorter run wants a higher peak, so either change alone can fail where both together help.
_HALF_AS_LONG = {
    "steps": -math.log(2, policy.FACTORS["steps"]),
    "peak": math.log(2, policy.FACTORS["peak"]),
}


def searches_in(search: str | Collection[str]) -> list[str]:
    """Checked names, in a fixed order."""
    given = search.split(",") if isinstance(search, str) else search
    names = {check.choice("tune: search", str(name).strip(), SEARCHES) for name in given}
    if not names or ("length" in names and "rate" not in names):
        problem = "needs rate too, because the decay ends with the run." if names else "is empty."
        raise check.refuse("tune: search", search, problem)
    return [name for name in SEARCHES if name in names]


def available(outline: Outline) -> list[str]:
    """The searches that this config has a setting for."""
    kinds = {"components" if ":" in name else name for name in outline.own}
    kinds |= {"rate", "length"} if outline.decay_steps else {"rate"}
    return [name for name in SEARCHES if name in kinds]


class Space:
    def __init__(self, outline: Outline, start: Settings, search: Collection[str]) -> None:
        self._outline, self._start = outline, start
        self.ranges: dict[str, Range | Sequence[str]] = {}
        for name, value in start.items():
            kind = name.partition(":")[0]
            if _SEARCH_OF.get(kind, kind) not in search or (kind == "scale" and value <= 0):
                continue
            if kind == "shape":
                self.ranges[name] = list(policy.SHAPES)
            elif kind in policy.BOUNDS:
                self.ranges[name] = Range(*policy.BOUNDS[kind], log=kind != "dropout")
            else:
                self.ranges[name] = Range(value / policy.REACH[kind], value * policy.REACH[kind])
        steps, every = self.ranges.pop("steps", None), outline.eval_frequency
        if isinstance(steps, Range) and outline.decay_steps and start["steps"] >= every:
            self.ranges["steps"] = Range(
                max(steps.low, every), min(steps.high, outline.steps or math.inf)
            )

    def rate_moves(self) -> list[Move]:
        """What short runs can judge. They mislead about regularisation."""
        names = ["peak", *(f"scale:{name}" for name in self._outline.pretrained)]
        return self._possible([{name: way} for way in (1, -1) for name in names])

    def moves(self) -> list[Move]:
        """Those most likely to help come first."""
        more_work = {"steps": 1} if "steps" in self.ranges else {"batch": 1}
        stronger, weaker = {"dropout": 1, "L2": 1}, {"dropout": -1, "L2": -1}
        scales = [name for name in self.ranges if name.startswith("scale:")]
        others = [{name: way} for name in ["peak", "steps", "batch", *scales] for way in (-1, 1)]
        shorter = [_HALF_AS_LONG] if "steps" in self.ranges else []
        shapes: list[Move] = [{"warmup": 1}, *({"shape": s} for s in policy.SHAPES), {"warmup": -1}]
        return self._possible([more_work, stronger, *shorter, *others, weaker, *shapes])

    def _possible(self, moves: Sequence[Move]) -> list[Move]:
        narrowed = ({k: way for k, way in move.items() if k in self.ranges} for move in moves)
        return [move for move in narrowed if move]

    def moved(self, settings: Settings, move: Move) -> Settings:
        changes: Settings = {}
        for name, way in move.items():
            if name == "shape":
                ratio = policy.SHAPES[way] / policy.SHAPES[settings[name]]
                changes |= {name: way, "peak": settings["peak"] * ratio}
            elif name == "dropout":
                changes[name] = settings[name] + way * policy.DROPOUT_STEP
            elif name in settings:
                value = settings[name] or (policy.BOUNDS["L2"][0] if way > 0 else 0)
                changes[name] = value * policy.FACTORS[name.partition(":")[0]] ** way
        return settings | self.tidy(changes)

    def tidy(self, settings: Settings) -> Settings:
        """Within range, and in round numbers. A value close to its starting value becomes that."""
        result = dict(settings)
        for name, value in settings.items():
            kind, start = self.ranges.get(name), self._start.get(name)
            if not isinstance(kind, Range) or value == start:
                continue
            value = kind.clip(value)
            if name == "steps":  # the last step must be evaluated
                every = self._outline.eval_frequency
                result[name] = int(min(round(value / every), kind.high // every) * every)
            elif start and math.isclose(value, start, rel_tol=policy.SAME):
                result[name] = start
            else:
                result[name] = (
                    round(value, 2) if name in ("dropout", "warmup") else significant(value)
                )
        return result


def alike(a: Settings, b: Settings) -> bool:
    """Whether two trials differ only by rounding, as after a step up and a step down."""

    def close(name: str) -> bool:
        return name not in ("shape", "steps") and math.isclose(
            a[name], b[name], rel_tol=policy.SAME
        )

    return a.keys() == b.keys() and all(a[name] == b[name] or close(name) for name in a)
