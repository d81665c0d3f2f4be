"""What spaCy and confection do not tell our functions, read from the call stack.

spaCy resolves `[training]` for one of two purposes:

- to train, with a pipeline that is ready. Epochs are counted then;
- to validate it or to make a spare optimizer, when the corpus may be unreadable or gone.
  Nothing is counted then, and an epoch is given a length that the schedule fits.

Our own loop says what its run is, with `lengths.within`, so no pipeline is looked for.
"""

from __future__ import annotations

import sys
import traceback
import warnings
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass
from types import FrameType
from typing import Any, cast

import numpy as np

from ..._core.arguments import MAX_STEP
from ..._core.calls import behind, curve_of, fitted, map_nested, needs
from ..._core.lengths import Needs, RunLength, current_run, within
from ...errors import ScheduleError
from .config import DEFAULTS, LOGGER
from .length import SpacyRun

_NOT_TRAINING = ("spacy.language", "spacy.training.initialize", "spacy.cli.", "spacy.util")
_RUN = "schedgen_run"  # in the frame of the `registry.resolve` call, so it ends with that call

counted_epochs: weakref.WeakKeyDictionary[Any, dict[float, float]] = weakref.WeakKeyDictionary()
"""For each pipeline, `SpacyRun.counted` of its latest run, so that the numbers can be saved."""


def _frames() -> Iterator[tuple[str, FrameType]]:
    """The callers, from the inside out, each with the name of its module."""
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        yield frame.f_globals.get("__name__", ""), frame


def resolving_section() -> str:
    """The section that confection is resolving, or "" if it is not, or its names have changed."""
    path: list[str] = []
    for module, frame in _frames():
        if module.partition(".")[0] == "confection":
            names, function = frame.f_locals, frame.f_code.co_name
            if "key_parent" in names:  # confection 0.1
                return str(names["key_parent"])
            if function == "resolve" and "self" in names and "kwargs" in names:
                path += [] if "args" in names else ["*"]
            elif function in ("resolve_promises", "_recursive_resolve", "<dictcomp>"):
                path += [str(names[key]) for key in ("key", "k") if key in names]
    return ".".join(reversed(path))


def loop_variables() -> dict[str, Any]:
    """The variables of the loop that is setting a logger up, by the resolved `[training]` in them.

    spaCy gives a logger no way to its optimizer or batcher, and builds both twice. The live ones
    are found by their shape and not by a name, and come back under the key "training". That also
    reaches thinc's own generators, and keeps two trainings in one process apart.
    """
    for _, frame in _frames():
        for value in list(frame.f_locals.values()):
            if isinstance(value, dict) and hasattr(value.get("optimizer"), "step_schedules"):
                return {**frame.f_locals, "training": value}
    raise ScheduleError(
        "found no training loop around it. In a loop of your own, keep the resolved [training] "
        "block in a variable while you set the logger up.",
        function=LOGGER,
    )


@dataclass
class _Caller:
    """One call of `registry.resolve` on a config's `[training]`, or a part of it."""

    run: SpacyRun
    trains: bool = True
    never_advances: bool = False  # `nlp.update` is making an optimizer for itself
    adapted: bool = False  # a block has needed the run, or a reference looked up
    assumed_epoch: int | None = None


class _TwoPipelines(SpacyRun):
    def epochs(self, count: float) -> float:
        raise ScheduleError(
            "needs the epochs counted, but the code that resolves this config holds two pipelines "
            "or more, and it could belong to either. Resolve it in a function that holds only the "
            "one to train, or give a number of steps."
        )


def _find_caller() -> _Caller | None:
    frames = list(_frames())
    resolving = [
        index
        for index, (module, frame) in enumerate(frames)
        if module.partition(".")[0] == "confection"
        and isinstance(frame.f_locals.get("config"), Mapping)
    ]
    if not resolving:
        return None
    names = frames[resolving[-1]][1].f_locals
    if _RUN not in names:
        given = names["config"].get("training", names["config"])
        names[_RUN] = _describe(given, frames[resolving[-1] + 1 :])
    return cast("_Caller | None", names[_RUN])


def _describe(given: Mapping[str, Any], frames: list[tuple[str, FrameType]]) -> _Caller | None:
    """The caller that has asked for the `[training]` block `given`, from the `frames` around it."""
    if "train_corpus" not in given and ("optimizer" not in given or "n_save_every" in given):
        return None  # not a config for training, or the one for pretraining
    pipelines, index = _owners(given, frames)
    configs = [dict(nlp.config.interpolate()) for nlp in pipelines] or [{}]
    config, plain = configs[0], {k: v for k, v in given.items() if "${" not in str(v)}
    config["training"] = {**config.get("training", {}), **plain}
    if not pipelines:
        return _Caller(SpacyRun(config)) if {"max_steps", "max_epochs"} & set(given) else None
    if frames[index][0].startswith(_NOT_TRAINING):
        run, (module, outer) = SpacyRun(config), frames[index + 1]
        if frames[index][0] == "spacy.language" and not (run.max_steps or run.max_epochs > 0):
            run.max_steps = DEFAULTS["max_steps"]  # the clock may have ended this model's run
        updating = module == "spacy.language" and outer.f_code.co_name in ("update", "rehearse")
        return _Caller(run, trains=False, never_advances=updating)
    if len({repr([each.get("corpora"), each["nlp"]["lang"]]) for each in configs}) > 1:
        return _Caller(_TwoPipelines(config))
    run = SpacyRun(config, pipelines[0])
    counted_epochs[run.nlp] = run.counted
    return _Caller(run)


def _owners(given: Mapping[str, Any], frames: list[tuple[str, FrameType]]) -> tuple[list[Any], int]:
    """The pipelines that `given` could belong to, and the index of the frame that holds them."""
    language = getattr(sys.modules.get("spacy.language"), "Language", ())
    others: dict[Any, int] = {}
    for index, (module, frame) in enumerate(frames):
        held = [value for value in frame.f_locals.values() if isinstance(value, language)]
        if held and module.startswith("spacy."):  # beside it may be those that it sources from
            return [frame.f_locals.get("nlp", held[0])], index
        if owners := [nlp for nlp in held if _has_block(nlp, given)]:
            return owners, index
        others = dict.fromkeys(held, index) | others
    return list(others), min(others.values(), default=0)


def _has_block(nlp: Any, given: Mapping[str, Any]) -> bool:
    blocks = nlp.config["training"], nlp.config.interpolate()["training"]
    return any(all(block.get(key) == value for key, value in given.items()) for block in blocks)


def run_for(wanted: Needs, section: str) -> RunLength:
    """The run to fit lengths to, in a section that is being resolved."""
    if (run := current_run()) is not None:
        return run.at(section)
    if not wanted or (caller := _find_caller()) is None:
        return RunLength()
    caller.adapted = True
    if caller.trains or not caller.run.lacks_epochs(wanted, section):
        return caller.run.at(section)
    caller.assumed_epoch = 1000
    return SpacyRun(caller.run.config, steps_per_epoch=1000)


def resolve(factory: Callable[..., Any], args: Any, kwargs: Any) -> Generator[float, None, None]:
    """What the registry gives for one block: a native generator, fitted to the caller's run."""
    section, caller = resolving_section(), None if current_run() else _find_caller()

    def look_up(value: Any) -> Any:
        """`Language.create_optimizer` does not interpolate its block."""
        if caller and isinstance(value, str) and "${" in value and "nlp" in caller.run.config:
            caller.adapted = True
            return _interpolated(value, caller.run.config)
        return value

    try:
        args, kwargs = map_nested(look_up, (tuple(args), dict(kwargs)))
        with within(None):
            schedule = factory(*args, **kwargs)
        schedule = fitted(schedule, run_for(needs(schedule), section))
    except ScheduleError as error:
        raise error.located(section=section or None) from error.__cause__
    if not caller or caller.trains or section != "optimizer.learn_rate":
        return cast("Generator[float, None, None]", schedule.generator())
    behind[native := _spare_rates(schedule, caller)] = schedule
    return native


def _interpolated(text: str, config: Mapping[str, Any]) -> Any:
    from confection import Config

    with_text = Config({**config, "schedgen": {"value": text}}, is_interpolated=False)
    return with_text.interpolate()["schedgen"]["value"]


def _spare_rates(rate: Any, caller: _Caller) -> Generator[float, None, None]:
    """The rates of an optimizer that is made outside training.

    `nlp.update` never advances an optimizer, so a rate that starts at zero would stay there. Such
    a first value becomes a tenth of the peak.
    """
    first = next(rate)
    if not first and (caller.adapted or caller.never_advances):
        far = 10**5 if curve_of(rate).lazy else min(max(rate.length or 10**6, 1), MAX_STEP)
        breaks = [point.t for point in curve_of(rate).breaks() if point.t <= far]
        first = float(rate.at(np.rint([*np.geomspace(1, far, 2000), *breaks])).max()) / 10
    yield first
    if caller.assumed_epoch:
        warnings.warn(
            "This optimizer was made outside spacy train, so its schedules take an epoch to be "
            f"{caller.assumed_epoch:,} steps. Build them with schedgen.from_config(nlp.config, "
            "steps=..., steps_per_epoch=...) for a loop of your own.",
            stacklevel=2,
        )
    yield from rate
