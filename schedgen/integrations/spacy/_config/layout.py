"""Where a spaCy config keeps its schedules, and spaCy's defaults for what it leaves out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ...._config.sections import entry, find_blocks, walk

LOGGER = "schedgen.Logger.v1"
DROPOUT = "schedgen.dropout.v1"
COMPONENTS = "schedgen.components.v1"
CALLBACK_SECTION = "training.before_update"
DROPOUT_SECTION = f"{CALLBACK_SECTION}.schedule"
SIZE_SECTION = "training.batcher.size"
DEFAULTS = {"max_steps": 20000, "max_epochs": 0, "patience": 1600, "eval_frequency": 200}
OPTIMIZER_KEYS = ("learn_rate", "beta1", "beta2", "eps", "L2", "grad_clip")
COMPONENT_KEYS = ("scale", "learn_rate", "L2", "dropout")  # those that take a schedule


def updates_of(max_steps: int) -> int | None:
    """`max_steps = N` makes N + 1 updates, but 0 means no limit, and -1 stops after one."""
    return max(max_steps, 0) + 1 if max_steps else None


def max_steps_for(updates: int) -> int:
    return updates - 1 or -1


def callbacks(config: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The chain of `before_update` callbacks, from the outside in: each section and its block."""
    section = CALLBACK_SECTION
    while isinstance(block := entry(config, section), Mapping):
        yield section, block
        section += ".before_update"


def find_callback(config: Mapping[str, Any], name: str) -> tuple[str, Any] | None:
    """The section and block of the callback `name`, wherever it is in the chain."""
    return next(((s, b) for s, b in callbacks(config) if b.get("@callbacks") == name), None)


def has_dropout_callback(config: Mapping[str, Any]) -> bool:
    return find_callback(config, DROPOUT) is not None


def component_blocks(config: Mapping[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """Each component that has settings of its own: its name, its section and the settings."""
    section, block = find_callback(config, COMPONENTS) or ("", {})
    if isinstance(components := block.get("components"), Mapping):
        for name, settings in components.items():
            yield name, f"{section}.components.{name}", settings


def find_logger(config: Mapping[str, Any]) -> tuple[str, dict[str, Any]] | None:
    """The section and block of our logger, which may be inside another."""
    for section, block in walk(config):
        if section.startswith("training.logger") and block.get("@loggers") == LOGGER:
            return section, block
    return None


def scheduled(config: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each `@schedules` block, and each list that is played as a schedule, with its section."""
    yield from find_blocks(config)
    sections = [f"training.optimizer.{key}" for key in OPTIMIZER_KEYS]
    if found := find_callback(config, DROPOUT):
        sections.append(f"{found[0]}.schedule")
    for _, section, _ in component_blocks(config):
        sections += [f"{section}.{key}" for key in COMPONENT_KEYS]
    for section in sections:
        if isinstance(value := entry(config, section), list):
            yield section, value
