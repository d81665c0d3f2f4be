"""Argument checks. Each returns the clean value or raises `ScheduleError`."""

from __future__ import annotations

import ast
import itertools
import math
import numbers
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from fractions import Fraction
from typing import Any, TypeVar, cast

import numpy as np

from ..errors import ScheduleError, brief, suggest
from .needs import UnfittedError
from .numeric import snap

MAX_STEP = 2**53
MAX_VALUES = 10**8

Steps = float | str
"""A number, a percentage such as "10%", or a text such as "3 epochs" or "500 steps"."""

UNKNOWN: Any = float("nan")
"""Stands for a length that needs the run, while the other arguments are checked. It passes."""

T = TypeVar("T")

_COMMENT = re.compile(r"[#;].*")
_SWALLOWED = re.compile(r"\n[ \t]*(@?\w+[ \t]*[=:]|\[[A-Za-z_][\w.*]*\])")
_BARE_LENGTH = re.compile(r"(?<=[\[,\s])[\d.]+ ?(%|epochs?|steps?)")
_COMMA = re.compile(r"[-+]?\d[\d.]*(,\s*\d[\d.]*)+([eE][-+]?\d+)?%?")
_TIME = (
    r"(\d+\.?\d*|\.\d+)\s*(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?)\s*"
)
_CLOCK = re.compile(r"(?:(\d+)[-:])?(\d+):([0-5]\d):([0-5]\d)")  # as SLURM and Lightning write it
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_WORDS = {"true": True, "false": False, "null": None, "none": None}


def refuse(name: str, value: object, problem: str) -> ScheduleError:
    """An error about an argument. `name` is the argument's, or "function: argument"."""
    function, _, argument = name.rpartition(": ")
    return ScheduleError(f"{argument}={brief(value)} {problem}", function=function or None)


def plain(name: str, value: Any) -> Any:
    """Another library's number, array or list as a Python number or list."""
    is_array = hasattr(value, "__array__") and hasattr(value, "shape")
    if not is_array and (not isinstance(value, Sequence) or isinstance(value, (str, bytes))):
        return value
    size = len(value[: MAX_VALUES + 1]) if isinstance(value, range) else None
    if (math.prod(value.shape) if is_array else size or len(value)) > MAX_VALUES:
        raise ScheduleError(f"{name} is past the limit of 10**8 values.")
    if is_array:
        return (value if hasattr(value, "tolist") else np.asarray(value)).tolist()
    return [item if type(item) in (int, float) else plain(name, item) for item in value]


def from_text(text: str) -> Any:
    """Read what a config hands over as text: `.001`, `10_000`, `[0.5, .1]`, `100 # note`."""
    bare = _COMMENT.sub("", text).strip()
    if swallowed := _SWALLOWED.search(bare):
        raise ScheduleError(
            f"the line {swallowed[1]!r} is indented, so it continues the value "
            f"{brief(bare[: swallowed.start()].strip())} above it. Remove the indentation."
        )
    if bare.lower() in _WORDS:
        return _WORDS[bare.lower()]
    if bare[:1] in ("[", '"', "'"):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                value = ast.literal_eval(_BARE_LENGTH.sub(r'"\g<0>"', bare))
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return bare
        return value if isinstance(value, (str, list)) else bare
    for kind in (int, float):
        try:
            return kind(bare)
        except ValueError:
            pass
    return bare


def number(name: str, value: object) -> float:
    """A finite float."""
    given = from_text(value) if isinstance(value, str) else plain(name, value)
    if isinstance(given, str) and _COMMA.fullmatch(given):
        raise refuse(
            name,
            value,
            "has a comma. Write a decimal point (0.001), no thousands separator (10000), "
            "and brackets around a list ([1, 2]).",
        )
    if isinstance(given, bool) or not isinstance(given, (numbers.Real, str)):
        raise refuse(name, value, f"is not a number but a {type(value).__name__}. Give a number.")
    try:
        result = float(given)
    except ValueError:
        raise refuse(name, value, "is not a number. Write one such as 0.001 or 1e-3.") from None
    except OverflowError:
        result = math.inf
    if not math.isfinite(result):
        raise refuse(name, value, "is not finite. Give a finite number.")
    return result


def positive(name: str, value: object) -> float:
    result = number(name, value)
    if result <= 0:
        raise refuse(name, value, "must be above zero.")
    return result


def non_negative(name: str, value: object) -> float:
    result = number(name, value)
    if result < 0:
        raise refuse(name, value, "must be zero or more.")
    return result


def _within_limit(name: str, value: object) -> float:
    result = non_negative(name, value)
    if result > MAX_STEP or (isinstance(value, numbers.Integral) and int(value) > MAX_STEP):
        raise refuse(name, value, "is past the limit of 2**53 steps. Give a smaller number.")
    return result


def time(name: str, value: object) -> float:
    """A step, or a time between two. One within rounding error of a step is that step."""
    if type(value) is int and 0 <= value <= MAX_STEP:
        return float(value)
    return float(snap(_within_limit(name, value)))


def whole(name: str, value: object, least: int = 0) -> int:
    """A position or a count."""
    if (type(value) is int and least <= value <= MAX_STEP) or value is UNKNOWN:
        return cast(int, value)
    result = time(name, value)
    if not result.is_integer() or result < least:
        raise refuse(name, value, f"must be a whole number, {least} or more.")
    return int(result)


def length(name: str, value: object, *, zero: bool = False, total: float | None = None) -> float:
    """A number of steps. With `total`, a percentage of it is allowed."""
    if value is UNKNOWN:
        return cast(float, value)
    if total and isinstance(value, str) and value.endswith("%") and not _COMMA.fullmatch(value):
        result = _percentage(name, value, total)
    else:
        result = _within_limit(name, value)
    if 0 < result < 1:
        of = "the run" if total is None else "total_steps"
        remedy = f'For that fraction of {of} write "{result * 100:g}%".'
        raise refuse(name, value, f"is less than one step. {remedy}")
    if result == 0 and not zero:
        remedy = ' For the whole run write "100%".' if name in ("total_steps", "steps") else ""
        raise refuse(name, value, f"must be at least one step.{remedy}")
    return result


def _percentage(name: str, text: str, total: float) -> float:
    try:
        percent = non_negative(name, text[:-1])
    except ScheduleError:
        percent = math.inf
    if percent > 100:
        raise refuse(name, text, 'is not a percentage from "0%" to "100%".')
    return float(nearest_step(Fraction(repr(percent)) * Fraction(total) / 100))


def nearest_step(steps: Fraction) -> int:
    """Ties go up, and only zero gives zero."""
    return max(math.floor(steps + Fraction(1, 2)), 1) if steps else 0


def remainder(total: float, *, zero: bool = False, **phases: float) -> float:
    """The steps that `phases` leave of `total_steps`: none, or one or more. With `zero`, any."""
    left = total - sum(phases.values())
    if math.isnan(left):
        raise UnfittedError("the rest cannot be checked without the run.")
    if left < -1e-9 or (0 < left < 1 and not zero):
        used = " + ".join(f"{name}={steps:.15g}" for name, steps in phases.items())
        problem = "does not fit in" if left < 0 else "leaves no step to decay in"
        raise ScheduleError(
            f"{used} {problem} total_steps={total:.15g}, which counts from step 0. "
            f"Raise total_steps or lower {' or '.join(phases)}."
        )
    return max(left, 0.0)


def duration(name: str, value: object) -> float:
    """Seconds, from a number, a `timedelta`, or text such as "90s", "1h 30 min" or "1:30:00"."""
    if not isinstance(value, str):
        return positive(name, value.total_seconds() if isinstance(value, timedelta) else value)
    text = value.strip().lower()[:100]
    parts = []
    if clock := _CLOCK.fullmatch(text):
        parts = list(zip(clock.groups("0"), _SECONDS, strict=True))
    elif re.fullmatch(f"(?:{_TIME})+", text):
        parts = re.findall(_TIME, text)
    if not (seconds := sum(float(amount) * _SECONDS[unit[0]] for amount, unit in parts)):
        raise refuse(name, value, 'is not a time such as "90s", "30m", "2h" or "1:30:00".')
    return seconds


def flag(name: str, value: object) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise refuse(name, value, "must be true or false.")
    return bool(value)


def choice(name: str, value: object, choices: Iterable[str]) -> str:
    options = list(choices)
    if not isinstance(value, str) or value not in options:
        near = suggest(value, options) if isinstance(value, str) else ""
        raise refuse(name, value, f"must be one of {', '.join(map(repr, options))}.{near}")
    return value


def each(
    name: str, values: object, check: Callable[[str, Any], T], *, empty: bool = False
) -> list[T]:
    """A list whose items all pass `check`."""
    if not isinstance(values, list):
        raise refuse(name, values, "is not a list. Write numbers in brackets, such as [100, 200].")
    if not values and not empty:
        raise refuse(name, values, "is empty. Give at least one number.")
    return [check(f"{name}[{index}]", item) for index, item in enumerate(values)]


def rising(name: str, values: list[int], *, repeats: bool = False) -> list[int]:
    for before, after in itertools.pairwise(values):
        if after < before or (after == before and not repeats):
            raise refuse(
                name, values, f"must rise, but {after} follows {before}. They count from step 0."
            )
    return values


def optional(check: Callable[[str, object], T]) -> Callable[[str, object], T | None]:
    """The same check, but `None` passes."""
    return lambda name, value: None if value is None else check(name, value)
