"""Building our blocks while spaCy resolves a config.

spaCy tells a registered function nothing of the run, so it is read from the call stack. spaCy
resolves `[training]` for one of two purposes:

- to train, with a pipeline that is ready. Epochs are counted then;
- to validate it or to make a spare optimizer, when the corpus may be unreadable or gone.
  Nothing is counted then, and an epoch is given an assumed length.
"""

from __future__ import annotations

import sys
import warnings
import weakref
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ...._core.arguments import MAX_STEP
from ...._core.calls import curve_of, map_nested
from ...._core.lengths import current_run, within
from ...._core.stack import frames, resolving_section
from ....combinators import chain, skip
from ....errors import ScheduleError
from ....schedule import Schedule, stand_for
from .limits import SpacyRun

T = TypeVar("T")

_NOT_TRAINING = ("spacy.language", "spacy.training.initialize", "spacy.cli.", "spacy.util")
_ASSUMED_EPOCHS = (1000, 100, 10, 1, 10**4, 10**5, 10**6, 10**8)  # the first that fits is taken
_RUN = "schedgen_run"  # in the frame of the `registry.resolve` call, so it ends with that call

counted_epochs: weakref.WeakKeyDictionary[Any, dict[float, float]] = weakref.WeakKeyDictionary()
"""For each pipeline, `SpacyRun.counted` of its latest run, so that the numbers can be saved."""


@dataclass
class _Caller:
    """One call of `registry.resolve` on a config's `[training]`, or a part of it."""

    run: SpacyRun
    trains: bool
    private: bool  # `nlp.update` is making an optimizer, which nobody will advance
    adapted: bool = False  # a block has needed the run, or a reference looked up


def _find_caller() -> _Caller | None:
    language = getattr(sys.modules.get("spacy.language"), "Language", ())
    root, nlp, trains, private = None, None, True, False
    for module, frame in frames():
        if nlp is None and module.partition(".")[0] == "confection":
            root = frame if isinstance(frame.f_locals.get("config"), Mapping) else root
        elif root and nlp is None:
            held = [frame.f_locals.get("nlp"), *frame.f_locals.values()]
            nlp = next((value for value in held if isinstance(value, language)), None)
            trains = not module.startswith(_NOT_TRAINING)
        elif nlp is not None:
            private = module == "spacy.language" and frame.f_code.co_name in ("update", "rehearse")
            break
    if root is None:
        return None
    names = root.f_locals
    if _RUN not in names:
        given = names["config"].get("training", names["config"])
        if "train_corpus" not in given and ("optimizer" not in given or "n_save_every" in given):
            return None  # not a config for training, or the one for pretraining
        if nlp is None and not {"max_steps", "max_epochs"} & set(given):
            return None
        config = {} if nlp is None else dict(nlp.config.interpolate())
        plain = {key: value for key, value in given.items() if "${" not in str(value)}
        config["training"] = {**config.get("training", {}), **plain}
        names[_RUN] = _Caller(SpacyRun(config, nlp if trains else None), trains, private)
        if nlp is not None and trains:
            counted_epochs[nlp] = names[_RUN].run.counted
    caller: _Caller = names[_RUN]
    return caller


def in_run(build: Callable[[], T], caller: _Caller | None = None) -> T:
    """Call `build` so that lengths refer to the run that spaCy is resolving, if there is one."""
    if current_run() is not None or (caller := caller or _find_caller()) is None:
        return build()
    run, errors = caller.run, []
    for assumed in (None,) if caller.trains else _ASSUMED_EPOCHS:
        if assumed != run.steps_per_epoch:
            run.steps_per_epoch, run.counted = assumed, {}
        try:
            with within(run.at(resolving_section())):
                return build()
        except ScheduleError as error:
            errors.append(error)
            if caller.trains or not run.counted:
                break
    first = errors[0]
    assumption = f" (An epoch is taken to be {_ASSUMED_EPOCHS[0]:,} steps here.)" * (
        len(errors) > 1
    )
    raise type(first)(
        first.problem + assumption, function=first.function, section=first.section
    ) from first.__cause__


def resolve(
    factory: Callable[..., Schedule], args: Any, kwargs: Any
) -> Generator[float, None, None]:
    """What the registry gives spaCy for one block."""
    if current_run() is not None or (caller := _find_caller()) is None:
        return factory(*args, **kwargs).generator()

    def look_up(value: Any) -> Any:
        """`Language.create_optimizer` does not interpolate its block."""
        if isinstance(value, str) and "${" in value and "nlp" in caller.run.config:
            caller.adapted = True
            return _interpolated(value, caller.run.config)
        return value

    args, kwargs = map_nested(look_up, (tuple(args), dict(kwargs)))
    caller.run.consulted = False
    schedule = in_run(lambda: factory(*args, **kwargs), caller)
    caller.adapted |= caller.run.consulted
    if caller.trains or resolving_section() != "optimizer.learn_rate":
        return schedule.generator()
    if caller.adapted or caller.private:
        schedule = _usable_at_rest(schedule)
    if caller.run.counted:
        return stand_for(_warning(schedule, caller.run.steps_per_epoch), schedule)
    return schedule.generator()


def _interpolated(text: str, config: Mapping[str, Any]) -> Any:
    from confection import Config

    with_text = Config({**config, "schedgen": {"value": text}}, is_interpolated=False)
    return with_text.interpolate()["schedgen"]["value"]


def _usable_at_rest(rate: Schedule) -> Schedule:
    """`nlp.update` never advances an optimizer, so a rate that starts at zero would stay there.

    The first value becomes a tenth of the peak. The others are unchanged.
    """
    if rate.value:
        return rate
    far = 10**5 if curve_of(rate).lazy else min(max(rate.length or 10**6, 1), MAX_STEP)
    breaks = [point.t for point in curve_of(rate).breaks() if point.t <= far]
    peak = float(rate.at(np.rint([*np.geomspace(1, far, 2000), *breaks])).max())
    return chain(peak / 10, skip(rate, 1), milestones=[1])


def _warning(rate: Schedule, assumed: float | None) -> Generator[float, None, None]:
    yield next(rate)
    warnings.warn(
        f"This optimizer was made outside spacy train, so its schedules take an epoch to be "
        f"{assumed:,} steps. Build them with schedgen.from_config(nlp.config, steps=..., "
        "steps_per_epoch=...) for a loop of your own.",
        stacklevel=2,
    )
    yield from rate
