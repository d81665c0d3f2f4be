"""spaCy's `before_update` callbacks: dropout on a schedule, and settings for each component.

spaCy's loop calls `nlp.update` for the gradients, and then each component's
`finish_update(optimizer)`. Between the two, a stand-in takes the place of each component that
has settings, and hands it an optimizer with those settings. A parser takes no new attributes, so
its method cannot simply be replaced.
"""

from __future__ import annotations

import functools
import operator
import re
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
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
from .config import CALLBACK_SECTION, COMPONENT_KEYS, COMPONENTS, NO_DROPOUT
from .connection import resolving_section, run_for
from .length import SpacyRun

if TYPE_CHECKING:
    from spacy.language import Language
    from thinc.api import Model


class _Update:
    """Takes the place of `nlp.update` until it is removed. Each callback stacks one."""

    shadowed: object
    drop: float | None = None  # a rate that is set on the models would be overwritten

    def __init__(self, nlp: Language, section: str) -> None:
        self.nlp: Any = nlp
        self.section, self.active = section, True
        self.waiting: dict[str, _Component] = {}  # for their `finish_update`
        below = vars(nlp).get("update")
        while isinstance(below, _Update):
            if below.section == section:  # it is left from an earlier run
                below.remove()
            below = below.shadowed
        self.update: Callable[..., object] = nlp.update
        self.shadowed = vars(nlp).get("update")
        nlp.update = self  # type: ignore[method-assign]

    def __call__(self, *args: object, **kwargs: Any) -> object:
        if not self.active:
            return self.update(*args, **kwargs)
        if self.drop is not None:
            kwargs["drop"] = self.drop
        config = dict(kwargs.get("component_cfg") or {})
        for name, stand_in in self.waiting.items():
            self.place(name, stand_in.pipe)
            if "dropout" in stand_in.values:
                config[name] = {**config.get(name, {}), "drop": float(stand_in.values["dropout"])}
        losses = self.update(*args, **{**kwargs, "component_cfg": config})
        if kwargs.get("sgd") is False:
            for name, stand_in in self.waiting.items():
                self.place(name, stand_in)
        return losses

    def place(self, name: str, component: object) -> None:
        self.nlp._components[self.nlp.component_names.index(name)] = (name, component)

    def remove(self) -> None:
        self.active = False
        while isinstance(top := vars(self.nlp).get("update"), _Update) and not top.active:
            del self.nlp.update
            if top.shadowed is not None:
                self.nlp.update = top.shadowed

    def __reduce__(self) -> tuple[object, ...]:
        """A pickled pipeline gets its plain method back, and so needs no schedgen."""
        return getattr, (self.nlp, "update")


def _layer_factors(nlp: Language, name: str, settings: ComponentSettings) -> dict[Key, float]:
    """Check a component, and give the factor on the rate for each parameter that has one."""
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
    has_dropout = any("dropout_rate" in node.attrs for node in nodes(pipe))
    if "dropout" in settings.schedules and any(torch_modules(pipe)) and not has_dropout:
        raise ScheduleError(NO_DROPOUT.format(name))
    if (decay := settings.layer_decay) is None:
        return {}
    if not (depths := layer_depths(pipe)):
        raise ScheduleError(
            f"layer_decay needs a torch model with a numbered list of layers, and {name!r} has "
            "none. Remove layer_decay, or give it to the transformer."
        )
    return {key: decay**depth for key, depth in depths.items()}


@dataclass
class _Component:
    """Stands in for a component until its `finish_update` is called."""

    pipe: Any
    owner: _Update
    name: str
    values: dict[str, float]
    frozen: bool
    factors: dict[Key, float]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.pipe, name)

    def finish_update(self, optimizer: Any) -> None:
        self.owner.place(self.name, self.owner.waiting.pop(self.name).pipe)
        keys = ["learn_rate", "L2"] if "L2" in self.values else ["learn_rate"]
        for key in keys:
            if not hasattr(optimizer, key):
                raise ScheduleError(
                    f"sets the optimizer's {key}, which {type(optimizer).__name__} lacks.",
                    function=COMPONENTS,
                )
        before = {key: getattr(optimizer, key) for key in keys}
        rate = self.values.get("learn_rate", optimizer.learn_rate * self.values.get("scale", 1))
        try:
            if "L2" in self.values:
                optimizer.L2 = self.values["L2"]
            self.pipe.finish_update(_Optimizer(optimizer, rate, self.factors, self.frozen))
        finally:
            for key, value in before.items():
                setattr(optimizer, key, value)


class _Optimizer:
    """Sets the rate for each parameter in turn. RAdam would ignore `lr_scale`."""

    def __init__(self, optimizer: Any, rate: float, factors: dict[Key, float], frozen: bool):
        self._optimizer, self._rate, self._factors, self._frozen = optimizer, rate, factors, frozen
        optimizer.learn_rate = rate

    def __getattr__(self, name: str) -> Any:
        return getattr(self._optimizer, name)

    def __call__(self, key: Key, weights: Any, gradient: Any, **kwargs: Any) -> Any:
        if self._frozen:
            gradient.fill(0)
            return weights, gradient
        self._optimizer.learn_rate = self._rate * self._factors.get(key, 1)
        return self._optimizer(key, weights, gradient, **kwargs)


Key = tuple[int, str]
"""What thinc calls the optimizer with: the id of a layer or a shim, and a parameter's name."""


def nodes(pipe: object) -> list[Model[Any, Any]]:
    """The thinc layers of a component, in an order that is the same in every process."""
    model: Any = getattr(pipe, "model", None)
    return list(model.walk()) if hasattr(model, "walk") else []


def torch_modules(pipe: object) -> Iterator[tuple[Any, Any]]:
    """Each shim that wraps a torch module, and that module."""
    for node in nodes(pipe):
        for shim in node.shims:
            if hasattr(module := getattr(shim, "_model", None), "named_parameters"):
                yield shim, module


def layer_depths(pipe: object) -> dict[Key, int]:
    """How far below the top layer each parameter of a transformer is. Empty if there is none.

    The layers are the longest numbered list in the module, whatever its name. The embeddings,
    and all else that comes before the list, are one below its first layer.
    """
    depths = {}
    for shim, module in torch_modules(pipe):
        names = [name for name, _ in module.named_parameters()]
        lists: dict[str, dict[str, int]] = defaultdict(dict)
        for name in names:
            if found := re.match(r"((?:.*?\.)??)(\d+)\.", name):
                lists[found[1]][name] = int(found[2])
        layers = max(lists.values(), key=lambda each: len(set(each.values())), default={})
        order = sorted(set(layers.values()), reverse=True)
        if len(order) < 2:
            continue
        first = names.index(next(iter(layers)))
        for index, name in enumerate(names):
            below = index < first or "embed" in name
            outside = len(order) if below else 0
            depths[shim.id, name] = order.index(layers[name]) if name in layers else outside
    return depths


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
"""What spaCy tells a callback or a logger of an update."""
BeforeUpdate = Callable[["Language", Info], None]


class Callback:
    """Stands in for `nlp.update` during a run, and leaves the pipeline as it was afterwards.

    `schedules` are named by their sections, counted from the callback's own.
    """

    def __init__(
        self, dropout: Schedule | None, settings: dict[str, ComponentSettings], before_update: Any
    ) -> None:
        if before_update is not None and not callable(before_update):
            raise check.refuse("before_update", before_update, "must be a @callbacks block.")
        self.settings, self.before_update = settings, before_update
        self.section = f"training.{resolving_section() or 'before_update'}"
        self.schedules = {} if dropout is None else {"schedule": dropout}
        for name, own in settings.items():
            self.schedules |= {f"components.{name}.{k}": s for k, s in own.schedules.items()}
        self._update: _Update | None = None
        self._factors: dict[str, dict[Key, float]] = {}
        self._check_run(0)

    def __call__(self, nlp: Language, info: Info) -> None:
        if self._update is None or self._update.nlp is not nlp:
            self._check_run(nlp.config.interpolate()["training"]["max_steps"])
            for name, own in self.settings.items():
                with locating(section=f"{self.section}.components.{name}", function=COMPONENTS):
                    self._factors[name] = _layer_factors(nlp, name, own)
            self._update = _Update(nlp, self.section)
            weakref.finalize(self, self._update.remove)
        values = {key: next(schedule) for key, schedule in self.schedules.items()}
        for key, value in values.items():
            self._check(key, value, self.schedules[key].step - 1)
        self._update.drop = float(values["schedule"]) if "schedule" in values else None
        for name, own in self.settings.items():
            current = {key: values[f"components.{name}.{key}"] for key in own.schedules}
            # Under a budget the schedules can get past `frozen_steps` before the run does.
            moves = current.get("scale") or current.get("learn_rate")
            frozen = info["step"] < own.frozen_steps and not moves
            self._update.waiting[name] = _Component(
                nlp.get_pipe(name), self._update, name, current, frozen, self._factors[name]
            )
        if self.before_update is not None:
            self.before_update(nlp, info)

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
    section = f"training.{resolving_section() or 'before_update'}"
    with locating(section=section, function=COMPONENTS):
        if not isinstance(components, Mapping):
            raise check.refuse("components", components, "must have a section for each component.")
        written = {n: read_settings(v, f"{section}.components.{n}") for n, v in components.items()}
        wanted = functools.reduce(operator.or_, (own.needs for own in written.values()), Needs())
        if (run := run_for(wanted, section)) is None:
            return _never_called
        settings = {name: own.fit(run) for name, own in written.items()}
        return _noted(Callback(None, settings, before_update), run)


def _noted(callback: Callback, run: RunLength) -> Callback:
    """So that its schedules are shown, saved and given the score, also inside another callback."""
    if isinstance(run, SpacyRun):
        run.callbacks[callback.section] = callback
    return callback


def _never_called(nlp: Language, info: Info) -> None:
    """Stands for a callback that spaCy builds only to validate the config."""
