"""The settings of `schedgen.components.v1`, for an optimizer, which sees only parameters."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from ..._config.sections import Section, walk
from ..._core.run_lengths import RunLength
from ...errors import ScheduleError, locating
from .config import CALLBACK_SECTION, COMPONENTS
from .layers import Key, nodes
from .settings import ComponentSettings, UpdateSettings, check_value, layer_factors, read_settings

if TYPE_CHECKING:
    from spacy.language import Language

_PLAIN = UpdateSettings({})


def read_components(config: Section, run: RunLength) -> dict[str, ComponentSettings]:
    """Those in an interpolated config, fitted. Dropout is left out: it is `nlp.update`'s own."""
    found = {}
    for section, block in walk(config):
        if section.startswith(CALLBACK_SECTION) and block.get("@callbacks") == COMPONENTS:
            for name, values in block["components"].items():
                own = read_settings(values, f"{section}.components.{name}")
                schedules = {key: each for key, each in own.schedules.items() if key != "dropout"}
                found[name] = replace(own, schedules=schedules).fit(run)
    return found


class ComponentRates:
    """Which component each parameter belongs to, and that component's values in this update."""

    def __init__(self, nlp: Language, settings: dict[str, ComponentSettings]) -> None:
        self.nlp: Language | None = nlp  # a pickle leaves it out
        self.settings = settings
        self._now: dict[str, UpdateSettings] = {}
        self._parameters: dict[Key, tuple[str | None, float]] = {}  # the component, and a factor
        self._layers: dict[Key, list[str]] = {}  # the components that each is in
        self._shims: dict[int, list[str]] = {}
        self._factors: dict[str, dict[Key, float]] = {}
        for name, own in settings.items():
            if name not in nlp.component_names:
                raise ScheduleError(
                    f"{name!r} is not in the pipeline, which has {', '.join(nlp.component_names)}. "
                    "Delete this section from nlp.config, or give it the component's new name.",
                    section=own.section,
                )

    def upcoming(self) -> dict[str, UpdateSettings]:
        """The values for the next update, by component. Nothing moves."""
        found = {}
        for name, own in self.settings.items():
            step = max((schedule.step for schedule in own.schedules.values()), default=0)
            values = {key: schedule.at(step) for key, schedule in own.schedules.items()}
            for key, value in values.items():
                check_value(f"{own.section}.{key}", value, step)
            found[name] = own.for_update(step, values)
        return found

    def has_own_rate(self) -> bool:
        """Whether a component learns in the next update even if the optimizer's rate is 0."""
        return any(own.rate(0) for own in self.upcoming().values())

    def advance(self) -> None:
        self._now = self.upcoming()
        for own in self.settings.values():
            for schedule in own.schedules.values():
                next(schedule)

    def of(self, key: Key) -> tuple[UpdateSettings, float]:
        """A parameter's settings, and its layer's factor on the rate."""
        if key not in self._parameters:  # a new label can bring new layers at any time
            if key not in self._layers:
                self._look_at_pipeline()
            self._parameters[key] = self._find(key)
        name, factor = self._parameters[key]
        return (_PLAIN if name is None else self._now[name]), factor

    def _look_at_pipeline(self) -> None:
        if self.nlp is None:
            return
        self._layers = {}
        self._shims = {}
        for name, pipe in self.nlp.components:
            for node in nodes(pipe):
                for parameter in node.param_names:
                    self._layers.setdefault((node.id, parameter), []).append(name)
                for shim in node.shims:
                    self._shims.setdefault(shim.id, []).append(name)
        for name, own in self.settings.items():
            with locating(section=own.section, function=COMPONENTS):
                self._factors[name] = layer_factors(self.nlp.get_pipe(name), name, own)

    def _find(self, key: Key) -> tuple[str | None, float]:
        """A layer and a shim can have the same id, so a layer's parameter is looked for first."""
        for name in self._layers.get(key) or self._shims.get(key[0], []):
            if name in self.settings:
                return name, self._factors[name].get(key, 1)
        return None, 1

    def __getstate__(self) -> dict[str, object]:
        self._look_at_pipeline()
        return vars(self) | {"nlp": None}
