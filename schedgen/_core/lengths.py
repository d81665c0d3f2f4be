"""Lengths in terms of the run, such as "25%" and "3 epochs".

A schedule keeps them as they were written until it is fitted, which builds it again `within` a
run. Until then its curve is `Unfitted`, and knows only what it `Needs` of a run.

"100%" is what is left of the run at the `Place` where its schedule begins.
"""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Collection, Mapping
from fractions import Fraction
from typing import Any, NamedTuple, NoReturn

from ..errors import ScheduleError
from . import arguments as check
from .curves import Array, Curve
from .needs import Needs, UnfittedError
from .run_lengths import Place, RunLength

_LENGTH = re.compile(r"(\S+?)\s*(%|epochs?)", re.IGNORECASE)
_STEPS = re.compile(r"(\S+?)\s*steps?", re.IGNORECASE)
_OTHER_UNIT = re.compile(r"[\d.]+\s+[A-Za-z]+")

Lengths = Mapping[str, Any]
"""A function's arguments that count steps, by name."""


class Length(NamedTuple):
    """So many steps, plus so many epochs, plus so many whole runs."""

    steps: Fraction = Fraction()
    epochs: Fraction = Fraction()
    runs: Fraction = Fraction()

    def minus(self, *others: Length) -> Length:
        return Length(*(own - sum(rest) for own, *rest in zip(self, *others, strict=True)))

    def is_negative(self) -> bool:
        """Whether it is below zero in every run."""
        return any(self) and all(part <= 0 for part in self)

    def exact(self, run: RunLength) -> Fraction:
        """Its steps in `run`, before rounding. The run is asked only for what is needed."""
        steps = self.steps
        if self.epochs:
            steps += Fraction(min(run.epochs(float(self.epochs)), 2 * check.MAX_STEP))
        if self.runs:
            steps += self.runs * Fraction(run.total())
        return steps


def _read(name: str, value: object) -> Length | None:
    """The length that a text such as "10%" or "3 epochs" gives. `None` for any other value."""
    if not isinstance(value, str) or not (found := _LENGTH.fullmatch(value)):
        return None
    if "," in value:
        check.number(name, found[1])  # it has the message about commas
    try:
        amount = Fraction(repr(check.non_negative(name, found[1])))
    except ScheduleError:
        raise check.refuse(name, value, 'is not a length such as "10%" or "3 epochs".') from None
    if found[2] != "%":
        return Length(epochs=amount)
    if amount > 100:
        raise check.refuse(name, value, 'is not a percentage from "0%" to "100%".')
    return Length(runs=amount / 100)


def without_steps(name: str, value: Any) -> Any:
    """A length or a list of them, with the number in place of a text such as "500 steps"."""
    if isinstance(value, list):
        return [without_steps(name, item) for item in value]
    if not isinstance(value, str) or _LENGTH.fullmatch(value):
        return value
    if not (found := _STEPS.fullmatch(value)):
        if _OTHER_UNIT.fullmatch(value):
            raise check.refuse(name, value, 'has no unit of ours. Write "5 steps" or "5 epochs".')
        return value
    if type(number := check.from_text(found[1])) not in (int, float):
        raise check.refuse(name, value, 'is not a length such as "5000 steps", with no comma.')
    return number


def has_unit(lengths: Lengths) -> bool:
    """Whether one of them is in steps, in epochs or in percent of the run."""
    in_words = any(
        without_steps(name, value) != value for name, value in lengths.items() if _has_text(value)
    )
    return in_words or bool(needs_of(lengths))


def _has_text(value: object) -> bool:
    return any(isinstance(item, str) for item in (value if isinstance(value, list) else [value]))


def _is_rest(name: str, value: object, lengths: Collection[str]) -> bool:
    return _read(name, value) == Length(runs=Fraction(1)) and not _is_share(name, value, lengths)


def _any_length(name: str, value: object) -> Length | None:
    """`_read`, but also for a number."""
    if isinstance(value, (int, float)) and 0 <= value <= check.MAX_STEP:
        return Length(Fraction(value))
    return _read(name, value)


def _is_share(name: str, value: object, lengths: Collection[str]) -> bool:
    """Whether it is a percentage of the function's own `total_steps`, and so not of the run."""
    is_phase = "total_steps" in lengths and name != "total_steps"
    return is_phase and isinstance(value, str) and value.endswith("%")


def _phases(lengths: Lengths) -> tuple[Length, dict[str, Length]] | None:
    """A function's `total_steps`, and the phases that must fit in it, if all are lengths."""
    found = {name: _any_length(name, value) for name, value in lengths.items()}
    known = {name: length for name, length in found.items() if length is not None}
    if "total_steps" not in known or len(known) < len(found):
        return None
    total = known.pop("total_steps")
    for name in (name for name in known if _is_share(name, lengths[name], lengths)):
        known[name] = Length(*(known[name].runs * part for part in total))
    return total, known


_NOTHING = Needs()


def needs_of(lengths: Lengths) -> Needs:
    """What a function's lengths ask of a run. Those that no run could put in order are an error."""
    needs = Needs()
    for name, given in lengths.items():
        for value in given if isinstance(given, list) else [given]:
            of_the_run = _read(name, value) is not None and not _is_share(name, value, lengths)
            if of_the_run or value is check.UNKNOWN:
                is_percentage = str(value).endswith("%")
                is_rest = _is_rest(name, value, lengths)
                needs |= Needs(f"{name}={value!r}", is_percentage, not is_percentage, is_rest)
    if needs:
        _check_order(lengths)
    return needs


def _check_order(lengths: Lengths) -> None:
    if (found := _phases(lengths)) and found[0].minus(*found[1].values()).is_negative():
        used = " + ".join(f"{name}={lengths[name]!r}" for name in found[1])
        raise ScheduleError(
            f"{used} does not fit in total_steps={lengths['total_steps']!r}, which counts "
            f"from step 0. Raise total_steps or lower {' or '.join(found[1])}."
        )
    if isinstance(marks := lengths.get("milestones"), list):
        last: dict[bool | None, Length] = {}  # the latest of each unit
        for value in marks:
            if (mark := _any_length("milestones", value)) is None:
                continue
            if any(mark.minus(before).is_negative() for before in last.values()):
                problem = f"must rise, but {value!r} comes too late. They count from step 0."
                raise check.refuse("milestones", marks, problem)
            last[value.endswith("%") if isinstance(value, str) else None] = mark


class Unfitted(Curve):
    """Stands in for the curve of a schedule that has yet to be fitted. It has no values."""

    length = check.UNKNOWN

    def __init__(self, needs: Needs, *children: Curve) -> None:
        super().__init__(*children)
        self.needs = needs
        self.lazy = True

    def __call__(self, t: Array, left: bool = False) -> NoReturn:
        needed = {"steps=...": self.needs.total, "steps_per_epoch=...": self.needs.epochs}
        wanted = [argument for argument, is_needed in needed.items() if is_needed]
        error = UnfittedError(
            f"{self.needs.example} refers to the run, whose length is not known here. Use the "
            f"copy that .fit({', '.join(wanted)}) returns."
        )
        error.needs = self.needs
        raise error


def curve_needs(curve: Curve) -> Needs:
    return getattr(curve, "needs", _NOTHING)


def unknown(lengths: Lengths) -> dict[str, Any]:
    """`lengths`, with `UNKNOWN` for each that needs the run. Zero is zero in any run."""
    open_ended = bool(needs_of({"total_steps": lengths.get("total_steps")}))

    def marked(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [marked(name, item) for item in value]
        if (length := _read(name, value)) is None:
            return value
        if _is_share(name, value, lengths) and not open_ended:
            return value
        return check.UNKNOWN if any(length) else 0

    return {name: marked(name, value) for name, value in lengths.items()}


def in_steps_at(lengths: Lengths, place: Place, leaves_a_step: bool = False) -> dict[str, Any]:
    """`in_steps` for a schedule that begins at `place`.

    With `leaves_a_step`, a length that ends before the run does is not rounded up to its end.
    """

    def left(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [left(name, item) for item in value]
        if place.begins and _is_rest(name, value, lengths):
            return _rest(name, value, place)
        steps = _exact(name, value, place.run) if leaves_a_step else None
        if steps is not None and steps < place.rest() <= check.nearest_step(steps):
            return math.ceil(place.rest()) - 1
        return value

    return in_steps({name: left(name, value) for name, value in lengths.items()}, place.run)


def _rest(name: str, value: object, place: Place) -> float:
    _exact(name, value, place.run)  # for its error, if the run has no length
    if (rest := place.rest()) < 1:
        raise check.refuse(
            name,
            value,
            f"is what is left of the run, but this schedule begins at step {place.begins:,.15g} "
            f"of {place.run.total():,.15g}. Shorten the warmup or the phases before it, or make "
            "the run longer.",
        )
    return int(rest) if name == "milestones" or rest == int(rest) else rest


def in_steps(lengths: Lengths, run: RunLength) -> dict[str, Any]:
    """`lengths`, with numbers for those that refer to the run."""
    result = dict(lengths)
    for name, value in sorted(lengths.items()):
        if isinstance(value, list):
            result[name] = _list_in_steps(name, value, run)
        elif (
            not _is_share(name, value, lengths) and (steps := _exact(name, value, run)) is not None
        ):
            result[name] = check.nearest_step(steps)
    return result | _rounded_down(lengths, result, run)


def _exact(name: str, value: object, run: RunLength) -> Fraction | None:
    if (length := _read(name, value)) is None:
        return None
    try:
        return length.exact(run)
    except ScheduleError as error:
        raise check.refuse(name, value, error.problem) from error.__cause__


def _list_in_steps(name: str, values: list[Any], run: RunLength) -> list[Any]:
    result: list[Any] = []
    last = None
    for index, value in enumerate(values):
        if (steps := _exact(f"{name}[{index}]", value, run)) is not None:
            value = check.nearest_step(steps)
        # In a tiny run, rounding must not join two.
        follows = steps is not None and last is not None and steps > last
        if name == "milestones" and index and follows:
            with contextlib.suppress(TypeError):  # the function says what is wrong with it
                value = max(value, result[-1] + 1)
        result.append(value)
        last = steps
    return result


def _rounded_down(lengths: Lengths, rounded: Lengths, run: RunLength) -> dict[str, int]:
    """Shorter phases, where they fit in `total_steps` as written but not once rounded."""
    if not (found := _phases(lengths)) or not (total := rounded["total_steps"]):
        return {}
    phases = {name: length.exact(run) for name, length in found[1].items()}
    spare = found[0].exact(run) - sum(phases.values())
    used = sum(check.length(name, rounded[name], zero=True, total=total) for name in phases)
    decay = 1 if list(phases) == ["warmup_steps"] else 0  # the step that a decay keeps
    if total - used >= decay or spare < 0 or (spare == 0 and len(phases) == 1):
        return {}
    return {
        name: max(min(math.floor(steps), math.ceil(total) - 1), 0)
        for name, steps in phases.items()
        if steps and isinstance(lengths[name], str)
    }


def steps_of(name: str, value: object, run: RunLength) -> int:
    """One length that is not a built-in's argument, as a whole number of steps."""
    given = without_steps(name, check.from_text(value) if isinstance(value, str) else value)
    return check.whole(name, in_steps({name: given}, run)[name])


def percentages(written: Lengths, numbers: Lengths) -> Lengths:
    """The lengths that were written with a percentage. Epochs among them stay as `numbers`."""

    def kept(value: object, number: object) -> object:
        if isinstance(value, list) and isinstance(number, list):
            return list(map(kept, value, number))
        return value if isinstance(value, str) and value.endswith("%") else number

    return {
        name: kept(value, numbers[name]) for name, value in written.items() if "%" in str(value)
    }


def as_numbers(lengths: Lengths) -> dict[str, object]:
    """The result of `in_steps` for a user's function, which does not check or share out lengths."""

    def number(name: str, value: object, total: float | None = None) -> object:
        if isinstance(value, list):
            return [number(name, item, total) for item in value]
        steps = None if value is None else check.length(name, value, zero=True, total=total)
        return int(steps) if steps is not None and steps == int(steps) else steps

    total: Any = number("total_steps", lengths.get("total_steps"))
    return {name: number(name, value, total) for name, value in lengths.items()}
