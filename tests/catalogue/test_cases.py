"""Small inputs on which other libraries go wrong. The torch ones are in test_torch.py."""

import math
import pickle

import pytest
from support import take
from thinc.api import Optimizer

import schedgen as sg
from schedgen import (
    ScheduleError,
    chain,
    cosine,
    cosine_restarts,
    exponential,
    linear,
    one_cycle,
    plateau,
    rounded,
    warmup,
    warmup_cosine,
)


def test_a_later_phase_does_not_leak_into_an_earlier():
    assert take(chain(0.5, 0.3, milestones=[3]), 4) == [0.5, 0.5, 0.5, 0.3]


def test_an_empty_phase():
    assert take(warmup(exponential(1, 0.5), 0), 3) == [1, 0.5, 0.25]


def test_nesting_skips_no_step():
    assert take(chain(chain(0.02, 0.05, milestones=[2])), 3) == [0.02, 0.02, 0.05]


def test_no_drop_where_warmup_ends():
    assert warmup_cosine(1e-3, 20, 300, end=1e-5).at([20, 300]).tolist() == [1e-3, 1e-5]


def test_the_end_does_not_clip_the_curve():
    values = take(cosine(1, 0.1, 100), 101)
    assert values[50] == pytest.approx(0.55)
    assert values.index(0.1) == 100


def test_past_the_end_it_holds():
    values = take(one_cycle(0.1, 10), 201)
    assert values[10:] == [0.1 / 25 / 1e4] * 191
    assert min(values) > 0


def test_a_tiny_run():
    assert take(one_cycle(0.1, 2, warmup_steps="50%"), 4) == [0.004, 0.1, 0.004 / 1e4, 0.004 / 1e4]


def test_an_error_speaks_of_the_numbers_the_user_gave():
    with pytest.raises(ScheduleError, match=r"^warmup_cosine: warmup_steps=11 .* total_steps=10"):
        warmup_cosine(1e-3, 11, 10)


def test_the_first_update_need_not_be_wasted():
    assert take(warmup(1.0, 3, start=0.25), 4) == [0.25, 0.5, 0.75, 1]


def test_restarts_that_come_closer():
    values = take(cosine_restarts(1, 8, growth=0.5), 40)
    assert [step for step, value in enumerate(values) if value == 1] == [0, 8, 12, 14]
    assert values[15:] == [0] * 25


def test_rounding_makes_no_restart_late():
    assert cosine_restarts(1, 10, growth=1.1).at([10, 21]).tolist() == [1, 1]


def test_starting_part_way():
    assert next(cosine_restarts(1, 4, growth=2).seek(13)) == pytest.approx(0.990393, abs=1e-6)


def test_warmup_then_plateau():
    rate = warmup(plateau(1.0, mode="max", factor=0.5, patience=2), 3)
    assert [rate.send(0.9) for _ in range(3)] == pytest.approx([0, 1 / 3, 2 / 3])
    assert [rate.send(0.7) for _ in range(3)] == [1, 1, 0.5]


def test_a_plateau_over_a_moving_schedule():
    rate = plateau(linear(0.1, 0, 10), mode="min", factor=0.5, patience=1)
    values = [rate.send(score) for score in (3, 2, 2, 1)]
    assert values == pytest.approx([0.1, 0.09, 0.04, 0.035])


def test_a_tie_is_no_improvement():
    for mode in ("min", "max"):
        rate = plateau(1.0, mode=mode, patience=1, factor=0.5)
        assert [rate.send(0.3), rate.send(0.3)] == [1, 0.5]


def test_a_negative_metric_does_not_loosen_the_threshold():
    rate = plateau(1.0, mode="min", patience=1, factor=0.5, rtol=0.1)
    assert [rate.send(-10), rate.send(-10.5), rate.send(-11.5)] == [1, 0.5, 0.5]


def test_the_checkpoint_does_not_override_an_edited_config():
    edited = warmup_cosine(1e-4, 20, 300)
    edited.load_state_dict(warmup_cosine(1e-3, 20, 300).seek(100).state_dict())
    assert next(edited) == pytest.approx(1e-4 * (1 + math.cos(math.pi * 80 / 280)) / 2)


def test_an_optimizer_pickles_part_way():
    optimizer = Optimizer(learn_rate=cosine(1, 0, 10))
    for _ in range(4):
        optimizer.step_schedules()
    twin = pickle.loads(pickle.dumps(optimizer))
    for each in (optimizer, twin):
        each.step_schedules()
    assert twin.learn_rate == optimizer.learn_rate == pytest.approx(0.5)


def test_batch_sizes_are_ints_and_none_is_under_one():
    sizes = take(rounded(linear(0.5, 4, 4)), 6)
    assert sizes == [1, 1, 2, 3, 4, 4]
    assert {type(size) for size in sizes} == {int}


@pytest.mark.parametrize("recipe", [warmup_cosine, sg.warmup_linear])
def test_a_run_may_be_all_warmup(recipe):
    assert take(recipe(1, 5, 5, end=0.1), 7) == [0, 0.2, 0.4, 0.6, 0.8, 0.1, 0.1]
    assert recipe(1, "100%", 5).length == 5
