"""Starting a new run from the weights of a trained pipeline."""

from __future__ import annotations

import itertools
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...._config.sections import RATE_SECTION, Section, differences, entry
from ...._core.cursor import fitted
from ...._core.run_lengths import OPEN
from ....configs import build
from ....errors import ScheduleError, brief
from .. import random_state
from ..config import load_filled
from ..length import SpacyRun
from .labels import add_labels
from .loading import load_trained, make_loop
from .loop import Loop
from .options import Options
from .same_labels import score_of
from .texts import text_hashes, trained_on

if TYPE_CHECKING:
    from confection import Config
    from spacy.language import Language


WARMUP_STEPS = 100
"""Adam's moments start afresh, and its first steps at the full rate would shake every weight."""

_WARMUP_SHARE = 0.5  # of a short run. Over that, `check` calls a warmup too long
_SHARED = 0.02  # of a dev set. Short texts such as "Thanks!" are in both sets by chance


def begin(config: Config, options: Options, model: Path, gpu_id: int) -> tuple[Loop, Options]:
    """A loop with the weights of `model`, which is `options.source` or a copy of it."""
    assert options.source is not None
    nlp = load_trained(config, model, gpu_id)
    added = {**options.added, **_warming_up(nlp, options)}
    trained = [name for name in nlp.pipe_names if (model / name).exists()]
    loop = make_loop(nlp, replace(options, added=added), trained)
    loop.batches.open()
    with random_state.preserved():
        # A streamed corpus is judged by its first examples, as spaCy does for a new component.
        examples = loop.batches.examples or list(itertools.islice(loop.batches.corpus(nlp), 100))
        dev = list(loop.dev(nlp))
    frozen = loop.training["frozen_components"]
    add_labels(nlp, examples, dev, [name for name in trained if name not in frozen])
    texts = text_hashes(dev)
    to_beat = None
    if seen := len(texts & trained_on(Path(options.source))):
        print(f"The old model was trained on {seen:,} of the dev set's {len(texts):,} texts.")
    if seen <= _SHARED * len(texts):  # or its score would be no guide
        with random_state.preserved():
            to_beat = score_of(model, loop)
    return loop, replace(options, added=added, to_beat=to_beat)


def compare_components(config: Config, model: Path) -> None:
    """Refuse a config that gives a component another architecture than the trained one has."""
    trained = load_filled(model / "config.cfg")["components"]
    wanted = load_filled(config)
    for name, block in wanted.get("components", {}).items():
        if name not in trained or "source" in block:
            continue
        for key, (old, new) in differences(trained[name], block).items():
            if new is not None and key.split(".")[0] in ("model", "factory"):
                raise ScheduleError(
                    f"{key} is {brief(new)} here, but {brief(old)} in {model}, so its weights do "
                    "not fit. Change it back, or leave out --from.",
                    section=f"components.{name}",
                )


def _warming_up(nlp: Language, options: Options) -> Section:
    """A rate with a warmup, by its dotted name, unless the run's has one."""
    config = nlp.config.interpolate()
    if (rate := options.added.get(RATE_SECTION, entry(config, RATE_SECTION))) is None:
        return {}
    run = SpacyRun(config, nlp, is_open_ended=options.is_open_ended)
    first = fitted(build(rate, RATE_SECTION), run).values(WARMUP_STEPS)
    if first[0] < first.max() / 2:
        return {}
    written = options.added.get(RATE_SECTION, entry(nlp.config, RATE_SECTION, rate))
    steps = min(WARMUP_STEPS, max(int(_WARMUP_SHARE * (run.limit() or OPEN)), 1))
    block = {"@schedules": "schedgen.warmup.v1", "steps": steps, "overlap": True}
    return {RATE_SECTION: block | {"schedule": written}}
