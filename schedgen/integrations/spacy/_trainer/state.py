"""Saving and restoring a run of our loop. docs/formats.md gives the format."""

from __future__ import annotations

import dataclasses
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...._config.files import failing, read_json
from ...._control.controller import read_state
from ...._core import state as states
from ....errors import ScheduleError, describe_error
from .._hooks.parameters import nodes
from .._length import randomness
from . import arrays as run_arrays
from .folder import LAST
from .identity import identify
from .loop import Loop, Tally

VERSION = 2
"""Version 1 lacks the fields of `Saved` that have defaults."""

START_AGAIN = "Pass --force alone to start again."

_JUMP = 0.05  # of the larger rate


@dataclasses.dataclass(frozen=True)
class Options:
    """How a run was started, beside its config. These fields are part of the saved state."""

    directory: str | None = None  # that its relative paths are from
    code: str | None = None  # only ever shown to the user
    budget: float | None = None
    auto: bool = False
    source: str | None = None  # the pipeline of `--from`
    to_beat: float | None = None  # its score on this run's dev set
    added: dict[str, Any] = dataclasses.field(default_factory=dict)  # to the config, by those three
    cools: list[str] | None = None  # the run and the steps that `cooldown` was given


@dataclasses.dataclass(frozen=True)
class Saved:
    """A state file's contents. All but `path` and `arrays` are the keys of its JSON."""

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
    options: Options = dataclasses.field(default_factory=Options)
    control: dict[str, Any] = dataclasses.field(default_factory=dict)
    unseen: dict[str, list[int]] = dataclasses.field(default_factory=dict)
    ended: bool | None = None


def read(path: Path, advice: str = START_AGAIN, *, weights: bool = True) -> Saved:
    """It holds only JSON and plain arrays, so no code can run from it."""
    with failing(path, "read"):
        opened = path.open("rb")
    try:
        with opened, np.load(opened, allow_pickle=False) as file:
            state = json.loads(file["json"].tobytes())
            arrays = {name: file[name] for name in file if weights and name != "json"}
    except Exception as error:
        raise ScheduleError(f"is damaged ({describe_error(error)}). {advice}", file=path) from None
    names = [field.name for field in dataclasses.fields(Saved)]
    try:
        required = states.fields(state, VERSION, *names[: names.index("path")])
        options = Options(**state.get("options", {}))
        control = read_state(state.get("control", {"used": state["progress"]["seconds"]}))
    except ScheduleError as error:
        raise error.located(file=path) from None
    later = options, control, state.get("unseen", {}), state.get("ended")
    return Saved(*required, path, arrays, *later)  # type: ignore[call-arg]


def write(path: Path, loop: Loop, **entries: Any) -> None:
    """`entries` are the fields of `Saved` that the loop does not hold."""
    nlp, optimizer, progress = loop.nlp, loop.optimizer, loop.progress
    # A loss that is summed as a float32 must go on as one.
    losses = {name: [float(v), type(v) is np.float32] for name, v in progress.losses.items()}
    state = {
        "version": VERSION,
        "progress": vars(progress) | {"losses": losses},
        "place": vars(loop.batches.place),
        "random": randomness.capture(),
        "schedules": loop.live.state_dict()["schedules"],
        "used": loop.used,
        "next": loop.live.columns(),
        "epochs": list(loop.length.counted.items()),
        "counts": run_arrays.dump_counts(nlp, optimizer),
        "radam": getattr(optimizer, "_radam_buffer", None),
        "performance": nlp.meta.get("performance", {}),
        "cooldown": loop.is_cooldown,
        "unseen": run_arrays.dump_unseen(nlp),
        "ended": loop.reached_limit,
        **entries,
    }
    arrays = run_arrays.dump_weights(nlp, optimizer)
    if loop.training["annotating_components"] and loop.batches.examples:
        arrays |= run_arrays.dump_annotations(loop.batches.examples)
    text = json.dumps(state, default=lambda value: value.tolist())
    np.savez(path, json=np.frombuffer(text.encode(), np.uint8), **arrays)


def restore(loop: Loop, saved: Saved, advice: str) -> dict[str, Any]:
    """Put a fresh loop, with its corpus open, where the saved one stood, and identify it."""
    try:
        identity = identify(loop)
        for part, value in identity.items():
            if saved.identity.get(part, value) != value:
                raise ScheduleError(
                    f"was saved with another {part.replace(' data', ' corpus')}, so it cannot be "
                    f"continued. {advice}"
                )
        _load_components(loop, saved.path.with_name(LAST))
        run_arrays.load_weights(loop.nlp, loop.optimizer, saved.arrays, saved.counts)
        run_arrays.load_unseen(loop.nlp, saved.unseen)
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


def _load_components(loop: Loop, model: Path) -> None:
    """What a run adds beside the weights: strings, labels, and whatever else a component saves."""
    if not model.is_dir():
        return
    for text in read_json(model / "vocab" / "strings.json"):
        loop.nlp.vocab.strings.add(text)
    # `before_to_disk` may have saved other layers than those that are trained.
    exclude = ["vocab", "model"] if loop.training["before_to_disk"] else ["vocab"]
    for name, pipe in loop.nlp.pipeline:
        pure = not any(node.shims for node in nodes(pipe))  # torch would unpickle its file
        if getattr(pipe, "is_trainable", False) and pure and (model / name).exists():
            pipe.from_disk(model / name, exclude=exclude)
            if hasattr(pipe, "moves"):  # a parser or an NER, which may have met new labels
                pipe._resize()


def place_schedules(loop: Loop, saved: Mapping[str, Any]) -> None:
    """Move the config's schedules to the loop's next step, with their plateaus' saved progress."""
    live, step = loop.live, loop.progress.step + 1
    loaded = {}
    for section, fresh in live.state_dict()["schedules"].items():
        old = saved.get(section, {"step": step, "plateaus": []})
        loaded[section] = fresh | states.carried_over(old, fresh)
        is_lost = old["plateaus"] and loaded[section]["plateaus"] is not old["plateaus"]
        if is_lost and not loop.is_cooldown:
            warnings.warn(
                f"[{section}] has other plateaus than were saved, so their reductions are lost.",
                stacklevel=2,
            )
    live.put(live.load_state_dict(live.state_dict() | {"schedules": loaded}))


def warn_of_jumps(loop: Loop, saved: Saved) -> None:
    """Compare the next rates with those that the run would have used."""
    now = loop.live.columns()
    for column in (column for column in {**saved.next, **now} if column.endswith("learn_rate")):
        old, new = (values.get(column, values["learn_rate"]) for values in (saved.next, now))
        if abs(new - old) > _JUMP * max(abs(old), abs(new)):
            warnings.warn(
                f"{column} jumps from {old:.4g} to {new:.4g} at step {loop.progress.step + 1:,}, "
                "because the schedule has changed. To extend a run smoothly, use a constant rate "
                "or the stable phase of schedgen.wsd.v1, and end with schedgen cooldown.",
                stacklevel=2,
            )
