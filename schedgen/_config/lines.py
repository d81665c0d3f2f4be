"""The lines of a config's text, each with its section and key."""

from __future__ import annotations

import configparser
import re
from collections.abc import Iterator
from typing import NamedTuple

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


class Line(NamedTuple):
    text: str  # with its line ending
    section: str | None = None  # `None` for a blank line or a comment
    key: str | None = None  # `None` for a header

    def belongs_to(self, name: str) -> bool:
        own = f"{self.section}.{self.key or ''}."
        return self.section is not None and own.startswith(f"{name}.")


def read_lines(text: str) -> Iterator[Line]:
    """Each line with its place. As in configparser, a line indented under a key continues it."""
    section = ""
    key = None
    indent = 0
    for line in _LINE.findall(text):
        bare = line.strip()
        if not bare or bare[0] in "#;":
            yield Line(line)
            continue
        if key is None or len(indent_of(line)) <= indent:
            indent = len(indent_of(line))
            header = configparser.ConfigParser.SECTCRE.match(bare)
            if header:
                section = header["header"]
                key = None
            else:
                key = re.split("[=:]", bare)[0].strip()
        yield Line(line, section, key)


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def line_number(text: str, section: str, key: str) -> int | None:
    """Where a key is set, counted from 1."""
    for number, line in enumerate(read_lines(text), 1):
        if (line.section, line.key) == (section, key):
            return number
    return None


def value_with_section(text: str) -> tuple[int, str] | None:
    """The first key that a section has the name of too: its line's number, and that name."""
    lines = list(read_lines(text))
    sections = {line.section for line in lines}
    for number, line in enumerate(lines, 1):
        if line.key is not None and (name := f"{line.section}.{line.key}") in sections:
            return number, name
    return None
