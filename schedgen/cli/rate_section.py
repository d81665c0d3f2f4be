"""Where `config --into` puts a block if it is given no section."""

from __future__ import annotations

from .._config.editing import follow
from .._config.replacing import value_at
from .._config.sections import (
    RATE_KEYS,
    RATE_SECTION,
    Section,
    entry,
    find_blocks,
    is_block,
    is_within,
    walk,
)
from ..analysis.parts import role
from ..configs import only_section
from ..errors import ScheduleError, brief

# A rate in these is for pretraining, or for one component.
_OTHER_RATES = ("pretraining.", "training.before_update.", "components.")


def rate_section(config: Section) -> str:
    """Where the learning rate is, or else where spaCy looks for one."""
    usual = value_at(config, RATE_SECTION)
    if is_block(usual):
        return RATE_SECTION
    try:
        found = [only_section(config)]
    except ScheduleError:
        found = []
    rates = _rates(config)
    choices = [name for name in found if name in rates]
    if usual is not None:
        choices.append(RATE_SECTION)
    choices = choices or rates
    optimizer = follow(config, RATE_SECTION).rpartition(".")[0]
    if not choices and "nlp" not in config and entry(config, optimizer) is None:
        choices = _unnamed_rates(config)
    if len(choices) > 1:
        raise ScheduleError(f"the rate could be any of {brief(choices)}. Name one with --section.")
    return choices[0] if choices else RATE_SECTION


def _rates(config: Section) -> list[str]:
    """The values with a learning rate's name, other than the arguments of a schedule."""
    blocks = [name for name, _ in find_blocks(config)]
    names = [
        f"{section}.{key}".lstrip(".")
        for section, values in walk(config)
        for key in values
        if key in RATE_KEYS and not any(is_within(section, block) for block in blocks)
    ]
    return [name for name in names if not name.startswith(_OTHER_RATES)]


def _unnamed_rates(config: Section) -> list[str]:
    """The schedules that are not known to be something else, such as a batch size."""
    names = [name for name, _ in find_blocks(config) if role(config, name) == "other"]
    if names:
        return names
    for section, values in walk(config):
        if "@optimizers" in values or section.rpartition(".")[2] == "optimizer":
            raise ScheduleError(
                f"[{section}] has no rate to replace. Name its place with --section, "
                f"such as {section}.learn_rate."
            )
    return []
