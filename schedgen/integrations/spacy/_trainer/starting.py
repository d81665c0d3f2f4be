"""From a config, and the options that a run has, to a loop that stands where it should begin."""

from __future__ import annotations

import itertools
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...._config.sections import entry
from .._length import randomness
from . import labels, sources
from . import state as run_state
from .batches import Place
from .folder import LAST
from .identity import identify
from .loop import Loop
from .setup import initialize
from .state import Options, Saved


def new_loop(config: Any, options: Options, gpu_id: int, saved: Saved | None) -> Loop:
    """A loop for the config, with what `--auto`, `--budget` and `--from` have added to it."""
    added = dict(options.added)
    if options.source:
        model = Path(options.source)
        if saved and not model.is_dir():  # the state has the weights, so any copy will do
            model = saved.path.with_name(LAST)
        added |= sources.sourcing(config, model)
    loop = Loop(initialize(config, gpu_id, added))
    loop.averages_torch = "training.optimizer.use_averages" in added
    loop.starts_trained = bool(options.source)
    # The saved models get the user's own settings, so that updating them needs no schedgen.
    for key in {name.split(".")[1] for name in options.added} & {
        "optimizer",
        "batcher",
        "before_update",
    }:
        default = _spacys_default(key)
        own = entry(config, f"training.{key}", default)
        is_part = isinstance(own, dict) and default and not any(k.startswith("@") for k in own)
        loop.nlp.config["training"][key] = default | own if is_part else own
    return loop


def _spacys_default(key: str) -> Any:
    from spacy.language import DEFAULT_CONFIG

    return DEFAULT_CONFIG["training"][key]


def begin(loop: Loop, options: Options) -> tuple[dict[str, Any], Options]:
    """Open the corpus of a new run. Returns its identity, and options with the score to beat."""
    loop.batches.open()
    if source := options.source:
        with randomness.preserved():
            options = replace(options, to_beat=_old_score(loop, source))
        _add_labels(loop, source)
    return identify(loop), options


def go_on(loop: Loop, saved: Saved, advice: str) -> dict[str, Any]:
    """Put the loop where a saved run stood. Returns its identity."""
    loop.is_cooldown |= saved.cooldown
    loop.batches.open(Place(**saved.place))
    if saved.options.source:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the new data has no")  # that was said at the start
            _add_labels(loop, str(saved.path.with_name(LAST)))
    return run_state.restore(loop, saved, advice)


def _old_score(loop: Loop, source: str) -> float:
    import spacy
    from spacy.training.loop import create_evaluation_callback

    evaluate = create_evaluation_callback(
        spacy.load(source), loop.dev, loop.training["score_weights"]
    )
    return float(evaluate()[0])


def _add_labels(loop: Loop, source: str) -> None:
    """A streamed corpus is judged by its first examples, as spaCy does for a new component."""
    nlp, frozen = loop.nlp, loop.training["frozen_components"]
    with randomness.preserved():
        examples = loop.batches.examples or list(itertools.islice(loop.batches.corpus(nlp), 100))
    names = [
        name for name in nlp.pipe_names if name not in frozen and (Path(source) / name).exists()
    ]
    labels.add_labels(nlp, examples, names)
