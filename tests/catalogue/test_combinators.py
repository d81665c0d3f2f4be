import gc
import math
from fractions import Fraction
from itertools import count
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import take

import schedgen as sg
from schedgen import ScheduleError

RAMP = sg.linear(0, 10, 10)


@pytest.mark.parametrize(
    ("schedule", "length"),
    [
        (sg.constant(1), None),
        (sg.constant(1, 5), 5),
        (sg.cosine(1, 0, 12.5), 12.5),
        (sg.exponential(1, 0.5), None),
        (sg.from_values([1, 2, 3]), 3),
        (sg.piecewise([2, 7], [0, 1]), 7),
        (sg.step_decay(1, [3, 9]), 9),
        (sg.chain(RAMP, [1, 2]), 12),
        (sg.chain(1, RAMP, milestones=[4]), 14),
        (sg.chain(RAMP, 1), None),
        (sg.warmup(RAMP, 3), 13),
        (sg.warmup(1.0, 3), 3),
        (sg.warmup(sg.constant(1.0), 3), None),
        (sg.warmup(RAMP, 3, overlap=True), 10),
        (sg.warmup(RAMP, 30, overlap=True), 30),
        (sg.cooldown(1, 2, 9), 9),
        (sg.cycle(RAMP), None),
        (sg.cycle(RAMP, growth=2, count=3), 70),
        (sg.cycle(RAMP, 8, growth=0.5), 15),
        (sg.skip(RAMP, 4), 6),
        (sg.skip(RAMP, 40), 0),
        (sg.stretch(RAMP, 1.1), 11),
        (sg.clip(1, high=RAMP), 10),
        (sg.rounded(sg.plateau(RAMP, mode="min", patience=1)), 10),
        (sg.wsd(1, "10%", "20%", 50), 50),
    ],
    ids=repr,
)
def test_lengths(schedule, length):
    assert schedule.length == length


@pytest.mark.parametrize(
    ("schedule", "values"),
    [
        (sg.ramp(1, 5, 4, shape="sqrt"), [1, 3, 1 + 2 * 2**0.5, 1 + 2 * 3**0.5, 5, 5]),
        (sg.ramp(1, 5, 2, shape="constant"), [1, 1, 5]),
        (sg.ramp(-1, -9, 2, shape="geometric"), [-1, -3, -9]),
        (sg.ramp(0, 4, 2, shape=lambda p: 0.25 + p / 2), [1, 2, 4]),
        (sg.piecewise([1, 3], [2, 4], shape="constant"), [2, 2, 2, 4]),
        (sg.piecewise([2], [7]), [7, 7, 7, 7]),
        (sg.exponential(-1, 2, end=-3), [-1, -2, -3, -3]),
        (sg.step_decay(1, [0, 2, 2], 0.5), [0.5, 0.5, 0.125]),
        (sg.warmup(sg.linear(8, 0, 8), 4, overlap=True), [0, 7 / 4, 3, 15 / 4, 4, 3]),
        (sg.warmup(RAMP + 3, 1.5), [0, 2, 3.5, 4.5]),
        (sg.cooldown(RAMP, 2, 5, end=1), [0, 1, 2, 3, 2, 1, 1]),
        (sg.cooldown(iter([1, 2, 4, 9]), 2, 4), [1, 2, 4, 2, 0]),
        (sg.cooldown(1, 0, 2), [1, 1, 0]),
        (sg.chain(1, 2, 3, durations=[2, 0]), [1, 1, 3]),
        (sg.chain(RAMP, RAMP, durations=[1.5]), [0, 1, 0.5, 1.5]),
        (sg.cycle(RAMP, 2, decay=0.5, base=4), [0, 1, 2, 2.5, 3, 3.25]),
        (sg.cycle([1, 2], growth=2), [1, 2, 1, 1, 2, 2, 1]),
        (sg.skip(RAMP, 1.5), [1.5, 2.5]),
        (sg.stretch(RAMP, 2), [0, 0.5, 1]),
        (sg.stretch(RAMP, 2, staircase=True), [0, 0, 1, 1]),
        (sg.clip(3, low=RAMP, high=4), [3, 3, 3, 3, 4, 4]),
        (sg.rounded([-3, 2.5, 3.49, 6], 1), [1, 3, 3, 6]),
        (sg.cosine_restarts(1, 2, end=0.3, decay=0.5), [1, 0.65, 0.5, 0.4, 0.3, 0.3, 0.3]),
    ],
)
def test_values(schedule, values):
    assert take(schedule, len(values)) == pytest.approx(values, rel=1e-14)


@pytest.mark.parametrize(
    ("child", "period", "held"),
    [
        (sg.polynomial(1, 0.25, 4, 0.5), None, 0.25),
        (RAMP, 4, 4),
        ([5, 6, 7], None, 7),
        ([5, 6, 7], 2, 6),
        ((n for n in [5, 6, 7]), 2, 6),
        (sg.chain(RAMP, -1, milestones=[3]), 3, 3),
        (sg.stretch([5, 6, 7], 2, staircase=True), 4, 6),
        (sg.step_decay(1, [2, 4], 0.5), None, 0.5),
        (sg.cycle(RAMP, 3), 6, 3),
        (sg.warmup([5, 6], 2) + 1, 3, 6),
    ],
)
def test_after_its_cycles_it_holds_where_the_last_was_heading(child, period, held):
    assert sg.cycle(child, period, count=2).at([100, 10**12]).tolist() == [held, held]
    assert sg.cycle(child, period, count=2, decay=0.5).at(100) == held / 2


@given(
    st.integers(1, 30),
    st.sampled_from(["1", "1.1", "1.2", "1.5", "2", "3", "0.9", "1.001"]),
    st.integers(1, 10),
)
def test_cycles_agree_with_exact_arithmetic(tenths, growth, scale):
    period, growth = Fraction(tenths + 10, 10) * scale, Fraction(growth)
    expected, start, span = [], Fraction(0), period
    for t in range(200):
        while t >= start + span and span >= 1:
            start, span = start + span, span * growth
        expected.append(float((t - start) / span) if span >= 1 else 1.0)
    saw = sg.cycle(sg.linear(0, 1, float(period)), growth=float(growth))
    assert take(saw, 200) == pytest.approx(expected, abs=1e-9)


def test_far_cycles_are_exact():
    assert sg.cycle([0, 1, 2, 3, 4, 5, 6]).at(2**53 - 1) == (2**53 - 1) % 7
    assert sg.cosine_restarts(1, 3, growth=2).at(3 * (2**40 - 1)) == 1


def test_a_time_within_ulps_of_a_step_is_that_step():
    assert 33 / 1.1 < 30
    assert sg.stretch(range(50), 1.1).at(33) == 30
    assert sg.exponential(1, 0.5, every=1.1, staircase=True).at(33) == 0.5**30
    assert sg.chain(*range(31), durations=[1.1] * 30).at(33) == 30
    assert sg.chain(0, sg.chain(1, 2, durations=[2.2]), durations=[1.8]).at(4) == 2
    assert sg.chain(0, sg.chain(1, [2, 3], durations=[1.3]), durations=[2.7]).at(5) == 3


@pytest.mark.parametrize(
    ("share", "total", "steps"),
    [("10%", 25, 3), ("10%", 24, 2), ("0.1%", 10, 1), ("0%", 10, 0), ("14.5%", 100, 15)],
)
def test_a_percentage_is_the_nearest_step(share, total, steps):
    assert sg.warmup_linear(1, share, total).values(total).argmax() == steps


def test_ints_survive_rearranging():
    sizes = sg.rounded(RAMP)
    for schedule in (
        sg.skip(sizes, 2),
        sg.chain(sizes, sizes),
        sg.cycle(sizes),
        sg.stretch(sizes, 2),
    ):
        assert type(next(schedule)) is type(schedule.at(3)) is int


def test_an_iterator_is_never_read_ahead_and_is_read_once():
    read = []
    source = (read.append(i) or i + 1 for i in count())
    rate = sg.warmup(source, 2)
    assert read == [0]
    assert take(rate, 5) == [0, 0.5, 1, 2, 3]
    assert read == [0, 1, 2]
    del rate
    assert take(sg.cycle(source, 2) + sg.skip(source, 1), 3) == [3, 5, 5]
    assert read == [0, 1, 2, 3]


def test_an_iterators_memory_lasts_as_long_as_the_iterator():
    source = (n for n in count())
    assert sg.skip(source, 5).value == 5
    gc.collect()
    assert next(sg.as_schedule(count(7))) == 7
    assert take(sg.as_schedule(source), 2) == [0, 1]


def test_a_function_is_never_called_ahead():
    called = []
    rate = sg.stretch(sg.from_function(lambda t: called.append(t) or t), 2)
    assert take(rate, 4) == [0, 0, 1, 1]
    assert max(called) == 1 and {type(t) for t in called} == {int}


def test_a_finite_child_holds_its_last_value():
    for child in (2, [1, 2], (1, 2), iter([1, 2]), (v for v in (1, 2))):
        assert take(sg.skip(child, 1), 3) == [2, 2, 2]


@pytest.mark.parametrize("failure", [lambda: 1 / 0, lambda: "x", lambda: math.nan])
def test_a_generator_that_fails_is_not_taken_to_have_ended(failure):
    rate = sg.as_schedule(step() for step in (lambda: 1.0, failure))
    assert next(rate) == 1
    with pytest.raises((ZeroDivisionError, ScheduleError)):
        next(rate)
    with pytest.raises(ScheduleError, match="step 1"):
        next(rate)


def test_bind_drives_attributes():
    agent, shared = SimpleNamespace(a=None, b=None, target=None), sg.linear(0, 10, 10)
    binding = sg.bind(agent, a=shared, b=shared, target=[7, 8])
    assert (agent.a, agent.target) == (0, 7)
    assert binding.step() == {"a": 1, "b": 1, "target": 8}
    assert binding.seek(5) == {"a": 5, "b": 5, "target": 8}
    assert (binding.step()["a"], agent.b) == (6, 6)


def test_bind_refuses_before_it_sets_anything():
    agent = SimpleNamespace(epsilon=9)
    with pytest.raises(ScheduleError, match=r"no attribute 'epsilom'.*'epsilon'"):
        sg.bind(agent, epsilon=1, epsilom=1)
    with pytest.raises(ScheduleError, match="bind: epsilon='x'"):
        sg.bind(agent, epsilon="x")
    assert agent.epsilon == 9


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("clip(S, high=64)", [16, 64]),
        ("clip(S, low=32.0, high=[90, 70])", [32, 70]),
        ("chain(8, S, milestones=[1])", [8, 16]),
        ("chain([4], S)", [4, 16]),
        ("2 * S + 1", [33, 201]),
        ("cycle(S - 6, 1)", [10, 10]),
        ("clip(S, high=64.5)", [16.0, 64.5]),
        ("S / 2", [8.0, 50.0]),
        ("chain(8, 16, milestones=[1])", [8.0, 16.0]),
    ],
)
def test_ints_stay_ints_beside_whole_numbers(expression, expected):
    sizes = sg.parse(expression.replace("S", "rounded([16, 100])"))
    for values in (take(sizes, 2), sizes.values(2).tolist(), [sizes.at(0), sizes.at(1)]):
        assert [(v, type(v)) for v in values] == [(v, type(v)) for v in expected]
