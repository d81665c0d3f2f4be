"""spaCy's `before_update` callbacks: dropout on a schedule, and settings for each component."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ..._config.reading import is_block
from ..._core import arguments as check
from ..._core.calls import curve_of, fitted, needs
from ..._core.lengths import Needs, RunLength, needs_of, steps_of, within
from ...combinators import chain
from ...configs import build
from ...errors import ScheduleError, brief, locating, suggest
from ...schedule import Schedule, coerce
from ...shapes import constant
from .config import CALLBACK_SECTION, COMPONENT_KEYS, COMPONENTS
from .connection import resolving_section, run_for
from .length import SpacyRun
from .updates import ComponentUpdate, DropoutUpdate, Update

if TYPE_CHECKING:
    from spacy.language import Language

KEYS = (*COMPONENT_KEYS, "frozen_steps", "layer_decay")


@dataclass(frozen=True)
class ComponentSettings:
    """As they were written, or else fitted: then the schedules count in the run's steps."""

    section: str
    schedules: dict[str, Schedule]  # by key
    frozen_steps: Any = 0
    layer_decay: float | None = None

    @property
    def needs(self) -> Needs:
        frozen = needs_of({"frozen_steps": self.frozen_steps})
        return functools.reduce(operator.or_, map(needs, self.schedules.values()), frozen)

    def fit(self, run: RunLength) -> ComponentSettings:
        """In numbers, and with schedules that wait while the component is frozen."""
        with locating(section=self.section):
            frozen = steps_of("frozen_steps", self.frozen_steps, run)
            schedules = {key: fitted(own, run) for key, own in self.schedules.items()}
        if frozen:
            if not {"scale", "learn_rate"} & set(schedules):
                schedules["scale"] = constant(1)
            for key, own in schedules.items():
                waiting = 0.0 if key in ("scale", "learn_rate") else own.value
                with within(run):  # a percentage stays one, so that a budget can move it
                    schedules[key] = chain(waiting, own, milestones=[self.frozen_steps])
        return replace(self, schedules=schedules, frozen_steps=frozen)

    def rate(self, base: Schedule) -> Schedule:
        """The component's rate, or its top layer's, where the optimizer's is `base`."""
        if "learn_rate" in self.schedules:
            return self.schedules["learn_rate"]
        return base * self.schedules["scale"] if "scale" in self.schedules else base


def read_settings(values: object, section: str) -> ComponentSettings:
    """Check a section, whose schedules may be blocks or built."""
    with locating(section=section):
        return _read(values, section)


def _read(values: object, section: str) -> ComponentSettings:
    if not isinstance(values, Mapping):
        raise ScheduleError(f"must be a section with keys such as scale, not {brief(values)}.")
    for key in values:
        if key not in KEYS:
            raise ScheduleError(
                f"has no key {key!r}.{suggest(key, KEYS)} It takes {', '.join(KEYS)}."
            )
    given = {key: value for key, value in values.items() if value is not None}
    if "scale" in given and "learn_rate" in given:
        raise ScheduleError(
            "has both scale and learn_rate. Keep scale to multiply the optimizer's rate, or "
            "learn_rate to replace it."
        )
    frozen = given.get("frozen_steps", 0)
    frozen = check.from_text(frozen) if isinstance(frozen, str) else frozen
    if not needs_of({"frozen_steps": frozen}):
        frozen = check.whole("frozen_steps", frozen)
    decay = check.positive("layer_decay", given["layer_decay"]) if "layer_decay" in given else None
    if decay is not None and decay > 1:
        raise check.refuse("layer_decay", decay, "must be at most 1. A usual value is 0.8.")
    schedules = {
        key: build(value, f"{section}.{key}") if is_block(value) else coerce(key, value)
        for key in COMPONENT_KEYS
        if (value := given.get(key)) is not None
    }
    return ComponentSettings(section, schedules, frozen, decay)


_CHECKED_STEPS = 10**6


Info = dict[str, Any]
BeforeUpdate = Callable[["Language", Info], None]


class Callback:
    """Stands in for `nlp.update` during a run, and leaves the pipeline as it was afterwards.

    `schedules` are named by their sections, counted from the callback's own.
    """

    schedules: dict[str, Schedule]

    def __init__(self, before_update: Any) -> None:
        if before_update is not None and not callable(before_update):
            raise check.refuse("before_update", before_update, "must be a @callbacks block.")
        self.before_update: BeforeUpdate | None = before_update
        self._update: Any = None
        self.section = f"training.{resolving_section() or 'before_update'}"

    def __call__(self, nlp: Language, info: Info) -> None:
        if self._update is None or self._update.nlp is not nlp:
            self._check_run(nlp.config.interpolate()["training"]["max_steps"])
            self._update = self._stand_in(nlp)
            weakref.finalize(self, self._update.remove)
        values = {key: next(schedule) for key, schedule in self.schedules.items()}
        for key, value in values.items():
            self._check(key, value, self.schedules[key].step - 1)
        self._apply(values, info)
        if self.before_update is not None:
            self.before_update(nlp, info)

    def _stand_in(self, nlp: Language) -> Update:
        raise NotImplementedError

    def _apply(self, values: dict[str, float], info: Info) -> None:
        raise NotImplementedError

    def _check_run(self, max_steps: int) -> None:
        """Raise before the first update for a value that would otherwise fail late in the run."""
        for key, schedule in self.schedules.items():
            steps = 1 if curve_of(schedule).lazy else min(max(max_steps, 0) + 1, _CHECKED_STEPS)
            values = schedule.values(steps)
            first = int(((values < 0) | (values >= _limit(key))).argmax())
            self._check(key, values[first], first)

    def _check(self, key: str, value: float, step: int) -> None:
        if not 0 <= value < _limit(key):
            rule = "A dropout rate must be at least 0 and under 1."
            raise ScheduleError(
                f"gives {value:g} at step {step}. "
                + (rule if _limit(key) == 1 else "It must be at least 0."),
                section=f"{self.section}.{key}",
            )


def _limit(key: str) -> float:
    return 1 if key == "schedule" or key.endswith(".dropout") else float("inf")


class Dropout(Callback):
    def __init__(self, schedule: Schedule, before_update: object = None) -> None:
        super().__init__(before_update)
        self.schedule, self.schedules = schedule, {"schedule": schedule}
        self._check("schedule", schedule.value, schedule.step)

    def _stand_in(self, nlp: Language) -> Update:
        return DropoutUpdate(nlp)

    def _apply(self, values: dict[str, float], info: Info) -> None:
        self._update.drop = float(values["schedule"])


class Components(Callback):
    def __init__(
        self, settings: dict[str, ComponentSettings], before_update: object = None
    ) -> None:
        super().__init__(before_update)
        self.settings = settings
        self.schedules = {
            f"components.{name}.{key}": schedule
            for name, own in settings.items()
            for key, schedule in own.schedules.items()
        }
        self._check_run(0)

    def _stand_in(self, nlp: Language) -> Update:
        decays = {name: own.layer_decay for name, own in self.settings.items()}
        dropping = [name for name, own in self.settings.items() if "dropout" in own.schedules]
        return ComponentUpdate(nlp, decays, dropping, f"{self.section}.components")

    def _apply(self, values: dict[str, float], info: Info) -> None:
        for name, own in self.settings.items():
            current = {key: values[f"components.{name}.{key}"] for key in own.schedules}
            # Under a budget the schedules can get past `frozen_steps` before the run does.
            moves = current.get("scale") or current.get("learn_rate")
            self._update.prepare(name, current, info["step"] < own.frozen_steps and not moves)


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
        return _noted(Dropout(fitted(given, run), before_update), run)


def components(components: Any, before_update: Any = None) -> BeforeUpdate:
    """`schedgen.components.v1`: give components their own rate, weight decay and dropout.

    Args:
        components: For each component's name, any of `scale` (times the optimizer's rate),
            `learn_rate` (in place of it), `frozen_steps`, `layer_decay`, `L2` and `dropout`.
        before_update: Another callback, which is called after this one.
    """
    section = f"training.{resolving_section() or 'before_update'}"
    with locating(section=section, function=COMPONENTS):
        if not isinstance(components, Mapping):
            raise check.refuse("components", components, "must have a section for each component.")
        written = {n: read_settings(v, f"{section}.components.{n}") for n, v in components.items()}
        wanted = functools.reduce(operator.or_, (own.needs for own in written.values()), Needs())
        if (run := run_for(wanted, section)) is None:
            return _never_called
        settings = {name: own.fit(run) for name, own in written.items()}
        return _noted(Components(settings, before_update), run)


def _noted(callback: Callback, run: RunLength) -> Callback:
    """So that its schedules are shown, saved and given the score, also inside another callback."""
    if isinstance(run, SpacyRun):
        run.callbacks[callback.section] = callback
    return callback


def _never_called(nlp: Language, info: Info) -> None:
    """Stands for a callback that spaCy builds only to validate the config."""
