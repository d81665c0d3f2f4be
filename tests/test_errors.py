import pickle

import pytest

import schedgen as sg


def test_an_error_carries_its_section_function_and_problem():
    inner = {"@schedules": "schedgen.wsd.v1", "peak": "x", "warmup_steps": 1, "decay_steps": 1}
    block = {"@schedules": "schedgen.skip.v1", "steps": 0, "schedule": inner | {"total_steps": 9}}
    with pytest.raises(sg.ScheduleError) as caught:
        sg.from_config({"rate": block})
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert (error.section, error.function, error.file) == ("rate.schedule", "wsd", None)
        assert error.problem.startswith("peak='x' is not a number")
        assert str(error) == f"[rate.schedule] wsd: {error.problem}"
