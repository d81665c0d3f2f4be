"""`train --auto`: what it changes in a config, and when it ends the run."""

from __future__ import annotations

from typing import Any

from .._config.reading import RATE_SECTION, config_text, entry
from ..combinators import warmup
from ..integrations.spacy.config import (
    DEFAULTS,
    SIZE_SECTION,
    component_blocks,
    load_filled,
    pretrained_encoders,
)
from ..integrations.spacy.training.loop import Loop
from . import policy, suggestions
from .jobs import Job, values_for
from .range_test import Sweep

_STOCK_SIZE = {"@schedules": "compounding.v1", "start": 100, "stop": 1000, "compound": 1.001}
_STOCK_FINE_TUNING = {"@schedules": "warmup_linear.v1", "initial_rate": 5e-5}


def recipe(config: Any, gpu_id: int, is_trained: bool) -> dict[str, Any]:
    """The values to change, by dotted name. Only what is at spaCy's default is changed."""
    values: dict[str, Any] = {}
    filled, notes = load_filled(config), []
    optimizer, rate = entry(filled, "training.optimizer"), entry(filled, RATE_SECTION)
    is_adam = optimizer.get("@optimizers") == "Adam.v1"
    if optimizer.get("@optimizers") in ("Adam.v1", "RAdam.v1", "SGD.v1"):
        values["training.optimizer.use_averages"] = True
        notes.append("the weights are averaged")
    if pretrained_encoders(filled):
        is_stock = _has(rate, _STOCK_FINE_TUNING) or rate == policy.DEFAULT_RATE
        if is_adam and is_stock and not is_trained and not any(component_blocks(filled)):
            values |= _fine_tuning(config, rate, gpu_id, notes)
    batcher = entry(filled, "training.batcher.@batchers", "spacy.batch_by_words.v1")
    if "batch_by_words" in batcher and _has(entry(filled, SIZE_SECTION, _STOCK_SIZE), _STOCK_SIZE):
        values[SIZE_SECTION] = _STOCK_SIZE | {"stop": policy.AUTO_BATCH}
        notes.append(f"batches grow to {policy.AUTO_BATCH} words")
    if (
        entry(filled, "training.eval_frequency", DEFAULTS["eval_frequency"])
        == DEFAULTS["eval_frequency"]
    ):
        values["training.eval_frequency"] = policy.AUTO_EVALUATIONS
        notes.append(f"it is evaluated every {policy.AUTO_EVALUATIONS} steps")
    print(f"Auto: {', '.join([*notes, 'it ends when the score stalls'])}.", flush=True)
    return values


def _has(block: Any, values: dict[str, Any]) -> bool:
    return isinstance(block, dict) and all(block.get(key) == value for key, value in values.items())


def _fine_tuning(config: Any, rate: Any, gpu_id: int, notes: list[str]) -> dict[str, Any]:
    """A peak for the new layers and one for each encoder. The config's own shape is kept."""
    sweep = Sweep.checked("auto", policy.COARSE_STEPS, policy.START, policy.END)
    print("Auto: finding the rates with short range tests.", flush=True)
    job = Job(config_text(config), {}, None, gpu_id)
    found = suggestions.for_pipeline(job, sweep, lambda *_: None, sweep)
    if (peak := found.main.peak) is None:
        notes.append("no better rate was found")
        return {}
    scales = found.scales()
    notes.append(f"the peak rate is {peak:g}")
    notes += [f"{name.removeprefix('scale:')}'s is {peak * by:.2g}" for name, by in scales.items()]
    block = (
        rate | {"initial_rate": peak}
        if isinstance(rate, dict)
        else warmup(peak, policy.ENDLESS_WARMUP).to_config()
    )
    return values_for(config, {"rate": block, **scales}, None)


def finish_if_stalled(loop: Loop, is_trained: bool) -> None:
    """After an evaluation, end the run if the last part of it has gained next to nothing.

    That part is a share of the run, so a slow learner is given more time. Averaged weights gain
    nothing from a cooldown, so only a run without them gets one.
    """
    results, step = loop.progress.results, loop.progress.step
    if loop.live.cooling or loop.out_of_steps:
        return
    best = max(results)[0]
    since = min(step * (1 - policy.STALL_SHARE), step - policy.STALL_STEPS)
    earlier = max((score for score, at in results if at <= since), default=None)
    least = policy.STALL_GAIN * (1 - best)
    has_begun = best - results[0][0] > least or is_trained
    if earlier is not None and best - earlier <= least and has_begun:
        steps = 0 if loop.optimizer.averages else round(policy.AUTO_COOLDOWN * step)
        loop.live.put(loop.live.finish(steps, by="stall"))
