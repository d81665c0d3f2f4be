"""What the installed spaCy and confection would reject in a config."""

from __future__ import annotations

import contextlib
import inspect
import re
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from typing import Any

from .._config.foreign import prepared_arguments
from .._config.sections import Section, entry, is_block, walk
from .._rules.problems import Problem
from ..errors import ScheduleError, brief
from ..integrations.spacy.config import EMPTY_DEV_SET
from ..integrations.spacy.validation import is_empty_corpus, objections
from ..registration import lookup
from .spacy_rules import UNUSED


def ask_spacy(config: Section) -> Iterator[tuple[str, Problem]]:
    """What the installed spaCy would reject, each problem with its section."""
    training = config.get("training")
    if not isinstance(training, Mapping):
        return
    if find_spec("spacy") is None:
        message = "spaCy is not installed, so only the schedules and the limits were checked."
        yield "training", Problem("coverage", message, "Install it to check the other settings.")
        return
    if is_empty_corpus(entry(config, "corpora.dev.path") or entry(config, "paths.dev")):
        yield "training", Problem("untrained", EMPTY_DEV_SET)
    rejected = []
    for section, rule, message in objections(training):
        yield section, Problem(rule, message)
        if rule == "build":
            rejected.append(f"{section}.")
    for section, block in walk(config):
        is_resolved = section.startswith(("training.", "pretraining.")) and is_block(block)
        if is_resolved and not f"{section}.".startswith(tuple(rejected)):
            with contextlib.suppress(ScheduleError):  # an unknown name is reported elsewhere
                for problem in _numbers_as_text(block):
                    yield section, problem


def _numbers_as_text(block: Section) -> Iterator[Problem]:
    """Our schedules read a number from text. Another package's may crash late in the run."""
    name = block["@schedules"]
    function: Any = lookup(name) if isinstance(name, str) else None
    if function is None or not function.origin.foreign:
        return
    for key, parameter in inspect.signature(function).parameters.items():
        types = set(re.findall(r"\w+", str(parameter.annotation)))
        takes_number = bool(types & {"int", "float"}) and "str" not in types
        is_text = isinstance(block.get(key), str) and (name, key) not in UNUSED
        if takes_number and is_text and not _converts_text():
            yield Problem(
                "build",
                f"{key}={brief(block[key])} arrives as text, and {name} fails at the step that "
                "first uses it.",
                "Write it as JSON does, such as 1000 or 0.001, with no quotes, underscore or "
                "comment.",
            )


def _converts_text() -> bool:
    """Whether the installed confection turns text into the number that a function declares."""

    def takes(number: int) -> None: ...

    given = {"number": "1"}
    _, arguments = prepared_arguments(takes, {"@schedules": "takes", **given}, given)
    return arguments != given
