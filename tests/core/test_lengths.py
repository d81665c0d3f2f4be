"""Percentages of the run and epochs, where the caller says how long those are."""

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
        ("'100%'", {}, "steps='100%'.*pass steps="),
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


@pytest.mark.parametrize("text", ["warmup_linear(1, '100%', 9)", "wsd(1, '60%', '60%', '100%')"])
def test_phases_that_do_not_fit_as_written_are_still_an_error(text):
    with pytest.raises(sg.ScheduleError, match="total_steps=9"):
        sg.parse(text, steps=9)
