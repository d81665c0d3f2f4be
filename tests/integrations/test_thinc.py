import json

import pytest
from support import FIXTURES, resolve
from thinc.api import Adam, warmup_linear

import schedgen as sg
from schedgen.integrations.thinc import load_state_dict, observe, state_dict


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


def test_format_1_still_opens():
    """The fixture is of update 4, with one cut made."""
    anew = optimizer()
    load_state_dict(anew, json.loads((FIXTURES / "v1" / "optimizer.json").read_text()))
    assert (anew.learn_rate, anew.b1) == pytest.approx((0.4, 0.86))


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
