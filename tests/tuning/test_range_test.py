"""`sweep` and `find-lr`, on tiny models. benchmarks/ has the real measurements."""

import itertools
import json
import math

import numpy as np
import pytest
from pipelines import train_here, write_config
from support import python

import schedgen as sg
from schedgen._config.reading import load
from schedgen.tuning import find_lr, sweep

RATES = np.geomspace(1e-6, 100, 200)


def descent(curvature, offset=0.0):
    """Gradient descent on a parabola, which diverges at rates over 2 / curvature."""
    position = [1.0]

    def update(rate):
        position[0] -= rate * curvature * position[0]
        return position[0] * position[0] + offset

    return update


@pytest.mark.parametrize("offset", [0.0, -3.0])
@pytest.mark.parametrize("curvature", [1.0, 100.0])
def test_sweep_suggests_a_rate_that_is_stable_and_fast(curvature, offset):
    found = sweep(descent(curvature, offset))
    assert 0.1 / curvature < found.peak < 2 / curvature
    assert len(found.rates) < 200 and found.rates == pytest.approx(RATES[: len(found.rates)])


def test_sweep_gives_a_block_for_the_run():
    found = sweep(descent(1.0), total_steps=1000)
    assert found.peak < sweep(descent(1.0)).peak
    assert f"peak = {found.peak}" in found.block and "total_steps = 1000" in found.block


@pytest.mark.parametrize(
    ("update", "options", "problem"),
    [
        (lambda rate: None, {}, "sweep: update returned None"),
        (lambda rate: np.ones(3), {}, "as one number"),
        (0.1, {}, "not a function"),
        (abs, {"start": 1, "end": 0.1}, "must be above start"),
        (abs, {"total_steps": 0}, "total_steps"),
    ],
)
def test_sweep_rejects_bad_input(update, options, problem):
    with pytest.raises(sg.ScheduleError, match=problem):
        sweep(update, **options)


def test_a_loss_that_is_not_finite_ends_the_sweep():
    found = sweep(lambda rate: math.nan)
    assert (found.peak, found.losses) == (None, []) and "lower start" in found.reason


@pytest.mark.slow
def test_find_lr_end_to_end(tmp_path):
    pytest.importorskip("matplotlib")
    config = write_config(tmp_path)
    before = config.read_bytes()
    done = python(
        "-m",
        "schedgen",
        "find-lr",
        config,
        "--json",
        "-o",
        tmp_path / "a.png",
        "--training.batcher.size",
        8,
    )
    found = json.loads(done.stdout)
    assert 1e-3 < found["peak"] < 0.3 and len(found["rates"]) <= 200
    assert found["rates"][:3] == pytest.approx(RATES[:3])
    assert found["losses"][0] == pytest.approx(0.75, abs=0.01)  # an even guess among four tags
    assert f"peak = {found['peak']}" in found["block"] and 'total_steps = "100%"' in found["block"]
    assert (tmp_path / "a.png").exists() and config.read_bytes() == before


@pytest.mark.slow
def test_the_block_follows_a_run_that_epochs_end(tmp_path):
    config = write_config(tmp_path, {"training.max_steps": 0, "training.max_epochs": 2})
    found = find_lr(config, steps=20, end=1e-5)
    assert (found.peak, found.block, found.total_steps) == (None, None, 2 * 600 // 4)


@pytest.mark.slow
def test_a_run_that_patience_ends_gets_a_decay_of_its_own_length(tmp_path):
    changes = {"training.max_steps": 20000, "training.patience": 100, "training.batcher.size": 30}
    config, written = write_config(tmp_path, changes), tmp_path / "new.cfg"
    config.write_bytes(b"\xef\xbb\xbf# caf\xe9\r\n" + config.read_bytes().replace(b"\n", b"\r\n"))
    found = find_lr(config, write=written)
    steps = 6 * 600 // 30
    assert f"total_steps = {steps}" in found.block  # so it is right when it is pasted alone
    training = load(written)["training"]
    assert (training["max_steps"], training["patience"]) == (steps, 0)
    assert sg.from_config(written, steps=steps).at([12, steps]).tolist() == [found.peak, 0]
    assert written.read_bytes().startswith(b"\xef\xbb\xbf# caf\xe9\r\n[paths]\r\n")
    with pytest.raises(sg.ScheduleError, match="--force"):
        find_lr(config, write=written)
    with pytest.raises(sg.ScheduleError, match="is the input"):
        find_lr(config, write=config, force=True)


@pytest.mark.slow
def test_one_component_is_tested_while_the_others_keep_their_rates(tmp_path):
    """With the optimizer's rate at zero, only a rate that reaches the tagger can lower the loss."""
    config = write_config(tmp_path, {"training.optimizer.learn_rate": 0.0})
    found = find_lr(config, component="tagger", write=tmp_path / "new.cfg", end=1000)
    assert min(found.smoothed) < found.losses[0] / 2
    assert list(found.changes) == ["training.before_update"]
    before, (after, _) = train_here(config)[0], train_here(tmp_path / "new.cfg")
    same = [before.get_pipe(n).to_bytes() == after.get_pipe(n).to_bytes() for n in after.pipe_names]
    assert same == [True, False]
    with pytest.raises(sg.ScheduleError, match="Did you mean 'tagger'"):
        find_lr(config, component="tager")


@pytest.mark.parametrize("bad", [5, 70])
def test_one_loss_that_is_not_finite_changes_no_suggestion(bad):
    def peak(bad):
        updates = itertools.count()

        def update(rate):
            return math.nan if next(updates) == bad else 1 + rate - min(rate * 30, 0.9)

        return sweep(update).peak

    assert 0.01 < peak(bad) == peak(None)


@pytest.mark.slow
def test_code_runs_once_and_each_model_is_freed_before_the_next(tmp_path):
    config = write_config(tmp_path, {"training.before_update": {"@callbacks": "tests.alive.v1"}})
    config.write_bytes(config.read_bytes().replace(b"\n", b"\r"))
    (tmp_path / "f.py").write_text(
        "import spacy, weakref\n"
        "spacy.tokens.Doc.set_extension('set_by_code', default=0)\n"
        "seen = weakref.WeakSet()\n"
        "def note(nlp, info):\n"
        "    seen.add(nlp)\n"
        "    assert len(seen) == 1\n"
        "spacy.registry.callbacks('tests.alive.v1', func=lambda: note)\n"
    )
    for name in ("tagger", "tok2vec"):
        assert len(find_lr(config, component=name, code=tmp_path / "f.py", steps=20).rates) > 5


@pytest.mark.slow
def test_a_random_torch_encoder_is_not_pretrained(tmp_path):
    pytest.importorskip("torch", reason="needs torch: install the extra `torch`")
    from schedgen.tuning.jobs import Job
    from schedgen.tuning.outlines import outline_of

    embed = {
        "@architectures": "spacy.MultiHashEmbed.v2",
        "width": 16,
        "attrs": ["NORM"],
        "rows": [50],
    }
    model = {
        "@architectures": "spacy.Tok2Vec.v2",
        "embed": embed | {"include_static_vectors": False},
        "encode": {
            "@architectures": "spacy.TorchBiLSTMEncoder.v1",
            "width": 16,
            "depth": 1,
            "dropout": 0.0,
        },
    }
    config = write_config(tmp_path, {"components.tok2vec.model": model})
    outline = outline_of(Job.read(config, None, None, -1).start())
    assert (outline.trained, outline.pretrained) == (["tok2vec", "tagger"], [])


@pytest.mark.slow
def test_a_bag_of_words_under_early_stopping_gets_no_suggestion(tmp_path):
    from components import write_for

    limits = {"training.max_steps": 20000, "training.patience": 1600}
    found = find_lr(write_for(tmp_path, "textcat", ["A", "B"], limits), write=tmp_path / "new.cfg")
    assert found.peak is None and "No suggestion" in found.reason
    assert not (tmp_path / "new.cfg").exists()


def test_it_says_why_the_peak_differs_from_the_valley():
    def update(rate):
        return 1 - 0.9 * math.exp(-((math.log10(rate) + 2) ** 2)) + max(rate - 0.3, 0)

    near, far = (sweep(update, total_steps=steps).reason for steps in (800, 10**6))
    assert "multiplied by 0.5" in near and "1,800" not in near and "300 to 1,800 steps" in far
