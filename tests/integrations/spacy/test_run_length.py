"""Lengths such as "100%" and "1 epoch" under real spaCy, in training and everywhere else."""

import itertools
import json
import random

import pytest
from confection import Config
from pipelines import GROWING, LOGGER, PADDED, PARSER, recording, train_here, weights, write_varied
from support import CONFIGS, ROOT, python

import schedgen as sg
from schedgen._config.sections import entry
from schedgen.integrations.spacy import train
from schedgen.integrations.spacy.length import SpacyRun

spacy = pytest.importorskip("spacy")
pytestmark = pytest.mark.slow

from spacy.training.initialize import init_nlp
from spacy.training.loop import create_train_batches

RATE, SIZE = "training.optimizer.learn_rate", "training.batcher.size"
BLOCK = {
    "@schedules": "schedgen.warmup_cosine.v1",
    "peak": 0.005,
    "warmup_steps": "1 epoch",
    "total_steps": "100%",
}
REFERENCE = BLOCK | {"warmup_steps": "10%", "total_steps": "${training.max_steps}"}
EPOCHS = {"training.max_steps": 0, "training.max_epochs": 10, "training.eval_frequency": 1000}
epochs_seen = []


@spacy.registry.callbacks("tests.epochs.v1")
def note_epochs():
    epochs_seen.clear()
    return lambda nlp, info: epochs_seen.append(info["epoch"])


def line(start, end, steps="100%"):
    return {"@schedules": "schedgen.linear.v1", "start": start, "end": end, "steps": steps}


@pytest.mark.parametrize(
    "changes", [GROWING, PADDED, GROWING | PARSER], ids=["words", "padded", "parser"]
)
def test_the_block_fits_a_run_by_epochs(tmp_path, changes):
    changes = changes | EPOCHS | {"training.before_update.@callbacks": "tests.epochs.v1"}
    with recording() as used:
        config = write_varied(tmp_path, changes | {RATE: BLOCK, "training.logger": LOGGER}, 300)
        train_here(config, tmp_path / "relative")
    rates, first_epoch = used.of("tagger"), epochs_seen.count(0)
    assert (
        first_epoch > 1.2 * epochs_seen.count(9)
        or changes["training.batcher"] is PADDED["training.batcher"]
    )
    assert rates.index(0.005) == first_epoch
    counted = dict(
        json.loads((tmp_path / "relative" / "model-last" / "schedgen.json").read_text())["epochs"]
    )
    assert counted[10] == pytest.approx(len(rates), rel=0.01) and rates[-1] < 1e-5

    numbers = BLOCK | {"warmup_steps": first_epoch, "total_steps": counted[10]}
    train_here(write_varied(tmp_path, changes | {RATE: numbers}, 300), tmp_path / "numbers")
    assert weights(tmp_path / "relative" / "model-last") == weights(
        tmp_path / "numbers" / "model-last"
    )


@pytest.mark.parametrize(
    ("limits", "total"),
    [((20, 0), 20), ((20, 3), 20), ((500, 1), 30), ((20, -1), 20), ((20, 10**11), 20)],
)
def test_the_run_ends_at_whichever_limit_comes_first(tmp_path, limits, total):
    changes = dict(zip(("training.max_steps", "training.max_epochs"), limits, strict=True))
    dropout = {"@callbacks": "schedgen.dropout.v1", "schedule": line(0.5, 0, "50%")}
    changes |= {RATE: line(0.01, 0), "training.before_update": dropout}
    with recording() as used:
        train_here(write_varied(tmp_path, changes))
    steps = range(len(used))
    assert used.of("tagger") == pytest.approx([0.01 * (1 - t / total) for t in steps])
    assert used.of("tok2vec", "dropout") == pytest.approx([max(0.5 - t / total, 0) for t in steps])


def test_a_batch_size_may_follow_a_run_that_steps_end(tmp_path):
    size = {"@schedules": "schedgen.rounded.v1", "schedule": line(1, 11)}
    with recording() as used:
        train_here(write_varied(tmp_path, {SIZE: size, "training.max_steps": 10}))
    assert [len(texts) for texts in used.of("batch", "texts")] == list(range(1, 12))


@pytest.mark.parametrize("size", [GROWING["training.batcher"]["size"], sg.linear(10, 200, 20000)])
def test_thousands_of_epochs_are_estimated_from_forty(tmp_path, size):
    config = write_varied(
        tmp_path, GROWING | EPOCHS | {SIZE: size, "training.max_epochs": 1500}, 60
    )
    nlp = init_nlp(spacy.util.load_config(config))
    config, state = nlp.config.interpolate(), random.getstate()
    counted = SpacyRun(config, nlp).total()
    assert random.getstate() == state
    batcher = spacy.registry.resolve(config["training"])["batcher"]
    (corpus,) = spacy.util.resolve_dot_names(config, ["corpora.train"])
    assert counted == pytest.approx(
        sum(1 for _ in create_train_batches(nlp, corpus, batcher, 1500)), rel=0.03
    )


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({RATE: line(1, 0), "training.max_steps": 0}, "Only patience.*max_steps.*inverse_sqrt"),
        (
            {RATE: line(1, 0), "training.max_steps": 0, "training.max_epochs": -1},
            "streamed.*Set training.max_steps",
        ),
        ({RATE: BLOCK, "training.max_epochs": -1}, "streamed.*a number of steps"),
        ({RATE: REFERENCE} | EPOCHS, 'total_steps=0.*write "100%"'),
        ({SIZE: line(4, 8, "1 epoch")}, "batch size itself decides"),
        ({SIZE: line(4, 8)} | EPOCHS, "batch size itself decides"),
        (PADDED | {SIZE: line(40, 80)}, "batch_by_padded.*number of draws"),
    ],
)
def test_a_length_that_has_no_meaning_says_what_to_write(tmp_path, changes, cause):
    with recording() as used, pytest.raises(sg.ScheduleError, match=cause):
        train_here(write_varied(tmp_path, changes))
    assert not used


def recommended():
    readme = (ROOT / "README.md").read_text().partition("```ini\n")[2].partition("```")[0]
    yield pytest.param(
        {RATE: entry(Config().from_str(readme.replace("\n\n", "\n[training.optimizer]\n")), RATE)},
        id="README",
    )
    yield pytest.param({RATE: BLOCK} | EPOCHS | {"training.max_epochs": 2}, id="epochs")
    yield pytest.param(
        {RATE: REFERENCE, "training.optimizer.beta1": line(0.8, 0.9, "${training:max_steps}")},
        id="reference",
    )
    for path in CONFIGS:
        if rate := entry(Config().from_disk(path, interpolate=False), RATE):
            yield pytest.param(
                {RATE: rate, "training.max_steps": 260 if "wsd" in path.name else 30}, id=path.name
            )


def loss_ratio(nlp, examples, **options):
    """The loss after some plain updates, against that before them."""
    losses = [nlp.update(examples, drop=0.0, **options)["tagger"] for _ in range(8)]
    return losses[-1] / losses[0]


@pytest.mark.parametrize("changes", list(recommended()))
@pytest.mark.any_stack
def test_spacys_other_commands_work_and_the_loaded_model_learns(tmp_path, changes, monkeypatch):
    from spacy.cli._util import app
    from typer.testing import CliRunner

    monkeypatch.delenv("SPACY_CONFIG_OVERRIDES", raising=False)
    config = write_varied(tmp_path, changes, sentences=40)
    fresh, _ = train_here(config, tmp_path)
    filled = tmp_path / "model-last" / "config.cfg"
    sourced = Config().from_disk(filled, interpolate=False)
    sourced["components"] = {name: {"source": str(filled.parent)} for name in fresh.pipe_names}
    sourced.to_disk(tmp_path / "sourced.cfg")
    for command in (
        ["debug", "data", filled, "--ignore-warnings"],
        ["assemble", tmp_path / "sourced.cfg", tmp_path / "assembled"],
        ["debug", "config", filled],
        ["package", tmp_path / "model-last", tmp_path, "--build", "none"],
    ):
        result = CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)
        # So few examples are an error for `debug data`, but not one of the config.
        assert result.exit_code == 0 or "Low number of examples" in result.output, result.output
    examples = list(itertools.islice(spacy.training.Corpus(tmp_path / "dev.spacy")(fresh), 8))
    if "epoch" not in str(changes):
        for corpus in tmp_path.glob("*.spacy"):
            corpus.unlink()
    assert loss_ratio(spacy.load(tmp_path / "model-last"), examples) < 0.9999
    loaded = spacy.load(tmp_path / "model-last")
    optimizer = loaded.resume_training()
    assert loss_ratio(loaded, examples, sgd=optimizer) < 0.9999


@pytest.mark.parametrize("logger", [True, False], ids=["saved count", "counted again"])
def test_resume_keeps_the_numbers_of_the_first_run(tmp_path, logger):
    changes = (
        GROWING | EPOCHS | {RATE: BLOCK, "training.max_epochs": 4, "training.eval_frequency": 50}
    )
    config = write_varied(tmp_path, changes | ({"training.logger": LOGGER} if logger else {}))
    with recording() as whole:
        train_here(config, tmp_path)
    with recording() as rest:
        train(tmp_path / "model-best", tmp_path / "on", resume=True, step=None if logger else 50)
    assert rest.of("tagger") == whole.of("tagger")[51:] != []


def test_spacy_accepts_our_complete_config():
    assert (
        "Config is valid"
        in python("-m", "spacy", "debug", "config", ROOT / "configs" / "spacy_tagger.cfg").stdout
    )


@pytest.mark.parametrize("trainer", [train_here, train], ids=["spacy", "schedgen"])
def test_an_epoch_between_two_numbers(tmp_path, trainer):
    rate = sg.step_decay(0.008, [20, "1 epoch", 40], 0.5)
    with recording() as used:
        trainer(write_varied(tmp_path, {RATE: rate, "training.max_steps": 41}), tmp_path / "run")
    assert used.of("tagger") == [0.008] * 20 + [0.004] * 10 + [0.002] * 10 + [0.001] * 2


def test_of_two_pipelines_the_configs_own_is_counted(tmp_path):
    def pipeline(name, sentences, peak):
        config = write_varied(tmp_path / name, {RATE: sg.warmup(peak, "1 epoch")}, sentences)
        return spacy.util.load_model_from_config(spacy.util.load_config(config), auto_fill=True)

    def distil(nlp, student):
        optimizer = spacy.registry.resolve(student.config.interpolate()["training"])["optimizer"]
        return sg.as_schedule(optimizer.schedules["learn_rate"]).length

    assert distil(pipeline("teacher", 40, 0.1), pipeline("student", 80, 0.2)) == 20
    with pytest.raises(sg.ScheduleError, match="two pipelines"):
        distil(pipeline("teacher", 40, 0.2), pipeline("student", 80, 0.2))
