"""Continuing a checkpoint of `spacy train`, against a run that was never stopped."""

import math
import shutil

import numpy as np
import pytest
from pipelines import (
    ENCODER,
    LOGGER,
    command,
    files,
    recording,
    train_here,
    write_config,
    write_varied,
)
from pipelines import train as spacy_train
from support import python

import schedgen as sg
from schedgen.integrations.spacy import train

spacy = pytest.importorskip("spacy")
pytestmark = pytest.mark.slow

RATE = "training.optimizer.learn_rate"
HORIZON = "${training.max_steps}"


def continued(checkpoint, output, **options):
    """The updates that it makes, and its outcome."""
    with recording() as used:
        return used, train(checkpoint, output, resume=True, **options)


def test_a_killed_run_goes_on_with_the_values_and_batches_of_an_unbroken_one(tmp_path):
    dropout = {**sg.linear(0.3, 0.1, 1).to_config(), "steps": HORIZON}
    changes = {
        "training.max_steps": 40,
        "training.logger": LOGGER,
        RATE: sg.warmup_cosine(0.01, "20%", "100%"),
        "training.batcher.size": sg.get("compounding.v1")(1.0, 9.0, 1.05),
        "training.before_update": {"@callbacks": "schedgen.dropout.v1", "schedule": dropout},
    }
    config = write_config(tmp_path, changes)
    with recording() as whole:
        train_here(config)
    spacy_train(config, tmp_path / "a 1", kill_after=13)  # its last checkpoint is of step 10
    before = files(tmp_path / "a 1")
    used, outcome = continued(tmp_path / "a 1" / "model-last", tmp_path / "b")
    assert whole.of("tagger")[24] == pytest.approx(0.005) and used == whole[11:]
    assert [step for step, _ in outcome.scores] == [10, 15, 20, 25, 30, 35, 40]
    assert outcome.scores[1][1] > 0.9 and files(tmp_path / "a 1") == before


@pytest.mark.any_stack
def test_a_plateau_keeps_its_cuts_its_best_and_its_misses(tmp_path):
    rate = sg.warmup(sg.plateau(0.05, mode="max", patience=2, factor=0.5), 4)
    changes = {"training.max_steps": 70, "training.logger": LOGGER, RATE: rate}
    first = spacy_train(write_config(tmp_path, changes), tmp_path / "a", kill_after=38)
    used, outcome = continued(tmp_path / "a", tmp_path / "b")
    scores = [*first["score"][:36], *map(dict(outcome.scores).get, range(36, 71))]
    expected, scale, best, misses = [], 1, -math.inf, 0
    for step, score in enumerate(scores):
        expected.append(0.05 * min(step / 4, 1) * scale)
        if score is not None and step + 1 >= 4:
            best, misses = max(best, score), 0 if score > best else misses + 1
            scale, misses = (scale / 2, 0) if misses == 2 else (scale, misses)
    assert 0.05 > expected[36] > expected[70]
    assert first["learn_rate"][:36] + used.of("tagger") == pytest.approx(expected, rel=1e-12)


def test_without_our_logger_it_asks_for_the_step_and_continues_thincs_schedules(tmp_path):
    rate = {**sg.get("warmup_linear.v1")(0.01, 5, 1).to_config(), "total_steps": HORIZON}
    spacy_train(write_config(tmp_path, {RATE: rate}), tmp_path / "a", kill_after=18)
    words = ["train", tmp_path / "a" / "model-last", "--resume", "-o", tmp_path / "b"]
    assert "--step" in command(*words).stderr and not (tmp_path / "b").exists()
    with recording() as used:
        command(*words, "--step", 15)
    assert used.of("tagger") == pytest.approx([0.01 * (30 - step) / 25 for step in range(16, 31)])


def test_a_run_by_epochs_makes_only_the_updates_that_are_left(tmp_path):
    limits = {"training.max_steps": 0, "training.max_epochs": 1, "training.eval_frequency": 20}
    config = write_varied(tmp_path, limits | {RATE: sg.linear(0.1, 0, "100%")}, sentences=400)
    spacy_train(config, tmp_path / "a", kill_after=65)
    used, _ = continued(tmp_path / "a", tmp_path / "b", step=60)
    assert used.of("tagger") == pytest.approx([0.1 - step / 1000 for step in range(61, 100)])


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
    return shutil.copytree(trained / "model-last", tmp_path / "old" / "model-last")


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: "", "truncated"),
        (lambda text: "[]", "lacks 'version'"),
        (lambda text: text.replace('"version": 1', '"version": 2', 1), "newer release"),
    ],
)
def test_a_damaged_or_newer_state_gets_a_clear_error(checkpoint, tmp_path, damage, cause):
    state = checkpoint / "schedgen.json"
    state.write_text(damage(state.read_text()))
    with pytest.raises(sg.ScheduleError, match=cause):
        continued(checkpoint, tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_a_write_that_fails_leaves_the_old_file_whole(checkpoint):
    code = f"""if True:
        import resource, signal
        from schedgen._config.files import write_text
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))  # the disk is full after 20 bytes
        write_text({str(checkpoint / "schedgen.json")!r}, 99 * "x", force=True)
    """
    before = files(checkpoint)
    assert "cannot be written" in python("-B", "-c", code, check=False).stderr
    assert files(checkpoint) == before


def test_after_a_kill_while_saving_only_the_right_step_is_taken(checkpoint, tmp_path):
    with pytest.raises(sg.ScheduleError, match="contradicts"):
        continued(checkpoint, tmp_path / "new", step=35)
    edit(checkpoint / "meta.json", '"tagger_loss"', '"later_loss"')
    for step in (None, 30, 33):  # 30 is the table's last row
        with pytest.raises(sg.ScheduleError, match="Pass --step 35"):
            continued(checkpoint, tmp_path / "new", step=step)
    assert continued(checkpoint, tmp_path / "new", step=35)[0].of("tagger")[0] == pytest.approx(
        0.004
    )


def test_one_step_left_is_one_update_and_none_is_refused(checkpoint, tmp_path):
    used, _ = continued(checkpoint, tmp_path / "a", overrides={"training.max_steps": 31})
    assert used.of("tagger") == pytest.approx([0.009])
    with pytest.raises(sg.ScheduleError, match="reached the end"):
        continued(checkpoint, tmp_path / "b", overrides={"training.max_steps": 30})
    with pytest.raises(sg.ScheduleError, match="is not a run"):
        continued(tmp_path, tmp_path / "c")


@pytest.mark.parametrize("name", ["a $1", "${paths.train}", "100% 'd\xe9j\xe0'"])
def test_a_folder_may_have_any_name(checkpoint, tmp_path, name):
    moved = checkpoint.rename(tmp_path / name)
    assert continued(moved, tmp_path / "new")[1].updates == 9
    assert train(None, tmp_path / "from", from_=moved).updates == 40


@spacy.registry.callbacks("tests.prepare.v1")
def prepare():
    def callback(nlp):
        nlp.tokenizer.add_special_case("Oslos", [{"ORTH": "Oslo"}, {"ORTH": "s"}])
        for node in nlp.get_pipe("tagger").model.walk():
            if node.has_param("W"):
                node.get_param("W").fill(0)

    return callback


def test_vectors_and_tokenizer_come_from_the_checkpoint_and_nothing_initializes_it(tmp_path):
    vectors = spacy.blank("xx")
    vectors.vocab.set_vector("dog", np.ones(4, "float32"))
    vectors.to_disk(tmp_path / "vectors")
    changes = {
        "paths.vectors": str(tmp_path / "vectors"),
        "components.tok2vec.model": {**ENCODER, "pretrained_vectors": True},
        "initialize.after_init.@callbacks": "tests.prepare.v1",
        "training.logger": LOGGER,
    }
    train_here(write_config(tmp_path, changes, ner=True), tmp_path / "a")
    shutil.rmtree(tmp_path / "vectors")
    edit(tmp_path / "a/model-last/config.cfg", "init_tok2vec = null", 'init_tok2vec = "gone.bin"')
    _, outcome = continued(tmp_path / "a", tmp_path / "b", overrides={"training.max_steps": 31})
    nlp = spacy.load(tmp_path / "b" / "model-last")
    assert nlp.vocab["dog"].has_vector and outcome.scores[-1][1] > 0.9
    assert [token.text for token in nlp.make_doc("Oslos")] == ["Oslo", "s"]
