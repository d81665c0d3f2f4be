"""Writing a command for the user to paste."""

from __future__ import annotations

import os
import re
import shlex
import sys
import unicodedata
from collections.abc import Iterable

from ..errors import printable


def command_line(words: Iterable[object]) -> str:
    """Words as this system's shell reads them back, with no control character in the text."""

    def quoted(word: str) -> str:
        if all(c.isprintable() or c == "\t" or unicodedata.category(c) == "Zs" for c in word):
            return shlex.quote(word)
        escaped = (
            chr(b) if chr(b).isalnum() and b < 128 else f"\\x{b:02x}" for b in os.fsencode(word)
        )
        return f"$'{''.join(escaped)}'"

    if sys.platform == "win32":
        return " ".join(
            w if re.fullmatch(r"[\w.:/\\-]+", w) else _in_quotes(w) for w in map(str, words)
        )
    return " ".join(map(quoted, map(str, words)))


def _in_quotes(word: str) -> str:
    """For cmd.exe, where `&` and its like need quotes as much as a space does."""
    return '"' + re.sub(r'(\\*)("|$)', lambda m: m[1] * 2 + m[2] * 2, printable(word)) + '"'
