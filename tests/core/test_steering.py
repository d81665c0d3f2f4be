"""`scale`, `finish` and `cooldown_on_plateau`, against a plain reference and by hand."""

import copy
import json
import math
import pickle
import re
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import resolve, take
from thinc.api import Adam, decaying
from trees import trees

import schedgen as sg
from schedgen.integrations import thinc

SHAPES = {
    "linear": lambda p: p,
    "cosine": lambda p: (1 - math.cos(math.pi * p)) / 2,
    "sqrt": math.sqrt,
    "constant": lambda p: 0,
}


class Reference:
    """A list of changes, replayed for each value over a schedule that is never steered."""

    def __init__(self, plain):
        self.plain, self.step, self.changes, self.end = plain, 0, [], None

    def at(self, t):
        value = self.plain.at(t)
        for step, change in self.changes:
            value = change(value, t - step) if t >= step else value
        return value

    def scale(self, factor):
        self.changes.append((self.step, lambda value, _: value * factor))

    def decay_end(self):
        """Its length, if it has a `total_steps` or then rests at zero."""
        end = math.ceil(self.plain.length or 0)
        has_total = re.search(r"warmup_\w+\(|wsd|one_cycle|cooldown\(", repr(self.plain))
        return end if has_total or not self.plain.at(range(end, end + 1000)).any() else 0

    def finish(self, steps, end, shape):
        start = self.at(self.step)
        if self.step < self.decay_end():
            steps = min(steps, self.decay_end() - self.step)

        def falling(_, done):
            return start + (end - start) * SHAPES[shape](done / steps) if done < steps else end

        if self.end is None or self.step + steps < self.end:
            self.end, falling.is_finish = self.step + steps, True
            self.changes.append((self.step, falling))

    def observe(self, metric):
        if not any(hasattr(each, "is_finish") and at <= self.step for at, each in self.changes):
            self.plain.seek(self.step).observe(metric)


actions = st.one_of(
    st.tuples(st.just("next"), st.integers(1, 20)),
    st.tuples(st.just("seek"), st.integers(0, 80)),
    st.tuples(st.just("observe"), st.integers(0, 3)),
    st.tuples(st.just("scale"), st.sampled_from([0.5, 2, 1.7])),
    st.tuples(
        st.just("finish"), st.integers(0, 30), st.floats(0, 1), st.sampled_from(list(SHAPES))
    ),
    st.tuples(st.sampled_from(["state", "pickle", "copy"])),
)


@given(trees, st.lists(actions, max_size=14))
def test_any_sequence_agrees_with_the_reference(tree, sequence):
    tree = sg.skip(tree, 0) / 1  # in floats, as steering keeps ints whole
    rate, reference = copy.copy(tree), Reference(copy.copy(tree))
    for name, *given_ in sequence:
        if name == "next":
            expected = [reference.at(reference.step + i) for i in range(given_[0])]
            assert take(rate, given_[0]) == pytest.approx(expected, rel=1e-9, abs=1e-12)
            reference.step += given_[0]
        elif name == "seek":
            reference.step = rate.seek(*given_).step
        elif name == "finish":
            rate.finish(given_[0], end=given_[1], shape=given_[2])
            reference.finish(*given_)
        elif name == "state":
            state, rate = json.dumps(rate.state_dict()), copy.copy(tree)
            rate.load_state_dict(json.loads(state))
        elif name in ("pickle", "copy"):
            rate = pickle.loads(pickle.dumps(rate)) if name == "pickle" else copy.copy(rate)
        else:
            getattr(rate, name)(*given_)
            getattr(reference, name)(*given_)
        assert (rate.step, len(rate.changes)) == (reference.step, len(reference.changes))
        assert rate.finished == (reference.end is not None and reference.step >= reference.end)
    expected = [reference.at(t) for t in range(0, 150, 3)]
    assert rate.values(150)[::3].tolist() == pytest.approx(expected, rel=1e-9, abs=1e-12)


def test_it_reaches_a_generator_that_was_handed_out_and_no_other_schedule():
    part = sg.constant(1.0)
    rate, other = part * 2, part * 2
    native = rate.generator()
    assert next(native) == 2
    rate.scale(0.25)
    assert (next(native), next(other), next(part), rate.at(0)) == (0.5, 2, 1, 2)


def test_a_steered_schedule_nests_prints_and_goes_through_a_config_as_it_stands():
    rate = sg.linear(8, 0, 8).seek(2)
    rate.finish(2, end=1 / 3)
    wanted = [8, 7, 6, (6 + 1 / 3) / 2, 1 / 3, 1 / 3]
    for twin in (sg.parse(repr(rate)), resolve(rate.to_config())):
        assert take(twin, 6) == pytest.approx(wanted, rel=1e-15)
    assert take(2 * rate, 3) == pytest.approx([2 * value for value in wanted[2:5]])


def test_thousands_of_changes_do_not_nest():
    rate = sg.constant(1.0)
    for _ in range(1200):
        next(rate)
        rate.scale(0.999)
    assert next(copy.copy(rate)) == pytest.approx(0.999**1200)


@pytest.mark.parametrize(
    ("method", "options", "cause"),
    [
        *[("scale", {"factor": bad}, "factor") for bad in (0, -1, math.nan, math.inf, "x", True)],
        *[("finish", {"steps": bad}, "steps") for bad in (-1, 1.5, "soon", None)],
        ("finish", {"steps": "1 epoch"}, "steps.*must be a number, or a share"),
        ("finish", {"steps": 5, "end": math.nan}, "end"),
        ("finish", {"steps": 5, "shape": math.sqrt}, "shape"),
        ("finish", {"steps": 5, "shape": "geometric"}, "shape"),
    ],
)
def test_a_wrong_argument_is_named_and_changes_nothing(method, options, cause):
    rate = sg.constant(1.0).seek(3)
    with pytest.raises(sg.ScheduleError, match=f"^{method}: {cause}"):
        getattr(rate, method)(**options)
    assert rate.state_dict() == sg.constant(1.0).seek(3).state_dict()


@pytest.mark.parametrize("change", [1, {}, {"step": 1, "kind": "scale", "factor": 0}])
def test_a_damaged_change_is_refused(change):
    with pytest.raises(sg.ScheduleError, match=r"changes\[0\]"):
        sg.constant(1).load_state_dict(
            {"version": 2, "step": 1, "plateaus": [], "changes": [change]}
        )


def test_the_first_stall_finishes_the_whole_schedule_around_it():
    inner = sg.cooldown_on_plateau(1.0, mode="min", patience=2, fraction=0.25, end=0.2)
    rate = (3 * sg.warmup(inner, 6)).seek(20)
    for loss in (2, 1, 1, 1, 5, 5, 5):
        rate.observe(loss)
    assert take(rate, 7) == pytest.approx([3, 2.52, 2.04, 1.56, 1.08, 0.6, 0.6])
    assert [(c["step"], c["by"]) for c in rate.changes] == [(20, "stall")] and not inner.changes


@pytest.mark.parametrize(
    "rate", [lambda: 0.5, lambda: sg.constant(0.5), lambda: sg.as_schedule(decaying(0.5, 0))]
)
def test_a_thinc_optimizer_is_steered_from_its_next_update(rate):
    optimizer, used = Adam(rate(), beta1=sg.constant(0.8)), []
    thinc.scale(optimizer, 2)
    thinc.finish(optimizer, 4)
    while not thinc.finished(optimizer):
        used.append(optimizer.learn_rate)
        optimizer.step_schedules()
    assert (used, optimizer.learn_rate, optimizer.b1) == ([1, 0.75, 0.5, 0.25], 0, 0.8)
    anew = Adam(rate(), beta1=sg.constant(0.8))
    thinc.load_state_dict(anew, thinc.state_dict(optimizer))
    assert thinc.finished(anew) and anew.learn_rate == 0


def test_a_binding_is_steered_alone_and_in_proportion():
    rate = sg.plateau(4.0, mode="min", patience=1, factor=0.5)
    first, second = (sg.bind(SimpleNamespace(a=0, b=0), a=rate, b=1) for _ in range(2))
    for loss in (5, 4, 3):
        assert first.observe(loss) == second.observe(loss) == {"a": 4, "b": 1}
    assert first.scale(2) == {"a": 8, "b": 2}
    first.finish(2, end=4)
    assert [first.step(), first.step()] == [{"a": 6, "b": 1.5}, {"a": 4, "b": 1}]
    assert first.finished and not second.finished and second.step() == {"a": 4, "b": 1}
    with pytest.raises(sg.ScheduleError, match="Binding has its own copy"):
        rate.scale(2)


@pytest.mark.parametrize(
    ("around", "end"),
    [
        (lambda s: s * 2, 4),
        (lambda s: sg.clip(s**2 + 1, high=5), 4),
        (lambda s: sg.warmup(s, 3), 7),
        (lambda s: sg.stretch(s, 2), 8),
        (lambda s: sg.skip(sg.noise(s, 0.1), 1), 3),
        (lambda s: sg.chain(s, 1.0, milestones=[2]), None),
    ],
)
def test_a_schedule_around_a_finishing_one_finishes_with_it(around, end):
    rate = sg.constant(1.0)
    rate.finish(4)
    outer = around(rate)
    assert next((step for step in range(20) if outer.seek(step).finished), None) == end


@pytest.mark.parametrize("around", [lambda s: s, lambda s: sg.warmup(s, 3)])
def test_a_metric_for_a_schedule_that_was_copied_is_an_error_that_names_the_owner(around):
    inner = sg.plateau(1.0, mode="min", patience=1)
    rate = around(inner)
    binding = sg.bind(SimpleNamespace(a=0), a=rate)
    for act in (rate.observe, inner.observe, rate.send, rate.scale, rate.finish):
        with pytest.raises(sg.ScheduleError, match=r"Call the Binding's (observe|scale|finish)"):
            act(1)
    del binding
    rate.scale(0.5)
    assert rate.at(5) == 0.5


def test_a_steered_schedule_at_the_limit_of_nesting_prints():
    rate = sg.constant(1.0)
    for _ in range(100):
        rate = sg.warmup(rate, 1)
    rate.scale(0.5)
    assert repr(rate).startswith("resumed(warmup(warmup(")
