"""Percentages of the run and epochs, where the caller says how long those are."""

import copy
import inspect
import pickle
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import schedgen as sg


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("warmup_cosine(1, '1 epoch', '100%')", "warmup_cosine(1, 40, 1000)"),
        ("wsd(1, '10%', '0.5 epochs', '50%')", "wsd(1, '10%', 20, 500)"),
        ("cooldown(warmup(1, '10%'), '10%', 500)", "cooldown(warmup(1, 100), '10%', 500)"),
        ("step_decay(1, ['2 epochs', 100, '75%'])", "step_decay(1, [80, 100, 750])"),
        ("step_decay(1, '[30%, 9 epochs] # two')", "step_decay(1, [300, 360])"),
        ("chain(1, 2, durations=['0.01%'])", "chain(1, 2, durations=[1])"),
        ("cosine_restarts(1, '3 Epochs')", "cosine_restarts(1, 120)"),
        ("exponential(1, 0.5, every='1epoch')", "exponential(1, 0.5, every=40)"),
        ("cyclic(0, 1, '12.25%', '1 epoch')", "cyclic(0, 1, 123, down_steps=40)"),
    ],
)
def test_they_become_numbers_once(written, meant):
    rate = sg.parse(written, steps=1000, steps_per_epoch=40)
    assert repr(rate) == repr(pickle.loads(pickle.dumps(rate))) == meant


def test_every_length_period_and_milestone_takes_them():
    for name in (name for name in sg.names() if name.startswith("schedgen.")):
        factory = sg.get(name)
        lengths = filter(
            re.compile("steps|period|every|milestones|durations").search,
            inspect.signature(factory).parameters,
        )
        assert set(lengths) == set(factory.origin.lengths), name


def test_from_config_takes_the_callers_run_or_else_the_configs():
    block = {"@schedules": "schedgen.linear.v1", "start": 1, "end": 0, "steps": "50%"}
    config = {"training": {"max_steps": 0, "max_epochs": 4, "optimizer": {"learn_rate": block}}}
    assert sg.from_config(block, steps=10).length == sg.from_config(config, steps=10).length == 5
    assert sg.from_config(config, steps_per_epoch=30).length == 60
    with pytest.raises(sg.ScheduleError, match="steps_per_epoch="):
        sg.from_config(config)


@pytest.mark.parametrize(
    ("length", "run", "cause"),
    [
        ("'100%'", {"steps_per_epoch": 9}, "steps='100%'.*length as steps="),
        ("'1 epoch'", {"steps": 9}, "pass steps_per_epoch="),
        ("'101%'", {"steps": 9}, '"0%" to "100%"'),
        ("'0%'", {"steps": 9}, "at least one step"),
        ("'1,5 epochs'", {"steps_per_epoch": 9}, "has a comma"),
        ("'-1 epochs'", {"steps_per_epoch": 9}, "not a length"),
        ("'1e300 epochs'", {"steps_per_epoch": 9}, "past the limit"),
        ("5", {"steps": 0}, "parse: steps=0"),
    ],
)
def test_an_error_says_what_to_write(length, run, cause):
    with pytest.raises(sg.ScheduleError, match=cause):
        sg.parse(f"linear(1, 0, {length})", **run)


@given(st.integers(1, 12), st.integers(1, 98), st.integers(1, 98))
def test_rounding_never_makes_a_tiny_run_fail(steps, a, b):
    a, b = min(a, b), max(a, b) + 1
    for text in (
        f"warmup_cosine(1, '{b}%', '100%')",
        f"warmup_linear(1, '{a / 100} epochs', '{b / 100} epochs')",
        f"one_cycle(1, '{a}%', end=0)",
        f"wsd(1, '{a}%', '{100 - b}%', '100%')",
        f"wsd(1, '{a}%', '{100 - a}%', {steps})",
        f"chain(1, 2, 0, milestones=['{a}%', '{b}%'])",
        f"piecewise(['0%', '{a}%', '{b}%', '100%'], [0, 1, 1, 0])",
    ):
        assert sg.parse(text, steps=steps, steps_per_epoch=steps).at(steps + 2) == 0


def test_rounding_leaves_a_decay_its_step():
    assert sg.parse("warmup_linear(1, '98%', '100%')", steps=5).values(6).tolist()[3:] == [
        0.75,
        1,
        0,
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("wsd(1, '60%', '60%', '100%')", "does not fit in total_steps='100%'"),
        ("warmup_cosine(1, '2 epochs', '1 epoch')", "does not fit in total_steps='1 epoch'"),
        ("step_decay(1, ['50%', '20%'])", "must rise"),
        ("step_decay(1, [40, '1 epoch', 20])", "must rise"),
        ("cosine(1, 0, '0%')", "at least one step"),
    ],
)
def test_what_fits_no_run_is_an_error_when_it_is_built(text, cause):
    with pytest.raises(sg.ScheduleError, match=cause):
        sg.parse(text)


def nested(warmup="1 epoch", total="100%", mark="50%"):
    halving = sg.plateau(sg.warmup_cosine(1e-3, warmup, total), mode="min", patience=1, factor=0.5)
    return sg.clip(2 * halving * sg.step_decay(1, [7, mark]), low=1e-6)


def test_lengths_stay_as_written():
    rate = nested()
    assert "warmup_cosine(0.001, '1 epoch', '100%')" in repr(rate) and "[7, '50%']" in repr(rate)
    twins = [
        sg.parse(repr(rate)),
        sg.from_config(rate.to_config()),
        pickle.loads(pickle.dumps(rate)),
    ]
    for twin in [*twins, copy.copy(rate)]:
        assert sg.parse(repr(twin)).to_config() == rate.to_config()
        assert (twin.fit(900, 90).values(999) == nested(90, 900, 450).values(999)).all()


def test_one_schedule_is_fitted_to_two_runs_which_share_nothing():
    own = sg.plateau(1.0, mode="min", patience=0, factor=0.5)
    rate = sg.warmup(own, "10%") + own
    first, second = rate.fit(steps=20), rate.fit(steps=100)
    first.seek(5).observe(1)
    assert (first.at(50), second.at(50), second.at(5), own.value) == (1, 2, 1.5, 1)
    assert "'10%'" in repr(rate) and rate.seek(3).fit(steps=20).step == 3


@pytest.mark.parametrize(
    "use",
    [next, lambda s: s.at(3), lambda s: s.values(2), lambda s: s.length, lambda s: s.observe(1)],
)
def test_before_it_is_fitted_it_says_how(use):
    with pytest.raises(
        sg.ScheduleError, match=r"='1 epoch'.*fit\(steps=..., steps_per_epoch=...\)"
    ):
        use(sg.warmup_cosine(1e-3, "1 epoch", "100%"))


@sg.register("tests.doubled.v1")
def doubled():
    yield from (2 * value for value in sg.linear(1, 0, "100%"))


@sg.register("tests.composed.v1")
def composed(child):
    return sg.warmup(child, "1 epoch")


def test_the_users_own_functions_and_thincs_are_fitted_too():
    then = sg.get("constant_then.v1")(5.0, 1, composed(doubled()))
    assert then.fit(steps=4, steps_per_epoch=2).values(6).tolist() == [5, 0, 1, 2, 1.5, 1]


def test_an_error_in_fitting_names_the_section():
    config = {"rate": sg.warmup(sg.warmup_cosine(1, "3 epochs", 50), 1).to_config()}
    with pytest.raises(
        sg.ScheduleError, match=r"^\[rate.schedule\] warmup_cosine: warmup_steps=60"
    ):
        sg.from_config(config, steps_per_epoch=20)
