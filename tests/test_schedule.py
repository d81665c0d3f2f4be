import copy
import math
import pickle
import sys
import tracemalloc
from collections import deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from itertools import count, islice
from types import GeneratorType

import numpy as np
import pytest
from support import FIXTURES, python, take

import schedgen as sg
from schedgen import ScheduleError


def stalled(**options):
    return sg.plateau(1.0, **{"mode": "max", "patience": 1, "factor": 0.5, **options})


def test_it_is_a_generator_that_never_ends():
    rate = sg.linear(1, 0, 4)
    assert isinstance(rate, Generator) and iter(rate) is rate
    assert rate.send(None) == 1
    with pytest.raises(KeyError):
        rate.throw(KeyError)
    rate.close()
    assert (rate.value, rate.step, next(rate), rate.step) == (0.75, 1, 0.75, 2)


def test_at_keeps_the_shape_of_its_steps():
    rate = sg.linear(0, 8, 8)
    assert rate.at(np.array([[3, 1], [9, 3]])).tolist() == [[3, 1], [8, 3]]
    assert type(rate.at(np.int64(2))) is float and rate.at(4.0) == 4
    assert rate.at([]).shape == rate.values(0).shape == (0,)


@pytest.mark.parametrize(
    "step", [-1, -0.5, 2**53 + 1, True, None, "x", np.nan, [1, -1], [-0.5], [[1], []], ["a"]]
)
def test_a_bad_position_is_refused(step):
    rate = sg.linear(0, 1, 4).seek(2)
    for method in (rate.at, rate.seek, rate.values):
        with pytest.raises(ScheduleError, match=method.__name__):
            method(step)
    assert rate.step == 2


def test_limits_are_refused_at_once():
    with pytest.raises(ScheduleError, match=r"10\*\*8"):
        sg.constant(1).values(10**8 + 1)
    with pytest.raises(ScheduleError, match=r"10\*\*8"):
        sg.constant(1).at(range(10**12))
    with pytest.raises(ScheduleError, match=r"10\*\*8"):
        sg.from_values(range(10**30))
    with pytest.raises(ScheduleError, match=r"10\*\*8"):
        sg.as_schedule(count()).at(10**8)
    with pytest.raises(ScheduleError, match=r"10\*\*8"):
        sg.stretch(count(), 1e-15).at([2**50])
    last = sg.linear(0, 2**53, 2**53).seek(2**53)
    assert next(last) == 2**53
    with pytest.raises(ScheduleError, match=r"2\*\*53"):
        next(last)
    doubled = sg.linear(0, 1, 2)
    with pytest.raises(ScheduleError, match=r"10\*\*6 parts"):
        for _ in range(30):
            doubled = sg.multiply(doubled, doubled)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda s: sg.warmup(s, 2, overlap=True),
        lambda s: sg.warmup(s, 2),
        lambda s: sg.cycle(s, 500),
        lambda s: sg.chain(s, 0.5, milestones=[900]),
    ],
)
def test_everything_works_a_hundred_deep_and_no_deeper(wrap):
    deep = stalled()
    for _ in range(100):
        deep = wrap(deep)
    twins = [copy.deepcopy(deep), pickle.loads(pickle.dumps(deep)), sg.parse(repr(deep))]
    for twin in (deep, *twins, sg.from_config(deep.to_config())):
        take(twin, 300)
        assert [twin.send(0), twin.send(0)] == [1, 0.5]
    with pytest.raises(ScheduleError, match="100 deep"):
        wrap(deep)


def test_operators():
    a, b = sg.from_values([1, 2]), sg.from_values([4, 8, 16])
    assert take(a + b, 3) == [5, 10, 18]
    assert take(a - b, 3) == [-3, -6, -14]
    assert take(1 - a * b / 2, 3) == [-1, -7, -15]
    assert take(np.float64(2) * -a + 1, 2) == [-1, -3]
    assert ((a + b).length, (a * sg.constant(2)).length, (sg.constant(2) + 1).length) == (
        3,
        2,
        None,
    )
    for divisor in (0, b, "x"):
        with pytest.raises(ScheduleError, match="divisor"):
            a / divisor


def test_long_sums_stay_flat():
    left = sum(sg.constant(i) for i in range(1000))
    right = sg.constant(0)
    for i in range(1000):
        right = sg.constant(i) + right
    assert next(left) == next(right) == next(pickle.loads(pickle.dumps(left))) == 499_500
    assert repr(left).count("add(") == repr(right).count("add(") == 1


def test_the_native_generator_shares_the_position_and_leads_back():
    rate = sg.linear(0, 8, 8)
    native = rate.generator()
    assert isinstance(native, GeneratorType) and sg.as_schedule(native) is rate
    assert [next(native), next(rate), next(native)] == [0, 1, 2]
    rate.seek(6)
    assert next(native) == 6
    native.close()
    assert next(rate) == 7


def test_a_value_that_is_not_finite_raises_at_its_step_and_goes_on_raising():
    rate = sg.exponential(1, 10)
    assert take(rate, 309)[-1] == pytest.approx(1e308)
    for read in (
        lambda: next(rate),
        lambda: next(rate),
        lambda: rate.value,
        lambda: rate.values(400),
    ):
        with pytest.raises(ScheduleError, match="step 309"):
            read()
    assert next(rate.seek(1)) == 10
    with pytest.raises(ScheduleError, match="step 19"):
        take(sg.rounded(sg.exponential(1, 10)), 30)


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError, StopIteration])
def test_an_exception_never_turns_into_the_end(error):
    failures = [error]

    def flaky(step):
        if step == 2 and failures:
            raise failures.pop()
        return step

    rate = sg.from_function(flaky)
    assert take(rate, 2) == [0, 1]
    with pytest.raises(ScheduleError if error is StopIteration else error):
        next(rate)
    assert take(rate, 2) == [2, 3]


def test_a_shape_that_fails_late_fails_at_that_step():
    def shape(p):
        if p.max() > 0.75:
            raise KeyError("late")
        return p

    rate = sg.ramp(0, 8, 8, shape=shape)
    assert take(rate, 7) == [0, 1, 2, 3, 4, 5, 6]
    with pytest.raises(KeyError):
        next(rate)


def test_repr_is_the_call():
    child = sg.cosine(np.float64(0.5), 0, 10).seek(3)
    assert repr(sg.warmup(child, "5", start=0.0, overlap=True)) == (
        "warmup(skip(cosine(0.5, 0, 10), 3), 5, overlap=True)"
    )
    assert repr(sg.constant(Fraction(1, 4))) == "constant(0.25)"
    assert repr(sg.chain(1, (2, 3), milestones=range(4, 5))) == "chain(1, [2, 3], milestones=[4])"


def test_later_edits_to_a_list_change_nothing():
    values = [1, 2]
    rate = sg.warmup(values, 1)
    values[1] = 99
    assert take(rate, 3) == take(pickle.loads(pickle.dumps(rate)).seek(0), 3) == [0, 1, 2]


def test_a_raw_iterator_has_a_state_and_copies_but_no_config_or_pickle():
    rate = sg.warmup(sg.plateau(count(1), mode="min", patience=0, factor=0.5), 1).seek(3)
    assert take(copy.copy(rate), 2) == [3, 4]
    for action in (rate.to_config, lambda: pickle.dumps(rate)):
        with pytest.raises(ScheduleError, match="raw iterator"):
            action()
    anew = sg.warmup(sg.plateau(count(1), mode="min", patience=0, factor=0.5), 1)
    rate.observe(1)
    anew.load_state_dict(rate.state_dict())
    assert next(anew) == 1.5


def test_to_config_refuses_what_a_config_cannot_say():
    shared = stalled()
    with pytest.raises(ScheduleError, match="used twice"):
        (shared + sg.skip(shared, 1)).to_config()
    with pytest.raises(ScheduleError, match="from_function"):
        sg.from_function(float).to_config()
    with pytest.raises(ScheduleError, match="@misc"):
        sg.ramp(0, 1, 2, shape=np.square).to_config()


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"version": 99}, "newer release"),
        ({"step": -1}, "step=-1"),
        ({"plateaus": []}, "0 plateaus"),
        ({"plateaus": [{}, {}]}, "lacks 'mode'"),
        ({"plateaus": (stalled() + stalled(mode="min")).state_dict()["plateaus"]}, "mode='min'"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(edit, cause):
    rate = stalled() + stalled()
    rate.send(1), rate.send(1)
    before = rate.state_dict()
    with pytest.raises(ScheduleError, match=cause):
        rate.load_state_dict({**(stalled() + stalled()).state_dict(), **edit})
    assert rate.state_dict() == before


@pytest.mark.parametrize("state", [None, [], {}, "x", {"step": 3}])
def test_what_is_no_state_is_refused(state):
    with pytest.raises(ScheduleError, match="state"):
        sg.constant(1).load_state_dict(state)


def test_memory_stays_flat():
    rate = sg.warmup(sg.cosine_restarts(1, 1000, growth=1.01), 10)
    tracemalloc.start()
    deque(islice(rate, 10**6), maxlen=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6  # the values alone would take 8 MB


def test_import_loads_no_framework():
    code = "import sys, schedgen; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = set(python("-c", code).stdout.split())
    assert {"numpy", "catalogue"} <= loaded
    assert not loaded & {"thinc", "spacy", "torch", "matplotlib", "confection", "typer", "rich"}


def test_a_time_between_steps_has_the_curves_value():
    rate = sg.cosine(1, 0, 1000)
    assert rate.at(12.5) == pytest.approx((1 + math.cos(math.pi * 0.0125)) / 2, rel=1e-15)
    assert rate.at([12.5, 500]).tolist() == [rate.at(12.5), 0.5]
    stairs = sg.step_decay(1, [(1 - 0.7) * 1000], 0.5)  # 300.00000000000006
    assert stairs.at([299.5, 299.99999999999994]).tolist() == [1, 0.5]
    assert stairs.seek((1 - 0.7) * 1000).step == 300
    with pytest.raises(ScheduleError, match="whole number"):
        rate.seek(12.5)


@pytest.mark.parametrize(
    ("make", "each"),
    [(lambda: sg.linear(0, 2**22, 2**22), 10**6), (lambda: sg.as_schedule(count()), 10**5)],
    ids=["built-in", "iterator"],
)
def test_threads_get_each_step_once(make, each):
    rate, interval = make(), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(2) as pool:
            drawn = list(pool.map(lambda n: [next(rate) for _ in range(n)], [each, each]))
    finally:
        sys.setswitchinterval(interval)
    assert np.array_equal(np.sort(np.concatenate(drawn)), np.arange(2 * each))
    assert rate.step == 2 * each


@pytest.mark.parametrize(
    ("name", "names"),
    [
        ("plateau", ["schedule restore", "call rebuild", "registration get"]),
        ("thinc", ["registration get"]),
        ("from_function", ["shapes from_function"]),
    ],
)
def test_each_function_that_stored_pickles_name_is_still_there(name, names):
    data = (FIXTURES / "d90f17d" / "schedules" / f"{name}.pickle").read_bytes()
    rate = pickle.loads(data)
    for pickled in (data, pickle.dumps(rate)):
        assert all(part.encode() in pickled for n in names for part in f"schedgen.{n}".split())
        assert b"_core" not in pickled
