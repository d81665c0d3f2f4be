"""`Scheduler` and checkpoints: its own, torch's schedulers', and distributed ones."""

import pickle

import catalogue
import pytest
from support import FIXTURES

import schedgen as sg

torch = pytest.importorskip("torch", reason="needs torch: install the extra `torch`")
pytestmark = pytest.mark.filterwarnings("error:Scheduler")

import torch.distributed.checkpoint as dcp
from optimizers import group, rates, saved
from torch.distributed.checkpoint import state_dict as distributed_states
from torch.optim import SGD, lr_scheduler

from schedgen.integrations.torch import Scheduler

single_process = pytest.mark.filterwarnings("ignore:torch.distributed is")


def halves(optimizer):
    return Scheduler(optimizer, sg.exponential(1, 0.5), relative=True)


def lambda_lr(optimizer):
    return lr_scheduler.LambdaLR(optimizer, lambda t: 0.5**t)


def run(scheduler, updates):
    for _ in range(updates):
        scheduler.optimizer.step()
        scheduler.step()
    return scheduler


def through_dcp(folder, build, order):
    """A scheduler that is stopped at step 3, and resumed from a distributed checkpoint."""
    model = torch.nn.Linear(1, 1)

    def make():
        return SGD([{"params": [model.weight]}, {"params": [model.bias], "lr": 2.0}], lr=1.0)

    old, optimizer = run(build(make()), 3), make()
    state = {"optimizer": distributed_states.get_optimizer_state_dict(model, old.optimizer)}
    dcp.save(state | {"scheduler": old}, checkpoint_id=folder)
    for action in order.split():
        if action == "build":
            new = build(optimizer)
        elif action == "read":
            state = {"optimizer": distributed_states.get_optimizer_state_dict(model, optimizer)}
            dcp.load(state, checkpoint_id=folder)
        elif action == "optimizer":
            distributed_states.set_optimizer_state_dict(model, optimizer, state["optimizer"])
        elif action == "seek":
            new.seek(3)
        else:
            dcp.load({"scheduler": new}, checkpoint_id=folder)
    return new


@single_process
@pytest.mark.parametrize(
    "order",
    [
        "read optimizer build scheduler",
        "build read optimizer scheduler",
        "build scheduler read optimizer",
        "read build optimizer scheduler",
        "read build scheduler optimizer",
    ],
)
def test_a_distributed_checkpoint_resumes_as_on_lambda_lr(tmp_path, order):
    ours = through_dcp(tmp_path / "ours", halves, order)
    assert ours.get_last_lr() == [0.125, 0.25]
    theirs = through_dcp(tmp_path / "theirs", lambda_lr, order)
    assert run(ours, 1).get_last_lr() == run(theirs, 1).get_last_lr()


@single_process
def test_base_rates_that_no_state_has_are_not_guessed(tmp_path):
    with pytest.raises(sg.ScheduleError, match=r"initial_lr.*before you load"):
        through_dcp(tmp_path / "late", halves, "read optimizer build seek")
    built_first = through_dcp(tmp_path / "early", halves, "build read optimizer seek")
    assert built_first.get_last_lr() == [0.125, 0.25]


@pytest.mark.parametrize("start", [0, 50, 70])
def test_the_position_of_a_schedule_that_was_moved_is_saved(start):
    old = run(Scheduler(SGD([group()]), sg.linear(1, 0, 100).seek(50)), 10)
    new = Scheduler(SGD([group()]), sg.linear(1, 0, 100).seek(start))
    new.load_state_dict(saved(old.state_dict()))
    assert (new.last_epoch, rates(new, 2)) == (10, pytest.approx([0.4, 0.39]))


def test_a_value_that_jumps_on_loading_gives_a_warning():
    def build(total, warmup="10%", **others):
        return Scheduler(SGD([group()]), sg.wsd(1, warmup, "20%", total), **others)

    state = run(build(1000, momentum=0.9), 500).state_dict()
    build(10_000, warmup=100, momentum=0.9).load_state_dict(state)  # the same so far: no warning
    with pytest.warns(UserWarning, match="lr jumps from 1 in the saved run to 0.5 at step 500"):
        build(10_000, momentum=0.9).load_state_dict(state)
    with pytest.warns(UserWarning, match="momentum jumps from 0.9"):
        build(1000, momentum=0.5).load_state_dict(state)


STOCK = {
    "lambda": lambda_lr,
    "exponential": lambda optimizer: lr_scheduler.ExponentialLR(optimizer, 0.5),
    "chained": lambda optimizer: lr_scheduler.ChainedScheduler(
        [lr_scheduler.ExponentialLR(optimizer, gamma) for gamma in (0.25, 2)]
    ),
    "sequential": lambda optimizer: lr_scheduler.SequentialLR(
        optimizer,
        [lambda_lr(optimizer), lr_scheduler.LambdaLR(optimizer, lambda t: 0.5 ** (t + 2))],
        [2],
    ),
}


@pytest.mark.parametrize("kind", STOCK)
def test_it_takes_over_from_torchs_schedulers(kind):
    old = run(STOCK[kind](SGD([group(), group(lr=2.0)], lr=1.0)), 3)
    new = halves(SGD([group(), group(lr=2.0)], lr=1.0))
    new.optimizer.load_state_dict(saved(old.optimizer.state_dict()))
    new.load_state_dict(saved(old.state_dict()))
    assert run(new, 2).get_last_lr() == run(old, 2).get_last_lr() == [1 / 32, 2 / 32]
    with pytest.warns(UserWarning, match="lr jumps"):
        Scheduler(SGD([group(), group()]), 1.0).load_state_dict(old.state_dict())


def test_the_state_of_reduce_on_plateau_has_no_position():
    old = lr_scheduler.ReduceLROnPlateau(SGD([group()], lr=1.0))
    with pytest.raises(sg.ScheduleError, match=r"counts evaluations.*seek"):
        Scheduler(old.optimizer, 1.0).load_state_dict(old.state_dict())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 99}, "newer release"),
        ({"base_lrs": [1.0]}, "differ in length"),
        ({"last_lrs": "fast"}, "last_lrs='fast'"),
        ({"values": None}, "values=None"),
        ({"fixed": [[0]]}, r"fixed\[0\]"),
        ({"schedules": {}}, "the state is for"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(change, cause):
    """The state is of version 2, and fits but for the change."""
    state = torch.load(FIXTURES / "e938f2e" / "schedulers" / "relative.pt", weights_only=True)
    optimizer = SGD([group(lr=0.01), group(lr=0.1)])
    scheduler = Scheduler(optimizer, sg.warmup_cosine(1.0, 4, 30), relative=True)
    before = scheduler.state_dict()
    with pytest.raises(sg.ScheduleError, match=f"load_state_dict: .*{cause}"):
        scheduler.load_state_dict(state["scheduler"] | change)
    assert scheduler.state_dict() == before


def test_weights_only_builds_no_schedule_that_other_code_registered(tmp_path):
    calls = []
    catalogue.Registry(("thinc", "schedules")).register(
        "tests.other.v1", func=lambda: calls.append(1) or iter([1.0])
    )
    torch.save(sg.warmup(sg.get("tests.other.v1")(), 2), tmp_path / "other.pt")
    torch.save(sg.warmup(sg.get("constant.v1")(1.0), "10%"), tmp_path / "known.pt")
    with pytest.raises(pickle.UnpicklingError, match="not built in"):
        torch.load(tmp_path / "other.pt", weights_only=True)
    assert calls == [1]
    assert torch.load(tmp_path / "known.pt", weights_only=True).fit(steps=20).at(1) == 0.5
