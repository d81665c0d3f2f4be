"""What the registry gives for a block: a generator that is fitted and connected to its caller.

That changes two things in spaCy:

- An optimizer that spaCy builds outside `spacy train` becomes a `PipelineOptimizer`.
- Under `spacy train`, a config with a plateau gets our logger around its own, to report the score.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Generator
from types import GeneratorType
from typing import Any

from ..._config.sections import Section
from ..._core.calls import map_nested
from ..._core.cursor import curve_of, fitted, needs
from ..._core.run_lengths import current_run, within
from ...errors import ScheduleError, locating
from ...schedule import Schedule, behind, in_section
from .config import LOGGER, find_logger
from .internals import INITIALIZING, LOOP, PRETRAINING, optimizer_being_built, resolving_section
from .length import SpacyRun
from .resolving import Caller, find_caller, run_for

Values = Generator[float, Any, None]


# confection builds a child before its parent, which alone knows where in the run the child begins.
_unfitted: weakref.WeakKeyDictionary[Values, Schedule] = weakref.WeakKeyDictionary()


def resolve(factory: Callable[..., Schedule], args: Any, kwargs: Any) -> Values:
    """What the registry gives for one block: a native generator, fitted to the caller's run."""
    section = resolving_section()
    caller = None if current_run() else find_caller()

    def look_up(value: object) -> object:
        """`Language.create_optimizer` does not interpolate its block."""
        if caller and caller.nlp and isinstance(value, str) and "${" in value:
            return _interpolated(value, caller.run.config)
        return value

    with locating(section=section or None):
        args, kwargs = map_nested(look_up, (tuple(args), dict(kwargs)))
        if caller or current_run():
            args, kwargs = map_nested(_as_written, (args, kwargs))
        with within(None):
            written = factory(*args, **kwargs)
        schedule = fitted(written, run_for(needs(written), section))
        if caller and curve_of(schedule).trackers:
            _connect_plateau(caller, section)
    if not caller or not caller.module.startswith("spacy.") or caller.module == LOOP:
        values = schedule.generator()
    else:
        values = _outside_training(schedule, caller, section)
        next(values)  # a generator that has not started takes no `send`
        behind[values] = schedule
    if schedule is not written:
        _unfitted[values] = in_section(written, section)
    return values


def _as_written(value: object) -> object:
    """A child with its lengths as they were written, unless someone has drawn from it since."""
    if isinstance(value, GeneratorType) and value in _unfitted:
        child = behind[value]
        written = _unfitted[value]
        if not child.step and child.changes == written.changes:
            return written
    return value


def _interpolated(text: str, config: Section) -> object:
    from confection import Config

    with_text = Config({**config, "schedgen": {"value": text}}, is_interpolated=False)
    return with_text.interpolate()["schedgen"]["value"]


def _connect_plateau(caller: Caller, section: str) -> None:
    """`spacy train` resolves `[training]` twice: in `init_nlp`, and then for its loop."""
    caller.run.plateaus.add(section)
    if caller.module == PRETRAINING:
        raise ScheduleError("follows a metric, but spacy pretrain has no score. Remove it.")
    if caller.nlp is None or find_logger(caller.run.config):
        return
    if caller.module == INITIALIZING:
        from .reporting import ReportingConfig  # it imports confection

        caller.nlp.config.__class__ = ReportingConfig
    elif caller.module == LOOP:
        raise ScheduleError(
            "follows a metric, but this pipeline was not set up by spaCy's init_nlp, so no score "
            f'can reach it. Put @loggers = "{LOGGER}" under [training.logger].'
        )


def _outside_training(schedule: Schedule, caller: Caller, section: str) -> Values:
    """The values for an optimizer that spaCy may never advance. Its constructor draws the first.

    Lengths that need the corpus are counted at the first use, as most such optimizers have none.
    """
    from .optimizer import Plan, Purpose, adopt  # it imports thinc

    run = SpacyRun(caller.run.config, caller.nlp)
    metric = yield 0.0  # for `resolve`, which starts it
    if (optimizer := optimizer_being_built()) is not None:
        trained = None if caller.module == PRETRAINING else caller.nlp
        adopt(optimizer, Plan(Purpose(run, run.config, trained)))
    if needs(schedule):
        drawn = 0
        if metric is None:  # the constructor's draw, which needs no true value
            metric = yield 0.0
            drawn = 1
        with locating(section=section), within(None):
            schedule = fitted(schedule, run.at(section)).seek(drawn)
    while True:
        metric = yield schedule.send(metric)
