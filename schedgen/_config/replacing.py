"""Putting a schedule into a config's text, only where nothing else is lost or changed."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .._core.arguments import from_text
from ..errors import ScheduleError, brief
from .editing import follow, with_values
from .reading import parse_text
from .sections import RATE_SECTION, Section, entry, is_block, is_within, walk

_REFERENCE = re.compile(r"\$\{([^${}]+)\}")
_MOST_REFERENCES = 10  # configparser follows no longer a chain
_ABSENT = object()


class Edit(NamedTuple):
    text: str
    section: str  # where the block was written
    users: list[str]  # the other places that share the schedule, by a reference


def with_schedule(text: str, name: str, block: Section) -> Edit:
    """`text` with `block` at a dotted name: a new one, or that of a number, list or schedule."""
    before = parse_text(text)
    place = follow(before, name)
    _check_old_value(before, place)
    edited = with_values(text, {name: block})
    after = parse_text(edited)
    if entry(after, place) != block:
        raise ScheduleError(f"[{place}] would not read back as this schedule. Edit it by hand.")
    _check_order(before, after, place)
    return Edit(edited, place, list(_users(before, after, name, place)))


def value_at(config: Section, name: str, default: Any = None) -> Any:
    """The value at a dotted name of a config that is not interpolated, through references."""
    for _ in range(_MOST_REFERENCES):
        name = follow(config, name)
        value = entry(config, name, default)
        target = _whole_reference(config, name, value)
        if target is None or entry(config, target, _ABSENT) is _ABSENT:
            break
        name = target
    return value


def _whole_reference(config: Section, name: str, value: object) -> str | None:
    """The name that a value refers to, if it is one reference and nothing more."""
    if not isinstance(value, str):
        return None
    found = _REFERENCE.fullmatch(str(from_text(value)))
    return _target(config, name, found[1]) if found else None


def _target(config: Section, name: str, reference: str) -> str:
    """A reference with no dot is to a key beside `name`, or else to a top-level section."""
    target = reference.replace(":", ".")
    beside = f"{name.rpartition('.')[0]}.{target}"
    value = entry(config, beside, _ABSENT)
    is_key = value is not _ABSENT and not isinstance(value, Mapping)
    return beside if "." not in target and is_key and beside != name else target


def _check_old_value(config: Section, place: str) -> None:
    parent = place.rpartition(".")[0]
    while parent:
        if not isinstance(value := entry(config, parent, {}), Mapping):
            raise ScheduleError(
                f"{parent} = {brief(value)} is not a section, so it cannot hold [{place}]. "
                "Name another --section."
            )
        parent = parent.rpartition(".")[0]
    old = value_at(config, place, _ABSENT)
    if old is _ABSENT or is_block(old) or _is_numeric(old):
        return
    what = f"[{place}] is a section" if isinstance(old, Mapping) else f"{place} is {brief(old)}"
    raise ScheduleError(
        f"{what}, and only a number, a list of numbers or a schedule is replaced. "
        "Name one of those with --section."
    )


def _is_numeric(value: object) -> bool:
    if isinstance(value, str):
        value = from_text(_REFERENCE.sub("0", value) if value.startswith("[") else value)
    items = value if isinstance(value, list) else [value]
    return bool(items) and all(type(item) in (int, float) for item in items)


def _check_order(before: Section, after: Section, place: str) -> None:
    """The entries of a `*` section are positional arguments."""
    parent = place.rpartition(".")[0]
    old = list(entry(before, parent, {}))
    if parent.endswith(".*") and list(entry(after, parent))[: len(old)] != old:
        raise ScheduleError(
            f"a block at {place} would change the order in [{parent}]. Replace the whole schedule."
        )


def _references(config: Section) -> Iterator[tuple[str, Any, str]]:
    """Each reference: the name that holds it, the whole value there, and the name referred to."""
    for section, values in walk(config):
        for key, value in values.items():
            if not isinstance(value, Mapping):
                name = f"{section}.{key}"
                for reference in _REFERENCE.findall(str(value).replace("$$", "")):
                    yield name, value, _target(config, name, reference)


def _users(before: Section, after: Section, asked: str, place: str) -> Iterator[str]:
    """The places that shared the old schedule as a whole. Any other change is an error."""
    intended = {asked}
    if follow(before, RATE_SECTION) == place:
        intended.add(RATE_SECTION)
    for name, value, target in _references(before):
        is_related = is_within(target, place) or is_within(place, target)
        if is_within(name, place) or not is_related:
            continue
        if repr(entry(before, target, _ABSENT)) == repr(entry(after, target, _ABSENT)):
            continue
        user = name + place.removeprefix(target)
        is_whole = is_within(place, target) and _whole_reference(before, name, value) == target
        if not is_whole or not (user in intended or is_block(value_at(before, place))):
            fate = "be gone" if entry(after, target, _ABSENT) is _ABSENT else "change"
            raise ScheduleError(
                f"{name} refers to ${{{target}}}, which would {fate}. "
                f"Give {name} a value of its own first."
            )
        yield user
