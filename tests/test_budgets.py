"""A budget on a simulated clock: a run that fits is left alone, and any other ends in time."""

from dataclasses import dataclass

import numpy as np
import pytest
from clocks import NOW, simulated_clock  # noqa: F401
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import schedgen as sg
from schedgen._core.run_lengths import OPEN
from schedgen._core.running import ScheduleSet
from schedgen._run.clock import Clock
from schedgen._run.control import Controller
from schedgen._run.estimate import Sample
from schedgen._run.folder import RunFolder

HOUR = 3600
DECAY = "warmup_cosine(1e-3, '10%', '100%')"
START = 0.0


@dataclass
class Ran:
    rates: list
    seconds: float
    final: float


def run(rate, costs, budget=HOUR, folder=None, before_step=lambda step: None):
    """One step for each of the `costs`, unless the controller ends the run sooner."""
    running = ScheduleSet({"lr": sg.parse(rate, steps=len(costs))}, ahead=())
    controller = Controller(running, len(costs), budget, Clock(), folder and RunFolder(folder))
    rates = []
    while running.position < controller.last_step:
        before_step(running.position)
        rates.append(running.values()["lr"])
        NOW[0] += costs[running.position]
        running.advance()
        controller.tick()
    return Ran(rates, controller.clock.used, running.values()["lr"])


def as_written(rate, steps):
    return sg.parse(rate, steps=steps).values(steps).tolist()


@pytest.mark.parametrize(
    ("steps", "usual", "slow"),
    [(5000, 0.36, {0: 180, 1: 120}), (5000, 0.18, {100: 1200}), (4, 720, {})],
    ids=["slow start", "pause", "four epochs"],
)
def test_a_run_that_fits_is_the_run_that_it_would_have_been(steps, usual, slow, capsys):
    ran = run(DECAY, [slow.get(step, usual) for step in range(steps)])
    assert ran.rates == as_written(DECAY, steps)
    assert capsys.readouterr().out == ""


def test_the_two_cases_that_cannot_be_told_from_pauses():
    assert len(run(DECAY, [0.51 * HOUR] + [0.1] * 99).rates) == 1
    ran = run("linear(1, 0, '100%')", [400] * 20)
    assert ran.rates[:4] == [1, 0.95, 0.9, 0.85] and ran.rates[4] == 0.5
    assert (ran.seconds, ran.final) == (3200, 0)


def test_with_no_other_end_a_warmup_begins_at_the_fourth_step():
    running = ScheduleSet({"lr": sg.parse(DECAY, steps=OPEN)}, ahead=())
    controller = Controller(running, None, 100, Clock())
    for _ in range(4):
        NOW[0] += 1
        running.advance()
        controller.tick()
    assert running.values()["lr"] == pytest.approx(4e-4)  # of the 10 that are a tenth of 97


def test_it_says_once_that_the_run_is_shortened(capsys):
    run(DECAY, [1] * 1000 + [3] * 9000)
    (line,) = capsys.readouterr().out.splitlines()
    assert line == "At this speed, there is time for about 3,492 steps, in place of 10,000."


def test_a_run_that_speeds_up_gets_its_length_back():
    ran = run(DECAY, [6] * 100 + [0.5] * 1900)
    assert len(ran.rates) == 2000 and ran.rates[1500:] == as_written(DECAY, 2000)[1500:]


@pytest.mark.parametrize("rate", ["1.0", DECAY])
def test_a_pause_that_leaves_little_time_is_followed_by_a_cooldown(rate):
    ran = run(rate, [1] * 1000 + [2528] + [1] * 9000)
    assert len(ran.rates) > 1020 and ran.seconds <= HOUR and ran.final == 0


def test_an_old_pause_takes_nothing_from_a_request_to_finish_within_a_time(tmp_path):
    def request(step):
        if step == 9000:
            RunFolder(tmp_path).post({"kind": "finish", "within": "5m"})

    ran = run("1.0", [1] * 50 + [200] + [1] * 20000, None, tmp_path, request)
    assert 285 <= len(ran.rates) - 9000 <= 300 and ran.final == 0


@given(st.lists(st.floats(0, 1e3), min_size=1, max_size=30))
def test_the_usual_step_is_the_mean_without_the_three_longest(numbers):
    sample = Sample()
    for number in numbers:
        sample.add(number)
    assert sample.mean == pytest.approx(np.mean(sorted(numbers)[:-3] or min(numbers)))
    assert sample.largest == sorted(numbers, reverse=True)[:4]


@dataclass
class Job:
    rate: str
    costs: np.ndarray
    pauses: np.ndarray
    slowest: float  # the seconds of a step at its lowest sustained speed, evaluations included
    is_steady: bool


@st.composite
def jobs(draw, shares):
    """`shares` is how much of the hour its steps would take at their slowest."""
    steps = draw(st.integers(400, 1500))
    costs = np.ones(steps)
    change = draw(st.sampled_from([1, 1, 3, 1 / 3]))
    costs[int(draw(st.floats(0.02, 0.9)) * steps) :] *= change
    slowest = costs.max()
    if every := draw(st.sampled_from([0, 25, 60])):
        costs[every - 1 :: every] += 3
        slowest += 3 / every
    noise = draw(st.sampled_from([0, 0.1, 0.3]))
    costs *= np.random.default_rng(draw(st.integers(0, 99))).uniform(1 - noise, 1 + noise, steps)
    scale = draw(shares) * HOUR / (slowest * steps)
    pauses = np.zeros(steps)
    places = st.one_of(st.integers(0, 2), st.integers(0, steps - 1))
    for step in draw(st.lists(places, max_size=3)):
        pauses[step] += draw(st.one_of(st.floats(0, 400), st.floats(0, 1.2 * HOUR)))
    assume(pauses[0] + costs[0] * scale < HOUR / 2)
    rate = draw(st.sampled_from([DECAY, "warmup(1e-3, 10)", "wsd(1e-3, 10, '20%', '100%')"]))
    return Job(rate, costs * scale, pauses, slowest * scale, change == 1)


@settings(max_examples=100)
@given(jobs(st.floats(0.02, 0.8)))
def test_any_run_that_fits_has_the_rates_that_it_has_with_no_budget(job):
    assume(job.slowest * len(job.costs) * 1.1 + job.pauses.sum() < 0.95 * HOUR)
    assert run(job.rate, job.costs + job.pauses).rates == as_written(job.rate, len(job.costs))


@settings(max_examples=100)
@given(jobs(st.floats(0.5, 4)))
def test_any_other_ends_in_time_at_its_final_value(job):
    ran = run(job.rate, job.costs + job.pauses)
    made = len(ran.rates)
    if made == len(job.costs) and not ran.seconds > HOUR:
        return
    ends_in_a_pause = job.pauses[made - 1] > 0
    assert ran.seconds <= HOUR or ends_in_a_pause
    assert ran.final == 0 or made == len(job.costs)
    if job.is_steady:
        assert ran.seconds >= 0.9 * HOUR
    if ran.seconds < 0.95 * HOUR or not job.pauses.any():
        assert ran.rates[-1] < 0.35 * max(ran.rates), "it was cut off, and not cooled down"
