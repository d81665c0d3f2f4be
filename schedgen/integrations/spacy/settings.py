"""One component's section under `schedgen.components.v1`: reading, checking and fitting it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ..._config.sections import is_block
from ..._core import arguments as check
from ..._core.cursor import fitted, needs
from ..._core.lengths import needs_of, steps_of
from ..._core.needs import Needs
from ..._core.run_lengths import RunLength, within
from ...combinators import chain
from ...configs import build
from ...errors import ScheduleError, brief, locating, suggest
from ...schedule import Schedule, coerce
from ...shapes import constant
from .config import COMPONENT_KEYS
from .layers import Key, nodes, parameter_depths, torch_modules
from .pipelines import NO_DROPOUT

if TYPE_CHECKING:
    from spacy.language import Language


KEYS = (*COMPONENT_KEYS, "frozen_steps", "layer_decay")


@dataclass(frozen=True)
class UpdateSettings:
    """A component's settings in one update."""

    values: dict[str, float]  # by key
    is_frozen: bool = False

    def rate(self, base: float) -> float:
        """The component's rate, or its top layer's, where the optimizer's is `base`."""
        return self.values.get("learn_rate", base * self.values.get("scale", 1))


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

    def for_update(self, step: int, values: dict[str, float]) -> UpdateSettings:
        """What holds in update `step`, for which its schedules have given `values`."""
        # Under a budget the schedules can get past `frozen_steps` before the run does.
        moves = values.get("scale") or values.get("learn_rate")
        return UpdateSettings(values, step < self.frozen_steps and not moves)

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


def check_trained(nlp: Language, name: str) -> None:
    """Raise unless a training of `nlp` updates this component."""
    if name not in nlp.pipe_names:
        raise ScheduleError(
            f"{name!r} is not in the pipeline.{suggest(name, nlp.pipe_names)} "
            f"It has {', '.join(nlp.pipe_names)}."
        )
    pipe = nlp.get_pipe(name)
    has_weights = any(node.param_names or node.shims for node in nodes(pipe))
    if not has_weights or not getattr(pipe, "is_trainable", False):
        raise ScheduleError(f"{name!r} has no weights to train. Remove its section.")
    if name in nlp.config.interpolate()["training"]["frozen_components"]:
        raise ScheduleError(
            f"{name!r} is in training.frozen_components, so it is never updated. Take it out "
            "there, and use frozen_steps to freeze it for a while."
        )


def layer_factors(pipe: object, name: str, settings: ComponentSettings) -> dict[Key, float]:
    """The factor on the rate for each of a component's parameters that has one."""
    has_dropout = any("dropout_rate" in node.attrs for node in nodes(pipe))
    if "dropout" in settings.schedules and any(torch_modules(pipe)) and not has_dropout:
        raise ScheduleError(NO_DROPOUT.format(name))
    if (decay := settings.layer_decay) is None:
        return {}
    if not (depths := parameter_depths(pipe)):
        raise ScheduleError(
            f"layer_decay needs a torch model with a numbered list of layers, and {name!r} has "
            "none. Remove layer_decay, or give it to the transformer."
        )
    return {key: decay**depth for key, depth in depths.items()}


def upper_limit(section: str) -> float:
    """What the values of a callback's schedule must stay under."""
    return 1 if section.endswith((".schedule", ".dropout")) else float("inf")


def check_value(section: str, value: float, step: int) -> None:
    """Raise for a value that a callback's schedule must not give."""
    if not 0 <= value < upper_limit(section):
        rule = "It must be at least 0."
        if upper_limit(section) == 1:
            rule = "A dropout rate must be at least 0 and under 1."
        raise ScheduleError(f"gives {value:g} at step {step}. {rule}", section=section)
