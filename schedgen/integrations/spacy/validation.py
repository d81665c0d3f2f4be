"""What the installed spaCy has against a config's `[training]`: it is built, and tried once."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..._config.sections import Section, entry, is_block, walk
from ..._core.arguments import from_text
from ..._core.run_lengths import OPEN_RUN, within
from ...errors import ScheduleError, brief, explain, suggest
from .config import CALLBACK_SECTION, DEFAULTS, DROPOUT, logger_options
from .loggers import logger

Objection = tuple[str, str, str]
"""A section, one of `check`'s rules, and a message."""


def objections(training: Section) -> Iterator[Objection]:
    """What spaCy would reject or crash on. The schedules and the limits are judged elsewhere."""
    from spacy.language import DEFAULT_CONFIG

    defaults = DEFAULT_CONFIG.interpolate()["training"]
    for key, value in training.items():
        section = f"training.{key}"
        default = defaults.get(key)
        if key in DEFAULTS or (type(value) is type(default) and value == default):
            continue
        if unknown := list(_misnamed(section, value)):
            yield from unknown
            continue
        failure = _failure(defaults, key, value)
        rule = "build" if failure else "unportable"
        if key not in defaults:
            problem = f"spaCy has no setting {key!r}.{suggest(key, defaults)}"
            yield (section, rule, problem)
        elif key == "dropout" and isinstance(value, (Mapping, list)):
            yield (
                section,
                rule,
                f'current spaCy takes only a number here. Put @callbacks = "{DROPOUT}" under '
                f"[{CALLBACK_SECTION}], and this schedule under [{CALLBACK_SECTION}.schedule].",
            )
        elif failure:
            yield (section, rule, failure + _hints(key, value))


def _misnamed(section: str, value: object) -> Iterator[Objection]:
    """Names that spaCy's registries do not know. Its own errors for these say little."""
    from spacy import registry

    if not isinstance(value, Mapping):
        return
    for place, block in walk(value, section):
        marker = next((key for key in block if key.startswith("@")), None)
        if marker is None or marker == "@schedules" or not isinstance(name := block[marker], str):
            continue
        kinds = [f"@{kind}" for kind in registry.get_registry_names()]
        if marker not in kinds:
            yield (place, "build", f"spaCy has no {marker}.{suggest(marker, kinds)}")
        elif not registry.has(marker[1:], name):
            # It may be in the user's own code, so it is a mistake only if it looks like one.
            near = suggest(name, getattr(registry, marker[1:]).get_all())
            yield (
                place,
                "build" if near or name.startswith("schedgen.") else "coverage",
                f"{brief(name)} is not registered here.{near} Your own must be imported first "
                "(--code).",
            )
        else:
            known = inspect.signature(registry.get(marker[1:], name)).parameters
            for key in block.keys() - {marker, "*", *known}:
                offer = suggest(key, known) or f" It takes {', '.join(known)}."
                yield (place, "build", f"{name} has no argument {key!r}.{offer}")


def _without_schedules(value: object, key: str) -> object:
    """The same settings, with a harmless schedule in the place of each of ours."""
    if is_block(value) and str(entry(value, "@schedules")).startswith("schedgen."):
        return {"@schedules": "schedgen.constant.v1", "value": 8 if key == "batcher" else 0.5}
    if isinstance(value, Mapping):
        return {name: _without_schedules(item, key) for name, item in value.items()}
    return value


def _failure(defaults: Section, key: str, value: object) -> str | None:
    """Why spaCy fails with this one setting, if it does."""
    from spacy.schemas import ConfigSchemaTraining
    from spacy.util import registry
    from thinc.api import Config

    try:
        with warnings.catch_warnings(), within(OPEN_RUN), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            training = Config(dict(defaults)).merge({key: _without_schedules(value, key)})
            registry.fill(training, schema=ConfigSchemaTraining, validate=True)
            if key == "logger":  # another package's is left unbuilt, as it may create files
                ours = logger_options({"training": training})
                logger(**{k: v for k, v in ours.items() if k not in ("@loggers", "logger")})
            else:
                _use(registry.resolve(training, schema=ConfigSchemaTraining))
            for _, block in walk({key: value}):  # another package's schedule may be inside ours
                if is_block(block):
                    own: Any = _without_schedules(block, key)
                    next(registry.resolve({key: own})[key])
    except ScheduleError as error:
        return str(error.located(section=None))
    except Exception as error:
        return f"spaCy fails on this: {explain(error).rstrip('.')}."
    return None


def _use(training: Section) -> None:
    """Do once, on toy data, what the training loop does with these settings."""
    from spacy.training.loop import subdivide_batch
    from thinc.api import NumpyOps, Optimizer

    if not isinstance(training["dropout"], float):
        next(training["dropout"])
    for _ in subdivide_batch([], training["accumulate_gradient"]):
        pass
    if type(optimizer := training["optimizer"]) is Optimizer:
        optimizer((0, "W"), NumpyOps().alloc1f(2), NumpyOps().alloc1f(2))
    optimizer.step_schedules()
    batcher = training["batcher"]
    if getattr(getattr(batcher, "func", None), "__module__", "").startswith("spacy."):
        if batcher.keywords.get("get_length", len) is len:  # the user's own may need documents
            for _ in itertools.islice(batcher([[0, 0]] * 100), 100):
                pass
    elif not callable(batcher):
        raise TypeError(f"the batcher is {brief(batcher)}")


def _hints(key: str, value: object) -> str:
    """The usual causes, which spaCy's own message does not name."""
    hints = ""
    for name, item in (pair for _, block in walk({key: value}) for pair in block.items()):
        if isinstance(item, str) and not name.startswith("@") and from_text(item) != item:
            hints += (
                f" {name}={brief(item)} arrives as text: write it as JSON does, such as 0.001 or "
                "true, with no comment after it."
            )
        elif name == "dropout" and type(item) is int:
            hints += " Write digits on both sides of a point, such as 0.0."
        elif name == "size" and isinstance(item, list):
            hints += " For a list of sizes use schedgen.from_values.v1."
    return hints


def is_empty_corpus(path: object) -> bool:
    """A corpus of another kind, or one that is not there yet, is not known to be."""
    from spacy.tokens import DocBin

    with contextlib.suppress(OSError, ValueError):
        return not DocBin().from_disk(str(path))
    return False
