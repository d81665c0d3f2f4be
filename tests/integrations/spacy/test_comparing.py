"""`compare`: its scores are `spacy evaluate`'s, and its intervals are right."""

import importlib
import json
from pathlib import Path

import numpy as np
import pytest
from components import write_annotated, write_for
from pipelines import PARSER, command, write_varied, write_varied_corpus
from support import ROOT

import schedgen as sg
from schedgen.integrations.spacy import compare, train
from schedgen.integrations.spacy.training import comparing, scoring
from schedgen.integrations.spacy.training.texts import TextRecord

spacy = pytest.importorskip("spacy")


def read(path):
    return list(spacy.tokens.DocBin().from_disk(path).get_docs(spacy.Vocab()))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    config = write_varied(
        folder, PARSER | {"nlp.pipeline": ["tok2vec", "tagger", "parser", "ner"]}, ner=True
    )
    for name, steps in (("short", 5), ("long", 40)):
        train(config, folder / name, overrides={"training.max_steps": steps})
    (folder / "test").mkdir()
    write_varied_corpus(folder / "test" / "test.spacy", seed=1)
    seen = {doc.text for doc in read(folder / "train.spacy")}
    new = [doc for doc in read(folder / "test" / "test.spacy") if doc.text not in seen]
    spacy.tokens.DocBin(docs=new).to_disk(folder / "test" / "test.spacy")
    return folder / "short", folder / "long", folder / "test" / "test.spacy"


def evaluated(run, data):
    from spacy.cli.evaluate import evaluate

    return scoring.flat(evaluate(str(run / "model-best"), data))


@pytest.mark.slow
def test_the_scores_are_spacy_evaluates_and_each_pipeline_runs_once(runs, monkeypatch):
    short, long, data = runs
    names = [
        "dep_las",
        "tag_acc",
        "ents_f",
        "sents_p",
        "ents_per_type.LOC.r",
        "dep_las_per_type.dt.f",
    ]
    wanted, calls, pipe = [evaluated(run, data) for run in (short, long)], [], spacy.Language.pipe
    monkeypatch.setattr(spacy.Language, "pipe", lambda *a, **k: calls.append(1) or pipe(*a, **k))
    monkeypatch.delattr(scoring.Predictions, "_without_each_block")  # these are all counted
    for found in compare(short, long, data=data, scores=names):
        assert [found.baseline_value, found.value] == [each[found.score] for each in wanted]
        assert found.low <= found.difference <= found.high
    assert len(calls) == 2


@pytest.mark.slow
@pytest.mark.any_stack
def test_the_verdicts(runs):
    short, long, data = runs

    def verdicts(*words):
        return {
            (d["pipeline"], d["verdict"])
            for d in json.loads(command("compare", *words, "--json").stdout)
            if d["score"] == "score"
        }

    assert verdicts(short, long, short, "--data", data) == {
        (str(long), "better"),
        (str(short), "no clear difference"),
    }
    assert verdicts(long, short, "--data", data.with_name("dev.spacy")) == {
        (str(short), "too few documents to tell")
    }
    said = command("compare", long, short, "--data", data).stdout
    assert "worse" in said and "these two models" in said and "--seeds" in said


@pytest.mark.slow
def test_bad_input(runs, tmp_path):
    short, long, data = runs
    (tmp_path / "text.spacy").write_text("not a corpus")
    spacy.tokens.DocBin().to_disk(tmp_path / "empty.spacy")
    for pipelines, options, cause in [
        ([short], {}, "two pipelines"),
        ([short, tmp_path], {}, "is not a run"),
        ([short, long], {"scores": ["ent_f"]}, "Did you mean 'ents_f'"),
        ([short, long], {"data": tmp_path / "absent"}, "does not exist"),
        ([short, long], {"data": tmp_path / "text.spacy"}, "cannot score"),
        ([short, long], {"data": tmp_path / "empty.spacy"}, "no documents"),
    ]:
        with pytest.raises(sg.ScheduleError, match=cause):
            compare(*pipelines, **{"data": data} | options)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["textcat", "textcat_multilabel", "spancat", "morphologizer"])
def test_a_classifiers_macro_scores_and_others(tmp_path, kind):
    config, data = write_for(tmp_path, kind, ["A", "B", "NEW"]), tmp_path / "test" / "all.spacy"
    data.parent.mkdir()
    write_annotated(data, ["A", "B", "NEW"], spans=True, sentences=40)
    runs = [
        train(config, tmp_path / str(n), overrides={"training.max_steps": n}).output
        for n in (2, 30)
    ]
    for run in runs:  # these sentences are all alike, and would be left out
        TextRecord().save(run)
    for found in compare(*runs, data=data):
        if found.score != "score":
            assert [found.baseline_value, found.value] == [
                evaluated(run, data)[found.score] for run in runs
            ]
        assert found.documents == 40


@pytest.mark.slow
def test_documents_that_were_trained_on_are_left_out(runs, tmp_path):
    short, long, data = runs
    seen = read(short.with_name("train.spacy"))
    spacy.tokens.DocBin(docs=[*seen[:25], *read(data)]).to_disk(tmp_path / "mixed.spacy")
    clean, mixed = (compare(short, long, data=path)[0] for path in (data, tmp_path / "mixed.spacy"))
    assert (mixed.left_out, mixed.difference, mixed.low) == (25, clean.difference, clean.low)
    assert (
        "25 documents were left out"
        in command("compare", short, long, "--data", tmp_path / "mixed.spacy").stdout
    )
    with pytest.raises(sg.ScheduleError, match="trained on all 120"):
        compare(short, long, data=short.with_name("train.spacy"))


@pytest.mark.slow
def test_the_sentences_of_a_document_count_as_one(runs, tmp_path):
    short, long, data = runs
    sentences = read(data)
    docs = [spacy.tokens.Doc.from_docs(sentences[i : i + 20]) for i in (0, 20, 40)]
    spacy.tokens.DocBin(docs=docs).to_disk(tmp_path / "three.spacy")
    (found,) = compare(
        short, long, data=tmp_path / "three.spacy", scores="tag_acc", gold_preproc=True
    )
    assert (found.documents, found.verdict) == (3, "too few documents to tell")


@pytest.mark.slow
def test_a_long_name_leaves_the_verdict_whole(runs):
    short, long, data = runs
    said = command("compare", short, long, "--data", data, "--score", "dep_las_per_type").stdout
    assert " better" in said and max(map(len, said.splitlines()[1:-1])) <= 80


@spacy.registry.readers("tests.every_other.v1")
def every_other(file):
    return lambda nlp: list(spacy.training.Corpus(file)(nlp))[::2]


@pytest.mark.slow
def test_the_data_is_read_by_the_runs_own_reader(runs, tmp_path):
    reader = {"corpora.dev": {"@readers": "tests.every_other.v1", "file": "${paths.dev}"}}
    run = train(write_varied(tmp_path, reader), tmp_path / "run").output
    (found,) = compare(runs[0], run, data=runs[2], scores="tag_acc")
    assert found.documents == (len(read(runs[2])) + 1) // 2


def classifier(folder, labels, right):
    """A pipeline that is right about the documents whose word is in `right`, and else wrong."""
    nlp = spacy.blank("xx")
    nlp.add_pipe("textcat_multilabel", config={"model": BAG})
    examples = [
        spacy.training.Example.from_dict(
            nlp.make_doc(f"w{i}"),
            {"cats": {k: (k == "ABC"[i % 3]) == (i in right) for k in labels}},
        )
        for i in range(60)
    ]
    optimizer = nlp.initialize(lambda: examples)
    optimizer.learn_rate = 0.1
    for _ in range(30):
        nlp.update(examples, sgd=optimizer)
    nlp.to_disk(folder)
    return folder


BAG = {
    "@architectures": "spacy.TextCatBOW.v3",
    "exclusive_classes": False,
    "ngram_size": 1,
    "no_output_layer": False,
    "length": 4096,
}


@pytest.mark.slow
def test_classifiers_are_scored_on_the_same_labels(tmp_path):
    docs = [spacy.blank("xx").make_doc(f"w{i}") for i in range(60)]
    spacy.tokens.DocBin(docs=docs).to_disk(tmp_path / "bare.spacy")
    for i, doc in enumerate(docs):
        doc.cats = {label: float(label == "ABC"[i % 3]) for label in "ABC"}
    spacy.tokens.DocBin(docs=docs).to_disk(data := tmp_path / "test.spacy")
    old, perfect = (classifier(tmp_path / labels, labels, range(60)) for labels in ("AB", "ABC"))
    found = compare(
        old, perfect, data=data, scores=["cats_macro_f", "cats_f_per_type", "cats_score"]
    )
    assert [each.baseline_value for each in found] == pytest.approx([2 / 3, 1, 1, 0, 2.5 / 3])
    assert [each.value for each in found] == pytest.approx([1] * 5)
    assert found[0].verdict == "better"
    with pytest.raises(sg.ScheduleError, match="no annotations"):
        compare(old, perfect, data=tmp_path / "bare.spacy")


def test_a_score_that_few_documents_differ_in_gets_no_verdict():
    def side(moved):
        marks = [(1, float(i < moved)) for i in range(100)]
        run = scoring.Scored(["auc"], 100, {"auc": np.full(31, 0.5 + moved / 100)}, {"auc": marks})
        return comparing._Side("", [Path("absent")], False, [run])

    verdicts = [
        comparing._difference("auc", {"auc": 1}, side(n), side(0), 0).verdict for n in (5, 20)
    ]
    assert verdicts == ["too few documents to tell", "better"]


def test_the_interval_over_seeds_is_welchs():
    stats = pytest.importorskip("scipy.stats")
    chance = np.random.default_rng(0)
    for counts in [(2, 2), (3, 3), (3, 9), (5, 5), (40, 30)]:
        ours, theirs = (chance.normal(0, 1 + n % 3, (n, 1)) for n in counts)
        wanted = stats.ttest_ind(ours[:, 0], theirs[:, 0], equal_var=False).confidence_interval()
        assert np.ptp(comparing.interval(ours, theirs)) == pytest.approx(np.ptp(wanted), rel=0.03)


@pytest.mark.parametrize(("seeds", "documents"), [(1, 30), (3, 30), (5, 300)])
def test_the_interval_covers_a_known_difference_about_95_times_in_100(
    monkeypatch, seeds, documents
):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    coverage = importlib.import_module("intervals").coverage
    assert 0.925 < coverage(seeds, documents, 600) < 0.98  # three standard errors
