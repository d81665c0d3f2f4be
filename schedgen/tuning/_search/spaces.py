"""The settings that a search with a budget may change: how far, and in what steps."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

from ..jobs import Outline, Settings
from .candidates import PEAK_FACTOR, SHAPES, significant
from .sampling import Range

SEARCHES = ("rate", "components", "dropout", "L2", "batch", "length")

Move = Mapping[str, float]
"""The settings that change together, each with its number of steps up or, if negative, down."""

_FACTORS = {"peak": PEAK_FACTOR, "scale": PEAK_FACTOR, "L2": 10.0, "batch": 2.0, "steps": 1.3}
_DROPOUT_STEP = 0.15
_LEAST_L2 = 0.001

# A shorter run wants a higher peak, so either change alone can fail where both together help.
_HALF_AS_LONG = {"steps": -math.log(2, _FACTORS["steps"]), "peak": math.log(2, PEAK_FACTOR)}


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
            if name.startswith("scale:") and "components" in search and value > 0:
                self.ranges[name] = Range(value / 16, value * 16)
        if "rate" in search:
            self.ranges["peak"] = Range(start["peak"] / 40, start["peak"] * 40)
            self.ranges |= {"warmup": Range(0.02, 0.3), "shape": list(SHAPES)}
        if "length" in search and outline.decay_steps and start["steps"] >= outline.eval_frequency:
            longest = min(4 * start["steps"], outline.steps or 4 * start["steps"])
            self.ranges["steps"] = Range(max(start["steps"] / 4, outline.eval_frequency), longest)
        fixed = {
            "dropout": Range(0, 0.5, False),
            "L2": Range(_LEAST_L2, 1),
            "batch": Range(0.25, 4),
        }
        self.ranges |= {k: v for k, v in fixed.items() if k in search and k in start}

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
        return self._possible([more_work, stronger, *shorter, *others, weaker])

    def _possible(self, moves: Sequence[Move]) -> list[Move]:
        narrowed = ({k: way for k, way in move.items() if k in self.ranges} for move in moves)
        return [move for move in narrowed if move]

    def moved(self, settings: Settings, move: Move) -> Settings:
        changes = {}
        for name, way in move.items():
            if name == "dropout":
                changes[name] = settings[name] + way * _DROPOUT_STEP
            elif name in settings:
                value = settings[name] or (_LEAST_L2 if way > 0 else 0)
                changes[name] = value * _FACTORS[name.partition(":")[0]] ** way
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
            elif start and abs(value / start - 1) < 0.05:
                result[name] = start
            else:
                result[name] = (
                    round(value, 2) if name in ("dropout", "warmup") else significant(value)
                )
        return result
