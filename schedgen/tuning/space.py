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
    if not names:
        raise check.refuse("tune: search", search, "is empty.")
    if "length" in names and "rate" not in names:
        problem = "needs rate too, because the decay ends with the run."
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
        self.outline = Outline(**survey["outline"])
        self._start = _starting_settings(survey, self.outline, names)
        self._ranges = _ranges(self._start, names)
        found = {_search_of(name) for name in self._ranges}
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
        if "peak" not in self._start:
            return []
        peak = self._start["peak"]
        return [self._start | {"peak": significant(peak * by)} for by in (1, _STEP, 1 / _STEP)]

    def params(self, settings: Settings | None) -> Settings:
        """Optuna's parameters. Their names are ours alone, whatever else a study holds."""
        params = {}
        for name, value in (settings or {}).items():
            if name == "shape":
                params["tune.shape"] = value
            elif name in self._ranges:
                low, high = self._ranges[name]
                params[f"tune.{name}"] = min(max(value, low), high)
        return params

    def suggest(self, trial: optuna.Trial) -> Settings:
        """In round numbers."""
        settings = dict(self._start)
        if "shape" in settings:
            settings["shape"] = trial.suggest_categorical("tune.shape", _SHAPES)
        for name, (low, high) in self._ranges.items():
            value = trial.suggest_float(f"tune.{name}", low, high, log=low > 0)
            settings[name] = self._rounded(name, value)
        return settings

    def _rounded(self, name: str, value: float) -> float:
        if name == "steps":
            every = self.outline.eval_frequency
            return int(min(math.ceil(value / every) * every, self.outline.steps or math.inf))
        if name in ("dropout", "warmup"):
            return round(value, 2)
        return significant(value)

    def values(self, job: Job, settings: Settings | None, total: int | str = "100%") -> Settings:
        """The config values that a trial changes, by dotted name."""
        given = dict(settings or {})
        if "peak" in given:
            given["rate"] = rate_block(given["peak"], total, given["shape"], given["warmup"])
        if not self.outline.decay_steps:
            given.pop("steps", None)
        return job.values_for(given, self.outline)


def _starting_settings(survey: State, outline: Outline, names: list[str]) -> Settings:
    start: Settings = {} if names == ["rate"] else dict(outline.own)
    if "rate" in names:
        start |= {"shape": _SHAPES[0], "peak": survey["peak"], "warmup": WARMUP}
        start |= survey["scales"]
        if outline.decay_steps:
            start["steps"] = outline.decay_steps
    return start


def _ranges(start: Settings, names: list[str]) -> dict[str, tuple[float, float]]:
    """The lowest and the highest value of each setting that is searched."""
    ranges = {}
    for name, value in start.items():
        if _search_of(name) not in names:
            continue
        kind = name.partition(":")[0]
        if kind in _BOUNDS:
            ranges[name] = _BOUNDS[kind]
        elif value:  # no factor can move a zero
            ranges[name] = (value / _REACH[kind], value * _REACH[kind])
    return ranges


def _search_of(setting: str) -> str:
    """The name in `SEARCHES` that a setting belongs to."""
    kind = setting.partition(":")[0]
    return _SEARCH_OF.get(kind, kind)
