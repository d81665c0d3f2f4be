"""thinc 9, whose optimizer takes only native generators and whose own schedules are callables."""

import numpy as np
import pytest
import thinc
from support import resolve

import schedgen as sg

pytestmark = pytest.mark.skipif(not thinc.__version__.startswith("9."), reason="needs thinc 9")


def rates_used(optimizer, n):
    """SGD on a gradient of one moves a weight by the rate."""
    used = []
    for _ in range(n):
        weights, _ = optimizer((0, "W"), np.zeros(1, "float32"), np.ones(1, "float32"))
        used.append(-float(weights[0]))
        optimizer.step_schedules()
    return used


def test_its_optimizer_runs_a_schedule_from_a_config():
    child = {"@schedules": "decaying.v1", "base_rate": 1.0, "decay": 1.0}
    rate = {"@schedules": "schedgen.warmup.v1", "steps": 2, "schedule": child}
    optimizer = resolve({"@optimizers": "SGD.v1", "learn_rate": rate})
    assert rates_used(optimizer, 5) == pytest.approx([0, 0.5, 1, 1 / 2, 1 / 3])


def test_python_callers_pass_the_native_generator():
    from thinc.api import SGD

    assert rates_used(SGD(sg.linear(1, 0, 2).generator()), 3) == [1, 0.5, 0]
