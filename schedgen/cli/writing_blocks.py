"""`config --into`: putting a block into a config, and saying what came of it."""

from __future__ import annotations

from pathlib import Path

from .. import analysis
from .._config.files import write_text
from .._config.reading import load_text, plain_text, read_config
from .._config.replacing import with_schedule
from .._config.sections import Section, find_blocks, is_within
from ..configs import build
from ..errors import ScheduleError, explained, locating
from .rate_section import rate_section
from .terminal import say


def write_block(block: Section, into: Path, section: str | None) -> None:
    text = read_config(into, verbatim=True)
    before = load_text(plain_text(text), into, interpolate=False)
    with locating(file=into), explained("cannot be edited"):
        section = section or rate_section(before)
        edit = with_schedule(text, section, block)
        _check_result(text, edit.text, edit.section)
    write_text(into, edit.text, force=True)
    say(f"Wrote [{edit.section}] in {into}.")
    for name in edit.users:
        say(f"{name} refers to it, and so has the new schedule too.")
    _warn(into, [edit.section, *edit.users])


def _check_result(old: str, new: str, section: str) -> None:
    """Refuse an edit after which the config no longer loads, or the schedule no longer builds."""
    for check in (_loaded, lambda text: _build_around(_loaded(text), section)):
        try:
            check(old)
        except ScheduleError:  # a base config may refer to values that it has yet to be given
            return
        try:
            check(new)
        except ScheduleError as error:
            raise ScheduleError(f"a schedule at {section} would break it: {error}") from None


def _loaded(text: str) -> Section:
    loaded: Section = load_text(plain_text(text), None)
    return loaded


def _build_around(config: Section, section: str) -> None:
    for name, block in find_blocks(config):
        if section.startswith(f"{name}."):
            build(block, name)


def _warn(path: Path, sections: list[str]) -> None:
    """Say what `check` has against the new block. Overrides may yet put it right."""
    try:
        problems = [
            finding.message
            for finding in analysis.check(path)
            if finding.severity != "note"
            and any(is_within(name, finding.section) for name in sections)
        ]
    except ScheduleError as error:
        problems = [str(error)]
    for problem in problems:
        say(("warning: ", "bold yellow"), problem, stderr=True)
