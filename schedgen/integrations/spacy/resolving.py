"""Who is resolving a config, and so which run its schedules are for. spaCy does not say.

Our own loop does, with `within`, so nothing is looked for there.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from ..._config.reading import load
from ..._config.runs import SPACY_LIMITS
from ..._config.sections import Section, put
from ..._core.needs import Needs
from ..._core.run_lengths import RunLength, current_run
from ...errors import ScheduleError
from .config import find_logger
from .internals import LOOP, PRETRAINING, Frames, resolving_call
from .length import SpacyRun

if TYPE_CHECKING:
    from spacy.language import Language


_CALLER = "schedgen_caller"  # in the frame of the `registry.resolve` call, so it ends with that


_runs: dict[int, SpacyRun] = {}  # the latest that was resolved, by its pipeline's id


@dataclass
class Caller:
    """One call of `registry.resolve` on a config, its `[training]`, or a part of that."""

    run: SpacyRun
    nlp: Language | None = None
    module: str = ""  # that holds the pipeline

    @property
    def trains(self) -> bool:
        """Otherwise spaCy only validates the block or makes an optimizer, and the corpus may be
        unreadable or gone."""
        return self.module in (LOOP, PRETRAINING) or not self.module.startswith("spacy.")

    def can_fit(self, wanted: Needs, section: str) -> bool:
        has_no_end = wanted.total and not self.run.of_section(section).has_limit
        return self.trains or not (has_no_end or self.run.lacks_epochs(wanted, section))


class _TwoPipelines(SpacyRun):
    def epochs(self, count: float) -> float:
        raise ScheduleError(
            "needs the epochs counted, but the code that resolves this config holds two pipelines "
            "or more, and it could belong to either. Resolve it in a function that holds only the "
            "one to train, or give a number of steps."
        )


def find_caller() -> Caller | None:
    """Who is resolving a config, if it describes a run."""
    if (call := resolving_call()) is None:
        return None
    names, frames = call
    if _CALLER not in names:
        config = _as_resolved(names["config"], names.get("overrides") or {})
        names[_CALLER] = _describe(config, frames)
    return cast("Caller | None", names[_CALLER])


def _as_resolved(config: Section, overrides: Section) -> Section:
    """With the limits that confection will give it: 0.1 has not yet put them in."""
    config = dict(load(config))
    if isinstance(config.get("training"), Mapping):
        config["training"] = dict(config["training"])
    for key in SPACY_LIMITS:
        for name in overrides.keys() & {key, f"training.{key}"}:
            put(config, name, overrides[name])
    return config


def _describe(resolved: Section, frames: Frames) -> Caller | None:
    """The caller that has asked for `resolved`, from the `frames` around it."""
    if isinstance(resolved.get("training"), Mapping):
        whole = resolved
        given = resolved["training"]
        may_have_pipeline = "nlp" in whole or "train_corpus" in given
    else:
        whole = {"training": resolved}
        given = resolved
        may_have_pipeline = "train_corpus" in given or "optimizer" in given
    pipelines: list[Language] = []
    module = ""
    if may_have_pipeline:
        pipelines, module = _owners(given, frames)
    if not pipelines:
        run = SpacyRun(resolved if "nlp" in resolved else whole)
        return Caller(run) if run.is_described or whole is resolved else None
    configs = [dict(nlp.config.interpolate()) for nlp in pipelines]
    config = configs[0]
    plain = {k: v for k, v in given.items() if "${" not in str(v)}
    config["training"] = {**config.get("training", {}), **plain}
    if "n_save_every" in given:  # [pretraining], which only its epochs end
        config["training"] |= {"max_steps": 0, "train_corpus": given["corpus"]}
    if len({repr([each.get("corpora"), each["nlp"]["lang"]]) for each in configs}) > 1:
        return Caller(_TwoPipelines(config))
    caller = Caller(SpacyRun(config), pipelines[0], module)
    if caller.trains:
        caller.run = SpacyRun(config, pipelines[0])
        if find_logger(config):
            _runs[id(pipelines[0])] = caller.run
    return caller


def _owners(given: Section, frames: Frames) -> tuple[list[Language], str]:
    """The pipelines that `given` could belong to, and the nearest module that holds one."""
    if (language := getattr(sys.modules.get("spacy.language"), "Language", None)) is None:
        return [], ""
    others: dict[Language, None] = {}
    nearest = ""
    for module, frame in frames:
        held = [each for each in frame.f_locals.values() if isinstance(each, language)]
        if held and module.startswith("spacy."):  # beside it may be those that it sources from
            return [frame.f_locals.get("nlp", held[0])], module
        if owners := [nlp for nlp in held if _has_block(nlp, given)]:
            return owners, module
        if held and not others:
            nearest = module
        others = dict.fromkeys(held) | others
    return list(others), nearest


def _has_block(nlp: Language, given: Section) -> bool:
    blocks = nlp.config["training"], nlp.config.interpolate()["training"]
    return any(all(block.get(key) == value for key, value in given.items()) for block in blocks)


def run_for(wanted: Needs, section: str) -> RunLength | None:
    """The run that a section is being resolved for. `None` if spaCy is only validating it, and
    cannot tell what is `wanted`."""
    if (run := current_run()) is not None:
        return run.at(section)
    if (caller := find_caller()) is None:
        return RunLength()
    return caller.run.at(section) if caller.can_fit(wanted, section) else None


def take_run(nlp: Language) -> SpacyRun:
    """For our logger: the run that was just resolved."""
    return _runs.pop(id(nlp), None) or SpacyRun(nlp.config.interpolate())
