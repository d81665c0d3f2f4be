import json
import math
from types import SimpleNamespace

import pytest
from support import python

import schedgen as sg


def exploring():
    agent = SimpleNamespace(epsilon=None)
    halving = sg.plateau(1.0, mode="min", patience=1, factor=0.5)
    return agent, sg.bind(agent, epsilon=sg.linear(1, 0, 10) * halving)


def test_it_takes_expressions_and_blocks():
    agent = SimpleNamespace(a=None, b=None, c=None)
    block = {"@schedules": "schedgen.linear.v1", "start": 0, "end": 8, "steps": 4}
    assert sg.bind(agent, a="linear(4, 0, 4)", b=block, c=".5").step() == {"a": 3, "b": 2, "c": 0.5}
    with pytest.raises(sg.ScheduleError, match=r"bind: a=.*no @schedules"):
        sg.bind(agent, a={"start": 1})


def test_a_reduction_is_set_at_once_and_does_not_advance():
    agent, binding = exploring()
    binding.seek(2)
    assert [binding.observe(1), binding.observe(1)] == [{"epsilon": 0.8}, {"epsilon": 0.4}]
    with pytest.warns(UserWarning, match="not finite"):
        binding.observe(math.nan)
    assert (agent.epsilon, binding.step()) == (0.2, {"epsilon": 0.7 / 4})


def test_a_plateau_in_two_attributes_receives_each_metric_once():
    shared = sg.plateau(1.0, mode="min", patience=2, factor=0.5)
    binding = sg.bind(SimpleNamespace(a=0, b=0), a=shared, b=shared)
    assert [binding.observe(1)["b"] for _ in range(3)] == [1, 1, 0.5]


def test_the_state_is_its_own_though_another_binding_moves_the_schedule():
    shared, agent = sg.linear(0, 10, 10), SimpleNamespace(a=None)
    first, second = sg.bind(SimpleNamespace(a=None), a=shared), sg.bind(agent, a=shared)
    first.seek(3)
    second.seek(8)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert (agent.a, second.step()) == (3, {"a": 4})


def test_a_state_that_does_not_fit_changes_nothing():
    agent, binding = exploring()
    other = sg.bind(SimpleNamespace(tau=None), tau=1)
    with pytest.raises(sg.ScheduleError, match=r"load_state_dict: .*'tau'"):
        binding.load_state_dict(other.state_dict())
    assert (agent.epsilon, binding.step()) == (1, {"epsilon": 0.9})


@pytest.mark.slow
def test_binding_loads_no_framework():
    code = (
        "import sys, types, schedgen;"
        "schedgen.bind(types.SimpleNamespace(a=0), a='linear(0, 1, 2)'); print(*sys.modules)"
    )
    loaded = python("-c", code).stdout.split()
    assert "schedgen.binding" in loaded
    assert not {"torch", "jax", "optax", "keras", "transformers", "lightning", "thinc"} & {*loaded}


def test_an_observation_with_a_nan_in_it_is_a_miss_and_the_state_stays_json():
    rate = sg.plateau(1, mode="min", patience=1, factor=0.5, average=2)
    binding = sg.bind(SimpleNamespace(a=None), a=rate)
    with pytest.warns(UserWarning, match="no improvement"):
        assert binding.observe(math.nan) == {"a": 1}
    binding.load_state_dict(json.loads(json.dumps(binding.state_dict(), allow_nan=False)))
    assert binding.observe(1) == {"a": 0.5}
    assert binding.state_dict()["schedules"]["a"]["plateaus"][0]["best"] is None


def test_each_binding_has_its_own_copy():
    rate = sg.linear(1.0, 0.0, 100)
    first = sg.bind(SimpleNamespace(e=None), e=rate)
    for _ in range(100):
        first.step()
    second = SimpleNamespace(e=None)
    sg.bind(second, e=rate)
    assert (second.e, rate.step) == (1.0, 0)


@pytest.mark.parametrize(
    ("length", "argument", "middle"), [("100%", "steps", 5), ("2 epochs", "steps_per_epoch", 10)]
)
def test_the_advice_for_a_length_that_needs_the_run_works(length, argument, middle):
    target, decay = SimpleNamespace(decay=None), sg.cosine(0.5, 1, length)
    advice = rf"schedgen\.cosine\(\.\.\.\)\.fit\({argument}=\.\.\.\)"
    with pytest.raises(sg.ScheduleError, match=advice):
        sg.bind(target, decay=decay)
    with pytest.raises(sg.ScheduleError, match=advice):
        sg.registration.registry.get("schedgen.cosine.v1")(0.5, 1, length)
    assert sg.bind(target, decay=decay.fit(**{argument: 10})).seek(middle) == {"decay": 0.75}
