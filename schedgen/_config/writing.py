"""Writing config text: blocks, floats that keep every bit, and edits that keep the comments."""

from __future__ import annotations

import configparser
import json
import re
import statistics
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .._core.calls import Call
from ..errors import ScheduleError, UnsupportedError, brief
from .reading import REFERENCE, differences, entry, parse_text


def _mark(value: float) -> str:
    return f"+{value!r}" if value > 0 else f"-0_{-value!r}"


def protect(value: Any) -> Any:
    """`value`, with each float in it that config text would change turned into a string."""
    from confection import try_dump_json, try_load_json

    if isinstance(value, dict):
        return {key: protect(item) for key, item in value.items()}
    if isinstance(value, list):
        return [protect(item) for item in value]
    if isinstance(value, float) and not (
        round(value, 10) == value == try_load_json(try_dump_json(value))
    ):
        return _mark(value)
    return value


def recover(value: Any) -> Any:
    """Undo `protect`."""
    if isinstance(value, dict):
        return {key: recover(item) for key, item in value.items()}
    if isinstance(value, list):
        return [recover(item) for item in value]
    if isinstance(value, str) and value.startswith(("+", "-0_")):
        try:
            return float(value) if _mark(float(value)) == value else value
        except ValueError:
            return value
    return value


def block_of(call: Call, plateaus: set[int] | None = None) -> dict[str, Any]:
    """The block that makes a call again. `plateaus` collects those already written."""
    call.refuse_iterators("to_config")
    plateaus = set() if plateaus is None else plateaus
    if call.origin.name is None:
        raise UnsupportedError(
            f"{call.origin.title} is not in the registry. "
            "Declare the schedule with schedgen.register.",
            function="to_config",
        )
    inherited = {tracker for child in call.children() for tracker in child.curve.trackers}
    own = {id(tracker) for tracker in call.curve.trackers if tracker not in inherited}
    if own & plateaus:
        raise UnsupportedError(
            "one plateau is used twice, and a config would build two. "
            "Put a single plateau around the whole schedule.",
            function="to_config",
        )
    plateaus |= own

    def written(key: str, value: Any) -> Any:
        if isinstance(value, Call):
            return block_of(value, plateaus)
        if key != "*":
            return _plain(call, key, value)
        # A child of `*schedules` must be a section, so a number or a list needs a block.
        name, key = ("from_values", "values") if isinstance(value, list) else ("constant", "value")
        return {"@schedules": f"schedgen.{name}.v1", key: _plain(call, key, value)}

    block: dict[str, Any] = {"@schedules": call.origin.name}
    for key, value in call.arguments.items():
        parameter = call.origin.signature.parameters[key]
        if parameter.kind is parameter.VAR_POSITIONAL:
            digits = len(str(len(value)))
            block["*"] = {f"{i:0{digits}}": written("*", item) for i, item in enumerate(value, 1)}
        else:
            named = value if parameter.kind is parameter.VAR_KEYWORD else {key: value}
            block |= {name: written(name, item) for name, item in named.items()}
    return block


def _plain(call: Call, key: str, value: Any) -> Any:
    try:
        value = json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        raise UnsupportedError(
            f"{call.origin.title} was given {key}={brief(value)}, which is not "
            "JSON. Register it under @misc and write that block by hand.",
            function="to_config",
        ) from None
    return value if call.origin.foreign else protect(value)


def format_block(section: str, block: Mapping[str, Any]) -> str:
    """A block as text to paste: each section before its children, and no parent headers."""
    lines = [
        f"{key} = {format_value(value)}"
        for key, value in block.items()
        if not isinstance(value, Mapping)
    ]
    parts = [] if section.endswith(".*") and not lines else ["\n".join([f"[{section}]", *lines])]
    for key, value in block.items():
        if isinstance(value, Mapping):
            parts.append(format_block(f"{section}.{key}", value))
    return "\n\n".join(parts)


def format_value(value: Any) -> str:
    if isinstance(value, str) and REFERENCE.search(value):
        return value
    # spaCy reads "$$" as two signs and confection alone rejects one; both read this escape.
    return json.dumps(value).replace("$", "\\u0024")


_BOM = "\ufeff"
_COMMENT = re.compile(r'(?:"(?:[^"\\]|\\.)*"|[^"])*?\s([#;].*)')

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")

# A section that is left out gets spaCy's default, and spaCy fills in a block of the same name.
_DEFAULT_BLOCKS = {
    "training.optimizer": {"@optimizers": "Adam.v1"},
    "training.batcher": {"@batchers": "spacy.batch_by_words.v1"},
}


class _Line(NamedTuple):
    text: str  # with its line ending
    section: str | None = None  # `None` for a blank line or a comment
    key: str | None = None  # `None` for a header

    def belongs_to(self, name: str) -> bool:
        own = f"{self.section}.{self.key or ''}."
        return self.section is not None and own.startswith(f"{name}.")


def with_values(text: str, values: Mapping[str, Any]) -> str:
    """`text` with each dotted name set to a value or a block. Missing sections are added."""
    bom, text = _BOM if text.startswith(_BOM) else "", text.removeprefix(_BOM)
    newline = statistics.mode(re.findall(r"\r\n?|\n", text) or ["\n"])
    for given, value in values.items():
        config = parse_text(text)
        name, value = _existing_parent(config, _follow(config, given), value)
        lines = _replace(list(_read(text)), name, value)
        text = "".join(line if line.endswith(("\r", "\n")) else line + newline for line in lines)
        if not _changed_only(config, text, name):
            raise ScheduleError(
                f"{given} cannot be changed alone in this config. Give its parent a [section] of "
                "its own, and do not indent its lines."
            )
    return bom + text


def _follow(config: Mapping[str, Any], name: str) -> str:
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


def _read(text: str) -> Iterator[_Line]:
    """Each line with its place. As in configparser, a line indented under a key continues it."""
    section, key, indent = "", None, 0
    for line in _LINE.findall(text):
        bare = line.strip()
        if not bare or bare[0] in "#;":
            yield _Line(line)
            continue
        if key is None or len(_indent(line)) <= indent:
            indent, header = len(_indent(line)), configparser.ConfigParser.SECTCRE.match(bare)
            section = header["header"] if header else section
            key = None if header else re.split("[=:]", bare)[0].strip()
        yield _Line(line, section, key)


def _replace(lines: list[_Line], name: str, value: Any) -> list[str]:
    parent, _, key = name.rpartition(".")
    is_block = isinstance(value, Mapping)
    old = [i for i, line in enumerate(lines) if line.belongs_to(name)]
    same_kind = [i + 1 for i in old if (lines[i].section != parent) == is_block]
    after_parent = [i + 1 for i, line in enumerate(lines) if line.section == parent]
    place = (same_kind[:1] or after_parent[-1:] or [len(lines)])[0]

    kept = [_comment(line.text) if i in old else [line.text] for i, line in enumerate(lines)]
    before, after = ([t for texts in part for t in texts] for part in (kept[:place], kept[place:]))
    new = format_block(name, value).split("\n") if is_block else [f"{key} = {format_value(value)}"]
    # Indented like the next line, which would otherwise continue the new value.
    indent = next((_indent(t) for t in after if t.strip()[:1] not in ("", "#", ";")), "")
    follows_a_value = bool(before) and before[-1].strip()[:1] not in ("", "#", ";")
    gap = [""] if is_block and follows_a_value else []
    return [*before, *gap, *(line and indent + line for line in new), *after]


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _comment(line: str) -> list[str]:
    """What is kept of a line that goes: the comment at its end."""
    return [found[1]] if (found := _COMMENT.fullmatch(line.rstrip("\r\n"))) else []


def _changed_only(before: Mapping[str, Any], text: str, name: str) -> bool:
    try:
        after = parse_text(text)
    except Exception:
        return False
    is_alone = all(f"{each}.".startswith(f"{name}.") for each in differences(before, after))
    return is_alone and entry(after, name, ...) is not ...
