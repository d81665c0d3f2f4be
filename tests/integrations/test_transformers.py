"""Transformers' `Trainer`, for real, on a tiny model."""

import functools
import math
import re
import time
import warnings

import pytest

import schedgen as sg

torch = pytest.importorskip("torch", reason="needs torch: install the extra `torch`")
transformers = pytest.importorskip("transformers", reason="needs the extra `test-torch`")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("error:Scheduler", "error:PlateauCallback"),
]

from optimizers import halving
from pipelines import command, history
from tiny_runs import DATA, EXPECTED, Tiny, watched_scheduler

from schedgen.integrations.torch import Scheduler
from schedgen.integrations.torch.for_transformers import host
from schedgen.integrations.transformers import PlateauCallback, StopCallback, attach


def train(trainer, resume):
    if resume and torch.__version__ < "2.6":
        pytest.skip("Transformers resumes only with torch 2.6 or later")
    trainer.train(resume_from_checkpoint=resume and str(resume))


def run_trainer(folder, resume=None, metric="stuck", eval_dataset=DATA[:4]):
    model, used = Tiny(), []
    scheduler = watched_scheduler(model.parameters(), used)
    args = transformers.TrainingArguments(
        folder, max_steps=20, per_device_train_batch_size=2, gradient_accumulation_steps=2,
        eval_strategy="steps", eval_steps=3, eval_on_start=True, save_steps=9,
        use_cpu=True, report_to=[], disable_tqdm=True,
    )  # fmt: skip
    trainer = transformers.Trainer(
        model,
        args,
        train_dataset=DATA,
        eval_dataset=eval_dataset,
        compute_metrics=lambda _: {"stuck": 1.0},
        optimizers=(scheduler.optimizer, scheduler),
        callbacks=[PlateauCallback(metric)],
    )
    train(trainer, resume)
    return used


def test_trainer_steps_once_an_update_and_resumes(tmp_path):
    assert run_trainer(tmp_path / "a") == pytest.approx(EXPECTED)
    assert run_trainer(tmp_path / "b", str(tmp_path / "a" / "checkpoint-9")) == pytest.approx(
        EXPECTED[9:]
    )


def test_trainer_with_several_evaluation_sets_and_with_an_unknown_metric(tmp_path):
    sets = {"one": DATA[:2], "two": DATA[:2], "three": DATA[:2]}
    assert run_trainer(tmp_path, metric="eval_two_stuck", eval_dataset=sets) == pytest.approx(
        EXPECTED
    )
    with pytest.raises(sg.ScheduleError, match=r"'eval_f1', which was not logged.*eval_stuck"):
        run_trainer(tmp_path, metric="f1")


class Recorder(transformers.TrainerCallback):
    def __init__(self):
        self.groups = []

    def on_pre_optimizer_step(self, args, state, control, optimizer, **kwargs):
        self.groups.append([dict(group) for group in optimizer.param_groups])


def by_epochs(folder, data=DATA[:46], **options):
    """3 epochs of 23 batches, 3 to an update: 8 updates an epoch, the last of them short."""
    torch.manual_seed(0)
    defaults = {
        "num_train_epochs": 3, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 3,
        "learning_rate": 0.05, "weight_decay": 0.1, "save_steps": 10,
        "use_cpu": True, "report_to": [], "disable_tqdm": True,
    }  # fmt: skip
    return transformers.Trainer(
        Tiny().double(),
        transformers.TrainingArguments(folder, **defaults | options),
        train_dataset=data,
        eval_dataset=DATA[:2],
        data_collator=lambda rows: {k: torch.stack([r[k] for r in rows]).double() for k in rows[0]},
        compute_metrics=lambda _: {"stuck": 1.0},
    )


def weights(trainer, resume=None):
    train(trainer, resume)
    return torch.nn.utils.parameters_to_vector(trainer.model.parameters()).tolist()


def used(trainer, key="lr", index=0, resume=None):
    trainer.add_callback(recorder := Recorder())
    weights(trainer, resume)
    trainer.remove_callback(recorder)
    return [groups[index][key] for groups in recorder.groups]


def attached(folder, schedule, others=None, **options):
    trainer = by_epochs(folder, **options)
    attach(trainer, schedule, **others or {})
    return trainer


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    """The folder and the weights of a run on Transformers' own cosine schedule."""
    folder = tmp_path_factory.mktemp("stock")
    return folder, weights(by_epochs(folder, lr_scheduler_type="cosine", warmup_steps=8))


COSINE = "warmup_cosine(0.05, '1 epoch', '100%')"
BLOCK = {"@schedules": "schedgen.warmup_cosine.v1", "warmup_steps": 8, "total_steps": "3 epochs"}


@pytest.mark.parametrize(
    ("schedule", "relative"),
    [
        (COSINE, False),
        (BLOCK | {"peak": 1}, True),
        (lambda steps: sg.warmup_cosine(0.05, "1 epoch", steps), False),
        ({0: sg.warmup_cosine(0.05, 8, 24), 1: COSINE}, False),
    ],
    ids=["expression", "block", "function", "groups"],
)
def test_attach_gives_the_weights_of_the_stock_cosine_and_resumes_exactly(
    tmp_path, stock, schedule, relative
):
    ours, again = (attached(tmp_path / name, schedule, {"relative": relative}) for name in "ab")
    whole = weights(ours)
    assert whole == pytest.approx(stock[1], rel=0, abs=1e-13)
    assert weights(again, tmp_path / "a" / "checkpoint-10") == whole
    assert isinstance(again.lr_scheduler, Scheduler)


def test_attach_goes_on_from_a_stock_checkpoint_and_warns_if_the_rate_jumps(tmp_path, stock):
    checkpoint = stock[0] / "checkpoint-10"
    resumed = weights(attached(tmp_path, COSINE), checkpoint)
    assert resumed == pytest.approx(stock[1], rel=0, abs=1e-13)
    with pytest.warns(UserWarning, match="lr jumps .* to 0.001 at step 10"):
        assert used(attached(tmp_path, 0.001), resume=checkpoint) == [0.001] * 14


@pytest.mark.parametrize("weight_decay", [0.0, 0.1])
def test_attach_leaves_the_biases_without_weight_decay(tmp_path, weight_decay):
    others = {"weight_decay": "linear(0, 0.24, '100%')"}
    trainer = attached(tmp_path, 0.01, others, weight_decay=weight_decay)
    assert used(trainer, "weight_decay") == pytest.approx([t / 100 for t in range(24)])
    assert used(trainer, "weight_decay", index=1) == [0] * 24


def test_attach_feeds_plateaus_and_each_run_starts_afresh(tmp_path):
    rate = sg.plateau(0.01, mode="max", patience=1, factor=0.5)
    trainer = attached(tmp_path, rate, eval_strategy="epoch", metric_for_best_model="stuck")
    assert used(trainer) == used(trainer) == [0.01] * 16 + [0.005] * 8
    with pytest.raises(sg.ScheduleError, match="'eval_loss', for which they need mode='min'"):
        attached(tmp_path, rate, eval_strategy="epoch").train()


def test_a_score_of_nan_does_not_end_the_run(tmp_path):
    trainer = attached(tmp_path, halving() / 100, eval_strategy="epoch")
    trainer.compute_metrics = lambda _: {"broken": math.nan}
    trainer.add_callback(PlateauCallback("broken"))
    with pytest.warns(UserWarning, match="not finite"):
        assert used(trainer) == [0.01] * 8 + [0.005] * 8 + [0.0025] * 8


def test_a_plateau_that_would_get_no_metric_is_an_error(tmp_path):
    with pytest.raises(sg.ScheduleError, match="Set eval_strategy"):
        attached(tmp_path, halving(), max_steps=1).train()
    trainer = by_epochs(tmp_path, max_steps=1)
    trainer.lr_scheduler = Scheduler(trainer.create_optimizer(), halving())
    with pytest.raises(sg.ScheduleError, match="Set eval_strategy"):
        trainer.train()


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(DATA)


def test_attach_names_what_is_wrong(tmp_path):
    with pytest.raises(sg.ScheduleError, match="attach: trainer=3"):
        attach(3, 0.1)
    with pytest.raises(sg.ScheduleError, match="data has no length"):
        attached(tmp_path, COSINE, data=Stream(), max_steps=4).train()
    with pytest.raises(sg.ScheduleError, match=r"attach: beta1=.*function of the number of steps"):
        attached(tmp_path, 0.1, {"beta1": lambda: 0.9}).train()
    trainer = by_epochs(tmp_path)
    trainer.lr_scheduler = Scheduler(trainer.create_optimizer(), 0.1)
    with pytest.raises(sg.ScheduleError, match="was given a scheduler"):
        attach(trainer, 0.1)


def said_by(trainer):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trainer.train()
    return [str(each.message) for each in caught if "schedgen" in each.filename]


DEFAULT = {"learning_rate": 5e-5, "max_steps": 40}


@pytest.mark.parametrize(
    ("schedule", "others", "options", "said"),
    [
        (sg.warmup_cosine(1e-3, "1 epoch", "100%"), {}, {}, None),
        (sg.wsd(1, "10%", "20%", "100%"), {"relative": True}, {"learning_rate": 2e-4}, None),
        ("cosine(2e-4, 0, '100%')", {}, {"learning_rate": 2e-4}, None),
        ("warmup_cosine(1e-3, 2, 10)", {}, {}, "zero from step 10, for 30 of 40 steps"),
        ("warmup(1e-3, 100)", {}, {}, "rises for 39 of the run's 40 steps"),
        (1e-3, {}, {"learning_rate": 2e-4}, "learning_rate=0.0002 has no effect.*relative=True"),
        (1e-3, {}, {"warmup_steps": 5}, "warmup_steps=5 has no effect"),
    ],
)
def test_a_mistake_gets_a_warning_and_a_sound_set_up_none(
    tmp_path, schedule, others, options, said
):
    found = said_by(attached(tmp_path, schedule, others, **DEFAULT | options))
    assert [bool(re.search(said, each)) for each in found][-1:] == [True] if said else not found


def test_a_search_over_learning_rate_is_an_error(tmp_path):
    pytest.importorskip("optuna")
    args = by_epochs(tmp_path, **DEFAULT | {"max_steps": 2}).args
    trainer = transformers.Trainer(
        None, args, model_init=Tiny, train_dataset=DATA, eval_dataset=DATA[:2]
    )
    attach(trainer, "cosine(0.001, 0, '100%')")
    with pytest.raises(sg.ScheduleError, match=r"learning_rate=.*relative=True"):
        trainer.hyperparameter_search(
            lambda trial: {"learning_rate": trial.suggest_float("learning_rate", 1e-5, 1e-4)},
            lambda metrics: 0,
            n_trials=2,
            backend="optuna",
        )


def test_a_new_learning_rate_takes_effect_on_resuming(tmp_path):
    attached(tmp_path, 1.0, {"relative": True}, learning_rate=0.1).train()
    trainer = attached(tmp_path, 1.0, {"relative": True}, learning_rate=0.01)
    assert used(trainer, resume=tmp_path / "checkpoint-10") == [0.01] * 14


def test_an_earlier_checkpoint_with_more_steps_drops_the_finish_and_its_request(tmp_path):
    class Asking(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            if state.global_step == 12:
                running.append("is running" in command("finish", tmp_path, "--steps", 2).stdout)
                time.sleep(0.15)

    running, trainer = (
        [],
        attached(tmp_path, 0.05, {"control": tmp_path}, max_steps=30, logging_steps=5),
    )
    trainer.add_callback(Asking())
    assert len(used(trainer)) == len(used(trainer)) == 15 and running == [True, True]
    longer = attached(tmp_path, 0.05, {"control": tmp_path}, max_steps=40, logging_steps=5)
    assert used(longer, resume=tmp_path / "checkpoint-10") == [0.05] * 30
    assert [row["step"] for row in history(tmp_path)] == list(range(5, 41, 5))


def test_the_same_trainer_resumes_with_a_scheduled_weight_decay(tmp_path):
    trainer = attached(
        tmp_path, 0.05, {"weight_decay": "linear(0.01, 0.1, '100%')"}, weight_decay=0
    )
    whole = used(trainer, "weight_decay")
    assert used(trainer, "weight_decay", resume=tmp_path / "checkpoint-10") == whole[10:]


def test_a_plateau_and_a_key_may_be_added_before_resuming(tmp_path):
    attached(tmp_path, "linear(0.05, 0, 24)").train()
    rate = "plateau(linear(0.05, 0, 24), mode='min', patience=9)"
    trainer = attached(
        tmp_path, rate, {"weight_decay": "linear(0, 0.24, 24)"}, eval_strategy="epoch"
    )
    decays = used(trainer, "weight_decay", resume=tmp_path / "checkpoint-10")
    assert decays == pytest.approx([t / 100 for t in range(10, 24)])


def test_layer_wise_optimizers_are_reached(tmp_path):
    from transformers.trainer_pt_utils import LayerWiseDummyOptimizer

    trainer = by_epochs(tmp_path, max_steps=4, save_strategy="no")
    own = {p: torch.optim.SGD([p], 0.05) for p in trainer.model.parameters()}
    trainer.optimizer = LayerWiseDummyOptimizer(own, lr=0.05)
    attach(trainer, "linear(0.05, 0.01, '100%')")
    trainer.train()
    assert [each.param_groups[0]["lr"] for each in own.values()] == [0.01, 0.01]


def test_the_model_card_names_the_schedule_and_nothing_private(tmp_path):
    secret = sg.from_function(functools.partial(lambda t, path: 1.0, path="/home/me/secret"))
    trainer = attached(tmp_path, sg.cosine(0.001, 0, "100%") * secret, **DEFAULT)
    trainer.model.config = transformers.PretrainedConfig()
    trainer.train()
    trainer.create_model_card()
    card = (tmp_path / "README.md").read_text()
    assert "cosine(0.001, 0, 40)" in card and "linear" not in card and "5e-05" not in card
    assert "secret" not in card


def test_a_stall_ends_the_run_evaluated_and_saved_and_early_stopping_waits(tmp_path):
    rate = sg.cooldown_on_plateau(0.05, mode="max", patience=1, fraction=1.75)
    options = {"eval_strategy": "steps", "eval_steps": 2, "metric_for_best_model": "stuck"}
    trainer = attached(tmp_path, rate, **options, disable_tqdm=False)
    trainer.add_callback(transformers.EarlyStoppingCallback(1))
    assert used(trainer) == pytest.approx([0.05] * 4 + [0.05 * (1 - t / 7) for t in range(7)])
    evaluated = [row["step"] for row in trainer.state.log_history if "eval_stuck" in row]
    assert evaluated[-1] == 11 and (tmp_path / "checkpoint-11").exists()


def test_a_budget_and_a_control_folder(tmp_path):
    options = {"budget": 1, "control": tmp_path}
    trainer = attached(
        tmp_path, "cosine(0.05, 0, '100%')", options, max_steps=10**6, save_strategy="no"
    )
    trainer.train()
    assert trainer.lr_scheduler.get_last_lr() == [0, 0] and trainer.state.global_step < 10**5


class Hook(transformers.TrainerCallback):
    """Call `action(scheduler, step)` at an event."""

    def __init__(self, event, action):
        def hook(args, state, control, lr_scheduler, **kwargs):
            action(lr_scheduler, state.global_step)

        setattr(self, event, hook)


def given(folder, schedule, others=None, **options):
    """The same trainer as `attached`, but with a scheduler that was built outside it."""
    trainer = by_epochs(folder, **options)
    trainer.lr_scheduler = Scheduler(trainer.create_optimizer(), schedule, **others or {})
    return trainer


either_way = pytest.mark.parametrize("make", [attached, given])
HALVED = [0.01] * 16 + [0.005] * 8


@either_way
@pytest.mark.parametrize(
    "options",
    [
        {},  # its mode is not that of the loss
        {"metric_for_best_model": "loss", "greater_is_better": True},  # theirs replaces ours
        {"eval_strategy": "no"},
    ],
)
def test_the_users_own_metric_feeds_a_plateau(tmp_path, make, options):
    rate = sg.plateau(0.01, mode="max", patience=1, factor=0.5)
    trainer = make(tmp_path, rate, **{"eval_strategy": "epoch"} | options)
    event = "on_epoch_end" if "eval_strategy" in options else "on_evaluate"
    scores = {8: 1, 16: 2, 24: 0}
    trainer.add_callback(Hook(event, lambda scheduler, step: scheduler.observe(scores[step])))
    assert used(trainer) == [0.01] * 24
    assert trainer.lr_scheduler.get_last_lr() == [0.005] * 2


@either_way
def test_a_plateau_that_the_users_code_does_not_feed_either_is_an_error(tmp_path, make):
    rate = sg.plateau(0.01, mode="max", patience=1)
    trainer = make(tmp_path, rate, eval_strategy="epoch")
    with pytest.raises(sg.ScheduleError, match="they need mode='min'"):
        used(trainer)
    assert trainer.state.global_step == 8
    with pytest.raises(sg.ScheduleError, match="Set eval_strategy"):
        used(make(tmp_path, rate))


def test_with_no_code_of_the_users_an_unfed_plateau_is_refused_before_training(tmp_path):
    trainer = attached(tmp_path, halving())
    with pytest.raises(sg.ScheduleError, match="Set eval_strategy"):
        trainer.train()
    assert trainer.state.global_step == 0


@pytest.mark.parametrize("prefix", ["train", "eval_train"])
def test_a_callback_may_evaluate_other_data_before_the_first_evaluation(tmp_path, prefix):
    rate = sg.plateau(0.01, mode="max", patience=1, factor=0.5)
    options = {"eval_strategy": "steps", "eval_steps": 8, "metric_for_best_model": "stuck"}
    trainer = attached(tmp_path, rate, **options)

    def evaluate(scheduler, step):
        if step % 2:
            trainer.evaluate(DATA[:2], metric_key_prefix=prefix)

    trainer.add_callback(Hook("on_step_end", evaluate))
    assert used(trainer) == HALVED


@either_way
def test_finish_stops_a_trainer_with_a_plain_scheduler_in_spite_of_early_stopping(tmp_path, make):
    options = {"eval_strategy": "steps", "eval_steps": 2, "metric_for_best_model": "stuck"}
    trainer = make(tmp_path, 0.05, **options)
    trainer.add_callback(Hook("on_evaluate", lambda own, step: step == 4 and own.finish(5)))
    trainer.add_callback(transformers.EarlyStoppingCallback(1))
    assert used(trainer) == pytest.approx([0.05] * 5 + [0.04, 0.03, 0.02, 0.01])
    assert (tmp_path / "checkpoint-9").exists()


def test_steps_ends_the_trainer(tmp_path):
    assert used(given(tmp_path, "linear(0.04, 0, '100%')", {"steps": 4})) == pytest.approx(
        [0.04, 0.03, 0.02, 0.01]
    )
    assert (tmp_path / "checkpoint-4").exists()


def test_a_scheduler_that_goes_on_to_another_trainer_hears_its_evaluations(tmp_path):
    rate = sg.plateau(0.01, mode="max", patience=1, factor=0.5)
    options = {"eval_strategy": "epoch", "metric_for_best_model": "stuck"}
    first = given(tmp_path, rate, num_train_epochs=1, **options)
    first.train()
    second = by_epochs(tmp_path, **options)
    second.model = second.model_wrapped = first.model
    second.optimizer, second.lr_scheduler = first.optimizer, first.lr_scheduler
    assert used(second) == [0.01] * 8 + [0.005] * 8 + [0.0025] * 8


@either_way
def test_a_run_is_finished_although_the_loss_scaler_skipped_updates(tmp_path, make):
    options = {"max_steps": 10, "max_grad_norm": 0, "optim": "adamw_torch"}
    trainer = make(tmp_path, "linear(0.1, 0, '100%')", {"control": tmp_path}, **options)
    trainer.accelerator.scaler = torch.amp.GradScaler("cpu")  # which `fp16` sets on a GPU
    trainer.model.weight.register_hook(
        lambda grad: grad * math.inf if trainer.state.global_step in (2, 3, 6) else grad
    )
    trainer.train()
    assert (trainer.state.global_step, trainer.lr_scheduler.last_epoch) == (10, 7)
    assert trainer.lr_scheduler.finished
    shown = command("show", tmp_path).stdout
    assert "finished" in shown and "not finished" not in shown


def test_explicit_callbacks_need_no_stack_and_act_once(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "callers", lambda: [])
    rate = sg.plateau(sg.linear(0.24, 0, "100%"), mode="min", patience=1, factor=0.5)
    expected = [(0.24 - t / 100) * (1 if t < 16 else 0.5) for t in range(24)]
    for resume, start in {None: 0, tmp_path / "checkpoint-10": 10}.items():
        trainer = given(tmp_path, rate, eval_strategy="epoch")
        trainer.add_callback(StopCallback())
        trainer.add_callback(PlateauCallback("stuck"))
        assert used(trainer, resume=resume) == pytest.approx(expected[start:])
    trainer = given(tmp_path, 0.05)
    trainer.add_callback(Hook("on_step_end", lambda own, step: step == 4 and own.finish(2)))
    trainer.add_callback(StopCallback())
    assert len(used(trainer)) == 6


def test_only_attach_can_hold_early_stopping_with_no_stack(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "callers", lambda: [])
    rate = sg.cooldown_on_plateau(0.05, mode="max", patience=1, fraction=1.75)
    options = {"eval_strategy": "steps", "eval_steps": 2, "metric_for_best_model": "stuck"}
    found, lost = (make(tmp_path, rate, **options) for make in (attached, given))
    lost.add_callback(StopCallback())
    for trainer in (found, lost):
        trainer.add_callback(transformers.EarlyStoppingCallback(1))
    assert len(used(found)) == 11
    with pytest.raises(sg.ScheduleError, match="could cut the cooldown off"):
        lost.train()


@pytest.mark.parametrize(
    ("kind", "name"),
    [(kind, name) for kind, names in host.NAMES.items() for name in names],
)
def test_a_name_that_transformers_has_dropped_is_an_error(tmp_path, kind, name):
    trainer = by_epochs(tmp_path)
    trainer.add_callback(stopper := transformers.EarlyStoppingCallback())
    owners = {type(each).__name__: each for each in (trainer, trainer.callback_handler, stopper)}
    delattr(owners[kind], name)
    with pytest.raises(sg.ScheduleError, match=f"has no {kind}.{name}"):
        attach(trainer, 0.1)


@pytest.mark.parametrize(
    ("name", "error"), [("SELF", "has no 'other' in the frames"), ("MODULE", "steps=")]
)
def test_a_frame_that_transformers_has_changed_is_an_error(tmp_path, monkeypatch, name, error):
    trainer = given(tmp_path, "linear(0.1, 0, '100%')")
    monkeypatch.setattr(host, name, "other")
    with pytest.raises(sg.ScheduleError, match=error):
        trainer.train()


def test_a_callback_may_load_the_trainers_scheduler(tmp_path):
    rate = "linear(0.24, 0, '100%')"
    attached(tmp_path, rate).train()
    state = torch.load(tmp_path / "checkpoint-10" / "scheduler.pt", weights_only=True)
    trainer = given(tmp_path, rate)
    trainer.add_callback(Hook("on_train_begin", lambda own, step: own.load_state_dict(state)))
    assert used(trainer)[:2] == pytest.approx([0.14, 0.13])
