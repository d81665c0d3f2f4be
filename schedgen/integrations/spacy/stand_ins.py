"""What takes the place of `nlp.update` and of a component while a callback of ours acts.

spaCy's loop calls `nlp.update` for the gradients, and then each component's
`finish_update(optimizer)`. Between the two, a stand-in takes the place of each component that
has settings, and hands it an optimizer with those settings. A parser takes no new attributes, so
its method cannot simply be replaced.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...errors import ScheduleError
from ..thinc import SelfAdvancing
from .config import COMPONENTS
from .internals import place_component
from .layers import Key, is_updated
from .settings import UpdateSettings

if TYPE_CHECKING:
    from spacy.language import Language


@dataclass(frozen=True)
class Step:
    """What a callback asks of one update."""

    drop: float | None  # a rate that is set on the models would be overwritten
    settings: dict[str, UpdateSettings]
    factors: dict[str, dict[Key, float]]


class Update:
    """Takes the place of `nlp.update` from a callback's call to the end of that update."""

    def __init__(self, nlp: Language) -> None:
        self.nlp: Any = nlp
        self.step: Step | None = None
        self._below: Callable[..., object] | None = None  # while it is in place
        self._shadowed: object = None
        self._placed: list[Component] = []

    def begin(self, step: Step) -> None:
        self.step = step
        if self._below is None:
            self._below = self.nlp.update
            self._shadowed = vars(self.nlp).get("update")
            self.nlp.update = self

    def end(self) -> None:
        """Under someone else's wrapper it stays in place, and passes the calls on."""
        self.step = None
        while isinstance(top := vars(self.nlp).get("update"), Update) and top.step is None:
            del self.nlp.update
            if top._shadowed is not None:
                self.nlp.update = top._shadowed
            top._below = None

    def __call__(self, *args: object, **kwargs: Any) -> object:
        step = self.step
        update = self._below or self.nlp.update
        self._withdraw()
        if step is None:
            return update(*args, **kwargs)
        if step.drop is not None:
            kwargs["drop"] = step.drop
        config = dict(kwargs.get("component_cfg") or {})
        for name, settings in step.settings.items():
            if "dropout" in settings.values:
                config[name] = {**config.get(name, {}), "drop": float(settings.values["dropout"])}
        try:
            losses = update(*args, **{**kwargs, "component_cfg": config})
            if kwargs.get("sgd") is False:  # more gradients may follow
                self._stand_in(step, kwargs.get("exclude", ()))
        finally:
            if not self._placed:
                self.end()
        return losses

    def _stand_in(self, step: Step, exclude: Collection[str]) -> None:
        """For each component with settings, or else for one, whose `finish_update` ends this."""
        trained = [name for name, pipe in self.nlp.pipeline if is_updated(pipe)]
        trained = [name for name in trained if name not in exclude]
        with_settings = [name for name in trained if name in step.settings]
        for name in with_settings or trained[:1]:
            stand_in = Component(self.nlp.get_pipe(name), self, name, step)
            place_component(self.nlp, name, stand_in)
            self._placed.append(stand_in)

    def _withdraw(self) -> None:
        while self._placed:
            self.release(self._placed[-1])

    def release(self, stand_in: Component) -> None:
        """Give a component its place back."""
        self._placed.remove(stand_in)
        place_component(self.nlp, stand_in.name, stand_in.pipe)

    def __reduce__(self) -> tuple[object, ...]:
        """A pickled pipeline gets its plain method back, and so needs no schedgen."""
        return getattr, (self.nlp, "update")


@dataclass(eq=False)
class Component:
    """Stands in for a component until its `finish_update` is called."""

    pipe: Any
    owner: Update
    name: str
    step: Step

    def __getattr__(self, name: str) -> Any:
        return getattr(self.pipe, name)

    def finish_update(self, optimizer: Any) -> None:
        self.owner.release(self)
        self.owner.end()
        settings = self.step.settings.get(self.name)
        if settings is None or _applies_settings(optimizer, self.name):
            self.pipe.finish_update(optimizer)
            return
        keys = ["learn_rate", "L2"] if "L2" in settings.values else ["learn_rate"]
        for key in keys:
            if not hasattr(optimizer, key):
                raise ScheduleError(
                    f"sets the optimizer's {key}, which {type(optimizer).__name__} lacks.",
                    function=COMPONENTS,
                )
        before = {key: getattr(optimizer, key) for key in keys}
        rate = settings.rate(optimizer.learn_rate)
        factors = self.step.factors[self.name]
        try:
            if "L2" in settings.values:
                optimizer.L2 = settings.values["L2"]
            self.pipe.finish_update(_Optimizer(optimizer, rate, factors, settings.is_frozen))
        finally:
            for key, value in before.items():
                setattr(optimizer, key, value)


def _applies_settings(optimizer: object, name: str) -> bool:
    """One that spaCy has built from our blocks has read them in the pipeline's config."""
    if not isinstance(optimizer, SelfAdvancing):
        return False
    optimizer.prepare()
    if name not in optimizer.component_schedules():
        raise ScheduleError(
            f"has settings for {name!r}, but this optimizer takes them from the pipeline's config, "
            "which has none. Put the callback's block in that config, or use thinc's own Adam.",
            function=COMPONENTS,
        )
    return True


class _Optimizer:
    """Sets the rate for each parameter in turn. RAdam would ignore `lr_scale`."""

    def __init__(self, optimizer: Any, rate: float, factors: dict[Key, float], frozen: bool):
        self._optimizer = optimizer
        self._rate = rate
        self._factors = factors
        self._frozen = frozen
        optimizer.learn_rate = rate

    def __getattr__(self, name: str) -> Any:
        return getattr(self._optimizer, name)

    def __call__(self, key: Key, weights: Any, gradient: Any, **kwargs: Any) -> Any:
        if self._frozen:
            gradient.fill(0)
            return weights, gradient
        self._optimizer.learn_rate = self._rate * self._factors.get(key, 1)
        return self._optimizer(key, weights, gradient, **kwargs)
