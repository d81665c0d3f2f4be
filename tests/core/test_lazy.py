"""The memory of a wrapped iterator."""

import gc
import itertools
import tracemalloc

import pytest

import schedgen as sg

SIZE = 10**5  # values, of 8 bytes each


@pytest.fixture
def held():
    """The bytes in use, with the garbage collector off."""
    gc.disable()
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    gc.enable()


@pytest.mark.parametrize("make", [itertools.count, lambda: (n for n in itertools.count())])
@pytest.mark.parametrize("wrap", [sg.as_schedule, lambda source: sg.warmup(source, 2)])
def test_it_is_freed_with_the_last_schedule(held, make, wrap):
    rate = wrap(make())
    rate.at(SIZE)
    assert held() > 8 * SIZE
    del rate
    assert held() < SIZE


def test_a_generator_that_outlives_its_schedule_takes_it_along(held):
    source = (n for n in itertools.count())
    sg.as_schedule(source).at(SIZE)
    assert held() > 8 * SIZE
    del source
    assert held() < SIZE


def test_schedules_share_an_iterator_that_takes_no_weak_reference():
    source = itertools.count(1)
    waiting = sg.warmup(source, "10%")
    assert sg.add(source, source).values(3).tolist() == [2, 4, 6]
    assert waiting.fit(20).values(4).tolist() == [0, 0.5, 1, 2]
