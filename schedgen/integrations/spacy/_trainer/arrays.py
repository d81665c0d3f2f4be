"""The arrays in a run's state: weights, the optimizer's tables, and predicted annotations.

thinc's ids differ between processes, so a parameter is named by its component, its layer's place
in `walk()` and its own name.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ....errors import ScheduleError
from .._hooks.parameters import Key, nodes, torch_modules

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
