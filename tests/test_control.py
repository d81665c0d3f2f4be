"""Budgets and requests, on a clock that the test moves."""

import json
import shutil
import time

import pytest
from support import FIXTURES

import schedgen as sg
from schedgen._core.running import ScheduleSet
from schedgen._run.control import NO_LIMIT, Clock, Controller, read_state
from schedgen._run.folder import Inbox


@pytest.fixture(autouse=True)
def now(monkeypatch):
    seconds = [1000.0]
    monkeypatch.setattr(time, "monotonic", lambda: seconds[0])
    return seconds


def controlled(rate, budget=None, total=None, folder=None):
    running = ScheduleSet({"lr": sg.parse(rate, steps=total or NO_LIMIT)}, ahead=())
    return Controller(running, Clock(), budget, folder and Inbox(folder), lambda: total)


def run(controller, now, cost, until=lambda: False):
    """The time and the rate of each step, with an evaluation of a second every 200."""
    used, running = [], controller.running
    while not (running.finished or running.step("lr") >= controller.total or until()):
        used.append((controller.clock.used, running.advance()["lr"]))
        now[0] += cost(*used[-1][:1]) + (running.step("lr") % 200 == 0)
        controller.tick()
    return used


COSTS = {
    "steady": lambda t: 0.02,
    "slower": lambda t: 0.02 if t < 30 else 0.06,
    "faster": lambda t: 0.06 if t < 50 else 0.02,
    "growing": lambda t: 0.01 + t / 600,
    "slow": lambda t: 0.7,
}
RATES = ["1.0", "warmup_cosine(1, '10%', '100%')", "warmup(1, '10%')", "wsd(1, 20, 30, '100%')"]


@pytest.mark.parametrize("total", [None, 20000])
@pytest.mark.parametrize("cost", COSTS)
@pytest.mark.parametrize("rate", RATES)
def test_a_run_ends_inside_its_budget_at_its_end_value(now, rate, cost, total):
    controller = controlled(rate, 60, total)
    used = run(controller, now, COSTS[cost])
    assert 54 <= controller.clock.used + 1 <= 60  # with the last evaluation
    assert controller.running.values() == {"lr": 0} and max(value for _, value in used) > 0.95


def test_a_decay_follows_the_clock_and_a_constant_falls_in_the_last_fifth(now):
    for rate, wanted in [
        ("linear(1, 0, '100%')", lambda p: 1 - p),
        ("1.0", lambda p: min(5 - 5 * p, 1)),
    ]:
        used = run(controlled(rate, 600), now, lambda t: 0.02 if t < 300 else 0.06)
        assert all(abs(value - wanted(t / used[-1][0])) < 0.05 for t, value in used)


def test_with_no_limit_phases_in_steps_keep_their_length(now):
    values = [v for _, v in run(controlled("wsd(1, 20, 300, '100%')", 60), now, COSTS["steady"])]
    assert values[:21] == pytest.approx([t / 20 for t in range(21)])
    assert 200 < sum(value < 1 for value in values[21:]) < 400


@pytest.mark.parametrize("rate", RATES)
def test_a_run_well_inside_its_budget_is_not_changed(now, rate):
    controller = controlled(rate, 60, 1000)
    used = run(controller, now, lambda t: 0.9 if t == 0 else 0.02)
    assert [value for _, value in used] == sg.parse(rate, steps=1000).values(1000).tolist()
    assert not controller.running.changes


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize("stop", [25, 52])
def test_the_time_used_carries_over_a_resume(now, rate, stop):
    first = controlled(rate, 60)
    run(first, now, COSTS["steady"], until=lambda: first.clock.used > stop)
    saved, before = (
        json.dumps([first.running.state_dict(), first.state_dict()]),
        first.running.values(),
    )
    now[0] += 3600
    second, (schedules, control) = controlled(rate, 60), json.loads(saved)
    now[0] += 1  # to set up
    second.running.load_state_dict(schedules)
    second.load_state_dict(read_state(control))
    assert second.running.values() == before and stop + 1 < second.clock.used < stop + 2.1
    run(second, now, COSTS["slower"])
    assert 54 <= second.clock.used + 1 <= 60 and second.running.values() == {"lr": 0}


def test_each_request_is_taken_once_and_printed(now, tmp_path, capsys):
    controller, inbox = controlled("1.0", folder=tmp_path), Inbox(tmp_path)
    inbox.post({"kind": "scale", "factor": 0.5})
    run(controller, now, COSTS["slow"], until=lambda: controller.step == 100)
    inbox.post({"kind": "finish", "steps": "10%"})
    inbox.post({"kind": "finish", "steps": 50})
    run(controller, now, COSTS["slow"])
    assert [(c["step"], c["kind"]) for c in controller.running.changes] == [
        (1, "scale"),
        (101, "finish"),
    ]
    said = capsys.readouterr().out.splitlines()
    assert controller.step == 111 and len(said) == 3 and "multiplied by 0.5" in said[0]


def test_a_request_to_finish_within_a_time(now, tmp_path):
    controller = controlled("1.0", folder=tmp_path)
    run(controller, now, COSTS["steady"], until=lambda: controller.clock.used > 10)
    Inbox(tmp_path).post({"kind": "finish", "within": "1m"})
    run(controller, now, COSTS["slower"])
    assert 64 <= controller.clock.used + 1 <= 70.2


def test_a_cooldown_is_hurried_to_end_with_the_run(now, tmp_path, capsys):
    controller = controlled("1.0", total=50, folder=tmp_path)
    Inbox(tmp_path).post({"kind": "finish", "steps": 1000})
    assert len(run(controller, now, COSTS["slow"])) == 50 and controller.running.values()["lr"] == 0
    assert "from step 1. The rate goes from 1 to 0 in 49 steps" in capsys.readouterr().out


@pytest.mark.parametrize(
    "text",
    ["", "{", "[]", '{"version": 1, "kind": "scale", "factor": NaN}', '{"version": 9}', "[" * 5000],
    ids=lambda text: text[:12],
)
def test_a_damaged_request_is_set_aside(now, tmp_path, text):
    controller, inbox = controlled("1.0", folder=tmp_path), Inbox(tmp_path)
    inbox.post({"kind": "scale", "factor": 2})
    (inbox.work / "requests" / "0.json").write_text(text)
    with pytest.warns(UserWarning, match="set aside") as caught:
        run(controller, now, COSTS["slow"], until=lambda: controller.step == 5)
    assert len(caught) == 1 and controller.running.values() == {"lr": 2}
    assert (inbox.work / "requests" / "0.damaged").read_text() == text


def test_request_format_1_opens(tmp_path):
    shutil.copytree(FIXTURES / "v1" / "requests", Inbox(tmp_path).path)
    assert list(Inbox(tmp_path).waiting(()).values()) == [
        {"kind": "scale", "factor": 0.5},
        {"kind": "finish", "steps": "10%"},
        {"kind": "finish", "within": 300},
    ]


@pytest.mark.parametrize("budget", [None, 600])
def test_an_end_that_came_with_the_schedule_is_kept(now, budget):
    rate = sg.constant(1.0)
    rate.finish(50)
    assert len(run(controlled(repr(rate), budget), now, COSTS["slow"])) == 50
