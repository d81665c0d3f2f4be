import json
import os
import random
import zipfile

import numpy as np
import pytest
from support import FIXTURES, python

import schedgen as sg

os.environ.setdefault("KERAS_BACKEND", "jax")
pytest.importorskip(os.environ["KERAS_BACKEND"], reason="needs the extra `test-jax`")
keras = pytest.importorskip("keras", reason="needs Keras: install the extra `keras`")

from schedgen.integrations.keras import to_keras

schedules = keras.optimizers.schedules
X = np.linspace(-1, 1, 32, dtype="float32").reshape(16, 2)


def compiled(rate):
    layer = keras.layers.Dense(1, kernel_initializer="ones")
    model = keras.Sequential([keras.Input((2,)), layer])
    model.compile(keras.optimizers.Adam(rate), "mse")
    return model


def fit(model, epochs):
    model.fit(X, np.sin(X[:, :1]), batch_size=4, epochs=epochs, shuffle=False, verbose=0)
    return np.concatenate([weight.ravel() for weight in model.get_weights()])


@pytest.mark.slow
def test_a_fit_that_is_saved_and_resumed_ends_with_the_weights_of_kerass_schedule(tmp_path):
    model = compiled(to_keras("warmup_cosine(0.1, '1 epoch', '100%')", 20, steps_per_epoch=4))
    fit(model, 2)
    model.save(tmp_path / "model.keras")
    resumed = fit(keras.saving.load_model(tmp_path / "model.keras"), 4)
    theirs = schedules.CosineDecay(0.0, 16, warmup_target=0.1, warmup_steps=4)
    np.testing.assert_array_equal(resumed, fit(model, 4))
    np.testing.assert_allclose(resumed, fit(compiled(theirs), 6), rtol=0, atol=1e-6)


@pytest.mark.slow
def test_a_new_process_loads_the_model(tmp_path):
    compiled(to_keras(sg.from_function(lambda t: 8 - t), 4)).save(tmp_path / "model.keras")
    code = (
        "import sys, keras, schedgen.integrations.keras;"
        "print(float(keras.saving.load_model(sys.argv[1]).optimizer.learning_rate))"
    )
    assert python("-c", code, tmp_path / "model.keras").stdout.strip() == "8.0"


def assert_falls_from_8_to_4(schedule):
    assert [float(schedule(step)) for step in (0, 1, 4, 9)] == [8, 7, 4, 4]


@pytest.mark.parametrize(
    "source",
    [
        sg.chain(8, sg.linear(7, 0, 7), milestones=[1]),
        sg.linear(10, 0, 10).seek(2),
        sg.as_schedule(iter(range(8, 0, -1))),
        {"@schedules": "schedgen.linear.v1", "start": 8, "end": 4, "steps": "100%"},
        sg.linear(8, 4, "100%"),
    ],
)
def test_any_source_survives_kerass_serialization(source):
    stored = json.dumps(schedules.serialize(to_keras(source, 4)))
    assert_falls_from_8_to_4(schedules.deserialize(json.loads(stored)))


@sg.register("test_keras.dice.v1")
def dice():
    while True:
        yield random.random()


@sg.register("test_keras.any_peak.v1")
def any_peak():
    return sg.linear(random.random(), 0, 9)


@pytest.mark.parametrize(
    "build",
    [
        dice,
        any_peak,
        lambda: sg.warmup(dice() * 2, 2),
        lambda: sg.get("warmup_linear.v1")(0.1, 2.5, 9),
        lambda: sg.noise(sg.linear(1, 0, 9), 0.1),
    ],
)
def test_what_is_loaded_has_the_values_that_were_saved(build):
    source = build()
    stored = json.dumps(schedules.serialize(to_keras(source, 9)))
    loaded = schedules.deserialize(json.loads(stored))
    np.testing.assert_array_equal(loaded(np.arange(10)), source.values(10).astype("float32"))


def test_a_built_in_schedule_is_saved_as_its_config():
    assert len(json.dumps(schedules.serialize(to_keras("cosine(1, 0, '100%')", 10**5)))) < 500


def test_a_value_that_float32_cannot_hold_is_an_error():
    with pytest.raises(sg.ScheduleError, match=r"to_keras: .*step 1, which float32 cannot"):
        to_keras([1, 1e39], 5)


def test_the_stored_format_opens_and_a_newer_one_does_not():
    """Its schedule warms up to 0.1 in 4 steps, and falls along a cosine until step 20."""
    with zipfile.ZipFile(FIXTURES / "e938f2e" / "keras_models" / "cosine.keras") as archive:
        optimizer = json.loads(archive.read("config.json"))["compile_config"]["optimizer"]
    stored = optimizer["config"]["learning_rate"]
    schedule = schedules.deserialize(stored)
    assert [float(schedule(step)) for step in (2, 4, 12, 20)] == pytest.approx([0.05, 0.1, 0.05, 0])
    with pytest.raises(sg.ScheduleError, match="newer release"):
        type(schedule).from_config(stored["config"] | {"version": 2})


def test_a_plateau_is_an_error_that_names_the_callback():
    with pytest.raises(sg.ScheduleError, match=r"to_keras: schedule=.*ScheduleCallback"):
        to_keras(sg.plateau(1, mode="min", patience=1), 5)


def test_what_keras_would_ignore_is_an_error():
    optimizer = keras.optimizers.AdamW()
    with pytest.raises(sg.ScheduleError, match="compiles weight_decay"):
        sg.bind(optimizer, weight_decay=sg.linear(0, 1, 9))
    sg.bind(optimizer, learning_rate=sg.linear(0, 1, 4)).step()
    assert float(optimizer.learning_rate) == 0.25
    with pytest.raises(sg.ScheduleError, match="only as learning_rate"):
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile(keras.optimizers.AdamW(weight_decay=to_keras(sg.linear(0, 1, 9), 9)), "mse")
        model.fit(np.ones((2, 1)), np.ones(2), verbose=0)
