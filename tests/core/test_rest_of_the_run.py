""" "100%" is what is left of the run, and "500 steps" is 500."""

import copy
import pickle

import numpy as np
import pytest

import schedgen as sg
from schedgen._core import steering
from schedgen._core.cursor import call_of


def rest():
    return sg.linear(1, 0, "100%")


@sg.register("tests.warm_line.v1")
def warm_line(steps: sg.Steps):
    return sg.warmup(rest(), steps)


@sg.register("tests.warmed.v1")
def warmed(schedule):
    return sg.warmup(schedule, 20)


@sg.register("tests.stairs.v1")
def stairs(steps: sg.Steps):
    yield from range(steps)


@pytest.mark.parametrize(
    ("written", "in_100_steps"),
    [
        ("warmup(cosine(1, 0, '100%'), '20%')", "warmup_cosine(1, 20, 100)"),
        ("warmup(cosine(1, 0, '100%'), 2.5)", "warmup_cosine(1, 2.5, 100)"),
        ("warmup(cosine(1, 0, '50%'), 20)", "warmup(cosine(1, 0, 50), 20)"),
        ("warmup(wsd(1, '10%', 8, '100%'), 20)", "warmup(wsd(1, 8, 8, 80), 20)"),
        ("warmup(step_decay(1, ['10%', '100%']), 20)", "warmup(step_decay(1, [10, 80]), 20)"),
        (
            "warmup(stretch(linear(1, 0, '100%'), 2), 20)",
            "warmup(stretch(linear(1, 0, 80), 2), 20)",
        ),
        (
            "warmup(linear(1, 0, '100%'), 9, overlap=true)",
            "warmup(linear(1, 0, 100), 9, overlap=true)",
        ),
        ("chain([3, 2], linear(1, 0, '100%'))", "chain([3, 2], linear(1, 0, 98))"),
        ("skip(linear(1, 0, '100%'), 30)", "skip(linear(1, 0, 100), 30)"),
        ("skip(warmup(linear(1, 0, '100%'), 40), 20)", "skip(warmup_linear(1, 40, 120), 20)"),
        ("skip(warmup(linear(1, 0, '100%'), 20), 30)", "skip(warmup_linear(1, 20, 120), 30)"),
        ("warmup(skip(linear(1, 0, '100%'), 5), 20)", "warmup(skip(linear(1, 0, 85), 5), 20)"),
        ("tests.warm_line.v1('20%')", "warmup_linear(1, 20, 100)"),
        ("warmup(tests.warm_line.v1(20), 10)", "warmup(warmup_linear(1, 20, 90), 10)"),
        ("tests.warmed.v1(linear(1, 0, '100%'))", "warmup_linear(1, 20, 100)"),
    ],
)
def test_it_ends_with_the_run(written, in_100_steps):
    schedule, expected = sg.parse(written), sg.parse(in_100_steps).values(130)
    for fitted in (schedule.fit(100), sg.from_config(schedule.to_config(), steps=100)):
        for each in (fitted, copy.copy(fitted), pickle.loads(pickle.dumps(fitted))):
            np.testing.assert_allclose(each.values(130), expected, atol=1e-15)
    under_a_budget = pickle.loads(pickle.dumps(schedule.fit(700)))
    steering.fit(under_a_budget, 0, 100)
    np.testing.assert_allclose(under_a_budget.values(130), expected, atol=1e-15)


def test_a_child_that_was_fitted_on_its_own_keeps_its_numbers():
    schedule = sg.warmup(rest().fit(50), "10%").fit(100)
    for each in (schedule, pickle.loads(pickle.dumps(schedule))):
        assert (repr(each), each.length) == ("warmup(linear(1, 0, 50), 10)", 60)
    assert repr(((rest() + 1).fit(50) + rest()).fit(9)).count("50") == 1


def test_a_schedule_that_is_resumed_in_its_warmup_ends_with_what_is_left():
    written = sg.warmup(rest(), 20)
    whole = written.fit(100)
    resumed = sg.resumed(written, whole.seek(10).state_dict()).fit(90)
    assert resumed.values(91).tolist() == whole.values(101)[10:].tolist()


@pytest.mark.parametrize("steps", [100, 150, "100%"])
def test_a_warmup_that_leaves_nothing_is_an_error(steps):
    with pytest.raises(sg.ScheduleError, match=r"linear: steps='100%' is what is left.* of 100\."):
        sg.warmup(rest(), steps).fit(100)


@pytest.mark.parametrize("total", [1, 2, 3, 4])
def test_rounding_leaves_a_step_in_a_tiny_run(total):
    assert sg.warmup(rest(), "90%").fit(total).at([total - 1, total]).tolist() == [1, 0]


def test_a_plateau_that_begins_at_two_places_is_still_one():
    halving = sg.plateau(rest(), mode="min", patience=0, factor=0.5)
    schedule = sg.chain(halving, halving, milestones=[20]).fit(100)
    for each in (copy.copy(schedule), pickle.loads(pickle.dumps(schedule)), schedule):
        each.observe(1.0)
        assert each.at([10, 60]).tolist() == [0.45, 0.25]
        assert len(each.state_dict()["plateaus"]) == 1


def test_steps_are_a_number_that_needs_no_run():
    schedule = sg.warmup_linear(1, "1 step", "1_000 steps")
    assert schedule.values(1001).tolist() == sg.warmup_linear(1, 1, 1000).values(1001).tolist()
    assert repr(sg.parse(repr(schedule))) == "warmup_linear(1, '1 step', '1_000 steps')"
    assert sg.step_decay(1, "[2 steps, 50%]").fit(8).values(5).tolist()[1:4] == [1, 0.1, 0.1]
    assert call_of(schedule * 2).has_unit and not call_of(sg.warmup_linear(1, "10%", 90)).has_unit
    schedule.finish("5 steps")
    assert schedule.length == 5


@pytest.mark.parametrize(
    "length", ["many steps", "1,000 steps", "5 updates", "-5 steps", "0.5 steps"]
)
def test_steps_that_are_no_length_are_refused(length):
    with pytest.raises(sg.ScheduleError, match="cosine: steps="):
        sg.cosine(1, 0, length)


@pytest.mark.parametrize("length", [1e3, "1e3", "1e3 steps", np.float32(1000)])
def test_a_users_function_gets_a_whole_length_as_an_int(length):
    assert stairs(length).at(2000) == 999
