"""spaCy's `before_update` callbacks: dropout on a schedule, and settings for each component."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ..._core import arguments as check
from ..._core.cursor import curve_of, fitted, needs
from ..._core.needs import Needs
from ..._core.run_lengths import RunLength
from ...errors import locating
from ...schedule import Schedule, coerce
from .config import CALLBACK_SECTION, COMPONENTS
from .handover import wrap_rate
from .internals import resolving_section
from .layers import Key
from .length import SpacyRun
from .resolving import run_for
from .settings import (
    ComponentSettings,
    check_trained,
    check_value,
    layer_factors,
    read_settings,
    upper_limit,
)
from .stand_ins import Step, Update

if TYPE_CHECKING:
    from spacy.language import Language


_CHECKED_STEPS = 10**6


Info = dict[str, Any]
"""What spaCy tells a callback or a logger of an update."""
BeforeUpdate = Callable[["Language", Info], None]


class Callback:
    """Stands in for `nlp.update` during each update, and leaves the pipeline as it was afterwards.

    `schedules` are named by their sections, counted from the callback's own.
    """

    def __init__(
        self, dropout: Schedule | None, settings: dict[str, ComponentSettings], before_update: Any
    ) -> None:
        if before_update is not None and not callable(before_update):
            raise check.refuse("before_update", before_update, "must be a @callbacks block.")
        self.settings = settings
        self.before_update = before_update
        self.section = _own_section()
        self.schedules: dict[str, Schedule] = {}
        if dropout is not None:
            self.schedules["schedule"] = dropout
        for name, own in settings.items():
            self.schedules |= {f"components.{name}.{k}": s for k, s in own.schedules.items()}
        self._update: Update | None = None
        self._factors: dict[str, dict[Key, float]] = {}
        self._check_run(0)

    def __call__(self, nlp: Language, info: Info) -> None:
        if self._update is None or self._update.nlp is not nlp:
            self._prepare(nlp)
            self._update = Update(nlp)
        values = {key: next(schedule) for key, schedule in self.schedules.items()}
        for key, value in values.items():
            check_value(f"{self.section}.{key}", value, self.schedules[key].step - 1)
        settings = {}
        for name, own in self.settings.items():
            current = {key: values[f"components.{name}.{key}"] for key in own.schedules}
            settings[name] = own.for_update(info["step"], current)
        drop = float(values["schedule"]) if "schedule" in values else None
        self._update.begin(Step(drop, settings, self._factors))
        if self.before_update is not None:
            try:
                self.before_update(nlp, info)
            except BaseException:
                self._update.end()
                raise

    def _prepare(self, nlp: Language) -> None:
        self._check_run(nlp.config.interpolate()["training"]["max_steps"])
        for name, own in self.settings.items():
            with locating(section=f"{self.section}.components.{name}", function=COMPONENTS):
                check_trained(nlp, name)
                self._factors[name] = layer_factors(nlp.get_pipe(name), name, own)
        if self.settings:
            wrap_rate(nlp)

    def _check_run(self, max_steps: int) -> None:
        """Raise before the first update for a value that would otherwise fail late in the run."""
        for key, schedule in self.schedules.items():
            section = f"{self.section}.{key}"
            steps = 1 if curve_of(schedule).lazy else min(max(max_steps, 0) + 1, _CHECKED_STEPS)
            values = schedule.values(steps)
            first = int(((values < 0) | (values >= upper_limit(section))).argmax())
            check_value(section, values[first], first)


def dropout(schedule: Any, before_update: Any = None) -> BeforeUpdate:
    """`schedgen.dropout.v1`: make update k use value k of `schedule` as its dropout.

    Args:
        schedule: A schedule, a number or a list. It takes the place of `training.dropout`.
        before_update: Another callback, which is called after this one.
    """
    with locating(section=CALLBACK_SECTION, function="dropout"):
        given = coerce("schedule", schedule)
        if (run := run_for(needs(given), CALLBACK_SECTION)) is None:
            return _never_called
        return _noted(Callback(fitted(given, run), {}, before_update), run)


def components(components: Any, before_update: Any = None) -> BeforeUpdate:
    """`schedgen.components.v1`: give components their own rate, weight decay and dropout.

    Args:
        components: For each component's name, any of `scale` (times the optimizer's rate),
            `learn_rate` (in place of it), `frozen_steps`, `layer_decay`, `L2` and `dropout`.
        before_update: Another callback, which is called after this one.
    """
    section = _own_section()
    with locating(section=section, function=COMPONENTS):
        if not isinstance(components, Mapping):
            raise check.refuse("components", components, "must have a section for each component.")
        written = {n: read_settings(v, f"{section}.components.{n}") for n, v in components.items()}
        wanted = functools.reduce(operator.or_, (own.needs for own in written.values()), Needs())
        if (run := run_for(wanted, section)) is None:
            return _never_called
        settings = {name: own.fit(run) for name, own in written.items()}
        return _noted(Callback(None, settings, before_update), run)


def _own_section() -> str:
    """That of the callback which is being built, as it may be inside another."""
    return f"training.{resolving_section() or 'before_update'}"


def _noted(callback: Callback, run: RunLength) -> Callback:
    """So that its schedules are shown, saved and given the score, also inside another callback."""
    if isinstance(run, SpacyRun):
        run.callbacks[callback.section] = callback
    return callback


def _never_called(nlp: Language, info: Info) -> None:
    """Stands for a callback that spaCy builds only to validate the config."""
