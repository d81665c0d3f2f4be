"""Stand-ins for `nlp.update`, through which callbacks reach into an update.

spaCy's loop calls `nlp.update` for the gradients, and then each component's
`finish_update(optimizer)`. Between the two, a stand-in takes the place of each component that
has settings, and hands it an optimizer with those settings. A parser takes no new attributes, so
its method cannot simply be replaced.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ...errors import ScheduleError, locating, suggest
from .config import COMPONENTS, NO_DROPOUT

if TYPE_CHECKING:
    from spacy.language import Language
    from thinc.api import Model


class Update:
    """Takes the place of `nlp.update` until it is removed. Several may be stacked."""

    shadowed: object

    def __init__(self, nlp: Language) -> None:
        self.nlp: Any = nlp
        self.active = True
        below = vars(nlp).get("update")
        while isinstance(below, Update):  # one of this kind is left from an earlier run
            if type(below) is type(self):
                below.remove()
            below = below.shadowed
        self.update: Callable[..., object] = nlp.update
        self.shadowed = vars(nlp).get("update")
        nlp.update = self  # type: ignore[method-assign]

    def __call__(self, *args: object, **kwargs: Any) -> object:
        return self.run(*args, **kwargs) if self.active else self.update(*args, **kwargs)

    def run(self, *args: object, **kwargs: Any) -> object:
        raise NotImplementedError

    def remove(self) -> None:
        self.active = False
        while isinstance(top := vars(self.nlp).get("update"), Update) and not top.active:
            del self.nlp.update
            if top.shadowed is not None:
                self.nlp.update = top.shadowed

    def __reduce__(self) -> tuple[object, ...]:
        """A pickled pipeline gets its plain method back, and so needs no schedgen."""
        return getattr, (self.nlp, "update")


class DropoutUpdate(Update):
    """Replaces `drop`. A rate set on the models would be overwritten by each update."""

    drop = 0.0

    def run(self, *args: object, **kwargs: Any) -> object:
        return self.update(*args, **{**kwargs, "drop": self.drop})


class ComponentUpdate(Update):
    def __init__(
        self, nlp: Language, decays: Mapping[str, float | None], dropping: list[str], section: str
    ) -> None:
        self._factors = {}
        for name, decay in decays.items():
            with locating(section=f"{section}.{name}", function=COMPONENTS):
                self._factors[name] = _layer_factors(nlp, name, decay)
                pipe = nlp.get_pipe(name)
                has_dropout = any("dropout_rate" in node.attrs for node in nodes(pipe))
                if name in dropping and any(torch_modules(pipe)) and not has_dropout:
                    raise ScheduleError(NO_DROPOUT.format(name))
        self._waiting: dict[str, _Component] = {}  # for their `finish_update`
        super().__init__(nlp)

    def prepare(self, name: str, values: dict[str, float], frozen: bool) -> None:
        """Set one component's values for the next update."""
        self._waiting[name] = _Component(self, name, values, frozen, self._factors[name])

    def run(self, *args: object, **kwargs: Any) -> object:
        config = dict(kwargs.get("component_cfg") or {})
        for name, stand_in in self._waiting.items():
            self.place(name, stand_in.pipe)
            if "dropout" in stand_in.values:
                config[name] = {**config.get(name, {}), "drop": float(stand_in.values["dropout"])}
        losses = self.update(*args, **{**kwargs, "component_cfg": config})
        if kwargs.get("sgd") is False:
            for name, stand_in in self._waiting.items():
                self.place(name, stand_in)
        return losses

    def place(self, name: str, component: Any) -> None:
        self.nlp._components[self.nlp.component_names.index(name)] = (name, component)

    def finished(self, name: str) -> None:
        self.place(name, self._waiting.pop(name).pipe)


def _layer_factors(nlp: Language, name: str, decay: float | None) -> dict[Key, float]:
    """Check a component, and give the factor on the rate for each parameter that has one."""
    if name not in nlp.pipe_names:
        raise ScheduleError(
            f"{name!r} is not in the pipeline.{suggest(name, nlp.pipe_names)} "
            f"It has {', '.join(nlp.pipe_names)}."
        )
    pipe = nlp.get_pipe(name)
    if not has_weights(pipe) or not getattr(pipe, "is_trainable", False):
        raise ScheduleError(f"{name!r} has no weights to train. Remove its section.")
    if name in nlp.config.interpolate()["training"]["frozen_components"]:
        raise ScheduleError(
            f"{name!r} is in training.frozen_components, so it is never updated. Take it out "
            "there, and use frozen_steps to freeze it for a while."
        )
    if decay is None:
        return {}
    if not (depths := layer_depths(pipe)):
        raise ScheduleError(
            f"layer_decay needs a torch model with a numbered list of layers, and {name!r} has "
            "none. Remove layer_decay, or give it to the transformer."
        )
    return {key: decay**depth for key, depth in depths.items()}


class _Component:
    """Stands in for a component until its `finish_update` is called."""

    def __init__(
        self,
        owner: ComponentUpdate,
        name: str,
        values: dict[str, float],
        frozen: bool,
        factors: dict[Key, float],
    ) -> None:
        self.pipe = owner.nlp.get_pipe(name)
        self.owner, self.name, self.values = owner, name, values
        self.frozen, self.factors = frozen, factors

    def __getattr__(self, name: str) -> Any:
        return getattr(self.pipe, name)

    def finish_update(self, optimizer: Any) -> None:
        self.owner.finished(self.name)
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


def has_weights(pipe: object) -> bool:
    return any(node.param_names or node.shims for node in nodes(pipe))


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
