"""A torch run's limits, endings, requests and history."""

import copy
import errno
import json
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pipelines import command, history

import schedgen as sg
from schedgen._run import control as controller
from schedgen._run.folder import RunFolder
from schedgen.analysis import plot

torch = pytest.importorskip("torch", reason="needs torch: install the extra `torch`")

from optimizers import group, saved

from schedgen.integrations.torch import Scheduler


def new(rate=1.0, **options):
    return Scheduler(torch.optim.SGD([group()]), rate, **options)


@pytest.fixture
def clock(monkeypatch):
    """A list with the time, which only the test moves."""
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(controller, "_POLL", 0)
    return now


def run(scheduler, clock, most=10**5, seconds=0.01, **options):
    used = []
    while not scheduler.finished and len(used) < most:
        used += scheduler.get_last_lr()
        scheduler.optimizer.step()
        clock[0] += seconds
        scheduler.step(**options)
    return used


class Reference:
    """A constant rate of 1, as the docs describe its endings."""

    def __init__(self, limit):
        self.limit, self.step, self.factor, self.fall, self.taken = limit, 0, 1.0, None, set()

    def rate(self):
        if self.fall is None:
            return self.factor
        first, last, height = self.fall
        return self.factor * height * max(last - self.step, 0) / (last - first)

    def finished(self):
        return self.step >= min(self.limit, self.fall[1] if self.fall else self.limit)

    def advance(self, requests):
        self.step += 1
        for name, (kind, value) in requests.items():
            if name not in self.taken and kind == "scale":
                self.factor *= value
            elif name not in self.taken and not self.finished():
                last = min(self.step + value, self.limit)
                if self.fall is None or last < self.fall[1]:
                    self.fall = self.step, last, self.rate() / self.factor
            self.taken.add(name)
        if self.finished():
            requests.clear()


ACTIONS = st.one_of(
    st.tuples(st.just("steps"), st.integers(1, 8)),
    st.tuples(st.just("scale"), st.sampled_from([0.5, 2])),
    st.tuples(st.just("finish"), st.integers(1, 12)),
    st.tuples(st.sampled_from(["save", "new run"]), st.just(0)),
    st.tuples(st.just("kill and resume"), st.sampled_from([0, 0, 10])),
)


@settings(max_examples=100)
@given(st.lists(ACTIONS, min_size=4, max_size=25))
def test_any_sequence_of_steps_requests_kills_and_resumes_ends_as_the_reference_does(actions):
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        patch.setattr(controller, "_POLL", 0)
        ours, wanted, requests, checkpoint = new(steps=25, control=folder), Reference(25), {}, None
        for action, value in [("steps", 1), *actions]:
            if action in ("scale", "finish"):
                key = "factor" if action == "scale" else "steps"
                requests[RunFolder(folder).post({"kind": action, key: value})] = action, value
            elif action == "save":
                checkpoint = saved(ours.state_dict()), copy.deepcopy(wanted)
            elif action == "new run":
                ours, wanted, requests, checkpoint = (
                    new(steps=25, control=folder),
                    Reference(25),
                    {},
                    None,
                )
                value = 1
            elif action == "kill and resume" and checkpoint:
                wanted = copy.deepcopy(checkpoint[1])
                wanted.limit += value
                ours = new(steps=wanted.limit, control=folder)
                ours.load_state_dict(checkpoint[0])
                if value:
                    wanted.fall = None
                    requests = {name: each for name, each in requests.items() if each[0] == "scale"}
            for _ in range(value if action in ("steps", "new run") else 0):
                if not wanted.finished():
                    ours.optimizer.step()
                    ours.step()
                    wanted.advance(requests)
            assert (ours.last_epoch, ours.finished) == (wanted.step, wanted.finished())
            assert ours.get_last_lr() == pytest.approx([wanted.rate()])


def test_steps_stay_steps_under_a_budget(clock):
    used = run(new(sg.cooldown(sg.inverse_sqrt(1e-3, 100), "20%", "100%"), budget=10), clock)
    assert used[400] == pytest.approx(5e-4) and 9 < clock[0] < 10
    tokens = new(sg.warmup_cosine(1e-3, 2e8, "100%"), budget=10)
    assert run(tokens, clock, count=10**6).index(1e-3) == 200


def evaluated(clock, budget, epochs, evaluation, pause=0, rate="linear(1, 0, '100%')"):
    """Epochs of 100 steps of a second, each with an evaluation, and one more after a stop."""
    scheduler = new(rate, steps=100 * epochs, budget=budget)
    began, used = clock[0], []
    while not scheduler.finished:
        used += run(scheduler, clock, most=100, seconds=1)
        clock[0] += evaluation + (pause if len(used) == 100 else 0)
        scheduler.observe(1.0)
    return used, clock[0] - began, scheduler.get_last_lr()[0]


@pytest.mark.parametrize(("epochs", "evaluation"), [(3, 10), (3, 40), (4, 10), (4, 40), (8, 40)])
def test_evaluations_that_are_reported_are_over_in_time(clock, epochs, evaluation):
    whole = epochs * (100 + evaluation)
    for budget in range(whole // 2 + 100, whole - 1, 17):
        _, seconds, final = evaluated(clock, budget, epochs, evaluation)
        assert 0.95 * budget - 2 * evaluation <= seconds <= budget
        assert final == 0


@pytest.mark.parametrize("budget", range(560, 700, 20))
def test_an_evaluation_within_a_cooldown_is_planned_for(clock, budget):
    used, seconds, _ = evaluated(clock, budget, 10, 30, rate=1.0)
    falls = -np.diff([*used, 0])
    assert seconds <= budget and falls.max() <= 2 * np.median(falls[falls > 0])


def test_two_evaluations_close_together_do_not_end_a_run_early(clock):
    scheduler = new("linear(1, 0, '100%')", steps=5000, budget=2000)
    while not scheduler.finished:
        run(scheduler, clock, most=1, seconds=1)
        if scheduler.last_epoch % 100 == 0 or scheduler.last_epoch % 401 == 0:
            clock[0] += 20
            scheduler.observe(1.0)
    fits = [change["steps"] for change in scheduler.changes if change["step"] > 300]
    assert 1850 <= clock[0] <= 2000 and min(fits) > 1400  # 1,550 steps take 1,940 s


@pytest.mark.parametrize("pause", [0, 1000])
def test_evaluations_take_nothing_from_a_run_that_fits(clock, pause):
    used, _, _ = evaluated(clock, 3 * 140 + pause + 2, 3, 40, pause)
    assert used == pytest.approx(1 - np.arange(300) / 300)


def test_a_budget_ends_any_number_of_tokens_and_no_loop_goes_on_at_zero(clock):
    assert 900 < len(run(new(budget=10), clock, count=10**10)) < 1000
    assert len(run(new(sg.warmup_linear(1e-3, 10, 100), budget=3), clock)) == 100
    whole = run(new(sg.warmup_cosine(1, "10%", "100%"), steps=1000, budget="4h"), clock)
    assert whole == pytest.approx(sg.warmup_cosine(1, 100, 1000).values(1000))


def test_a_budget_ends_a_loop_that_never_steps_or_only_seeks(clock):
    for work in (lambda *_: None, Scheduler.seek):
        began, scheduler = clock[0], new(budget=10)
        while not scheduler.finished:
            clock[0] += 0.01
            assert clock[0] < began + 10
            work(scheduler, round(100 * (clock[0] - began)))


@pytest.mark.parametrize("has_hooks", [False, True], ids=["replayed", "eager"])
def test_a_loop_that_seeks_is_cooled_and_shown(clock, tmp_path, has_hooks):
    """The replay of a CUDA graph makes an update without calling `optimizer.step()`."""
    scheduler, used = new(sg.wsd(1, 10, "20%", "100%"), budget=10, control=tmp_path), []
    while not scheduler.finished:
        used += scheduler.get_last_lr()
        if has_hooks:
            scheduler.optimizer.step()
        clock[0] += 0.01
        scheduler.seek(len(used))
        if len(used) == 500:
            assert json.loads(command("show", tmp_path, "--json").stdout)[0]["status"] == "going"
    assert 9 < clock[0] < 10 and scheduler.get_last_lr() == [0]
    assert used[round(0.9 * len(used))] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("options", [{}, {"budget": 3}], ids=["finish", "budget"])
def test_a_longer_schedule_drops_the_old_ending(clock, options, capsys):
    old = new(sg.wsd(1e-3, 10, 200, "100%" if options else 500), **options)
    run(old, clock, 30)
    if not options:
        old.finish(10)
    run(old, clock, 50)
    longer = new(sg.wsd(1e-3, 10, 200, 1000))
    longer.load_state_dict(saved(old.state_dict()))
    assert run(longer, clock)[:700] == [1e-3] * 700 and longer.last_epoch == 1000
    assert "extended" in capsys.readouterr().out


def test_finish_counts_updates_and_never_makes_a_decay_end_later(clock, tmp_path):
    scheduler = new(control=tmp_path)
    run(scheduler, clock, 5, count=500_000)
    command("finish", tmp_path, "--steps", 50)
    assert len(run(scheduler, clock, count=500_000)) == 51
    scheduler = new(sg.wsd(1e-3, 10, 20, 100))
    run(scheduler, clock, 95)
    scheduler.finish("10%")
    assert len(run(scheduler, clock)) == 5 and scheduler.get_last_lr() == [0]


def test_a_run_is_shown_as_it_went_and_a_resume_drops_later_rows(clock, tmp_path):
    def build():
        return new(
            sg.warmup(sg.plateau(1.0, mode="min", patience=1, factor=0.5), 4), control=tmp_path
        )

    scheduler, used, states = build(), [], []
    for loss in (3, 2, 5, 4):
        used += run(scheduler, clock, 10)
        scheduler.observe(loss)
        states.append(saved(scheduler.state_dict()))
    (shown,) = json.loads(command("show", tmp_path, "--json").stdout)
    assert (shown["status"], shown["best"]) == ("going", {"score": 2, "step": 20})
    assert "The best score (o) was 2.0000" in command("show", tmp_path).stdout
    steps, rates = plot(tmp_path).axes[2].lines[0].get_data()
    assert np.interp([2, 4, 15, 29, 31, 39], steps, rates) == pytest.approx(
        [used[t] for t in (2, 4, 15, 29, 31, 39)]
    )
    scheduler = build()
    scheduler.load_state_dict(states[1])
    run(scheduler, clock, 5)
    scheduler.observe(1)
    assert [(row["step"], row["score"]) for row in history(tmp_path)] == [(10, 3), (20, 2), (25, 1)]
    assert "load its checkpoint" in command("finish", tmp_path, "-o", tmp_path / "new").stderr


def test_a_history_that_is_not_ours_is_never_replaced(tmp_path):
    (tmp_path / "history.jsonl").write_text("mine")
    with pytest.raises(sg.ScheduleError, match="not written by schedgen"):
        new(control=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_request_that_cannot_be_read_once_is_read_again(clock, tmp_path, monkeypatch):
    scheduler = new(control=tmp_path)
    run(scheduler, clock, 1)
    command("scale", tmp_path, 0.5)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", mock.Mock(side_effect=OSError(errno.ESTALE, "stale")))
        assert run(scheduler, clock, 2) == [1, 1]
    assert run(scheduler, clock, 2) == [1, 0.5]


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_without_locks_it_runs_and_a_second_process_is_told_what_to_delete(
    tmp_path, monkeypatch, number
):
    monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=OSError(number, "no locks")))
    scheduler = new(control=tmp_path)
    scheduler.step()
    with pytest.raises(sg.ScheduleError, match="If none is, delete"):
        RunFolder(tmp_path).lock(wait=0)


def test_a_jump_between_steps_is_not_taken_for_a_count_of_tokens():
    scheduler = new()
    scheduler.optimizer.step()
    scheduler.step()
    scheduler.seek(500)
    scheduler.finish(2)
    scheduler.step()
    assert scheduler.get_last_lr() == [0.5]
