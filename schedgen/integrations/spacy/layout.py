"""Where a spaCy config keeps its schedules, and what spaCy assumes where it is silent."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ..._core.config_text import entry, find_blocks, walk

LOGGER = "schedgen.Logger.v1"
DROPOUT = "schedgen.dropout.v1"
DROPOUT_SECTION = "training.before_update.schedule"
DEFAULTS = {"max_steps": 20000, "max_epochs": 0, "patience": 1600, "eval_frequency": 200}
OPTIMIZER_KEYS = ("learn_rate", "beta1", "beta2", "eps", "L2", "grad_clip")


def updates_of(max_steps: int) -> int | None:
    """`max_steps = N` makes N + 1 updates, but 0 means no limit, and -1 stops after one."""
    return max(max_steps, 0) + 1 if max_steps else None


def max_steps_for(updates: int) -> int:
    return updates - 1 or -1


def has_dropout_callback(config: Mapping[str, Any]) -> bool:
    return bool(entry(config, "training.before_update.@callbacks") == DROPOUT)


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
    for section in sections + [DROPOUT_SECTION] * has_dropout_callback(config):
        if isinstance(value := entry(config, section), list):
            yield section, value
