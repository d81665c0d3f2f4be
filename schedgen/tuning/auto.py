"""`train --auto`: what it changes in a config."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._config.reading import config_text
from .._config.sections import RATE_SECTION, entry
from ..combinators import warmup
from ..integrations.spacy.config import (
    DEFAULTS,
    SIZE_SECTION,
    STOCK_SIZE,
    component_blocks,
    load_filled,
)
from ..integrations.spacy.pipelines import pretrained_encoders
from .blocks import ENDLESS_WARMUP, Settings
from .changes import values_for
from .jobs import Job
from .measuring import Sweep
from .outlines import DEFAULT_RATE
from .suggesting import COARSE_STEPS, for_pipeline, ignore_progress

if TYPE_CHECKING:
    from confection import Config

_BATCH = 400  # words, in place of 1,000: larger batches cost more than they saved in steps
_EVALUATIONS = 100  # steps between two, so that a stall is seen soon

_STOCK_FINE_TUNING = {"@schedules": "warmup_linear.v1", "initial_rate": 5e-5}


def recipe(config: Config, gpu_id: int, is_trained: bool) -> Settings:
    """The values to change, by dotted name. Only what is at spaCy's default is changed."""
    values: Settings = {}
    filled = load_filled(config)
    notes = []
    optimizer = entry(filled, "training.optimizer")
    rate = entry(filled, RATE_SECTION)
    is_adam = optimizer.get("@optimizers") == "Adam.v1"
    if optimizer.get("@optimizers") in ("Adam.v1", "RAdam.v1", "SGD.v1"):
        values["training.optimizer.use_averages"] = True
        notes.append("the weights are averaged")
    is_stock = is_adam and (_has(rate, _STOCK_FINE_TUNING) or rate == DEFAULT_RATE)
    is_new = pretrained_encoders(filled) and not is_trained
    if is_stock and is_new and not any(component_blocks(filled)):
        rates, said = _fine_tuning(config, rate, gpu_id)
        values |= rates
        notes += said
    batcher = entry(filled, "training.batcher.@batchers", "spacy.batch_by_words.v1")
    if "batch_by_words" in batcher and _has(entry(filled, SIZE_SECTION, STOCK_SIZE), STOCK_SIZE):
        values[SIZE_SECTION] = STOCK_SIZE | {"stop": _BATCH}
        notes.append(f"batches grow to {_BATCH} words")
    if entry(filled, "training.eval_frequency") in (None, DEFAULTS["eval_frequency"]):
        values["training.eval_frequency"] = _EVALUATIONS
        notes.append(f"it is evaluated every {_EVALUATIONS} steps")
    print(f"Auto: {', '.join([*notes, 'it ends when the score stalls'])}.", flush=True)
    return values


def _has(block: object, values: Settings) -> bool:
    return isinstance(block, dict) and all(block.get(key) == value for key, value in values.items())


def _fine_tuning(config: Config, rate: object, gpu_id: int) -> tuple[Settings, list[str]]:
    """A peak for the new layers and one for each encoder, and the notes that say so.

    The config's own shape is kept.
    """
    sweep = Sweep(COARSE_STEPS)
    print("Auto: finding the rates with short range tests.", flush=True)
    job = Job(config_text(config), {}, None, gpu_id)
    found = for_pipeline(job, sweep, ignore_progress, sweep)
    if (peak := found.main.peak) is None:
        return {}, ["no better rate was found"]
    scales = found.scales()
    notes = [f"the peak rate is {peak:g}"]
    notes += [f"{name.removeprefix('scale:')}'s is {peak * by:.2g}" for name, by in scales.items()]
    if isinstance(rate, dict):
        block = rate | {"initial_rate": peak}
    else:
        block = warmup(peak, ENDLESS_WARMUP).to_config()
    return values_for(config, {"rate": block, **scales}, None), notes
