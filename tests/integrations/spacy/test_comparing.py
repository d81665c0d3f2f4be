"""`compare`: its scores are `spacy evaluate`'s, and its intervals are right."""

import json
import tracemalloc

import numpy as np
import pytest
from components import write_annotated, write_for
from pipelines import PARSER, command, write_varied, write_varied_corpus

import schedgen as sg
from schedgen.integrations.spacy import compare, train
from schedgen.integrations.spacy.training import comparing as counts
from schedgen.integrations.spacy.training import comparing as noise

spacy = pytest.importorskip("spacy")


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
    return folder / "short", folder / "long", folder / "test" / "test.spacy"


def evaluated(run, data):
    from spacy.cli.evaluate import evaluate

    return counts.flat(evaluate(str(run / "model-best"), data))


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
    monkeypatch.delattr(noise, "jackknife_interval")  # these are all counted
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
    assert "worse" in said and "another seed" in said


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
    for found in compare(*runs, data=data):
        if found.score != "score":
            assert [found.baseline_value, found.value] == [
                evaluated(run, data)[found.score] for run in runs
            ]
        assert found.documents == 40


def simulated(chance, documents, recall):
    """Each document has 1 to 8 entities, a difficulty that both share, and a false one."""
    gold, ease = chance.integers(1, 9, documents), chance.uniform(-0.2, 0.2, documents)
    right = [chance.binomial(gold, each + ease) for each in recall]
    return [np.stack([2 * tp, tp + gold + 1], -1)[:, None].astype(float) for tp in right]


def test_both_intervals_cover_a_known_difference_about_95_times_in_100(monkeypatch):
    monkeypatch.setattr(noise, "SAMPLES", 400)
    chance, covered = np.random.default_rng(0), []
    truth = 2 * 0.75 * 4.5 / (1.75 * 4.5 + 1) - 2 * 0.7 * 4.5 / (1.7 * 4.5 + 1)
    for _ in range(300):
        old, new = simulated(chance, 200, (0.7, 0.75))

        def difference(rows, old=old, new=new):
            return counts.mean_ratio(new[rows].sum(0)) - counts.mean_ratio(old[rows].sum(0))

        left_out = [difference(np.arange(200) % noise.BLOCKS != b) for b in range(noise.BLOCKS)]
        intervals = [
            noise.percentile_interval(noise.bootstrapped(new) - noise.bootstrapped(old)),
            noise.jackknife_interval(difference(slice(None)), left_out),
        ]
        covered.append([low < truth < high for low, high in intervals])
    assert all(0.915 < share < 0.985 for share in np.mean(covered, 0))  # 2.8 standard errors


def test_the_memory_of_resampling_grows_no_faster_than_the_data():
    peaks = []
    for documents in (1000, 10000):
        (parts,) = simulated(np.random.default_rng(0), documents, [0.7])
        tracemalloc.start()
        noise.bootstrapped(parts)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 10.5 * peaks[0] and peaks[1] < 2e7
