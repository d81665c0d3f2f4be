"""A `Scheduler` owns its progress, and is steered."""

import copy
import time
import warnings

import pytest
from pipelines import command

import schedgen as sg

torch = pytest.importorskip("torch", reason="needs torch: install the extra `torch`")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

from optimizers import group, halving, rates, saved
from tiny_runs import gan, muon

from schedgen.integrations.torch import Scheduler


def sgd(*groups, lr=1.0, **options):
    return torch.optim.SGD(list(groups) or [group()], lr=lr, **options)


def test_one_plateau_in_two_schedulers_counts_each_score_once():
    rate = halving()
    first, second = Scheduler(sgd(), rate), Scheduler(sgd(), rate)
    for loss in (5, 4, 3, 2, 1):
        first.observe(loss)
        second.observe(loss)
    first.observe(1)
    assert (first.get_last_lr(), second.get_last_lr(), rate.value) == ([0.5], [1], 1)
    for mistake in (rate.observe, rate.scale):
        with pytest.raises(sg.ScheduleError, match="Scheduler"):
            mistake(9)


def test_steering_keeps_the_groups_in_proportion_and_other_keys_as_they_are():
    optimizer = sgd(group(), group(), momentum=0.5)
    scheduler = Scheduler(optimizer, {0: 0.4, 1: 0.1}, momentum=0.9)
    scheduler.scale(2)
    scheduler.finish(2, end=0.2)
    seen = [scheduler.get_last_lr()]
    while not scheduler.finished:
        scheduler.step()
        seen.append(scheduler.get_last_lr())
    assert seen == [[0.8, 0.2], [0.5, 0.125], [0.2, 0.05]]
    assert [each["momentum"] for each in optimizer.param_groups] == [0.9, 0.9]


def test_a_stall_in_one_groups_schedule_finishes_them_all():
    stalling = sg.cooldown_on_plateau(1.0, mode="min", patience=1, fraction=0.5, end=0.5)
    scheduler = Scheduler(sgd(group(), group()), {0: 4, 1: stalling})
    for loss in (3, 2, 1, 1, 9, 9):
        scheduler.step(loss)
    assert scheduler.finished and scheduler.get_last_lr() == [2, 0.5]


def test_changes_survive_torchs_distributed_checkpoint(tmp_path):
    from torch.distributed import checkpoint

    old, new = (Scheduler(sgd(), 1.0) for _ in range(2))
    old.finish(4)
    old.step()
    with pytest.warns(UserWarning, match="single process"):
        checkpoint.save({"scheduler": old}, checkpoint_id=tmp_path)
        checkpoint.load({"scheduler": new}, checkpoint_id=tmp_path)
    assert rates(new, 3) == [0.75, 0.5, 0.25] and new.changes == old.changes


def test_a_request_is_taken_once_whichever_state_is_resumed(tmp_path, capsys):
    def polled(scheduler):
        time.sleep(0.11)
        scheduler.step()
        return scheduler.get_last_lr()

    first = Scheduler(sgd(), 1.0, control=tmp_path)
    before = saved(first.state_dict())
    first.step()
    assert "is running" in command("scale", tmp_path, 0.5).stdout
    assert polled(first) == polled(first) == [0.5] and "0.5" in capsys.readouterr().out
    for state in (before, saved(first.state_dict())):
        resumed = Scheduler(sgd(), 1.0, control=tmp_path)
        resumed.load_state_dict(state)
        assert polled(resumed) == [0.5] and len(resumed.changes) == 1
    assert polled(Scheduler(sgd(), 1.0, control=tmp_path)) == [1]


has_muon = pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="needs torch 2.9")


@pytest.mark.parametrize("make", [pytest.param(muon, marks=has_muon), gan])
def test_several_optimizers_train_and_resume_exactly(make):
    def run(steps, state=None):
        model, optimizers, scheduler, update = make()
        for part, own in zip([model, *optimizers, scheduler], state or (), strict=False):
            part.load_state_dict(own)
        for step in range(scheduler.last_epoch, steps):
            update(step)
            scheduler.step(float(step // 4))
        return saved([part.state_dict() for part in (model, *optimizers, scheduler)])

    whole, resumed = run(12), run(12, run(7))
    assert all(torch.equal(whole[0][key], resumed[0][key]) for key in whole[0])
    assert whole[-1] == resumed[-1] and whole[-1]["schedules"]["lr"]["plateaus"][0]["cuts"] == 3
    assert whole[-1]["last_lrs"] == pytest.approx([0.02 / 8, 0.001 / 8])
    twin = copy.deepcopy(make()[2])
    assert twin.step() or twin.get_last_lr() == [0.02, 0.001]


def test_a_group_added_to_the_first_of_two_optimizers_moves_no_other():
    first, second = sgd(), sgd()
    scheduler = Scheduler([first, second], {0: 0.5, 1: 0.25})
    first.add_param_group(group(lr=0.1))
    scheduler.step()
    assert scheduler.get_last_lr() == [0.5, 0.25, 0.1]


def test_a_key_that_only_some_groups_have():
    for momentum in ({"muon": 0.8}, 0.8):
        optimizer = torch.optim.Adam([group(name="muon", momentum=0.95), group()])
        Scheduler(optimizer, 0.1, momentum=momentum)
        assert [each.get("momentum") for each in optimizer.param_groups] == [0.8, None]


def test_a_count_advances_by_that_many():
    scheduler = Scheduler(sgd(), sg.linear(0, 1000, 1000))
    for count in (300, torch.tensor(50), 0):
        scheduler.step(count=count)
    with pytest.raises(sg.ScheduleError, match="step: count=-1"):
        scheduler.step(count=-1)
    assert (scheduler.get_last_lr(), scheduler.last_epoch) == ([350], 3)


@pytest.mark.parametrize("order", ["built first", "loaded first"])
def test_a_new_base_rate_takes_effect_on_resuming(order):
    def resume(lr):
        optimizer = sgd(lr=lr)
        if order == "loaded first":
            optimizer.load_state_dict(saved(old.optimizer.state_dict()))
        scheduler = Scheduler(optimizer, 1.0, relative=True)
        optimizer.load_state_dict(saved(old.optimizer.state_dict()))
        scheduler.load_state_dict(old.state_dict())
        return scheduler

    old = Scheduler(sgd(lr=0.1), 1.0, relative=True)
    assert resume(0.1).get_last_lr() == [0.1]
    assert resume(0.01).get_last_lr() == [0.01]


@pytest.mark.parametrize(
    ("schedule", "options", "said"),
    [
        ("linear(1, -1, 10)", {}, "lr: .*step 6"),
        (0.1, {"beta1": 1.1}, "beta1: .*1.1"),
        ("warmup_linear(2e-4, 5, 50)", {"relative": True}, "gives a rate of 4e-08"),
    ],
)
def test_a_value_that_cannot_be_meant(schedule, options, said):
    with pytest.raises(sg.ScheduleError, match=said):
        Scheduler(torch.optim.Adam([group()], 2e-4), schedule, **options)


def test_a_plateau_without_a_metric_in_a_loop_that_only_seeks():
    scheduler = Scheduler(sgd(), halving())
    with pytest.warns(UserWarning, match="no metric in 1,000 updates"):
        for tokens in range(1001):
            scheduler.seek(300 * tokens)


def test_bind_fills_a_buffer_in_place():
    module = torch.nn.Module()
    module.register_buffer("temperature", held := torch.tensor(0.0))
    sg.bind(module, temperature=sg.linear(4, 0, 4)).step()
    assert module.temperature is held and module.state_dict() == {"temperature": 3}


def test_ignites_wrapper_gives_what_it_gives_with_lambdalr():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        handlers = pytest.importorskip("ignite.handlers", reason="needs pytorch-ignite")

    def used(scheduler):
        wrapper = handlers.LRScheduler(scheduler)
        return [wrapper(None) or scheduler.optimizer.param_groups[0]["lr"] for _ in range(5)]

    theirs = torch.optim.lr_scheduler.LambdaLR(sgd(), lambda t: 1 - t / 8)
    assert (
        used(Scheduler(sgd(), sg.linear(1, 0, 8))) == used(theirs) == [1, 0.875, 0.75, 0.625, 0.5]
    )


def test_skorchs_wrapper_gives_what_it_gives_with_lambdalr():
    skorch = pytest.importorskip("skorch", reason="needs skorch")

    def used(policy, **options):
        wrapper = skorch.callbacks.LRScheduler(policy, **options)
        net = skorch.NeuralNetRegressor(
            torch.nn.Linear(1, 1),
            lr=1 / 64,
            max_epochs=3,
            train_split=None,
            verbose=0,
            callbacks=[wrapper],
        )
        data = torch.ones(4, 1)
        return net.fit(data, data).partial_fit(data, data).history[:, "event_lr"]

    theirs = used(torch.optim.lr_scheduler.LambdaLR, lr_lambda=lambda t: 1 - t / 8)
    assert used(Scheduler, schedule=sg.linear(1, 0, 8), relative=True) == theirs
