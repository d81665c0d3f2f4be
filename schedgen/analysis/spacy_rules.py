"""The rules about how spaCy treats a config, and a schedule where it stands in it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .._config.files import PathLike
from .._config.reading import read_config
from .._config.sections import RATE_SECTION, Section, entry, walk
from .._core.cursor import curve_of
from .._rules.problems import Problem
from .._rules.runs import Run
from .._rules.traces import trace
from ..errors import brief
from ..integrations.spacy.config import DEFAULTS, SIZE_SECTION, component_blocks
from ..integrations.spacy.pipelines import component_problem, pretrained_encoders
from .fixes import Fix, usual_rate
from .parts import Built, ComponentPart, Part
from .runs import rejected_limits

UNUSED = {("compounding.v1", "t"): 0.0, ("slanted_triangular.v1", "decay"): 1.0}  # by thinc
_TOO_HIGH_AT_ONCE = 5e-4  # for a pretrained transformer under Adam: ten times the usual peak
_TOO_HIGH = 3e-3
_TRANSFORMER_PEAK = 5e-5
_FIRST_STEPS = 20_000


def judge_config(config: Section, run: Run) -> Iterator[tuple[str, Problem]]:
    """What spaCy would reject, ignore or make nothing of, each problem with its section."""
    for limit in rejected_limits(config):
        yield "training", Problem("build", limit)
    for name, section, settings in component_blocks(config):
        if message := component_problem(config, name, settings):
            yield section, Problem("component", message)
    for problem in _untrained(config, run):
        yield "training", problem
    yield from _without_effect(config)


def _untrained(config: Section, run: Run) -> Iterator[Problem]:
    """The ways for a run to end before a trained model has been evaluated."""
    # A part of a config, or a length that only `--steps` gives, tells nothing of evaluations.
    is_whole = "nlp" in config or entry(config, "training.eval_frequency") is not None
    is_known = is_whole and entry(config, "training.max_steps") == run.length.max_steps
    if run.patience < 0:
        message = f"patience = {run.patience} ends the run at step 0."
        yield Problem("untrained", message, "For no early stopping, set it to 0.")
    last = (run.updates or 0) - 1
    stops_first = run.updates is None or run.patience < last
    if is_whole and stops_first and 0 < run.patience < run.eval_frequency:
        message = (
            f"patience counts steps, so the run stops at step {run.patience:,}, before the "
            f"evaluation at step {run.eval_frequency:,} can show a gain."
        )
        advice = (
            f"Set patience = {run.patience * run.eval_frequency} to wait for {run.patience:,} "
            "evaluations, or lower eval_frequency."
        )
        yield Problem("untrained", message, advice)
    elif is_known and not run.is_ours and 0 < last < run.eval_frequency:
        message = (
            f"the run ends at step {last:,}, and with eval_frequency = {run.eval_frequency} only "
            "step 0 is evaluated, so model-best is untrained."
        )
        advice = f"Set eval_frequency = {last}, or use schedgen train, which evaluates the end."
        yield Problem("untrained", message, advice)


def _without_effect(config: Section) -> Iterator[tuple[str, Problem]]:
    for section, block in walk(config):
        for (name, key), default in UNUSED.items():
            is_set = block.get(key, default) not in (default, str(default))
            if block.get("@schedules") == name and is_set:
                message = f"thinc's {name} never reads {key} = {brief(block[key])}."
                yield section, Problem("no-effect", message, f"Set {key} = {default}.")
    uses_averages = entry(config, "training.optimizer.use_averages") is True
    if uses_averages and (encoders := pretrained_encoders(config)):
        message = f"thinc never averages a transformer, so use_averages leaves {encoders[0]!r} out."
        advice = "The other components are averaged. schedgen train --auto averages it too."
        yield "training.optimizer", Problem("no-effect", message, advice)


def judge_file(path: PathLike) -> Iterator[Problem]:
    text = read_config(path, verbatim=True)
    if text.startswith("\ufeff"):
        cause = "it begins with a byte-order mark"
    elif found := re.search("[\udc80-\udcff]", text):
        cause = f"line {len(text[: found.end()].splitlines())} is not UTF-8"
    else:
        return
    yield Problem(
        "encoding",
        f"spacy train cannot read this file: {cause}.",
        "Save it as UTF-8, without a byte-order mark.",
    )


def judge_place(config: Section, part: Part, built: Built, run: Run) -> Iterator[Problem]:
    first = built.schedule.value
    batcher = str(entry(config, "training.batcher.@batchers", "batch_by_words"))
    discards = entry(config, "training.batcher.discard_oversize") is True
    counts_words = "batch_by_words" in batcher or "batch_by_padded" in batcher
    small = part.section == SIZE_SECTION and counts_words and first < 10
    if small and (discards or (part.is_schedule and "batch_by_words" in batcher)):
        fate = "are discarded" if discards else "make a batch of their own"
        yield Problem(
            "small-batches",
            f"this batcher counts words, so at a size of {first:.4g} most documents {fate}.",
            "Raise it to 100 or more, or count documents with spacy.batch_by_sequence.v1.",
        )
    if encoders := encoders_of(config, part):
        yield from _transformer_rate(encoders[0], built, run)


def encoders_of(config: Section, part: Part) -> list[str]:
    """The pretrained transformers that Adam trains at this rate."""
    if part.role != "rate" or "Adam" not in str(entry(config, "training.optimizer.@optimizers")):
        return []
    encoders = pretrained_encoders(config)
    if isinstance(part, ComponentPart):
        return [name for name in encoders if name == part.name]
    own = {name for name, _, _ in component_blocks(config)}
    return [name for name in encoders if name not in own and part.section == RATE_SECTION]


def _transformer_rate(name: str, built: Built, run: Run) -> Iterator[Problem]:
    values = trace(curve_of(built.schedule), run.updates or _FIRST_STEPS, lazy_limit=_FIRST_STEPS)
    rates = values.values[values.values > 0]
    if len(rates) and rates[0] >= _TOO_HIGH_AT_ONCE:
        how = f"starts at a rate of {rates[0]:.3g} with no warmup"
    elif len(rates) and rates.max() >= _TOO_HIGH:
        how = f"reaches a rate of {rates.max():.3g}"
    else:
        return
    yield Problem(
        "transformer-rate",
        f"the pretrained transformer in {name!r} {how}, which can destroy what it has learnt.",
        "Warm up to a peak of about 0.00005.",
    )


def rate_fixes(rule: str, part: Part, built: Built, run: Run) -> Iterator[Fix]:
    if rule != "transformer-rate":
        return
    if not isinstance(part, ComponentPart):
        yield {part.section: usual_rate(_TRANSFORMER_PEAK, run)}
    elif part.value.get("learn_rate") is not None:
        yield {f"{part.section}.learn_rate": _TRANSFORMER_PEAK}
    else:
        base = Part(RATE_SECTION, "rate", part.base).fit(run)
        peak = trace(curve_of(base.schedule), DEFAULTS["max_steps"]).values.max()
        yield {f"{part.section}.scale": float(f"{_TRANSFORMER_PEAK / peak:.1g}")}
