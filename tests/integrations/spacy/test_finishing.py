"""`schedgen finish RUN -o NEW`, judged by the rates that real updates use."""

import signal

import pytest
from pipelines import (
    GROWING,
    LOGGER,
    after_update,
    command,
    different,
    files,
    for_components,
    recording,
    train_here,
    weights,
    write_varied,
)
from support import python

import schedgen as sg
from schedgen.integrations.spacy import finish, train

spacy = pytest.importorskip("spacy")
pytestmark = pytest.mark.slow

RATE = "training.optimizer.learn_rate"
WSD = {**sg.wsd(0.02, 1, 1, 9).to_config(), "warmup_steps": "1 epoch", "total_steps": "100%"}


def falling(last, steps):
    return pytest.approx([last * (1 - done / steps) for done in range(1, steps + 1)], abs=1e-15)


def test_a_finished_run_is_cooled_and_left_untouched(tmp_path):
    config = write_varied(tmp_path, GROWING | {"training.max_steps": 0, "training.patience": 20})
    first = train(config, tmp_path / "run")
    before = files(tmp_path / "run")
    with recording() as used:
        cooled = finish(tmp_path / "run", tmp_path / "cooled")
    steps = int((first.step + 1) / 10 + 0.5)
    assert used.of("tagger") == falling(0.01, steps) and files(tmp_path / "run") == before
    assert cooled.scores[-1][0] == cooled.step == first.step + steps
    assert spacy.load(tmp_path / "cooled" / "model-best")("the dog")[0].tag_ == "DT"

    # It has the run's moments and data: one run of spaCy with the same rates gives its weights.
    whole = sg.chain(0.01, sg.linear(0.01, 0, steps), milestones=[first.step])
    config = write_varied(tmp_path, GROWING | {RATE: whole, "training.max_steps": cooled.step})
    train_here(config, tmp_path / "whole")
    assert weights(tmp_path / "whole" / "model-last") == weights(tmp_path / "cooled" / "model-last")


def test_every_rate_falls_and_a_stopped_cooldown_continues(tmp_path):
    own = for_components(
        tok2vec={"scale": sg.linear(1, 0, 100), "frozen_steps": "1 epoch"},
        tagger={"learn_rate": sg.linear(0.1, 0, 100), "frozen_steps": 5},
    )
    config = write_varied(tmp_path, own | {RATE: WSD, "training.max_steps": 300}, sentences=40)
    with recording(stop_after=26):
        assert train(config, tmp_path / "run").signal == signal.SIGTERM
    with recording() as used:
        finish(tmp_path / "run" / "model-last", tmp_path / "whole", steps=8)
    assert used.of("tok2vec") == falling(0.02 * (1 - 15 / 100), 8)
    assert used.of("tagger") == falling(0.1 * (1 - 20 / 100), 8)

    with recording(stop_after=3):
        finish(tmp_path / "run", tmp_path / "broken", steps=8)
    with pytest.raises(sg.ScheduleError, match="--resume"):
        finish(tmp_path / "run", tmp_path / "broken", steps=8)
    assert finish(tmp_path / "run", tmp_path / "broken", steps=8, resume=True).updates == 5
    assert not different(*(weights(tmp_path / run / "model-last") for run in ("whole", "broken")))


def test_a_model_of_spacy_train_is_cooled(tmp_path):
    rate = sg.plateau(sg.linear(0.04, 0, 40), mode="max", patience=0, factor=0.9)
    train_here(write_varied(tmp_path, {RATE: rate, "training.logger": LOGGER}), tmp_path / "run")
    before = files(tmp_path / "run")
    with recording() as used:
        cooled = finish(tmp_path / "run", tmp_path / "cooled", steps="20%")
    assert used.of("tagger") == falling(0.01 * 0.9**7, 6) and files(tmp_path / "run") == before
    assert cooled.scores[-1][1] > 0.7
    again = finish(tmp_path / "run", tmp_path / "cooled", steps="20%", resume=True)
    assert (again.updates, again.step) == (0, 36)


def test_without_our_logger_it_asks_for_the_step_only_where_it_needs_it(tmp_path):
    train_here(write_varied(tmp_path), tmp_path / "run")
    command = ["-m", "schedgen", "finish", tmp_path / "run" / "model-best", "-o", tmp_path / "a"]
    with pytest.raises(sg.ScheduleError, match="--step"):
        finish(tmp_path / "run" / "model-best", tmp_path / "a")
    done = python(*command, "--steps", 4, "--paths.dev", tmp_path / "train.spacy")
    assert "Finished at step 4" in done.stdout and "moments start afresh" in done.stdout
    assert finish(tmp_path / "run", tmp_path / "b", step=30).step == 33


@pytest.mark.parametrize(
    ("output", "options", "cause"),
    [
        ("run", {}, "new folder"),
        ("run/model-last/x", {}, "new folder"),
        ("cooled", {"steps": 0}, "steps=0"),
        ("cooled", {"steps": "ten"}, "steps='ten'"),
        ("cooled", {}, "nothing to cool down"),
    ],
)
def test_what_makes_no_sense_is_an_error(tmp_path, output, options, cause):
    train(
        write_varied(tmp_path, {RATE: sg.linear(1e-3, 0, 3), "training.max_steps": 3}),
        tmp_path / "run",
    )
    before = files(tmp_path / "run")
    with pytest.raises(sg.ScheduleError, match=cause):
        finish(tmp_path / "run", tmp_path / output, **options)
    assert files(tmp_path / "run") == before


def test_the_best_model_of_our_own_run_knows_its_step(tmp_path):
    first = train(write_varied(tmp_path, {RATE: sg.linear(0.04, 0, 40)}), tmp_path / "run")
    step = max(first.scores, key=lambda result: result[::-1])[0]
    with recording() as used:
        finish(tmp_path / "run" / "model-best", tmp_path / "cooled", steps=4)
    assert used.of("tagger") == falling(0.04 * (1 - step / 40), 4)


def test_the_sources_best_model_stays_unless_it_is_beaten(tmp_path):
    ruinous = sg.chain(0.01, 5, milestones=[25])
    first = train(write_varied(tmp_path, {RATE: ruinous}), tmp_path / "run")
    assert finish(tmp_path / "run", tmp_path / "cooled").best == first.best
    assert weights(tmp_path / "run" / "model-best") == weights(tmp_path / "cooled" / "model-best")


def test_a_best_model_is_cooled_from_the_rate_that_was_used(tmp_path):
    rate, run = sg.plateau(0.04, mode="max", patience=1, factor=0.5, atol=1), tmp_path / "run"
    with recording(stop_after=2):
        train(write_varied(tmp_path, {RATE: rate}), run)
    command("scale", run, 0.1)
    step, _ = train(run, resume=True).best
    with recording() as used:
        finish(run / "model-best", tmp_path / "cooled", steps=4)
    assert step > 5 and used.of("tagger") == falling(0.004 * 0.5 ** (step // 5 - 1), 4)


def test_an_output_never_replaces_its_own_source(tmp_path):
    config, run = write_varied(tmp_path), tmp_path / "run"
    with after_update({8: lambda: command("finish", run, "--steps", 5)}):
        train(config, run)
    before = files(run)
    for words in (
        ["finish", run / "before-cooldown", "-o", run, "--force"],
        ["train", run / "model-best", "--resume", "-o", run, "--force"],
        ["train", "--from", run, "-o", run / "model-last", "--force"],
        ["train", "--from", run, "-o", run, "--force"],
    ):
        assert "Name a new folder" in command(*words).stderr
    assert files(run) == before
