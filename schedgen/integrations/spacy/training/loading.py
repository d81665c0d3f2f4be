"""Making a run's pipeline, new or with trained weights, and the loop that trains it."""

from __future__ import annotations

import itertools
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...._config.reading import config_text, load
from ...._config.sections import RATE_SECTION, put
from ....errors import ScheduleError
from ..config import load_filled
from .loop import Loop
from .options import Options, Pipeline
from .preparing import initialize
from .snapshot import Snapshot

if TYPE_CHECKING:
    from confection import Config
    from spacy.language import Language


def make_loop(nlp: Language, options: Options, trained: Collection[str]) -> Loop:
    """The values that `--auto` chose go into the pipeline's config, and so into its models."""
    if options.auto:
        for name, value in options.added.items():
            is_warmup = name == RATE_SECTION and options.source
            if name != "training.max_steps" and not is_warmup:  # those stand for other options
                put(nlp.config, name, value)
    return Loop(nlp, options.added, options.is_open_ended, trained)


def initialized_loop(config: Config, options: Options, gpu_id: int) -> Loop:
    """Without `--auto`, sourced components are averaged as spaCy averages them."""
    sourced = [name for name, block in config.get("components", {}).items() if "source" in block]
    return make_loop(initialize(config, gpu_id), options, sourced if options.auto else [])


def loop_for(saved: Snapshot, config: Config, options: Options, gpu_id: int) -> Loop:
    """A loop that a saved run can be restored into."""
    if options.pipeline is Pipeline.LOADED:
        nlp = load_trained(config, saved.pipeline, gpu_id)
        loop = make_loop(nlp, options, nlp.pipe_names)
    else:
        loop = initialized_loop(config, options, gpu_id)
    loop.batches.open(saved.place)
    return loop


def load_trained(config: Config, model: Path, gpu_id: int) -> Language:
    """The config's pipeline with all that it can take from `model`, which it never names.

    The other components are initialized. `[initialize]`'s callbacks do not run again.
    """
    from spacy.util import fix_random_seed, load_config_from_str, load_model_from_config
    from thinc.api import set_gpu_allocator

    config = load_config_from_str(config_text(config))
    saved = load(model / "config.cfg")
    trained = [name for name in config["nlp"]["pipeline"] if name in saved["components"]]
    if not trained:
        raise ScheduleError(f"has none of the components {config['nlp']['pipeline']}.", file=model)
    blocks = config.setdefault("components", {})
    blocks |= {n: saved["components"][n] for n in trained if "factory" not in blocks.get(n, {})}
    new = [name for name in config["nlp"]["pipeline"] if name not in trained]
    fresh = [name for name in new if "source" not in blocks.get(name, {})]
    training = load_filled(config).get("training", {})
    if training.get("seed") is not None:
        fix_random_seed(training["seed"])
    if gpu_id >= 0 and training.get("gpu_allocator"):
        set_gpu_allocator(training["gpu_allocator"])
    nlp = load_model_from_config(config, auto_fill=True)
    _load_weights(nlp, model, trained, new)
    for name in fresh:
        _initialize(nlp, name)
    return nlp


def _load_weights(nlp: Language, model: Path, trained: list[str], new: list[str]) -> None:
    """A component's options stay as the config has them, and not as they were saved."""
    configured = {name: dict(getattr(nlp.get_pipe(name), "cfg", {})) for name in trained}
    nlp.from_disk(model, exclude=["config", "meta", *new])
    for name, own in configured.items():
        pipe: Any = nlp.get_pipe(name)
        for key in own.keys() & nlp.get_pipe_config(name).keys():
            pipe.cfg[key] = own[key]
        if hasattr(pipe, "tree2label"):  # a lemmatizer, which does not load this with its labels
            pipe.tree2label = {tree: label for label, tree in enumerate(pipe.labels)}


def _initialize(nlp: Language, name: str) -> None:
    from spacy.util import registry, resolve_dot_names

    pipe: Any = nlp.get_pipe(name)
    if not hasattr(pipe, "initialize"):
        return
    config = nlp.config.interpolate()
    (corpus,) = resolve_dot_names(config, [config["training"]["train_corpus"]])
    count = 100 if config["training"]["max_epochs"] < 0 else None  # a stream may never end
    block = config["initialize"]["components"].get(name, {})
    arguments = registry.resolve({name: block})[name]
    pipe.initialize(lambda: itertools.islice(corpus(nlp), count), nlp=nlp, **arguments)
    nlp._link_components()
