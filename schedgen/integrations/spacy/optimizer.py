"""The optimizer for a loop around `nlp.update`, which advances its own schedules."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, SupportsIndex, cast

import numpy as np
from thinc.api import Optimizer

from ..._config.sections import Section
from ..._core.cursor import curve_of, fitted, needs
from ..._core.run_lengths import RunLength, within
from ...errors import ScheduleError, locating
from ...schedule import Schedule, unwrap
from ..thinc import ARGUMENTS, SelfAdvancing, as_own, put_value
from .component_rates import ComponentRates, read_components
from .internals import is_built, update_under_way
from .layers import Key

if TYPE_CHECKING:
    from spacy.language import Language

_CREATE = "create_optimizer(nlp, steps=...) from schedgen.integrations.spacy"
_LOOK_AHEAD = np.concatenate([np.arange(1000), np.geomspace(1000, 1e9, 1000).round()])


@dataclass(frozen=True)
class Purpose:
    """What an optimizer was built for."""

    run: RunLength  # what lengths such as "100%" refer to
    config: Section  # interpolated
    nlp: Language | None  # `None` if its components are not what is trained


class Plan(dict[str, Any]):
    """An optimizer's `schedules`, and how far it has got. thinc's class takes no new attributes."""

    def __init__(self, purpose: Purpose) -> None:
        super().__init__()
        self.purpose: Purpose | None = purpose  # until the schedules are fitted to it
        self.components: ComponentRates | None = None
        self.updates = 0
        self.stepped_at = 0  # the updates made when `step_schedules` was last called
        self.idle = 0  # how many of the latest updates were at rate 0
        self.replaced: float | None = None  # the length of a schedule that was ended at rate 0
        self.call: object | None = None  # the `nlp.update` that the latest was made in
        self.keys_seen: set[Key] = set()  # the parameters that the latest has had


class _FollowsUpdates(SelfAdvancing):
    """`PipelineOptimizer`'s methods, which a user's subclass of `Optimizer` gets too."""

    __slots__ = ()
    schedules: Any
    learn_rate: float
    L2: float

    def __setattr__(self, name: str, value: object) -> None:
        keeps_zero = name == "learn_rate" and not value and not getattr(self, name, None)
        super().__setattr__(name, value)
        if is_built(self):
            ended = unwrap(self.schedules.pop(name, None))
            if keeps_zero and ended is not None:
                self.schedules.replaced = 0 if needs(ended) else ended.length or 0

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Until it is prepared, it holds the pipeline and the registry's generators."""
        self.prepare()
        return super().__reduce_ex__(protocol)

    def __call__(self, key: Key, weights: Any, gradient: Any, **kwargs: Any) -> Any:
        plan: Plan = self.schedules
        call = update_under_way()
        is_repeated = call is None and key in plan.keys_seen
        if not plan.updates or call is not plan.call or is_repeated:
            self._begin_update(call)
        plan.keys_seen.add(key)
        apply = super().__call__  # type: ignore[misc]
        if plan.components is None:
            return apply(key, weights, gradient, **kwargs)
        settings, factor = plan.components.of(key)
        if settings.is_frozen:
            gradient.fill(0)
            return weights, gradient
        rate = self.learn_rate
        decay = self.L2
        try:
            put_value(self, "learn_rate", settings.rate(rate) * factor)  # RAdam ignores `lr_scale`
            put_value(self, "L2", settings.values.get("L2", decay))
            return apply(key, weights, gradient, **kwargs)
        finally:
            put_value(self, "learn_rate", rate)
            put_value(self, "L2", decay)

    def step_schedules(self) -> None:
        """Does nothing after one update. After several it is an error."""
        plan: Plan = self.schedules
        if (count := plan.updates - plan.stepped_at) > 1:
            raise ScheduleError(
                f"was called after {count:,} updates, but this optimizer has advanced its "
                "schedules at each of them, nlp.rehearse's included. Remove the call. For a rate "
                "that moves only when it is told to, use thinc's own Adam(schedule), which gives "
                "all components one rate.",
                function="step_schedules",
            )
        plan.stepped_at = plan.updates

    @property
    def has_drawn_next(self) -> bool:
        return not self.schedules.updates

    def component_schedules(self) -> dict[str, dict[str, Schedule]]:
        components = self.schedules.components
        if components is None:
            return {}
        return {name: own.schedules for name, own in components.settings.items()}

    def prepare(self) -> None:
        plan: Plan = self.schedules
        if plan.purpose is not None:
            self._fit_to(plan.purpose)
            plan.purpose = None
        for name in plan:
            plan[name] = as_own(self, name)  # type: ignore[arg-type]

    def _fit_to(self, purpose: Purpose) -> None:
        plan: Plan = self.schedules
        ready = {}
        found = {}
        try:
            with within(None):
                for name, source in plan.items():
                    if (schedule := unwrap(source)) is not None and needs(schedule):
                        ready[name] = _fit(name, schedule, purpose.run)
                if purpose.nlp is not None:
                    found = read_components(purpose.config, purpose.run)
        except ScheduleError as error:
            advice = f"To state the lengths of a loop of your own, use {_CREATE}."
            raise ScheduleError(f"{error} {advice}") from error
        if found and purpose.nlp is not None:
            plan.components = ComponentRates(purpose.nlp, found)
        for name, schedule in ready.items():
            plan[name] = schedule
            put_value(self, name, next(schedule))

    def _begin_update(self, call: object | None) -> None:
        self.prepare()
        plan: Plan = self.schedules
        plan.idle = self._count_idle()
        if plan.components is not None:
            plan.components.advance()
        if plan.updates:
            for name, schedule in plan.items():
                put_value(self, name, next(schedule))
        plan.updates += 1
        plan.call = call
        plan.keys_seen.clear()

    def _count_idle(self) -> int:
        """The updates in a row at rate 0, with the next. Too many past the end are an error."""
        plan: Plan = self.schedules
        rate = plan.get("learn_rate")
        if rate is None:
            is_zero = plan.replaced is not None and not self.learn_rate
        else:
            is_zero = not rate.at(self._next_step(rate))
        if not is_zero or (plan.components and plan.components.has_own_rate()):
            return 0
        idle = plan.idle + 1
        if rate is not None:
            _refuse_after_the_end(rate, self._next_step(rate), idle)
        elif idle > max((plan.replaced or 0) / 10, 1):  # as by `*= 0.5` at the start of a warmup
            raise ScheduleError(
                "optimizer.learn_rate was set to 0, which ended its schedule, so these updates "
                "learn nothing. Before a warmup's first update it is 0, and so is any multiple of "
                f"it. Set it to a number above 0, or give a schedule to {_CREATE}."
            )
        return idle

    def _next_step(self, schedule: Schedule) -> int:
        return schedule.step - 1 if self.has_drawn_next else schedule.step


class PipelineOptimizer(_FollowsUpdates, Optimizer):
    """thinc's `Optimizer`, as `create_optimizer` gives it and as spaCy builds it from our blocks.

    It advances once for each update, and applies the components' rates and freezing. After an
    update, `learn_rate` is the value just used. A value that is set on it ends that schedule.
    """

    __slots__ = ()


def adopt(optimizer: Any, plan: Plan) -> SelfAdvancing:
    """Make a thinc optimizer follow `plan`, in place: spaCy keeps the one that it has built."""
    if not isinstance(optimizer, _FollowsUpdates):
        plan.update(optimizer.schedules)
        optimizer.schedules = plan
        kind: type = type(optimizer)
        optimizer.__class__ = _following(kind)
    return cast("SelfAdvancing", optimizer)


@functools.cache
def _following(kind: type) -> type:
    if kind is Optimizer:
        return PipelineOptimizer
    return type(kind.__name__, (_FollowsUpdates, kind), {"__slots__": ()})


def _fit(attribute: str, schedule: Schedule, run: RunLength) -> Schedule:
    with locating(section=f"training.optimizer.{ARGUMENTS.get(attribute, attribute)}"):
        return fitted(schedule, run).seek(0)


def _refuse_after_the_end(rate: Schedule, step: int, idle: int) -> None:
    """`step` is the last of `idle` updates in a row at rate 0."""
    end = step + 1 - idle
    if idle > max(end / 10, 1) and _has_ended(rate, end, step):
        raise ScheduleError(
            f"the learning rate has been 0 since its schedule ended at step {end:,}, so these "
            "updates learn nothing. Each nlp.update and each nlp.rehearse is a step. For a "
            f"fresh schedule that fits your loop, use {_CREATE}. Or set optimizer.learn_rate "
            "to a number."
        )


def _has_ended(rate: Schedule, end: int, step: int) -> bool:
    """Whether the zeros from `end` to `step` are no pause. A generator is never run ahead."""
    if curve_of(rate).lazy:
        return end > 0
    return not rate.at(step + _LOOK_AHEAD).any()
