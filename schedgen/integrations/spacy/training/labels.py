"""Adding the labels of new data to trained components, without changing what they predict."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator, Set
from typing import TYPE_CHECKING, Any

from ....errors import ScheduleError, brief

if TYPE_CHECKING:
    from spacy.language import Language
    from spacy.tokens import Doc
    from spacy.training import Example

_EXPECTED = 3  # a new tag that a dev set would hold fewer times may be missing from it by chance


def add_labels(
    nlp: Language, examples: list[Example], dev: list[Example], names: list[str]
) -> None:
    """Add what `examples` have to the components `names`, and warn of what they lack."""
    for name in names:
        pipe: Any = nlp.get_pipe(name)
        kind = nlp.get_pipe_meta(name).factory
        known = list(getattr(pipe, "labels", ()))
        if kind == "trainable_lemmatizer":
            pipe._labels_from_data(lambda: examples)  # its labels are edits, which tell nothing
            _widen(name, pipe, len(known))
            continue
        found = Counter(label for each in examples for label in _labels(kind, pipe, each.reference))
        if not found:
            continue
        new = sorted(found.keys() - set(known))
        scored = {label for each in dev for label in _labels(kind, pipe, each.reference)}
        is_token_label = kind.endswith(("tagger", "morphologizer", "parser"))
        least = _EXPECTED * len(examples) / max(len(dev), 1) if is_token_label else 0
        if lacking := [label for label in new if label not in scored and found[label] > least]:
            raise ScheduleError(
                f"is to learn {brief(lacking)}, but the dev set has no such label, so "
                "model-best would be a model that lacks it. Give a dev set that has it, with "
                "--paths.dev.",
                section=f"components.{name}",
            )
        if hasattr(pipe, "moves"):  # a parser or an NER
            _add_moves(pipe, examples)
        elif new and kind.startswith("textcat"):
            _add_categories(name, pipe, new)
        elif new:
            _add_outputs(name, kind, pipe, new)
        _warn_of_forgetting(name, known, found.keys())


def _warn_of_forgetting(name: str, known: list[str], found: Set[str]) -> None:
    plain = {label for label in known if "||" not in label} - {"dep", "ROOT"}
    if missing := sorted(plain - found):
        warnings.warn(
            f"the new data has no {brief(missing)}, so {name!r} will forget "
            f"{'it' if len(missing) == 1 else 'them'}. Train on the old data too.",
            stacklevel=3,
        )


def _labels(kind: str, pipe: Any, gold: Doc) -> Iterator[str]:
    if kind == "tagger":
        yield from (token.tag_.removeprefix(pipe.cfg["neg_prefix"]) for token in gold if token.tag_)
    elif kind == "morphologizer":
        for token in gold:
            features = token.morph.to_dict()
            if token.pos_:
                features["POS"] = token.pos_
            if token.has_morph() or token.pos_:
                yield gold.vocab.strings[gold.vocab.morphology.add(features)]
    elif kind in ("ner", "beam_ner"):
        yield from (span.label_ for span in gold.ents)
    elif kind in ("parser", "beam_parser"):
        yield from (token.dep_ for token in gold if token.dep_)
    elif kind.startswith("spancat"):
        yield from (span.label_ for span in gold.spans.get(pipe.key, ()))
    elif kind.startswith("textcat"):
        yield from gold.cats


def _add_moves(pipe: Any, examples: list[Example]) -> None:
    count = pipe.moves.n_moves
    actions = pipe.moves.get_actions(
        examples=examples,
        min_freq=pipe.cfg["min_action_freq"],
        learn_tokens=pipe.cfg["learn_tokens"],
    )
    for action, labels in actions.items():
        for label in sorted(labels):
            pipe.vocab.strings.add(label)
            pipe.moves.add_action(action, label)
    pipe._resize()
    _start_as_the_mean(pipe, count)


def _add_categories(name: str, pipe: Any, new: list[str]) -> None:
    if not pipe.is_resizable:
        raise _refusal(name, f"{brief(new)}: its architecture cannot be resized")
    count = len(pipe.labels)
    for label in new:
        pipe.add_label(label)
    for node in pipe.model.walk():
        if node.has_param("b"):
            # spaCy gives a new label a bias of -5000, from which it would never rise.
            bias = node.get_param("b")
            bias[count:] = node.ops.xp.where(bias[count:] < -1000, bias[:count].min(), bias[count:])


def _add_outputs(name: str, kind: str, pipe: Any, new: list[str]) -> None:
    """For a component whose last layer has one output for each label."""
    count = len(pipe.labels)
    for label in new:
        pipe.vocab.strings.add(label)
        if kind == "morphologizer":
            _add_features(pipe, label)
        else:
            pipe.cfg["labels"].append(label)
    _widen(name, pipe, count)


def _start_as_the_mean(pipe: Any, count: int) -> None:
    """Give each move from `count` on the mean weights of its kind: B-NEW those of B-PER and B-LOC.

    It then knows where an entity begins and ends, and is learnt sooner than from spaCy's zeros.
    A mean never beats the best of its kind, so the predictions stay as they were.
    """
    model = pipe.model
    has_upper = model.attrs["has_upper"]
    layer = model.get_ref("upper" if has_upper else "lower")
    axes = {"W": 0, "b": 0} if has_upper else {"W": 1, "b": 0, "pad": 2}  # that count the moves
    moves = [pipe.moves.get_class_name(i).partition("-") for i in range(pipe.moves.n_moves)]
    for new, (kind, _, _) in enumerate(moves[count:], count):
        if alike := [i for i, move in enumerate(moves[:count]) if move[0] == kind and move[2]]:
            for key, axis in axes.items():
                rows = layer.get_param(key).swapaxes(0, axis)
                rows[new] = rows[alike].mean(0)
            model.attrs["unseen_classes"].discard(new)


def _add_features(pipe: Any, label: str) -> None:
    from spacy.morphology import Morphology
    from spacy.parts_of_speech import IDS

    features = Morphology.feats_to_dict(label)
    pipe.cfg["labels_pos"][label] = int(IDS[features.pop("POS", "")])
    pipe.cfg["labels_morph"][label] = pipe.vocab.strings[pipe.vocab.morphology.add(features)]


def _widen(name: str, pipe: Any, count: int) -> None:
    """Give the output layer a row for each label from `count` on, which starts out unlikely.

    A span classifier's row for "no label" stays the last.
    """
    if not (more := len(pipe.labels) - count):
        return
    model = pipe.model
    refs = (model.get_ref(ref) for ref in ("output_layer", "scorer") if model.has_ref(ref))
    output = next(refs, model)
    layers = [node for node in output.walk() if node.has_param("W") and node.has_param("b")]
    if len(layers) != 1:
        raise _refusal(name, "new labels: its output is not a single layer")
    xp = layers[0].ops.xp
    weights = layers[0].get_param("W")
    bias = layers[0].get_param("b")
    rows = {"W": xp.zeros((more, weights.shape[1]), "f"), "b": xp.full(more, bias.min(), "f")}
    for key, old in (("W", weights), ("b", bias)):
        layers[0].set_param(key, xp.concatenate([old[:count], rows[key], old[count:]]))
    for node in dict.fromkeys([model, *output.walk()]):
        if node.has_dim("nO") and node.get_dim("nO") == len(bias):
            node._dims["nO"] = len(bias) + more  # `set_dim` refuses a layer that has weights


def _refusal(name: str, what: str) -> ScheduleError:
    return ScheduleError(
        f"cannot take {what}. Give it another name in the config, so that it starts afresh, or "
        "leave out --from.",
        section=f"components.{name}",
    )
