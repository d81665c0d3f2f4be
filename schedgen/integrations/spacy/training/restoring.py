"""Putting a fresh loop where a saved one stood."""

from __future__ import annotations

import warnings
from pathlib import Path

from ...._config.files import read_json
from ...._core import state as states
from ...._core.state import State
from ....errors import ScheduleError, explained, locating
from .. import random_state
from ..layers import nodes
from . import tensors
from .loop import Loop
from .saving import LAST
from .snapshot import Snapshot

_JUMP = 0.05  # of the larger rate


def restore(loop: Loop, saved: Snapshot) -> None:
    """The loop's corpus must have been opened at the saved place."""
    with locating(file=saved.path):
        _load_components(loop, saved.path.with_name(LAST))
        tensors.load_weights(loop.nlp, loop.optimizer, saved.arrays, saved.counts)
        tensors.load_unseen(loop.nlp, saved.unseen)
        tensors.load_loss_scales(loop.nlp, saved.arrays)
        if saved.radam:
            loop.optimizer._radam_buffer = saved.radam
        loop.progress = saved.progress
        loop.nlp.meta["performance"] = saved.performance
        place_schedules(loop, saved.schedules)
        loop.batches.catch_up()
        random_state.restore(saved.random)


def _load_components(loop: Loop, model: Path) -> None:
    """What a run adds beside the weights: strings, labels, and whatever else a component saves."""
    if not model.is_dir():
        return
    path = model / "vocab" / "strings.json"
    strings = read_json(path)
    if not isinstance(strings, list) or not all(isinstance(text, str) for text in strings):
        raise ScheduleError("is damaged: it is not a list of strings.", file=path)
    for text in strings:
        loop.nlp.vocab.strings.add(text)
    # `before_to_disk` may have saved other layers than those that are trained.
    exclude = ["vocab", "model"] if loop.training["before_to_disk"] else ["vocab"]
    for name, pipe in loop.nlp.pipeline:
        pure = not any(node.shims for node in nodes(pipe))  # torch would unpickle its file
        if getattr(pipe, "is_trainable", False) and pure and (model / name).exists():
            with explained(f"{model / name} cannot be loaded"):
                pipe.from_disk(model / name, exclude=exclude)  # type: ignore[attr-defined]
            if hasattr(pipe, "moves"):  # a parser or an NER, which may have met new labels
                pipe._resize()  # type: ignore[attr-defined]


def place_schedules(loop: Loop, saved: State) -> None:
    """Move the config's schedules to the loop's next step, with their plateaus' saved progress."""
    live = loop.live
    step = loop.progress.step + 1
    loaded = {}
    for section, fresh in live.state_dict()["schedules"].items():
        old = saved.get(section, {"step": step, "plateaus": []})
        loaded[section] = fresh | states.carried_over(old, fresh)
        if old["plateaus"] and loaded[section]["plateaus"] != old["plateaus"]:
            warnings.warn(
                f"[{section}] has other plateaus than were saved, so their reductions are lost.",
                stacklevel=2,
            )
    live.load_state_dict(live.state_dict() | {"schedules": loaded})
    live.put()


def warn_of_jumps(loop: Loop, saved: Snapshot) -> None:
    """Compare the next rates with those that the run would have used."""
    now = loop.live.columns()
    for column in [name for name in saved.next | now if name.endswith("learn_rate")]:
        old = saved.next.get(column, saved.next["learn_rate"])
        new = now.get(column, now["learn_rate"])
        if abs(new - old) > _JUMP * max(abs(old), abs(new)):
            warnings.warn(
                f"{column} jumps from {old:.4g} to {new:.4g} at step {loop.progress.step + 1:,}, "
                "because the schedule has changed. To extend a run smoothly, use a constant rate "
                "or the stable phase of schedgen.wsd.v1, and end with schedgen finish.",
                stacklevel=2,
            )
