"""Reading a config within limits, with errors that give the line."""

from __future__ import annotations

import configparser
import contextlib
import functools
import io
import itertools
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ..errors import ScheduleError, brief, explain
from .files import PathLike, read_text
from .lines import line_number, value_with_section
from .sections import ConfigSource, Section, walk

if TYPE_CHECKING:
    from confection import Config


MAX_CHARACTERS = 2 * 10**6
MAX_SECTIONS = 5000  # confection's time grows with their square
_REFERENCE_COST = 100  # in characters: following a reference is far slower than copying one

_TOO_LARGE = f"is past the limit for a config of 2 MB and {MAX_SECTIONS} sections."


def read_config(path: PathLike, *, verbatim: bool = False) -> str:
    """A config file's text."""
    text = read_text(path, MAX_CHARACTERS + 1, verbatim=verbatim)
    if "\0" in text:
        raise ScheduleError("is binary or UTF-16. Save the config as UTF-8 text.", file=path)
    if len(text) > MAX_CHARACTERS:
        raise ScheduleError(_TOO_LARGE, file=path)
    return text


def plain_text(verbatim: str) -> str:
    """Verbatim text, as `read_config` would otherwise have given it."""
    return io.StringIO(verbatim.removeprefix("\ufeff"), newline=None).read()


def parse_text(text: str, overrides: Section | None = None) -> Any:
    """The `Config` in text that has been loaded before, not interpolated."""
    from confection import Config

    return Config().from_str(plain_text(text), overrides=dict(overrides or {}), interpolate=False)


def config_text(config: Config) -> str:
    """A `Config` as text that reads back the same. confection would double each "$" in it."""
    return str(config.to_str(interpolate=False)).replace("$$", "\\u0024")


def check_size(text: str) -> None:
    """Reject a config with too many sections, or one that its references would blow up."""
    parser = configparser.RawConfigParser()
    parser.optionxform = str  # type: ignore[method-assign,assignment]
    parser.read_string(text)
    if len(parser.sections()) > MAX_SECTIONS:
        raise ScheduleError(_TOO_LARGE)

    @functools.cache
    def expanded(section: str, key: str) -> int:
        value = parser.get(section, key, fallback="")
        size = len(value)
        for name in re.findall(r"\$\{([^${}]+)\}", value):
            parent, _, last = name.replace(":", ".").rpartition(".")
            size += _REFERENCE_COST + expanded(parent or section, last)
        return size

    total = 0
    for section in parser.sections():
        total += sum(expanded(section, key) for key in parser[section])
        if total > 2 * MAX_CHARACTERS:
            raise ScheduleError("its references multiply it past the limit for a config.")


def load(
    source: ConfigSource, overrides: Section | None = None, *, interpolate: bool = True
) -> Any:
    """A `Config` from a path, a dict or a `Config`. The source is never changed."""
    from confection import Config

    if isinstance(source, (str, os.PathLike)):
        return load_text(read_config(source), source, overrides, interpolate=interpolate)
    if not isinstance(source, Mapping):
        raise ScheduleError(f"config={brief(source)} is not a dict, a Config or a path.")
    if not overrides and getattr(source, "is_interpolated", True):
        return source
    with _parsing("config", ""):
        text = config_text(Config(source))  # type: ignore[arg-type]
    return load_text(text, "config", overrides, interpolate=interpolate)


def load_text(
    text: str, where: object, overrides: Section | None = None, *, interpolate: bool = True
) -> Any:
    """The `Config` in text. Errors give `where` as the file."""
    from confection import Config

    with _parsing(where, text):
        check_size(text)
        if "${" in str(overrides):
            raw = Config().from_str(text, interpolate=False, overrides=dict(overrides or {}))
            check_size(raw.to_str(interpolate=False))
        config = Config().from_str(text, interpolate=interpolate, overrides=dict(overrides or {}))
        sections = sum(1 for _ in itertools.islice(walk(config), 10 * MAX_SECTIONS))
    if sections == 10 * MAX_SECTIONS:
        raise ScheduleError("its references multiply it past the limit of sections.", file=where)
    if not config:
        raise ScheduleError("is empty: it has no [section].", file=where)
    return config


@contextlib.contextmanager
def _parsing(where: object, text: str) -> Iterator[None]:
    """Turn whatever reading `text` raises into one line."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*single-quoted")
            yield
    except ScheduleError as error:
        raise error.located(file=where) from None
    except RecursionError:
        raise ScheduleError("a section refers to itself, or nests too deep.", file=where) from None
    except Exception as error:  # confection lets through whatever configparser raises
        problem = _syntax_problem(error, text) or explain(error)
        raise ScheduleError(f"is not a valid config: {problem}", file=where) from None


def _syntax_problem(error: BaseException | None, text: str) -> str | None:
    """What is wrong with a text that could not be read, with the line's number."""
    if not isinstance(error, configparser.Error) and error is not None:
        error = error.__context__  # confection wraps some
    number: int | None
    match error:
        case configparser.MissingSectionHeaderError():
            number = error.lineno
            problem = "comes before any [section]. Put a header above it, or # in front of it."
        case configparser.ParsingError():
            number = error.errors[0][0]
            problem = "is neither a [section] nor `key = value`. A comment starts with #."
        case configparser.DuplicateSectionError():
            number = error.lineno
            problem = "repeats a section. Join the two."
        case configparser.DuplicateOptionError():
            number = error.lineno
            problem = f"sets {error.option!r}, which already exists in [{error.section}]. Keep one."
        case configparser.InterpolationMissingOptionError():
            number = line_number(text, error.section, error.option)
            problem = f"refers to ${{{error.reference}}}, which is not in the config."
        case configparser.InterpolationError():
            number = line_number(text, error.section, error.option)
            problem = f"cannot be filled in: {' '.join(error.message.split())[:300]}"
        case _ if found := value_with_section(text):
            number, name = found
            problem = f"sets what the section [{name}] sets too. Delete that line."
        case _:
            return None
    if number is None:
        return None
    line = text.split("\n")[number - 1].strip()
    return f"line {number}, {brief(line)}, {problem}"
