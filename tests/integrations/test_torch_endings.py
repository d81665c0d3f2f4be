"""Where a `Scheduler`'s run ends: by its decay, by a `finish` among tokens, and once resumed."""

import pytest

import schedgen as sg

torch = pytest.importorskip("torch", reason="needs torch: install the extra `torch`")

from schedgen.integrations.torch import Scheduler


def new(rate, groups=1, **options):
    parts = [{"params": [torch.nn.Parameter(torch.ones(1))]} for _ in range(groups)]
    return Scheduler(torch.optim.SGD(parts, lr=0.1), rate, **options)


def to_the_end(scheduler, step=Scheduler.step, most=300):
    rates = []
    while not scheduler.finished and len(rates) < most:
        rates += scheduler.get_last_lr()
        scheduler.optimizer.step()
        step(scheduler)
    return rates


@pytest.mark.parametrize("options", [{}, {"budget": "1h"}], ids=["plain", "with a run"])
@pytest.mark.parametrize(
    ("rate", "updates"),
    [
        ("cosine(1e-3, 1e-5, 100)", 100),
        ("warmup(linear(1e-3, 5e-4, 90), 10) * 2", 100),
        ("piecewise([0, 50, 100], [0, 1e-3, 1e-4])", 100),
        ("plateau(polynomial(1e-3, 1e-4, 99.5, 0.5), mode='min', patience=1)", 100),
        ("step_decay(1e-3, [50, 100])", 300),
        ("piecewise([0, 100], [1e-3, 1e-4], shape='constant')", 300),
        ("from_values([3e-3, 2e-3, 1e-3])", 300),
        ("cosine_restarts(1e-3, 100, end=1e-5)", 300),
        ("warmup(1e-3, 100)", 300),
        ("chain(cosine(1e-3, 1e-4, 50), linear(1e-4, 1e-3, 50))", 300),
        ("cosine(1e-3, 1e-4, 100) * exponential(1, 0.99)", 300),
    ],
)
def test_only_a_last_falling_ramp_finishes(rate, updates, options):
    assert len(to_the_end(new(rate, **options))) == updates


def cooling_from_50_to_80():
    scheduler = new(1.0)
    to_the_end(scheduler, most=50)
    scheduler.finish(30)
    to_the_end(scheduler, most=10)
    return scheduler.state_dict()


@pytest.mark.parametrize(
    ("steps", "expected"),
    [(80, [1 - k / 30 for k in range(10, 30)]), (81, [1.0] * 21), (50, [])],
)
def test_it_is_extended_only_by_a_limit_past_its_ending(steps, expected, capsys, recwarn):
    scheduler = new(1.0, steps=steps)
    scheduler.load_state_dict(cooling_from_50_to_80())
    assert to_the_end(scheduler) == pytest.approx(expected)
    assert ("extended" in capsys.readouterr().out) == (steps == 81)


def test_a_limit_that_is_newly_given_and_already_passed_has_finished(capsys, tmp_path):
    scheduler = new(1.0, control=tmp_path)
    to_the_end(scheduler, most=100)
    shorter = new(1.0, steps=50)
    shorter.load_state_dict(scheduler.state_dict())
    assert shorter.finished and capsys.readouterr().out == ""


@pytest.mark.parametrize("later", [[800], [100], [10, 5000, 0, 300]])
@pytest.mark.parametrize("is_resumed", [False, True])
def test_a_finish_counts_updates_however_many_tokens_they_have(later, is_resumed):
    scheduler = new(1.0)
    for count in [100] * 100 + [800] * 50:
        scheduler.step(count=count)
    scheduler.finish(100)

    def step(scheduler):
        scheduler.step(count=later[scheduler.last_epoch % len(later)])

    rates = to_the_end(scheduler, step, most=40)
    if is_resumed:
        state, scheduler = scheduler.state_dict(), new(1.0)
        scheduler.load_state_dict(state)
    rates += to_the_end(scheduler, step)
    assert rates == pytest.approx([1 - k / 100 for k in range(100)], abs=0.011)
    assert (scheduler.last_epoch, scheduler.get_last_lr()) == (250, [0])


@pytest.mark.parametrize("options", [{}, {"budget": "1h"}], ids=["plain", "with a run"])
@pytest.mark.parametrize("tokens", [None, 1, 4096])
def test_a_jump_makes_a_finish_no_longer(tokens, options):
    scheduler = new(1.0, **options)
    for step in (100, 5000):
        scheduler.seek(step)
        scheduler.optimizer.step()
    scheduler.finish(10)
    step = Scheduler.step if tokens is None else lambda s: s.seek(s.last_epoch + tokens)
    assert to_the_end(scheduler, step) == pytest.approx([1 - k / 10 for k in range(10)])


def test_messages_say_when_they_count_tokens(tmp_path, capsys):
    from schedgen._run.folder import RunFolder

    scheduler = new(1.0, control=tmp_path)
    scheduler.step(count=4096)
    RunFolder(tmp_path).post({"kind": "finish", "steps": 2})
    to_the_end(scheduler, lambda s: s.step(count=4096), most=10**6)
    assert "in 8,192 tokens" in capsys.readouterr().out


def test_finishing_many_groups_looks_at_each_schedule_a_few_times(monkeypatch):
    from schedgen._core import running

    scheduler, calls = new(dict.fromkeys(range(200), sg.cosine(1, 0, 99)), groups=200), []
    own_end = running.own_end
    monkeypatch.setattr(running, "own_end", lambda each: calls.append(each) or own_end(each))
    scheduler.finish(10)
    assert len(calls) <= 200 * 5
