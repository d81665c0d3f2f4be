"""Changing the rate's block in a config's text, and nothing else: not a comment, not the order."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ..config_files import REFERENCE, entry, format_block, walk
from ..errors import ScheduleError

_HEADER = re.compile(r"\s*\[([^\]\",]+)\]\s*([#;].*)?$")


def with_rate(text: str, block: Mapping[str, Any]) -> str:
    from confection import Config

    before = Config().from_str(text, interpolate=False)
    optimizer = "training.optimizer"
    if isinstance(value := entry(before, optimizer), str) and (target := REFERENCE.search(value)):
        optimizer = target[1].replace(":", ".")  # it is defined elsewhere, and referred to
    rate = f"{optimizer}.learn_rate"
    new = format_block(rate, block)
    if entry(before, optimizer) is None:  # spaCy merges its defaults into a block of this name
        new = f'[{optimizer}]\n@optimizers = "Adam.v1"\n\n{new}'

    kept: list[str] = []
    section, place, in_value = "", None, False
    for line in text.removesuffix("\n").split("\n"):
        bare = line.strip()
        if header := _HEADER.match(line):
            section = header[1]
        is_content = bool(bare) and bare[0] not in "#;"
        if is_content and not (
            in_value and line[0].isspace() and not re.match(r"\s*[\w@]+\s*=", line)
        ):
            in_value = section == optimizer and bool(re.match(r"learn_rate\s*[=:]", bare))
        if is_content and (section == rate or section.startswith(f"{rate}.")):
            place = len(kept) if section == rate and header else place
        elif not (is_content and in_value):
            kept.append(line)
        if is_content and section == optimizer and not isinstance(entry(before, rate), Mapping):
            place = len(kept)
    place = len(kept) if place is None else place
    gap = (
        [""]
        if place and kept[place - 1].strip() and kept[place - 1].lstrip()[0] not in "#;"
        else []
    )
    result = "\n".join([*kept[:place], *gap, *new.splitlines(), *kept[place:], ""])

    try:
        after = Config().from_str(result, interpolate=False)
        same = set(entry(after, rate)) == set(block) and _without(after, rate) == _without(
            before, rate
        )
    except Exception:
        same = False
    if not same:
        raise ScheduleError(
            f"the rate cannot be changed alone in this config. Give [{optimizer}] a section of "
            "its own, with an unindented learn_rate."
        )
    return result


def _without(config: Mapping[str, Any], rate: str) -> dict[str, Any]:
    """Every value by its dotted name, but the rate's and the default optimizer's name."""
    values = {
        f"{section}.{key}": value
        for section, entries in walk(config)
        for key, value in entries.items()
        if not isinstance(value, Mapping) and (key, value) != ("@optimizers", "Adam.v1")
    }
    return {name: value for name, value in values.items() if not f"{name}.".startswith(f"{rate}.")}
