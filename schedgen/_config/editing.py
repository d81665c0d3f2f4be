"""Setting values in a config's text, and keeping its comments and line endings."""

from __future__ import annotations

import re
import statistics
from collections.abc import Mapping
from typing import Any

from ..errors import ScheduleError
from .lines import Line, indent_of, read_lines
from .reading import parse_text
from .sections import REFERENCE, differences, entry, is_within
from .writing import format_block, format_value

_BOM = "\ufeff"
_COMMENT = re.compile(r'(?:"(?:[^"\\]|\\.)*"|[^"])*?\s([#;].*)')

# A section that is left out gets spaCy's default, and spaCy fills in a block of the same name.
_DEFAULT_BLOCKS = {
    "training.optimizer": {"@optimizers": "Adam.v1"},
    "training.batcher": {"@batchers": "spacy.batch_by_words.v1"},
}


def with_values(text: str, values: Mapping[str, Any]) -> str:
    """`text` with each dotted name set to a value or a block. Missing sections are added."""
    bom = _BOM if text.startswith(_BOM) else ""
    text = text.removeprefix(_BOM)
    newline = statistics.mode(re.findall(r"\r\n?|\n", text) or ["\n"])
    for given, value in values.items():
        config = parse_text(text)
        name, value = _existing_parent(config, follow(config, given), value)
        lines = _replace(list(read_lines(text)), name, value)
        text = "".join(line if line.endswith(("\r", "\n")) else line + newline for line in lines)
        if not _changed_only(config, text, name):
            raise ScheduleError(
                f"{given} cannot be changed alone in this config. Give its parent a [section] of "
                "its own, and do not indent its lines."
            )
    return bom + text


def follow(config: Mapping[str, Any], name: str) -> str:
    """The name where the value is written, if a section on the way is only referred to."""
    place, *keys = name.split(".")
    for key in keys:
        if isinstance(value := entry(config, place), str) and (found := REFERENCE.search(value)):
            place = found[1].replace(":", ".")
        place = f"{place}.{key}"
    return place


def _existing_parent(config: Mapping[str, Any], name: str, value: Any) -> tuple[str, Any]:
    """The same change, as a block under the nearest section that exists."""
    parent, _, key = name.rpartition(".")
    if not parent or isinstance(entry(config, parent), Mapping):
        return name, value
    return _existing_parent(config, parent, {**_DEFAULT_BLOCKS.get(parent, {}), key: value})


def _replace(lines: list[Line], name: str, value: Any) -> list[str]:
    is_block = isinstance(value, Mapping)
    place = _place_for(lines, name, is_block)
    before = _without(lines[:place], name)
    after = _without(lines[place:], name)
    if is_block:
        new = format_block(name, value).split("\n")
        if before and _has_content(before[-1]):
            new.insert(0, "")
    else:
        new = [f"{name.rpartition('.')[2]} = {format_value(value)}"]
    # Indented like the next line, which would otherwise continue the new value.
    indent = next((indent_of(text) for text in after if _has_content(text)), "")
    return [*before, *(indent + text if text else "" for text in new), *after]


def _place_for(lines: list[Line], name: str, is_block: bool) -> int:
    """After the old value if that is of the same kind, or else after the parent's last line."""
    parent = name.rpartition(".")[0]
    place = len(lines)
    for index, line in enumerate(lines):
        is_in_parent = line.section == parent
        if line.belongs_to(name) and is_block != is_in_parent:
            return index + 1
        if is_in_parent:
            place = index + 1
    return place


def _without(lines: list[Line], name: str) -> list[str]:
    """Of each line that belongs to `name`, only the comment at its end is kept."""
    kept = []
    for line in lines:
        if not line.belongs_to(name):
            kept.append(line.text)
        elif comment := _COMMENT.fullmatch(line.text.rstrip("\r\n")):
            kept.append(comment[1])
    return kept


def _has_content(text: str) -> bool:
    """Whether a line is neither blank nor a comment."""
    return text.strip()[:1] not in ("", "#", ";")


def _changed_only(before: Mapping[str, Any], text: str, name: str) -> bool:
    try:
        after = parse_text(text)
    except Exception:
        return False
    is_alone = all(is_within(each, name) for each in differences(before, after))
    return is_alone and entry(after, name, ...) is not ...
