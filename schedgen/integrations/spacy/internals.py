"""Each private name and each frame of spaCy, thinc and confection that schedgen relies on.

| whose      | what                                           | for                                |
|------------|------------------------------------------------|------------------------------------|
| confection | `config` and `overrides` in its outer frame    | the config that is being resolved  |
| confection | `key_parent` (0.1); `key`, `k`, `args` (1.x)   | the section that is being resolved |
| spaCy      | the names of the three modules below           | who resolves it                    |
| spaCy      | `nlp` in their frames                          | the pipeline                       |
| spaCy      | `train`'s resolved block, and its `training_step_iterator` | a logger's way to them |
| spaCy      | the frames of `Language.update` and `rehearse` | where one update ends              |
| spaCy      | `Language._components`                         | a stand-in for a component         |
| spaCy      | `Language._optimizer`                          | dropping one that is out of date   |
| spaCy      | a batcher is a `partial`, with `size`          | the batch size's schedule          |
| thinc      | `self` in `Optimizer.__init__`'s frame         | the optimizer that is being built  |
| thinc      | that sets `L2_is_weight_decay` after the rates | when it is built                   |
| thinc      | `Shim._model`                                  | a torch model's parameters         |
"""

from __future__ import annotations

from collections.abc import Mapping
from types import FrameType
from typing import TYPE_CHECKING, Any

from ..._core.stack import callers
from ...errors import ScheduleError
from .config import LOGGER

if TYPE_CHECKING:
    from spacy.language import Language

LOOP = "spacy.training.loop"
INITIALIZING = "spacy.training.initialize"
PRETRAINING = "spacy.training.pretrain"

Frames = list[tuple[str, FrameType]]


def resolving_section() -> str:
    """The section that confection is resolving, or "" if it is not, or its names have changed."""
    path: list[str] = []
    for module, frame in callers():
        if module.partition(".")[0] == "confection":
            names = frame.f_locals
            function = frame.f_code.co_name
            if "key_parent" in names:  # confection 0.1
                return str(names["key_parent"])
            if function == "resolve" and "self" in names and "kwargs" in names:
                if "args" not in names:  # it is still resolving the positional ones
                    path.append("*")
            elif function in ("resolve_promises", "_recursive_resolve", "<dictcomp>"):
                path += [str(names[key]) for key in ("key", "k") if key in names]
    return ".".join(reversed(path))


def loop_variables() -> dict[str, Any]:
    """The variables of the loop that is setting a logger up, by the resolved `[training]` in them.

    spaCy gives a logger no way to its optimizer or batcher, and builds both twice. The live ones
    are found by their shape and not by a name, and come back under the key "training". That also
    reaches thinc's own generators, and keeps two trainings in one process apart.
    """
    for _, frame in callers():
        for value in list(frame.f_locals.values()):
            if isinstance(value, dict) and hasattr(value.get("optimizer"), "step_schedules"):
                return {**frame.f_locals, "training": value}
    raise ScheduleError(
        "found no training loop around it. In a loop of your own, keep the resolved [training] "
        "block in a variable while you set the logger up.",
        function=LOGGER,
    )


def resolving_call() -> tuple[dict[str, Any], Frames] | None:
    """The variables of the `registry.resolve` call under way, and the frames around it."""
    frames = list(callers())
    for index, (module, frame) in reversed(list(enumerate(frames))):
        is_confection = module.partition(".")[0] == "confection"
        if is_confection and isinstance(frame.f_locals.get("config"), Mapping):
            return frame.f_locals, frames[index + 1 :]
    return None


def optimizer_being_built() -> Any:
    """The thinc `Optimizer` whose constructor is drawing a first value, or `None`."""
    for module, frame in callers():
        if module == "thinc.optimizers" and frame.f_code.co_name == "__init__":
            return frame.f_locals["self"]
    return None


def is_built(optimizer: object) -> bool:
    """Whether thinc's constructor has set each value that can have a schedule."""
    return hasattr(optimizer, "L2_is_weight_decay")


def update_under_way() -> object | None:
    """A mark that is the same throughout one `nlp.update` or `nlp.rehearse`. `None` outside."""
    for module, frame in callers():
        if module == "spacy.language" and frame.f_code.co_name in ("update", "rehearse"):
            mark: object = frame.f_locals.setdefault("schedgen_update", object())
            return mark
    return None


def place_component(nlp: Language, name: str, component: Any) -> None:
    """`nlp.replace_pipe` would build a new one from its factory."""
    nlp._components[nlp.component_names.index(name)] = (name, component)


def forget_optimizer(nlp: Language) -> None:
    """The next one that the pipeline needs is then built from its config."""
    if nlp._optimizer is not None:
        nlp._optimizer = None


def wrapped_model(shim: Any) -> Any:
    """The other framework's model that a thinc shim holds."""
    return shim._model
