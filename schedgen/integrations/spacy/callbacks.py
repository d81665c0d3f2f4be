"""spaCy's `before_update` callbacks: dropout on a schedule, and settings for each component."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._core import arguments as check
from ..._core.calls import fitted, needs
from ...errors import ScheduleError
from ...schedule import coerce
from ._config.layout import CALLBACK_SECTION, COMPONENTS
from ._hooks.callbacks import Components, Dropout
from ._hooks.settings import read_settings
from ._length.callers import resolving_section, run_for


def dropout(schedule: Any, before_update: Any = None) -> Dropout:
    """`schedgen.dropout.v1`: make update k use value k of `schedule` as its dropout.

    Args:
        schedule: A schedule, a number or a list. It takes the place of `training.dropout`.
        before_update: Another callback, which is called after this one.
    """
    try:
        given = coerce("schedule", schedule)
        return Dropout(fitted(given, run_for(needs(given), CALLBACK_SECTION)), before_update)
    except ScheduleError as error:
        raise error.located(section=error.section or CALLBACK_SECTION, function="dropout") from None


def components(components: Any, before_update: Any = None) -> Components:
    """`schedgen.components.v1`: give components their own rate, weight decay and dropout.

    Args:
        components: For each component's name, any of `scale` (times the optimizer's rate),
            `learn_rate` (in place of it), `frozen_steps`, `layer_decay`, `L2` and `dropout`.
        before_update: Another callback, which is called after this one.
    """
    section = f"training.{resolving_section() or 'before_update'}"
    try:
        if not isinstance(components, Mapping):
            raise check.refuse("components", components, "must have a section for each component.")
        written = {n: read_settings(v, f"{section}.components.{n}") for n, v in components.items()}
        settings = {name: own.fit(run_for(own.needs, section)) for name, own in written.items()}
        return Components(settings, before_update)
    except ScheduleError as error:
        raise error.located(section=error.section or section, function=COMPONENTS) from None
