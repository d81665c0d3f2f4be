"""What `tune` may change in a config, and within which bounds."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import TYPE_CHECKING

from .._core import arguments as check
from .._core.state import State
from ..errors import ScheduleError
from .blocks import WARMUP, Settings, rate_block
from .jobs import Job
from .outlines import Outline
from .valleys import significant

if TYPE_CHECKING:
    import optuna


SEARCHES = ("rate", "components", "dropout", "L2", "batch", "length")

_SHAPES = ("warmup_linear", "warmup_cosine", "wsd")
_SEARCH_OF = {"scale": "components", "steps": "length", "peak": "rate", "warmup": "rate"}
_STEP = 2.5  # between the first peaks. A smaller one changed the score by less than a seed does
_REACH = {"peak": 10, "scale": 4, "steps": 4}  # as a factor on the starting value
_BOUNDS = {"warmup": (0.02, 0.3), "dropout": (0.0, 0.5), "L2": (0.001, 1.0), "batch": (0.25, 4.0)}


def searches_in(search: str | Collection[str]) -> list[str]:
    """Checked names, in a fixed order."""
    given = search.split(",") if isinstance(search, str) else search
    names = {check.choice("tune: search", str(name).strip(), SEARCHES) for name in given}
    if not names or ("length" in names and "rate" not in names):
        problem = "needs rate too, because the decay ends with the run." if names else "is empty."
        raise check.refuse("tune: search", search, problem)
    return [name for name in SEARCHES if name in names]


class Space:
    """A trial's settings are a job's, with `shape`, `peak` and `warmup` in place of `rate`.

    Args:
        survey: The config's outline, and what the range test found.
        names: What to search, as far as the config allows.
        required: What it must allow.
    """

    def __init__(self, survey: State, names: list[str], required: list[str]) -> None:
        self.outline = outline = Outline(**survey["outline"])
        self._start: Settings = dict(outline.own) if names != ["rate"] else {}
        if "rate" in names:
            self._start |= {"shape": _SHAPES[0], "peak": survey["peak"], "warmup": WARMUP}
            self._start |= survey["scales"]
            self._start |= {"steps": outline.decay_steps} if outline.decay_steps else {}
        self._ranges: dict[str, tuple[float, float]] = {}
        found = set()
        for name, value in self._start.items():
            kind = name.partition(":")[0]
            if _SEARCH_OF.get(kind, kind) in names and (kind in _BOUNDS or value):
                found.add(_SEARCH_OF.get(kind, kind))
                reach = _REACH.get(kind, 1)
                self._ranges[name] = _BOUNDS.get(kind) or (value / reach, value * reach)
        if lacking := [name for name in required if name not in found]:
            raise ScheduleError(
                f"search has {lacking[0]!r}, which this config does not set to a plain number "
                "that could be changed.",
                function="tune",
            )

    def check_length(self, has_budget: bool) -> None:
        if not (self.outline.decay_steps or self.outline.steps):
            raise ScheduleError(
                "the run has no length for a decay to end with. Set training.max_steps or "
                f"max_epochs{'' if has_budget else ', or give a --budget'}."
            )

    def first(self) -> list[Settings]:
        """The range test's peak, and one on either side of it."""
        factors = (1, _STEP, 1 / _STEP) if "peak" in self._start else ()
        return [self._start | {"peak": significant(self._start["peak"] * by)} for by in factors]

    def params(self, settings: Settings | None) -> Settings:
        """Optuna's parameters. Their names are ours alone, whatever else a study holds."""
        inside = {
            name: min(max(value, self._ranges[name][0]), self._ranges[name][1])
            for name, value in (settings or {}).items()
            if name in self._ranges
        }
        shape = {"shape": settings["shape"]} if settings and "shape" in settings else {}
        return {f"tune.{name}": value for name, value in (inside | shape).items()}

    def suggest(self, trial: optuna.Trial) -> Settings:
        """In round numbers."""
        settings = dict(self._start)
        every = self.outline.eval_frequency
        if "shape" in settings:
            settings["shape"] = trial.suggest_categorical("tune.shape", _SHAPES)
        for name, (low, high) in self._ranges.items():
            value = trial.suggest_float(f"tune.{name}", low, high, log=low > 0)
            if name == "steps":
                steps = min(math.ceil(value / every) * every, self.outline.steps or math.inf)
                settings[name] = int(steps)
            else:
                settings[name] = (
                    round(value, 2) if name in ("dropout", "warmup") else significant(value)
                )
        return settings

    def values(self, job: Job, settings: Settings | None, total: int | str = "100%") -> Settings:
        """The config values that a trial changes, by dotted name."""
        given = dict(settings or {})
        if "peak" in given:
            given["rate"] = rate_block(given["peak"], total, given["shape"], given["warmup"])
        if not self.outline.decay_steps:
            given.pop("steps", None)
        return job.values_for(given, self.outline)
