"""Saving and restoring a run of our loop. docs/state.md gives the format."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
import json
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...._config.files import read_json
from ...._config.sections import entry
from ...._core import state as states
from ....errors import ScheduleError, describe_error
from .._hooks.parameters import nodes
from .._length import randomness
from . import arrays as run_arrays
from .batches import Place
from .folder import LAST
from .loop import Loop, Tally

VERSION = 1

_STREAM_SAMPLE = 100  # examples that identify a streamed corpus
_JUMP = 0.05  # of the larger rate
_LABELS = ["ORTH", "TAG", "POS", "MORPH", "LEMMA", "HEAD", "DEP", "ENT_IOB", "ENT_TYPE"]


@dataclasses.dataclass(frozen=True)
class Saved:
    """A state file's contents. The fields before `path` are the keys of its JSON."""

    config: str  # as given, with the overrides
    identity: dict[str, Any]
    progress: dict[str, Any]
    place: dict[str, Any]
    random: dict[str, Any]
    schedules: dict[str, Any]
    used: dict[str, float]
    next: dict[str, float]
    epochs: list[list[float]]
    counts: dict[str, int]
    radam: list[Any] | None
    performance: dict[str, Any]
    cooldown: bool
    path: Path
    arrays: dict[str, Any]


def read(path: Path) -> Saved:
    """It holds only JSON and plain arrays, so no code can run from it."""
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
        state = json.loads(arrays.pop("json").tobytes())
    except Exception as error:
        problem = f"is damaged ({describe_error(error)}). Pass --force alone to start again."
        raise ScheduleError(problem, file=path) from None
    names = [field.name for field in dataclasses.fields(Saved)][:-2]
    try:
        return Saved(*states.fields(state, VERSION, *names), path, arrays)  # type: ignore[call-arg]
    except ScheduleError as error:
        raise error.located(file=path) from None


def write(path: Path, loop: Loop, config: str, identity: Mapping[str, Any]) -> None:
    nlp, optimizer, progress = loop.nlp, loop.optimizer, loop.progress
    # A loss that is summed as a float32 must go on as one.
    losses = {name: [float(v), type(v) is np.float32] for name, v in progress.losses.items()}
    state = {
        "version": VERSION,
        "config": config,
        "identity": identity,
        "progress": vars(progress) | {"losses": losses},
        "place": vars(loop.batches.place),
        "random": randomness.capture(),
        "schedules": loop.live.state_dict()["schedules"],
        "used": {"learn_rate": loop.live.optimizer_rate} | loop.used,
        "next": {"learn_rate": loop.live.optimizer_rate} | loop.live.columns(),
        "epochs": list(loop.length.counted.items()),
        "counts": run_arrays.dump_counts(nlp, optimizer),
        "radam": getattr(optimizer, "_radam_buffer", None),
        "performance": nlp.meta.get("performance", {}),
        "cooldown": loop.evaluates_last,
    }
    arrays = run_arrays.dump_weights(nlp, optimizer)
    if loop.training["annotating_components"] and loop.batches.examples:
        arrays |= run_arrays.dump_annotations(loop.batches.examples)
    text = json.dumps(state, default=lambda value: value.tolist())
    np.savez(path, json=np.frombuffer(text.encode(), np.uint8), **arrays)


def identify(loop: Loop) -> dict[str, Any]:
    """What must stay the same for a run to be continued. The corpus must have been opened."""
    from spacy.util import fix_random_seed, resolve_dot_names

    config, optimizer = loop.config, loop.optimizer
    with randomness.preserved():
        fix_random_seed(0)
        names = [loop.training["train_corpus"], loop.training["dev_corpus"]]
        train, dev = resolve_dot_names(config, names)  # readers of their own, in case of state
        sample = itertools.islice(train(loop.nlp), _STREAM_SAMPLE) if loop.batches.streamed else ()
        data = _digest(loop.batches.examples or sample), _digest(dev(loop.nlp))
    pipeline = [loop.nlp.lang, loop.nlp.pipe_names, config["components"]]
    return {
        "pipeline": hashlib.sha256(json.dumps(pipeline, sort_keys=True).encode()).hexdigest(),
        "optimizer": [entry(config, "training.optimizer.@optimizers"), optimizer.averages is None],
        "training data": [loop.batches.streamed, data[0]],
        "dev data": data[1],
    }


def _digest(examples: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for example in examples:
        gold = example.reference
        digest.update(gold.to_array(_LABELS).tobytes())
        spans = {
            key: [(s.start, s.end, s.label) for s in group] for key, group in gold.spans.items()
        }
        digest.update(repr((gold.cats, spans)).encode())
    return digest.hexdigest()


def restore(loop: Loop, saved: Saved) -> dict[str, Any]:
    """Put a fresh loop where the saved one stood, and return its identity."""
    try:
        loop.batches.open(Place(**saved.place))
        identity = identify(loop)
        for part, value in identity.items():
            if saved.identity[part] != value:
                raise ScheduleError(
                    f"was saved with another {part.replace(' data', ' corpus')}, so it cannot be "
                    "continued. Change that back, name another folder, or pass --force alone."
                )
        _load_components(loop.nlp, saved.path.with_name(LAST))
        run_arrays.load_weights(loop.nlp, loop.optimizer, saved.arrays, saved.counts)
        if "annotations" in saved.arrays:
            run_arrays.load_annotations(loop.batches.examples, saved.arrays)
        if saved.radam:
            loop.optimizer._radam_buffer = saved.radam
        loop.progress = progress = Tally(**saved.progress)
        progress.results = [(score, step) for score, step in progress.results]
        progress.losses = {
            n: np.float32(v) if f32 else v for n, (v, f32) in progress.losses.items()
        }
        loop.nlp.meta["performance"] = saved.performance
        place_schedules(loop, saved.schedules)
        loop.batches.catch_up()
        randomness.restore(saved.random)
    except ScheduleError as error:
        raise error.located(file=saved.path) from None
    return identity


def _load_components(nlp: Any, model: Path) -> None:
    """What a run adds beside the weights: strings, labels, and whatever else a component saves."""
    if not model.is_dir():
        return
    for text in read_json(model / "vocab" / "strings.json"):
        nlp.vocab.strings.add(text)
    for name, pipe in nlp.pipeline:
        pure = not any(node.shims for node in nodes(pipe))  # torch would unpickle its file
        if getattr(pipe, "is_trainable", False) and pure and (model / name).exists():
            pipe.from_disk(model / name, exclude=["vocab"])


def place_schedules(loop: Loop, saved: Mapping[str, Any]) -> None:
    """Move the config's schedules to the loop's next step, with their plateaus' saved progress."""
    live, step = loop.live, loop.progress.step + 1
    loaded = {}
    for section, fresh in live.state_dict()["schedules"].items():
        old = saved.get(section, {"step": step, "plateaus": []})
        modes = [[plateau["mode"] for plateau in state["plateaus"]] for state in (old, fresh)]
        loaded[section] = fresh | (old if modes[0] == modes[1] else {"step": old["step"]})
        if modes[0] and modes[0] != modes[1] and not loop.evaluates_last:
            warnings.warn(
                f"[{section}] has other plateaus than were saved, so their reductions are lost.",
                stacklevel=2,
            )
    live.put(live.load_state_dict(live.state_dict() | {"schedules": loaded}))


def warn_of_jumps(loop: Loop, saved: Saved) -> None:
    """Compare the next rates with those that the run would have used."""
    now = {"learn_rate": loop.live.optimizer_rate} | loop.live.columns()
    for column in (column for column in {**saved.next, **now} if column.endswith("learn_rate")):
        old, new = (values.get(column, values["learn_rate"]) for values in (saved.next, now))
        if abs(new - old) > _JUMP * max(abs(old), abs(new)):
            warnings.warn(
                f"{column} jumps from {old:.4g} to {new:.4g} at step {loop.progress.step + 1:,}, "
                "because the schedule has changed. To extend a run smoothly, use a constant rate "
                "or the stable phase of schedgen.wsd.v1, and end with schedgen cooldown.",
                stacklevel=2,
            )
