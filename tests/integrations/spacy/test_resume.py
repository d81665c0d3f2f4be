"""Runs that are killed and resumed, against runs that are not."""

import json
import math
import shutil
from importlib.metadata import version

import numpy as np
import pytest
from pipelines import ENCODER, LOGGER, recording, train, train_here, write_config, write_varied
from support import FIXTURES, python, take

import schedgen as sg
from schedgen._config.reading import load
from schedgen.analysis import check
from schedgen.integrations.spacy import resume

spacy = pytest.importorskip("spacy")
pytestmark = pytest.mark.slow

RATE = "training.optimizer.learn_rate"
HORIZON = "${training.max_steps}"


def schedgen(*args, **options):
    return python("-m", "schedgen", *args, **options)


def test_a_run_killed_twice_uses_the_values_of_one_never_stopped(tmp_path):
    dropout = {**sg.linear(0.3, 0.1, 1).to_config(), "steps": HORIZON}
    changes = {
        "training.max_steps": 40,
        "training.logger": LOGGER,
        RATE: {**sg.warmup_cosine(0.01, "20%", 10).to_config(), "total_steps": HORIZON},
        "training.optimizer.beta1": sg.get("decaying.v1")(0.9, 0.01),
        "training.batcher.size": sg.get("compounding.v1")(1.0, 9.0, 1.05),
        "training.before_update": {"@callbacks": "schedgen.dropout.v1", "schedule": dropout},
    }
    config = write_config(tmp_path, changes)
    whole = train(config, tmp_path / "whole")
    assert whole["learn_rate"][24] == pytest.approx(0.005)
    train(config, tmp_path / "a 1", kill_after=13)  # its last checkpoint is of step 10
    said = schedgen("resume", tmp_path / "a 1" / "model-last", "-o", tmp_path / "b.cfg").stdout
    assert "step 11, for 30 more updates" in said and "Adam's moments" in said
    second = train(tmp_path / "b.cfg", tmp_path / "b", kill_after=14)  # evaluated at 11, 16 and 21
    resume(tmp_path / "b" / "model-last", tmp_path / "c.cfg")
    third = train(tmp_path / "c.cfg", tmp_path / "c")
    for key in ("learn_rate", "beta1", "dropout", "examples"):
        assert second[key] == whole[key][11:25]
        assert third[key] == whole[key][22:]
    assert [row["#"] for row in third.table()] == [22, 27, 32, 37]
    assert second["score"][0] > 0.9 > whole["score"][0]  # the weights came along
    assert (tmp_path / "c.cfg").read_text().count("schedgen.resumed.v1") == 4
    assert not [f for f in check(tmp_path / "c.cfg") if f.severity != "note"]


@pytest.mark.any_stack
def test_a_resumed_plateau_keeps_its_cuts_its_best_and_its_misses(tmp_path):
    rate = sg.warmup(sg.plateau(0.05, mode="max", patience=2, factor=0.5), 4)
    config = write_config(
        tmp_path, {"training.max_steps": 70, "training.logger": LOGGER, RATE: rate}
    )
    first = train(config, tmp_path / "a", kill_after=38)
    resume(tmp_path / "a" / "model-last", tmp_path / "b.cfg")
    second = train(tmp_path / "b.cfg", tmp_path / "b")
    scores = [*first["score"][:36], None, *second["score"][1:]]  # the extra first one is not fed
    expected, scale, best, misses = [], 1, -math.inf, 0
    for step, score in enumerate(scores):
        expected.append(0.05 * min(step / 4, 1) * scale)
        if score is not None and step + 1 >= 4:
            best, misses = max(best, score), 0 if score > best else misses + 1
            scale, misses = (scale / 2, 0) if misses == 2 else (scale, misses)
    assert 0.05 > expected[36] > expected[70]
    assert first["learn_rate"][:36] + second["learn_rate"] == pytest.approx(expected, rel=1e-12)


def test_without_our_logger_it_asks_for_the_step_and_continues_thincs_schedules(tmp_path):
    rate = {**sg.get("warmup_linear.v1")(0.01, 5, 1).to_config(), "total_steps": HORIZON}
    train(write_config(tmp_path, {RATE: rate}), tmp_path / "a", kill_after=18)
    command = ["resume", tmp_path / "a" / "model-last", "-o", tmp_path / "b.cfg"]
    refused = schedgen(*command, check=False)
    assert refused.returncode == 2 and "--step" in refused.stderr
    schedgen(*command, "--step", 15)
    assert train(tmp_path / "b.cfg", tmp_path / "b")["learn_rate"] == pytest.approx(
        [0.01 * (30 - step) / 25 for step in range(16, 31)]
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A finished run whose config says that it had 9 more steps to go."""
    folder = tmp_path_factory.mktemp("trained")
    rate = sg.plateau(sg.linear(0.04, 0, 40), mode="max", patience=99, factor=0.5)
    train_here(write_config(folder, {"training.logger": LOGGER, RATE: rate}), folder)
    edit(folder / "model-last" / "config.cfg", "max_steps = 30", "max_steps = 39")
    return folder


@pytest.fixture
def checkpoint(trained, tmp_path):
    return shutil.copytree(trained / "model-last", tmp_path / "model-last")


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_it_overwrites_only_with_force(checkpoint, tmp_path):
    (tmp_path / "r.cfg").write_text("mine")
    with pytest.raises(sg.ScheduleError, match="--force"):
        resume(checkpoint, tmp_path / "r.cfg")
    assert (tmp_path / "r.cfg").read_text() == "mine"
    assert resume(checkpoint, tmp_path / "r.cfg", force=True).remaining == 9
    assert load(tmp_path / "r.cfg", {"paths.dev": "other"})["corpora"]["dev"]["path"] == "other"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: "", "truncated"),
        (lambda text: "[]", "lacks 'version'"),
        (lambda text: text.replace('"version": 1', '"version": 2', 1), "newer release"),
        (lambda text: text.replace('"max"', '"min"'), "does not fit"),
    ],
)
def test_a_damaged_or_newer_state_gets_a_clear_error(checkpoint, tmp_path, damage, cause):
    state = checkpoint / "schedgen.json"
    state.write_text(damage(state.read_text()))
    with pytest.raises(sg.ScheduleError, match=cause):
        resume(checkpoint, tmp_path / "r.cfg")
    assert not (tmp_path / "r.cfg").exists()


def test_a_write_that_fails_leaves_the_old_state_whole(checkpoint):
    code = f"""if True:
        import pathlib, resource, signal
        from schedgen.integrations.spacy._hooks import checkpoints
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))  # the disk is full after 20 bytes
        checkpoints.save(pathlib.Path({str(checkpoint)!r}), 99, 0, {{}})
    """
    before = {path.name: path.is_dir() or path.read_bytes() for path in checkpoint.iterdir()}
    assert "cannot be written" in python("-B", "-c", code, check=False).stderr
    assert {
        path.name: path.is_dir() or path.read_bytes() for path in checkpoint.iterdir()
    } == before


def test_a_state_older_than_its_weights_is_noticed(checkpoint, tmp_path):
    with pytest.raises(sg.ScheduleError, match="contradicts"):
        resume(checkpoint, tmp_path / "r.cfg", step=35)
    edit(checkpoint / "meta.json", '"tagger_loss"', '"later_loss"')
    with pytest.raises(sg.ScheduleError, match="killed while saving"):
        resume(checkpoint, tmp_path / "r.cfg")
    resume(checkpoint, tmp_path / "r.cfg", step=35)
    assert next(sg.from_config(tmp_path / "r.cfg")) == pytest.approx(0.004)


def test_one_step_left_is_one_update_and_none_is_refused(checkpoint, trained, tmp_path):
    edit(checkpoint / "config.cfg", "max_steps = 39", "max_steps = 31")
    resume(checkpoint, tmp_path / "r.cfg")
    _, run = train_here(tmp_path / "r.cfg", **{"training.eval_frequency": 1})
    assert [(row["#"], row["LEARN_RATE"]) for row in run.table()] == [(31, 0.009)]
    edit(checkpoint / "config.cfg", "max_steps = 31", "max_steps = 30")
    with pytest.raises(sg.ScheduleError, match="nothing to resume"):
        resume(checkpoint, tmp_path / "s.cfg")
    with pytest.raises(sg.ScheduleError, match="not a checkpoint"):
        resume(trained, tmp_path / "s.cfg")


@pytest.mark.parametrize("name", ["a $1", "${paths.train}", "100% 'd\xe9j\xe0'"])
def test_an_odd_path_is_read_back_by_spacy_or_refused(checkpoint, tmp_path, name):
    moved = checkpoint.rename(tmp_path / name)
    if "{" in name or ("$" in name and version("confection").startswith("0.")):
        with pytest.raises(sg.ScheduleError, match="misread this path"):
            resume(moved, tmp_path / "r.cfg")
    else:
        resume(moved, tmp_path / "r.cfg")
        assert train_here(tmp_path / "r.cfg")[1].table()[0]["#"] == 31


def test_pretrained_weights_are_not_loaded_over_the_trained_ones(checkpoint, tmp_path):
    edit(checkpoint / "config.cfg", "init_tok2vec = null", 'init_tok2vec = "pretrained.bin"')
    resume(checkpoint, tmp_path / "r.cfg")
    assert load(tmp_path / "r.cfg")["initialize"]["init_tok2vec"] is None


def test_vectors_and_an_ner_come_from_the_checkpoint(tmp_path):
    vectors = spacy.blank("xx")
    vectors.vocab.set_vector("dog", np.ones(4, "float32"))
    vectors.to_disk(tmp_path / "vectors")
    changes = {
        "paths.vectors": str(tmp_path / "vectors"),
        "components.tok2vec.model": {**ENCODER, "pretrained_vectors": True},
        "training.logger": LOGGER,
        "training.max_steps": 10,
    }
    train_here(write_config(tmp_path, changes, ner=True), tmp_path)
    shutil.rmtree(tmp_path / "vectors")
    edit(tmp_path / "model-last" / "config.cfg", "max_steps = 10", "max_steps = 12")
    resume(tmp_path / "model-last", tmp_path / "r.cfg")
    nlp, run = train_here(tmp_path / "r.cfg")
    assert nlp.vocab["dog"].has_vector and run.table()[0]["ENTS_F"] > 90


def test_format_1_still_opens(checkpoint, tmp_path):
    """The fixture is of step 19, with two cuts made."""
    shutil.copy(FIXTURES / "v1" / "schedgen.json", checkpoint)
    meta = json.loads((checkpoint / "meta.json").read_text())
    (checkpoint / "meta.json").write_text(json.dumps({**meta, "performance": {"tag_acc": 0.5}}))
    assert resume(checkpoint, tmp_path / "r.cfg").remaining == 20
    assert take(sg.from_config(tmp_path / "r.cfg"), 2) == pytest.approx([0.02 / 4, 0.019 / 4])


def longer(folder, old, new):
    """The last checkpoint, with a config that says the run had further to go."""
    edit(folder / "model-last" / "config.cfg", old, new)
    return folder / "model-last"


@pytest.mark.parametrize("seed", ["${system.seed}", 3])
def test_it_goes_on_with_other_batches(tmp_path, seed):
    changes = {"training.logger": LOGGER, "training.max_steps": 10, "training.seed": seed}
    with recording() as first:
        train_here(write_varied(tmp_path, changes, sentences=400), tmp_path)
    notes = resume(longer(tmp_path, "max_steps = 10", "max_steps = 21"), tmp_path / "r.cfg").notes
    with recording() as second:
        train_here(tmp_path / "r.cfg")
    seen, again = (
        {text for texts in run.of("batch", "texts") for text in texts} for run in (first, second)
    )
    assert len(seen & again) < len(again) / 3
    assert any(
        "last step may not be evaluated" in note and "schedgen train" in note for note in notes
    )


def test_it_says_that_a_streamed_corpus_starts_again(checkpoint, tmp_path):
    edit(checkpoint / "config.cfg", "max_epochs = 0", "max_epochs = -1")
    assert any("streamed corpus" in note for note in resume(checkpoint, tmp_path / "r.cfg").notes)


@spacy.registry.callbacks("tests.prepare.v1")
def prepare():
    def callback(nlp):
        nlp.tokenizer.add_special_case("Oslos", [{"ORTH": "Oslo"}, {"ORTH": "s"}])
        for node in nlp.get_pipe("tagger").model.walk():
            if node.has_param("W"):
                node.get_param("W").fill(0)

    return callback


def test_callbacks_of_the_first_run_are_not_run_over_the_checkpoint(tmp_path):
    changes = {"training.logger": LOGGER, "initialize.after_init.@callbacks": "tests.prepare.v1"}
    trained, _ = train_here(write_config(tmp_path, changes), tmp_path)
    resume(longer(tmp_path, "max_steps = 30", "max_steps = 35"), tmp_path / "r.cfg")
    nlp = spacy.training.initialize.init_nlp(spacy.util.load_config(tmp_path / "r.cfg"))
    assert nlp.get_pipe("tagger").model.to_bytes() == trained.get_pipe("tagger").model.to_bytes()
    assert [token.text for token in nlp.make_doc("Oslos")] == ["Oslo", "s"]


def test_after_a_kill_while_saving_only_the_right_step_is_taken(checkpoint, tmp_path):
    edit(checkpoint / "meta.json", '"tagger_loss"', '"later_loss"')
    for step in (None, 30, 33, 40):  # 30 is the table's last row
        with pytest.raises(sg.ScheduleError, match="Pass --step 35"):
            resume(checkpoint, tmp_path / "r.cfg", step=step)


@pytest.mark.parametrize("section", ["system", "paths", "vars"])
def test_a_length_that_is_a_reference_is_shortened_too(tmp_path, section):
    changes = {
        "training.logger": LOGGER,
        f"{section}.steps": 10,
        "training.max_steps": f"${{{section}.steps}}",
    }
    train_here(write_config(tmp_path, changes), tmp_path)
    assert resume(longer(tmp_path, "steps = 10", "steps = 30"), tmp_path / "r.cfg").remaining == 20
    with recording() as used:
        train_here(tmp_path / "r.cfg")
    assert len(used) == 20
