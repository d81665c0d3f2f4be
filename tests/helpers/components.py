"""A config for each of spaCy's trainable components, and a corpus that annotates them all."""

from pipelines import ENCODER, write_config


def _with(architecture, **options):
    return {"model": {"@architectures": architecture, "tok2vec": ENCODER, **options}}


def _parser(state_type):
    sizes = {"hidden_width": 8, "maxout_pieces": 2, "use_upper": True, "extra_state_tokens": False}
    return _with("spacy.TransitionBasedParser.v2", state_type=state_type, **sizes)


def _bag(exclusive):
    options = {"exclusive_classes": exclusive, "ngram_size": 1, "no_output_layer": False}
    return {"model": {"@architectures": "spacy.TextCatBOW.v2", **options}}


_SPANS = _with(
    "spacy.SpanCategorizer.v1",
    reducer={"@layers": "spacy.mean_max_reducer.v1", "hidden_size": 8},
    scorer={"@layers": "spacy.LinearLogistic.v1"},
)
_SINGLE = {"model": _SPANS["model"] | {"scorer": {"@layers": "Softmax.v2"}}}
_TAGGER = _with("spacy.Tagger.v2")
COMPONENTS = {
    "tagger": _TAGGER,
    "morphologizer": _TAGGER,
    "trainable_lemmatizer": _TAGGER | {"min_tree_freq": 1},
    "senter": _TAGGER,
    "parser": _parser("parser") | {"min_action_freq": 1},
    "ner": _parser("ner"),
    "spancat": _SPANS,
    "spancat_singlelabel": _SINGLE,
    "span_finder": _with(
        "spacy.SpanFinder.v1", scorer={"@layers": "spacy.LinearLogistic.v1", "nO": 2}
    ),
    "textcat": _bag(True),
    "textcat_multilabel": _bag(False),
    "entity_linker": _with("spacy.EntityLinker.v2") | {"entity_vector_length": 3},
}
WITHOUT_LABELS = ("senter", "span_finder", "entity_linker")
KINDS = {"A": ("Oslo", "PROPN"), "B": ("dogs", "NOUN"), "NEW": ("running", "VERB")}


def write_annotated(path, labels, spans, sentences=12):
    """Each label goes with one word, as its tag, relation, entity, span and category."""
    import spacy
    from spacy.tokens import Doc, DocBin, Span

    vocab, docs = spacy.vocab.Vocab(), []
    for label in (labels * sentences)[:sentences]:
        word, pos = KINDS[label]
        doc = Doc(
            vocab,
            ["see", word, "go", "on"],
            tags=["A", label, "A", "A"],
            pos=["AUX", pos, "AUX", "AUX"],
            morphs=["", f"Kind={label}", "", ""],
            lemmas=["see", word[: len(word) - len(label)], "go", "on"],
            heads=[0, 0, 2, 2],
            deps=["ROOT", label, "ROOT", "A"],
        )
        doc.ents = [Span(doc, 1, 2, label, kb_id=label)]
        doc.spans.update({"sc": list(doc.ents)} if spans else {})  # they are slow to read
        doc.cats = {each: float(each == label) for each in labels}
        docs.append(doc)
    DocBin(docs=docs).to_disk(path)
    DocBin(docs=docs[:8]).to_disk(path.with_name("dev.spacy"))


def write_for(folder, kind, labels, changes=()):
    folder.mkdir(exist_ok=True)
    own = {
        "nlp.pipeline": [kind],
        "components": {kind: {"factory": kind, **COMPONENTS[kind]}},
        "training.max_steps": 4,
        "training.eval_frequency": 2,
    }
    if kind == "entity_linker":
        _write_knowledge(folder.parent / "kb")
        loader = {"@misc": "spacy.KBFromFile.v1", "kb_path": str(folder.parent / "kb")}
        own |= {"initialize.components.entity_linker.kb_loader": loader, "corpora": _WITH_ENTITIES}
    return write_config(
        folder, own | dict(changes), corpus=lambda p: write_annotated(p, labels, "span" in kind)
    )


_WITH_ENTITIES = {
    part: {"@readers": "tests.with_entities.v1", "path": f"${{paths.{part}}}"}
    for part in ("train", "dev")
}


def _write_knowledge(path):
    import spacy
    from spacy.kb import InMemoryLookupKB

    @spacy.registry.readers("tests.with_entities.v1")
    def with_entities(path: str):
        def read(nlp):
            for gold in spacy.tokens.DocBin().from_disk(path).get_docs(nlp.vocab):
                yield spacy.training.Example(gold.copy(), gold)

        return read

    kb = InMemoryLookupKB(spacy.vocab.Vocab(), 3)
    for index, label in enumerate(KINDS):
        kb.add_entity(label, 1, [float(index == i) for i in range(3)])
    for word, _ in KINDS.values():
        kb.add_alias(word, list(KINDS), [0.3] * 3)
    kb.to_disk(path)
