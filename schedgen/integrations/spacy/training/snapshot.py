"""Saving and restoring a run of our loop. docs/formats.md gives the format."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
import json
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...._config.files import failing, read_json
from ...._config.reading import entry, walk
from ...._core import state as states
from ...._run.control import read_state
from ....errors import ScheduleError, describe_error
from .. import random_state as randomness
from ..updates import Key, nodes, torch_modules
from .loop import Loop, Tally
from .saving import LAST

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
        "counts": dump_counts(nlp, optimizer),
        "radam": getattr(optimizer, "_radam_buffer", None),
        "performance": nlp.meta.get("performance", {}),
        "cooldown": loop.is_cooldown,
        "unseen": dump_unseen(nlp),
        "ended": loop.reached_limit,
        **entries,
    }
    arrays = dump_weights(nlp, optimizer)
    if loop.training["annotating_components"] and loop.batches.examples:
        arrays |= dump_annotations(loop.batches.examples)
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
        load_weights(loop.nlp, loop.optimizer, saved.arrays, saved.counts)
        load_unseen(loop.nlp, saved.unseen)
        if "annotations" in saved.arrays:
            load_annotations(loop.batches.examples, saved.arrays)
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


Arrays = dict[str, Any]

_TABLES = ("mom1", "mom2", "averages")
_ANNOTATIONS = [
    *("TAG", "POS", "MORPH", "LEMMA", "HEAD", "DEP", "SENT_START"),
    *("ENT_IOB", "ENT_TYPE", "ENT_KB_ID", "ENT_ID"),
]


def _thinc_parameters(nlp: Any) -> Iterator[tuple[str, Any, str]]:
    for component, pipe in nlp.pipeline:
        for place, node in enumerate(nodes(pipe)):
            for name in filter(node.has_param, node.param_names):
                yield f"{component}/{place}/{name}", node, name


def _torch_tensors(nlp: Any) -> Iterator[tuple[str, Key, Any]]:
    for component, pipe in nlp.pipeline:
        for place, (shim, module) in enumerate(torch_modules(pipe)):
            for name, tensor in module.state_dict().items():
                yield f"{component}/torch{place}/{name}", (shim.id, name), tensor


def _keys(nlp: Any) -> dict[str, Key]:
    thinc = {label: (node.id, name) for label, node, name in _thinc_parameters(nlp)}
    return thinc | {label: key for label, key, _ in _torch_tensors(nlp)}


def _on_cpu(array: Any) -> Any:
    return array if isinstance(array, np.ndarray) else array.get()


def dump_weights(nlp: Any, optimizer: Any) -> Arrays:
    """The optimizer's tables and the raw weights, of which `model-last` may hold averages."""
    arrays = {
        f"weights/{label}": _on_cpu(node.get_param(name))
        for label, node, name in _thinc_parameters(nlp)
    }
    for label, _, tensor in _torch_tensors(nlp):
        exact = tensor.float() if "bfloat16" in str(tensor.dtype) else tensor  # numpy has none
        arrays[f"weights/{label}"] = exact.cpu().numpy()
    keys = _keys(nlp)
    for table in _TABLES:
        held = getattr(optimizer, table, None) or {}
        arrays |= {f"{table}/{label}": _on_cpu(held[k]) for label, k in keys.items() if k in held}
    return arrays


def dump_counts(nlp: Any, optimizer: Any) -> dict[str, int]:
    counts = getattr(optimizer, "nr_update", {})
    return {label: counts[key] for label, key in _keys(nlp).items() if key in counts}


def load_weights(
    nlp: Any, optimizer: Any, arrays: Mapping[str, Any], counts: Mapping[str, int]
) -> None:
    from thinc.api import get_current_ops

    def saved(label: str, shape: Any) -> Any:
        array = arrays.get(f"weights/{label}")
        if array is None or array.shape != tuple(shape):
            raise ScheduleError(f"the saved weights do not fit this pipeline at {label}.")
        return array

    for label, node, name in _thinc_parameters(nlp):
        node.set_param(name, node.ops.asarray(saved(label, node.get_param(name).shape)))
    for label, _, tensor in _torch_tensors(nlp):
        tensor.copy_(tensor.new_tensor(saved(label, tensor.shape)))
    # On a GPU, some of a parser's layers stay on the CPU.
    own_ops = {label: node.ops for label, node, _ in _thinc_parameters(nlp)}
    for label, key in _keys(nlp).items():
        ops = own_ops.get(label) or get_current_ops()
        for table in (table for table in _TABLES if f"{table}/{label}" in arrays):
            getattr(optimizer, table)[key] = ops.asarray(arrays[f"{table}/{label}"])
        if label in counts:
            optimizer.nr_update[key] = counts[label]


def _with_unseen_classes(nlp: Any) -> dict[str, set[int]]:
    """A parser or an NER masks a new label's moves until they have had a gradient."""
    attrs = {name: pipe.model.attrs for name, pipe in nlp.pipeline if nodes(pipe)}
    return {name: own["unseen_classes"] for name, own in attrs.items() if "unseen_classes" in own}


def dump_unseen(nlp: Any) -> dict[str, list[int]]:
    return {name: sorted(map(int, classes)) for name, classes in _with_unseen_classes(nlp).items()}


def load_unseen(nlp: Any, saved: Mapping[str, list[int]]) -> None:
    for name in _with_unseen_classes(nlp).keys() & saved.keys():
        nlp.get_pipe(name).model.attrs["unseen_classes"] = set(saved[name])


def dump_annotations(examples: list[Any]) -> Arrays:
    """What annotating components have written on the examples. It stays for later epochs."""
    return {"annotations": np.concatenate([e.predicted.to_array(_ANNOTATIONS) for e in examples])}


def load_annotations(examples: list[Any], arrays: Mapping[str, Any]) -> None:
    ends = np.cumsum([len(example.predicted) for example in examples])
    for example, rows in zip(examples, np.split(arrays["annotations"], ends[:-1]), strict=True):
        if not np.array_equal(rows, example.predicted.to_array(_ANNOTATIONS)):
            example.predicted.from_array(_ANNOTATIONS, rows)


_STREAM_SAMPLE = 100  # examples that identify a streamed corpus
_LABELS = ["ORTH", "TAG", "POS", "MORPH", "LEMMA", "HEAD", "DEP", "ENT_IOB", "ENT_TYPE"]
_MORE = ["SENT_START", "ENT_KB_ID", "ENT_ID", "SPACY", "NORM"]


def identify(loop: Loop) -> dict[str, Any]:
    """The corpus must have been opened. Version 1 of the state has no entries for "corpus"."""
    from spacy.util import resolve_dot_names

    config, optimizer = loop.config, loop.optimizer
    with randomness.preserved():
        randomness.seed(0)
        names = [loop.training["train_corpus"], loop.training["dev_corpus"]]
        train, dev = resolve_dot_names(config, names)  # readers of their own, in case of state
        sample = itertools.islice(train(loop.nlp), _STREAM_SAMPLE) if loop.batches.streamed else ()
        data = _digests(loop.batches.examples or sample), _digests(dev(loop.nlp))
    pipeline = [loop.nlp.lang, loop.nlp.pipe_names, config["components"]]
    return {
        "pipeline": hashlib.sha256(json.dumps(pipeline, sort_keys=True).encode()).hexdigest(),
        "optimizer": [entry(config, "training.optimizer.@optimizers"), optimizer.averages is None],
        "training data": [loop.batches.streamed, data[0][0]],
        "dev data": data[1][0],
        "training corpus": data[0][1],
        "dev corpus": data[1][1],
    }


def has_no_dev_set(identity: Mapping[str, Any]) -> bool:
    return bool(identity["dev data"] == _digests([])[0])


def _digests(examples: Iterable[Any]) -> tuple[str, str]:
    """Of the labels, and of all else that a component can learn from."""
    labels, rest = hashlib.sha256(), hashlib.sha256()
    for gold in (example.reference for example in examples):
        labels.update(gold.to_array(_LABELS).tobytes())
        spans = {key: [(s.start, s.end, s.label) for s in each] for key, each in gold.spans.items()}
        labels.update(repr((gold.cats, spans)).encode())
        rest.update(gold.to_array(_MORE).tobytes())
        ids = [(span.kb_id, span.id) for group in gold.spans.values() for span in group]
        extensions = {repr(key): value for key, value in gold.user_data.items()}
        rest.update(json.dumps([ids, extensions], skipkeys=True, default=_plain).encode())
    return labels.hexdigest(), rest.hexdigest()


def _plain(value: Any) -> Any:
    """A `repr` could hold an address, which differs in each process."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return value.hex() if isinstance(value, bytes) else type(value).__name__


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The values that differ between two configs, by dotted name."""
    before, now = (
        {
            f"{section}.{key}".lstrip("."): value
            for section, values in walk(config)
            for key, value in values.items()
            if not isinstance(value, Mapping)
        }
        for config in (old, new)
    )
    pairs = {name: (before.get(name), now.get(name)) for name in before | now}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
