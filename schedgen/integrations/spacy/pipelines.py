"""What a config says of its pipeline's components, read without importing spaCy."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ..._config.sections import Section, entry, walk
from ...errors import suggest

_WITHOUT_WEIGHTS = (
    "attribute_ruler",
    "doc_cleaner",
    "entity_ruler",
    "lemmatizer",
    "merge_entities",
    "merge_noun_chunks",
    "merge_subtokens",
    "sentencizer",
    "span_ruler",
    "token_splitter",
)
_WITH_THINC_MODELS = (
    "beam_ner",
    "beam_parser",
    "entity_linker",
    "morphologizer",
    "ner",
    "parser",
    "senter",
    "span_finder",
    "spancat",
    "spancat_singlelabel",
    "tagger",
    "textcat",
    "textcat_multilabel",
    "tok2vec",
    "trainable_lemmatizer",
)
_PRETRAINED = re.compile(r"spacy-transformers\.(TransformerModel|Tok2VecTransformer)\.")


def _names(config: Section, section: str) -> list[str]:
    names = entry(config, section)
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def _block(config: Section, name: str) -> Mapping[str, Any]:
    block = entry(config, f"components.{name}")
    return block if isinstance(block, Mapping) else {}


def _architectures(block: Mapping[str, Any]) -> list[str]:
    return [str(part["@architectures"]) for _, part in walk(block) if "@architectures" in part]


def pretrained_encoders(config: Section) -> list[str]:
    """The components that hold a pretrained transformer and are trained."""

    def is_pretrained(name: str) -> bool:
        block = _block(config, name)
        sourced = "source" in block and block.get("component", name) == "transformer"
        return (
            sourced
            or block.get("factory") == "transformer"
            or any(map(_PRETRAINED.match, _architectures(block)))
            or entry(config, f"initialize.components.{name}.encoder_loader") is not None
        )

    return [n for n in _names(config, "nlp.pipeline") if is_pretrained(n) and is_trained(config, n)]


def is_trained(config: Section, name: str) -> bool:
    """Whether a component is not frozen, and gets a gradient if it is an encoder with listeners."""
    if name in _names(config, "training.frozen_components") or _block(config, name).get("frozen"):
        return False
    pipeline = _names(config, "nlp.pipeline")
    kind = "Tok2Vec" if _block(config, name).get("factory") == "tok2vec" else "Transformer"
    factors = [
        part.get("grad_factor", 1)
        for other in pipeline
        for _, part in walk(_block(config, other))
        if re.search(f"{kind}.*Listener", str(part.get("@architectures")))
        and part.get("upstream", "*") in ("*", name)
    ]
    is_encoder = str(_block(config, name).get("factory")).endswith(("tok2vec", "transformer"))
    if not is_encoder or not factors:
        return True
    may_hide_a_listener = any("source" in _block(config, n) for n in pipeline if n != name)
    return any(factors) or may_hide_a_listener


def has_foreign_layers(config: Section, name: str) -> bool:
    """Whether a component has layers that are not spaCy's, which may load weights of their own."""
    return not all(each.startswith("spacy") for each in _architectures(_block(config, name)))


def component_problem(config: Section, name: str, settings: Any) -> str | None:
    """Why `schedgen.components.v1` would reject settings for `name`, if the config shows it."""
    pipeline = _names(config, "nlp.pipeline")
    block = _block(config, name)
    if "nlp" in config and name not in pipeline:
        return f"{name!r} is not in the pipeline.{suggest(name, pipeline)} It has {pipeline}."
    if name in _names(config, "nlp.disabled"):
        return f"{name!r} is in nlp.disabled, so it is never updated. Remove its section."
    if name in _names(config, "training.frozen_components"):
        return (
            f"{name!r} is in training.frozen_components, so it is never updated. Take it out "
            "there, or remove its section."
        )
    if block.get("factory") in _WITHOUT_WEIGHTS:
        return f"{name!r} has no weights to train. Remove its section."
    is_all_thinc = block.get("factory") in _WITH_THINC_MODELS and all(
        each.startswith("spacy.") or "Listener." in each for each in _architectures(block)
    )
    if name in pretrained_encoders(config) and entry(settings, "dropout") is not None:
        return NO_DROPOUT.format(name)
    if is_all_thinc and entry(settings, "layer_decay") is not None:
        return f"layer_decay is for a transformer, and {name!r} is not one. Remove layer_decay."
    return None


NO_DROPOUT = (
    "{!r} is a torch model, which spaCy's dropout does not reach. Remove dropout, and set the "
    "model's own in its transformer_config."
)
