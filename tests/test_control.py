"""Limits, budgets and requests, on a clock that the test moves."""

import errno
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from clocks import NOW, simulated_clock  # noqa: F401
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FIXTURES

import schedgen as sg
from schedgen._core.run_lengths import OPEN
from schedgen._core.running import ScheduleSet
from schedgen._run.clock import Clock
from schedgen._run.control import Controller
from schedgen._run.control_state import read_control
from schedgen._run.folder import RunFolder

START = 1000.0


def controlled(rate, budget=None, total=None, folder=None):
    running = ScheduleSet({"lr": sg.parse(rate, steps=total or OPEN)}, ahead=())
    return Controller(running, total, budget, Clock(), folder and RunFolder(folder))


def run(controller, cost, until=lambda: False, pause=1.0, stride=1):
    """The time and the rate of each update, with a `pause` to evaluate after every 200."""
    used, running = [], controller.running
    while running.position < (controller.last_step or OPEN) and not until():
        used.append((controller.clock.used, running.values()["lr"]))
        running.seek(running.position + stride)
        NOW[0] += cost(used[-1][0]) + pause * (len(used) % 200 == 0)
        controller.tick()
    return used


def saved(controller):
    return json.dumps([controller.running.state_dict(), controller.state_dict()])


def resume(state, rate, budget=None, total=None, folder=None):
    schedules, control = json.loads(state)
    NOW[0] += 3600
    second = controlled(rate, budget, total, folder)
    NOW[0] += 1  # to set up
    second.running.load_state_dict(schedules)
    second.load_state_dict(read_control(control))
    return second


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
def test_a_run_ends_inside_its_budget_at_its_end_value(rate, cost, total):
    controller = controlled(rate, 60, total)
    used = run(controller, COSTS[cost])
    assert 54 <= controller.clock.used + 1 <= 60  # with the last evaluation
    assert controller.running.values() == {"lr": 0} and max(value for _, value in used) > 0.95


def test_a_decay_follows_the_clock_and_a_constant_falls_in_the_last_fifth():
    for rate, wanted in [
        ("linear(1, 0, '100%')", lambda p: 1 - p),
        ("1.0", lambda p: min(5 - 5 * p, 1)),
    ]:
        used = run(controlled(rate, 600), lambda t: 0.02 if t < 300 else 0.06)
        assert all(abs(value - wanted(t / used[-1][0])) < 0.06 for t, value in used)


@st.composite
def trees(draw):
    """An expression that ends with the run, its end value, its head in steps, and its stride."""
    stride = draw(st.sampled_from([1, 1, 4096, 10**9]))  # steps, or tokens
    head, tail = (stride * draw(st.integers(5, 60)) for _ in range(2))
    share = f"'{draw(st.integers(5, 40))}%'"
    decay = draw(st.sampled_from([tail, share]))
    end = draw(st.sampled_from([0, 0.1]))
    ending = f"'100%', end={end}"
    rate = draw(
        st.sampled_from(
            [
                f"warmup_cosine(1, {head}, '100%', end={end})",
                f"wsd(1, {head}, {decay}, '100%', end={end})",
                f"cooldown(inverse_sqrt(1, {head}), {decay}, '100%', end={end})",
                f"cooldown(warmup(cycle(cosine(1, 0.5, {tail})), {head}), {share}, {ending})",
                f"cooldown(warmup(step_decay(1, ['50%'], 0.7), {head}), {share}, {ending})",
            ]
        )
    )
    if draw(st.booleans()):
        rate = f"plateau({rate}, mode='min', patience=1)"
    return rate, end, head, stride


@settings(max_examples=40)
@given(trees(), st.sampled_from([1, 3, 1 / 3]), st.floats(0.1, 0.9))
def test_a_budget_keeps_the_shape_ends_in_time_and_replays(tree, slowdown, when):
    rate, end, head, stride = tree
    controller = controlled(rate, 100)
    used = run(
        controller, lambda t: 0.1 * (slowdown if t > 100 * when else 1), pause=0, stride=stride
    )
    values, steps = np.array([value for _, value in used]), stride * np.arange(len(used))
    assert controller.clock.used <= 100 and controller.running.values()["lr"] == pytest.approx(end)
    known = sg.parse(rate, steps=controller.running.position).at(steps)
    assert values[: head // stride] == pytest.approx(known[: head // stride], rel=1e-12)
    if slowdown == 1:
        assert controller.clock.used >= 90 and np.abs(values - known).mean() < 0.01
        assert np.mean(np.abs(values - known) > 0.05) < 0.03  # a milestone may be a few steps off
    state = json.loads(json.dumps(controller.running.schedules["lr"].state_dict() | {"step": 0}))
    replayed = sg.resumed(sg.parse(rate), state).fit(10**15)
    assert replayed.at(steps).tolist() == values.tolist()
    assert pickle.loads(pickle.dumps(replayed)).at(steps).tolist() == values.tolist()


def test_lengths_in_steps_and_tokens_stay_as_written():
    rate = "cooldown(inverse_sqrt(1e-3, 100), '20%', '100%')"
    assert run(controlled(rate, 60), COSTS["steady"])[400][1] == pytest.approx(5e-4)
    used = run(controlled("warmup_cosine(1e-3, 2e8, '100%')", 60), COSTS["steady"], stride=10**6)
    assert np.argmax([value for _, value in used]) == 200


def test_a_milestone_is_passed_once_however_the_speed_changes():
    controller = controlled("cooldown(step_decay(1, ['30%', '60%'], 0.5), 5, '100%')", 100)
    used = run(controller, lambda t: (0.3, 0.01, 0.1)[int(t * 7) % 3])
    values = [value for _, value in used if value >= 0.25]
    assert values == sorted(values, reverse=True) and set(values) == {1, 0.5, 0.25}


def test_a_warmup_that_is_longer_than_the_budget_is_cooled_down():
    controller = controlled("warmup_linear(1, 5000, '100%')", 60)
    used = run(controller, COSTS["steady"])
    assert used[1000][1] == 0.2 and controller.running.values() == {"lr": 0}


def test_a_plateau_keeps_its_reductions_across_fits():
    controller = controlled("plateau(linear(1, 0, '100%'), mode='min', patience=0, factor=0.5)", 60)
    for seconds, factor in [(15, 0.5), (30, 0.25)]:
        run(
            controller, COSTS["growing"], until=lambda s=seconds: controller.clock.used > s, pause=0
        )
        controller.running.observe(1.0)
        wanted = factor * (1 - seconds / 58)
        assert controller.running.values()["lr"] == pytest.approx(wanted, rel=0.05)


@pytest.mark.parametrize("rate", RATES)
def test_a_run_well_inside_its_budget_is_not_changed(rate):
    controller = controlled(rate, 60, 1000)
    used = run(controller, lambda t: 0.9 if t == 0 else 0.02)
    assert [value for _, value in used] == sg.parse(rate, steps=1000).values(1000).tolist()
    assert not controller.running.changes


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize("stop", [25, 52])
def test_the_time_used_carries_over_a_resume(rate, stop):
    first = controlled(rate, 60)
    run(first, COSTS["steady"], until=lambda: first.clock.used > stop)
    second = resume(saved(first), rate, 60)
    assert second.running.values() == first.running.values()
    assert stop + 1 < second.clock.used < stop + 2.1
    run(second, COSTS["slower"])
    assert 54 <= second.clock.used + 1 <= 60 and second.running.values() == {"lr": 0}
    assert run(resume(saved(second), rate, 60), COSTS["steady"]) == []  # it stays finished


@pytest.mark.parametrize("rate", RATES)
def test_what_the_clock_decided_is_decided_again(rate):
    first = controlled(rate, 60, 10**4)
    run(first, COSTS["steady"])
    state = saved(first)
    unlimited = resume(state, rate, None, 10**4)
    step = first.running.position
    assert unlimited.running.values()["lr"] == sg.parse(rate, steps=10**4).at(step)
    for budget, total in [(120, 10**4), (120, 2 * 10**4)]:
        longer = resume(state, rate, budget, total)
        assert longer.running.values()["lr"] > 0.5
        run(longer, COSTS["steady"])
        assert 108 <= longer.clock.used + 1 <= 120 and longer.running.values() == {"lr": 0}


def test_after_a_million_steps_the_state_is_small():
    controller = controlled("warmup_cosine(1, '10%', '100%')", 10**5)
    run(controller, lambda t: (5, 15, 8)[int(t / 3000) % 3], pause=300, stride=100)
    assert controller.running.position > 9 * 10**5 and len(saved(controller)) < 10**5


def test_each_request_is_taken_once_and_printed(tmp_path, capsys):
    controller, folder = controlled("1.0", folder=tmp_path), RunFolder(tmp_path)
    folder.post({"kind": "scale", "factor": 0.5})
    run(controller, COSTS["slow"], until=lambda: controller.running.position == 100)
    folder.post({"kind": "finish", "steps": "10%"})
    folder.post({"kind": "finish", "steps": 50})
    run(controller, COSTS["slow"])
    changes = [(c["step"], c["kind"]) for c in controller.running.changes]
    assert changes == [(1, "scale"), (101, "finish")] and controller.running.position == 111
    said = capsys.readouterr().out.splitlines()
    assert len(said) == 3 and "multiplied by 0.5" in said[0]


@pytest.mark.parametrize("rate", ["1.0", "linear(1, 0, '100%')"])
def test_a_request_to_finish_within_a_time(tmp_path, rate):
    controller = controlled(rate, total=10**6, folder=tmp_path)
    run(controller, COSTS["steady"], until=lambda: controller.clock.used > 10)
    RunFolder(tmp_path).post({"kind": "finish", "within": "1m"})
    run(controller, COSTS["slower"])
    assert 64 <= controller.clock.used + 1 <= 70.2 and controller.running.values() == {"lr": 0}


def test_a_cooldown_ends_with_the_run_at_the_latest(tmp_path, capsys):
    controller = controlled("1.0", total=50, folder=tmp_path)
    RunFolder(tmp_path).post({"kind": "finish", "steps": 1000})
    assert len(run(controller, COSTS["slow"])) == 50 and controller.running.values()["lr"] == 0
    assert "from step 1. The rate goes from 1 to 0 in 49 steps" in capsys.readouterr().out


def test_finish_never_makes_a_decay_end_later():
    rate = sg.wsd(1e-3, 10, 20, 100).seek(95)
    rate.finish("10%")
    assert rate.at(100) == 0 and rate.seek(100).finished


@pytest.mark.parametrize(
    "text",
    ["", "{", "[]", '{"version": 1, "kind": "scale", "factor": NaN}', '{"version": 9}', "[" * 5000],
    ids=lambda text: text[:12],
)
def test_a_damaged_request_is_set_aside(tmp_path, text):
    controller, folder = controlled("1.0", folder=tmp_path), RunFolder(tmp_path)
    folder.post({"kind": "scale", "factor": 2})
    (folder.work / "requests" / "0.json").write_text(text)
    with pytest.warns(UserWarning, match="set aside") as caught:
        run(controller, COSTS["slow"], until=lambda: controller.running.position == 5)
    assert len(caught) == 1 and controller.running.values() == {"lr": 2}
    assert (folder.work / "requests" / "0.damaged").read_text() == text


def test_a_request_that_could_not_be_read_is_read_again(tmp_path, monkeypatch):
    folder = RunFolder(tmp_path)
    name = folder.post({"kind": "scale", "factor": 2})

    def stale(path):
        raise OSError(errno.ESTALE, "Stale file handle")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", stale)
        assert folder.requests() == {}
    assert folder.requests() == {name: {"kind": "scale", "factor": 2}}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_still_has_one_writer(tmp_path, monkeypatch, code):
    fcntl = pytest.importorskip("fcntl", reason="needs a Unix")

    def flock(*args):
        raise OSError(code, "no locks here")

    monkeypatch.setattr(fcntl, "flock", flock)
    folder = RunFolder(tmp_path)
    folder.create()
    lock = folder.lock(wait=0)
    with pytest.raises(sg.ScheduleError, match=f"delete {lock.lock_file}"):
        folder.lock(wait=0)
    lock.release()
    assert not folder.is_running()


@pytest.mark.parametrize("release", ["36a7fe7", "1a069a9"])
def test_request_format_1_opens(tmp_path, release):
    waiting = FIXTURES / release / "requests" / "waiting"
    shutil.copytree(waiting, tmp_path / ".schedgen" / "requests")
    assert list(RunFolder(tmp_path).requests().values()) == [
        {"kind": "scale", "factor": 0.5},
        {"kind": "finish", "steps": "10%"},
        {"kind": "finish", "within": 300},
    ]


@pytest.mark.parametrize("budget", [None, 600])
def test_an_end_that_came_with_the_schedule_is_kept(budget):
    rate = sg.constant(1.0)
    rate.finish(50)
    assert len(run(controlled(repr(rate), budget), COSTS["slow"])) == 50


def test_steered_batch_sizes_stay_whole():
    size = sg.rounded(8)
    size.scale(0.7)
    size.seek(1).finish(3)
    assert [repr(value) for value in size.values(5).tolist()] == ["6", "6", "4", "2", "1"]
