import contextlib
import json

import numpy as np
import pytest
from support import resolve
from thinc.api import Adam, warmup_linear

import schedgen as sg
from schedgen.integrations.thinc import (
    finish,
    finished,
    load_state_dict,
    observe,
    scale,
    state_dict,
)


def optimizer():
    rate = sg.warmup(sg.plateau(sg.linear(1, 0, 10), mode="min", patience=1, factor=0.5), 2)
    beta = sg.linear(0.9, 0.8, 10)
    return resolve(
        {"@optimizers": "Adam.v1", "learn_rate": rate.to_config(), "beta1": beta.to_config()}
    )


def used(optimizer, losses):
    values = []
    for loss in losses:
        values += [optimizer.learn_rate, optimizer.b1]
        optimizer.step_schedules()
        observe(optimizer, loss)
    return values


def test_a_cut_affects_the_very_next_update():
    assert used(optimizer(), [0, 5, 4, 4, 3])[::2] == pytest.approx([0, 0.5, 1, 0.9, 0.4])


@pytest.mark.parametrize("stop", [0, 1, 4])
def test_a_loaded_state_continues_with_no_step_lost(stop):
    losses = [0, 5, 4, 4, 4, 3, 3]
    first, second = optimizer(), optimizer()
    before = used(first, losses[:stop])
    load_state_dict(second, json.loads(json.dumps(state_dict(first))))
    assert before + used(second, losses[stop:]) == used(optimizer(), losses)


def test_a_refusal_changes_nothing():
    target, source = optimizer(), optimizer()
    used(source, [1, 1, 1])
    before, state = state_dict(target), state_dict(source)
    state["schedules"]["beta1"]["step"] = -1
    for refused in (
        lambda: load_state_dict(target, state),
        lambda: load_state_dict(target, state_dict(Adam(sg.constant(1)))),
        lambda: observe(target, "high"),
    ):
        with pytest.raises(sg.ScheduleError):
            refused()
        assert state_dict(target) == before


def test_a_plain_generator_is_named_and_the_remedy_works():
    with pytest.raises(sg.ScheduleError, match=r"learn_rate is a plain iterator.*as_schedule"):
        state_dict(Adam(warmup_linear(1.0, 4, 8)))
    first, second = (Adam(sg.as_schedule(warmup_linear(1.0, 4, 8))) for _ in range(2))
    used(first, [0, 0, 0])
    load_state_dict(second, state_dict(first))
    assert second.learn_rate == 0.75


def test_a_metric_that_is_not_finite_is_a_miss():
    optimizer = Adam(sg.plateau(1.0, mode="max", patience=1, factor=0.5))
    with pytest.warns(UserWarning, match="no improvement"):
        observe(optimizer, float("inf"))
    assert optimizer.learn_rate == 0.5


def update(optimizer, times):
    for _ in range(times):
        optimizer((0, "W"), np.zeros(1, "float32"), np.ones(1, "float32"))


def rates(optimizer, count):
    return used(optimizer, [0] * count)[::2]


def stepped_by_epoch(rate):
    """After four epochs of five updates, with the rate then halved."""
    optimizer = Adam(rate)
    for _ in range(4):
        update(optimizer, 5)
        optimizer.step_schedules()
    scale(optimizer, 0.5)
    return optimizer


HALVED = [0.5 * 0.1 * (20 - step) / 18 for step in (4, 5, 6)]  # of warmup_linear(0.1, 2, 20)


def test_a_plain_generator_is_steered_from_where_it_stands_and_still_has_no_position():
    optimizer = stepped_by_epoch(warmup_linear(0.1, 2, 20))
    state = state_dict(stepped_by_epoch(sg.as_schedule(warmup_linear(0.1, 2, 20))))
    fresh = Adam(warmup_linear(0.1, 2, 20))
    for refused in (
        lambda: state_dict(optimizer),
        lambda: finish(optimizer, "50%"),
        lambda: load_state_dict(optimizer, state),
        lambda: load_state_dict(fresh, state),
    ):
        with pytest.raises(sg.ScheduleError, match=r"learn_rate is a plain iterator.*as_schedule"):
            refused()
    assert rates(fresh, 3) == pytest.approx([0, 0.05, 0.1])
    assert rates(optimizer, 2) == pytest.approx(HALVED[:2])
    finish(optimizer, 2)
    assert rates(optimizer, 3) == pytest.approx([HALVED[2], HALVED[2] / 2, 0])
    assert finished(optimizer)


def test_a_wrapped_generator_resumes_at_its_own_step_and_not_at_the_count_of_updates():
    first = stepped_by_epoch(sg.as_schedule(warmup_linear(0.1, 2, 20)))
    second = Adam(sg.as_schedule(warmup_linear(0.1, 2, 20)))
    load_state_dict(second, state_dict(first))
    assert rates(second, 3) == pytest.approx(HALVED)


def test_a_number_finishes_over_a_share_of_the_updates_made():
    first, second = Adam(1.0), Adam(1.0)
    update(first, 20)
    finish(first, "20%")
    load_state_dict(second, state_dict(first))
    assert rates(first, 5) == rates(second, 5) == [1, 0.75, 0.5, 0.25, 0]


STEERED = {"step": -1, "plateaus": [], "changes": [{"step": 0, "kind": "scale", "factor": 2}]}
REFUSED = {
    "scale": lambda optimizer: scale(optimizer, -1),
    "finish steps": lambda optimizer: finish(optimizer, "soon"),
    "finish shape": lambda optimizer: finish(optimizer, 5, shape="round"),
    "finish end": lambda optimizer: finish(optimizer, 5, shape="geometric", end=0),
    "load": lambda optimizer: load_state_dict(
        optimizer, {"version": 1, "schedules": {"learn_rate": {"version": 3, **STEERED}}}
    ),
}
QUIET = {"observe": lambda optimizer: observe(optimizer, 1.0), "finished": finished}
RATES = {
    "number": (lambda: 0.1, [0.001, 0.001, 0.001]),
    "list": (lambda: [0.1, 0.2, 0.3], [0.001, 0.2, 0.3]),
    "ended list": (lambda: [0.1], [0.001, 0.001, 0.001]),
    "generator": (lambda: warmup_linear(0.1, 0, 4), [0.001, 0.075, 0.05]),
    "schedule": (lambda: sg.linear(0.1, 0, 4), [0.001, 0.075, 0.05]),
}


@pytest.mark.parametrize("kind", RATES)
@pytest.mark.parametrize("call", REFUSED | QUIET)
def test_a_query_or_a_refused_call_leaves_the_optimizer_as_it_was(call, kind):
    rate, expected = RATES[kind]
    optimizer = Adam(rate(), beta1=sg.constant(0.8))
    optimizer.learn_rate, optimizer.b1 = 0.001, 0.7
    before = dict(optimizer.schedules)
    with pytest.raises(sg.ScheduleError) if call in REFUSED else contextlib.nullcontext():
        (REFUSED | QUIET)[call](optimizer)
    assert optimizer.schedules == before and optimizer.b1 == 0.7
    assert rates(optimizer, 3) == pytest.approx(expected)


def test_only_the_values_that_a_call_changes_are_written():
    optimizer = Adam(sg.plateau(1.0, mode="min", patience=1, factor=0.5), beta1=sg.constant(0.8))
    optimizer.learn_rate, optimizer.b1 = 0.001, 0.7
    observe(optimizer, 1.0)
    state_dict(optimizer)
    assert (optimizer.learn_rate, optimizer.b1) == (0.001, 0.7)
    observe(optimizer, 1.0)
    scale(optimizer, 0.5)
    assert (optimizer.learn_rate, optimizer.b1) == (0.25, 0.7)


@pytest.mark.parametrize("call", REFUSED | QUIET)
def test_nor_do_they_advance_an_optimizer_that_spacy_built(call):
    nlp = pytest.importorskip("spacy").blank("xx")
    nlp.config["training"]["optimizer"]["learn_rate"] = sg.linear(1.0, 0, 4).to_config()
    optimizer = nlp.create_optimizer()
    update(optimizer, 2)
    with pytest.raises(sg.ScheduleError) if call in REFUSED else contextlib.nullcontext():
        (REFUSED | QUIET)[call](optimizer)
    assert state_dict(optimizer)["schedules"]["learn_rate"]["step"] == 2
    assert optimizer.learn_rate == 0.75
    scale(optimizer, 0.5)
    update(optimizer, 1)
    assert optimizer.learn_rate == 0.25
