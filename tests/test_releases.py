"""What users stored with a release opens whole, and goes on as it did in that release.

`fixtures/make.py` wrote each release's folder. Only what the docs name is used here.
"""

import copy
import json
import math
import pickle
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import thinc
from packaging.version import Version
from thinc.api import Adam

import schedgen as sg
from schedgen.integrations import thinc as for_thinc

FIXTURES = Path(__file__).with_name("fixtures")
# Some configs name a model by its full path, in a folder that is gone. This is its new place.
MOVED = {"components.tagger.source": "plain/model-last"}


def read_json(path):
    return json.loads(Path(path).read_text())


def each(part, *names, release="*"):
    """Run a test on the cases of one part, from every release that has them."""
    found = [
        pytest.param((notes.with_name(part) / name, case), id=f"{notes.parent.name}-{name}")
        for notes in sorted(FIXTURES.glob(f"{release}/expected.json"))
        for name, case in read_json(notes).get(part, {}).items()
        if name in names or not names
    ]
    assert found, part
    return pytest.mark.parametrize("case", found, indirect=True)


@pytest.fixture
def case(request, tmp_path, monkeypatch):
    """What the release noted. Its files are in the working folder, as `saved.*` or unpacked."""
    stem, notes = request.param
    for path in (path for path in stem.parent.iterdir() if path.stem == stem.name):
        if path.suffix == ".zip":
            shutil.unpack_archive(path, tmp_path)
        else:
            place = shutil.copytree if path.is_dir() else shutil.copy
            place(path, tmp_path / f"saved{path.suffix}")
    monkeypatch.chdir(tmp_path)
    return SimpleNamespace(release=stem.parents[1].name, **notes)


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="needs the extra torch")


@pytest.fixture
def rates(monkeypatch):
    """The rate of each update that spaCy makes."""
    from spacy.pipeline import Tagger

    used, finish_update = [], Tagger.finish_update

    def watched(tagger, optimizer):
        used.append(optimizer.learn_rate)
        finish_update(tagger, optimizer)

    monkeypatch.setattr(Tagger, "finish_update", watched)
    return used


def unpickled():
    return pickle.loads(Path("saved.pickle").read_bytes())


def history():
    path = Path("run/history.jsonl")
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def scores(rows):
    return [[row["step"], row["score"]] for row in rows]


def scores_when_stopped(case):
    return [[step, score] for step, score in case.scores if step <= case.step - len(case.rates)]


def parsed(texts):
    return {name: sg.parse(text) for name, text in texts.items()}


def assert_same(values, expected):
    """The last bits of a cosine depend on numpy's version and on the processor."""
    assert np.array(values) == pytest.approx(np.array(expected), rel=1e-12, abs=1e-15)


def assert_falls_to_zero(rates, first, rel=0.01):
    """The clock sets the steps between, and a faster machine may lift the rate for a while."""
    assert rates[0] == pytest.approx(first, rel=rel)
    assert np.mean(rates[len(rates) * 3 // 4 :]) < 0.6 * first and rates[-1] == 0


@each("schedules")
@pytest.mark.parametrize("form", ["state", "pickle"])
def test_a_schedule_goes_on(case, form):
    if form == "pickle":
        schedule = unpickled()
    else:
        schedule = sg.parse(case.schedule) if case.schedule else sg.from_function(math.sqrt)
        schedule.load_state_dict(read_json("saved.json"))
    assert schedule.changes == read_json("saved.json").get("changes", [])
    assert_same([schedule.send(metric) for metric in case.metrics], case.rates)


@each("nested")
@pytest.mark.parametrize("form", ["state", "pickle"])
def test_a_nested_percentage_keeps_the_meaning_that_it_was_stored_with(case, form):
    schedule = unpickled()["fitted"]
    if form == "state":
        schedule = sg.parse(case.schedule, steps=30)
        schedule.load_state_dict(read_json("saved.json"))
    stored_again = pickle.loads(pickle.dumps(schedule))
    for each in (schedule, stored_again):
        assert_same([each.send(metric) for metric in case.metrics], case.rates)
    written = unpickled()["written"]
    for each in (written, written * 1, pickle.loads(pickle.dumps(written))):
        assert_same(each.fit(50).values(70), case.in_50_steps)


@each("configs")
def test_a_schedule_that_a_config_resumes_goes_on(case):
    schedule = sg.from_config("saved.cfg")
    assert_same([schedule.send(metric) for metric in case.metrics], case.rates)


@each("optimizers")
def test_a_thinc_optimizer_goes_on(case):
    optimizer = Adam(**parsed(case.schedules))
    for_thinc.load_state_dict(optimizer, read_json("saved.json"))
    for metric, values in zip(case.metrics, case.values, strict=True):
        assert_same([optimizer.learn_rate, optimizer.b1], values)
        optimizer.step_schedules()
        for_thinc.observe(optimizer, metric)


@each("bindings")
@pytest.mark.parametrize("form", ["state", "pickle"])
def test_a_binding_goes_on(case, form):
    if form == "pickle":
        binding = unpickled()
    else:
        binding = sg.bind(SimpleNamespace(**case.schedules), **parsed(case.schedules))
        binding.load_state_dict(read_json("saved.json"))
    for metric, values in zip(case.metrics, case.values, strict=True):
        binding.observe(metric)
        assert binding.step() == pytest.approx(values, rel=1e-12)


@each("keras_models")
def test_a_keras_model_goes_on(case):
    keras = pytest.importorskip("keras", reason="needs the extra keras")
    import schedgen.integrations.keras  # noqa: F401

    with zipfile.ZipFile("saved.keras") as archive:
        saved_by = json.loads(archive.read("metadata.json"))["keras_version"]
    if Version(keras.__version__) < Version(saved_by):
        pytest.skip(f"Keras {saved_by} saved it, and an older one cannot read its layers")
    optimizer = keras.saving.load_model("saved.keras").optimizer
    for rate in case.rates:
        assert float(optimizer.learning_rate) == pytest.approx(rate, rel=1e-6)
        optimizer.iterations.assign_add(1)


def new_scheduler(torch, arguments, groups=({},), added=()):
    from schedgen.integrations.torch import Scheduler

    def group(options):
        return {"params": [torch.nn.Parameter(torch.ones(1))], **options}

    optimizer = torch.optim.SGD(list(map(group, groups)), lr=0.1, momentum=0.9)
    scheduler = Scheduler(optimizer, **arguments)
    for options in added:
        optimizer.add_param_group(group(options))
    return scheduler


def built_again(torch, case):
    arguments = case.arguments
    if start := getattr(case, "start", 0):
        arguments = arguments | {"schedule": sg.parse(arguments["schedule"]).seek(start)}
    return new_scheduler(torch, arguments, case.groups, case.added)


def load(scheduler, states, form="optimizer_first"):
    parts = [("optimizer", scheduler.optimizer), ("scheduler", scheduler)]
    for name, part in parts if form == "optimizer_first" else reversed(parts):
        part.load_state_dict(states[name])


def assert_goes_on(scheduler, case):
    for metric, values in zip(case.metrics, case.values, strict=True):
        assert_same([[g["lr"], g["momentum"]] for g in scheduler.optimizer.param_groups], values)
        scheduler.optimizer.step()
        scheduler.step()
        scheduler.observe(metric)


@each("schedulers")
@pytest.mark.parametrize("form", ["optimizer_first", "scheduler_first", "pickle"])
def test_a_scheduler_goes_on(torch, case, form):
    if form == "pickle":
        scheduler = unpickled()
    else:
        scheduler = built_again(torch, case)
        load(scheduler, torch.load("saved.pt", weights_only=True), form)
    assert_goes_on(scheduler, case)


@each("schedulers", "moved", "finish_dict")
def test_a_pickled_scheduler_is_copied_and_stored_again(torch, case):
    scheduler = unpickled()
    for each in (pickle.loads(pickle.dumps(scheduler)), copy.deepcopy(scheduler), scheduler):
        each.optimizer.load_state_dict(each.optimizer.state_dict())
        assert_goes_on(each, case)


@each("distributed")
@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_goes_on(torch, case):
    import torch.distributed.checkpoint as dcp

    scheduler = built_again(torch, case)
    states = {"optimizer": scheduler.optimizer.state_dict(), "scheduler": scheduler.state_dict()}
    # Version 1 has fewer keys than all later ones.
    planner = dcp.DefaultLoadPlanner(allow_partial_load=case.release == "d90f17d")
    dcp.load(states, checkpoint_id="saved", planner=planner)
    load(scheduler, states)
    assert_goes_on(scheduler, case)


@pytest.fixture
def now(monkeypatch):
    """A clock that only the test moves."""
    seconds = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: seconds[0])
    return seconds


@pytest.mark.slow
@each("budgets")
@pytest.mark.parametrize("form", ["state", "pickle"])
def test_a_scheduler_under_a_budget_goes_on(torch, case, form, now):
    if form == "pickle":
        scheduler = unpickled()
    else:
        scheduler = new_scheduler(torch, {"schedule": case.schedule, "budget": case.budget})
        load(scheduler, torch.load("saved.pt", weights_only=True))
    rates = scheduler.get_last_lr()
    while not scheduler.finished:
        assert len(rates) < 2000, "it has overrun its budget"
        now[0] += 0.002
        scheduler.optimizer.step()
        scheduler.step()
        rates += scheduler.get_last_lr()
    assert_falls_to_zero(rates, case.rate)
    saved = torch.load("saved.pt", weights_only=True)["scheduler"]
    used = json.loads(saved["fixed"][-1])["control"]["used"]
    assert used + now[0] < 1.6, "of its 1.5 seconds, those before the save count too"


@pytest.mark.slow
@each("lightning_runs")
def test_a_lightning_run_under_a_budget_goes_on(torch, case, now):
    lightning = pytest.importorskip("lightning", reason="needs the extra test-torch")
    from schedgen.integrations.lightning import StopCallback, per_update
    from schedgen.integrations.torch import Scheduler

    rates = []

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def training_step(self, batch):
            rates.extend(self.lr_schedulers().get_last_lr())
            now[0] += 0.003
            return self.weight.square().sum()

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), lr=0.1)
            return per_update(Scheduler(optimizer, case.schedule, budget=case.budget))

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_steps=case.max_steps, callbacks=[StopCallback()], **quiet)
    loader = torch.utils.data.DataLoader(range(case.max_steps))
    trainer.fit(Module(), loader, ckpt_path="saved.ckpt")
    assert trainer.global_step < case.max_steps
    assert_falls_to_zero([*rates, trainer.optimizers[0].param_groups[0]["lr"]], case.rate)


@each("checkpoints")
def test_a_spacy_checkpoint_holds_the_states_of_its_schedules(case):
    section = "training.optimizer.learn_rate"
    schedule = sg.from_config("plain/model-last/config.cfg", section)
    schedule.load_state_dict(read_json("plain/model-last/schedgen.json")["schedules"][section])
    assert_same([next(schedule) for _ in range(5)], case.rates[:5])  # until the next score


@pytest.mark.slow
@each("checkpoints")
def test_a_run_starts_from_a_spacy_checkpoint(case):
    from schedgen.integrations.spacy import train

    train(output="run", from_="plain/model-last", overrides={"training.max_steps": 5})
    assert [row["step"] for row in history()] == [0, 5]


@pytest.mark.slow
@each("checkpoints")
def test_a_spacy_checkpoint_is_cooled_down_from_its_step(case, rates):
    from schedgen.integrations.spacy import finish

    last = read_json("plain/model-last/schedgen.json")["step"]
    assert finish("plain/model-last", "run", steps=10).step == last + 10
    assert rates[0] == pytest.approx(case.rates[0], rel=0.1)  # it would double without its cut


@pytest.mark.slow
@pytest.mark.any_stack
@each("checkpoints")
def test_a_config_written_from_a_spacy_checkpoint_trains_on(case, rates):
    from spacy.cli.train import train

    train("resume.cfg", "resumed", overrides=MOVED)
    assert_same(rates, case.rates)


@pytest.mark.slow
@pytest.mark.any_stack
@each("runs")
def test_a_stopped_run_goes_on(case, rates):
    import spacy

    from schedgen.integrations.spacy import train

    rows, before = history(), scores_when_stopped(case)
    names_its_source = b"source = " in Path("run/schedgen-state.npz").read_bytes()
    outcome = train(
        "run", resume=True, overrides=MOVED if names_its_source and Path("plain").exists() else None
    )
    assert_same(rates, case.rates)
    assert (outcome.step, outcome.signal) == (case.step, None)
    for old, new in zip(rows, history(), strict=False):
        assert old.items() <= (new | {"version": old["version"]}).items()
    assert [row["step"] for row in history()] == [step for step, _ in case.scores]
    assert scores(history())[: len(before)] == before
    # On another spaCy too, the weights came along: a fresh model would score far lower.
    assert history()[-1]["score"] == pytest.approx(case.scores[-1][1], abs=0.05)
    if case.versions == [spacy.__version__, thinc.__version__]:
        # Only the same weights, moments and batches give the same loss.
        loss = read_json("run/model-last/meta.json")["performance"]["tagger_loss"]
        assert loss == pytest.approx(case.loss, rel=1e-3)


@pytest.mark.slow
@each("runs", "stopped", "nested")
def test_a_stopped_run_goes_on_with_the_command_that_began_it(case, rates):
    from schedgen.integrations.spacy import train

    train("config.cfg", "run", resume=True)
    assert_same(rates, case.rates)


@pytest.mark.slow
@each("runs", "stopped", "requests")
def test_a_stopped_run_is_shown(case):
    command = [sys.executable, "-m", "schedgen", "show", "run", "--json"]
    (shown,) = json.loads(subprocess.check_output(command))
    assert scores(shown["history"]) == scores_when_stopped(case)
    if (status := Path("run/.schedgen/status.json")).exists():
        assert shown["rates"] == read_json(status)["rates"]  # which no other file holds


@pytest.mark.slow
@each("runs", "stopped", release="1a069a9")
def test_a_stopped_run_is_not_scored_on_what_it_was_trained_on(case):
    from schedgen.integrations.spacy import compare

    data = Path("train.spacy").rename("moved.spacy")  # so that only `trained-on.npy` can tell
    with pytest.raises(sg.ScheduleError, match="trained on all 40"):
        compare("run", "run/model-last", data=data)


@pytest.mark.slow
@each("budget_runs")
def test_a_run_under_a_budget_goes_on(case, rates, monkeypatch):
    from schedgen.integrations.spacy import train

    monkeypatch.setattr(time, "monotonic", lambda: 0.01 * len(rates))
    train("run", resume=True)
    assert_falls_to_zero(rates, case.rate, rel=0.3)  # the release spent real time on setting up
    assert scores(history())[: len(case.scores)] == case.scores


@pytest.mark.slow
@pytest.mark.any_stack
@each("studies")
def test_a_study_opens_with_its_trials(case):
    pytest.importorskip("optuna", reason="needs the extra tune")
    from schedgen.tuning import tune

    written = sg.from_config("tuned.cfg").values(61)
    search = tune("config.cfg", "tuned.cfg", **case.options)
    assert [{key: getattr(t, key) for key in case.trials[0]} for t in search.trials] == case.trials
    assert search.best.number == case.best
    assert_same(sg.from_config("tuned.cfg").values(61), written)
