"""A hypothesis strategy for random trees of combinators."""

from hypothesis import strategies as st

import schedgen as sg

numbers = st.one_of(
    st.sampled_from([0.0, 1.0, 3e-5, 1e-12, -1 / 3]), st.floats(-4, 4, allow_subnormal=False)
)
positives = st.floats(1e-6, 4)
lengths = st.one_of(st.integers(1, 40), st.floats(1, 40), st.sampled_from([1.1, 2.5, 3.3]))
shapes = st.sampled_from(["linear", "cosine", "sqrt", "constant"])
factors = st.one_of(st.sampled_from([0.5, 1.0]), st.floats(0.3, 1))
growths = st.sampled_from([1.0, 1.0, 2.0, 1.1, 0.5, 0.9])
counts = st.one_of(st.none(), st.integers(1, 4))
marks = st.lists(st.integers(1, 60), min_size=1, max_size=3, unique=True).map(sorted)


def sized(items, n):
    return st.lists(items, min_size=n, max_size=n)


leaves = st.one_of(
    st.builds(sg.constant, numbers),
    st.builds(sg.ramp, numbers, numbers, lengths, shape=shapes),
    st.builds(sg.ramp, positives, positives, lengths, shape=st.just("geometric")),
    st.builds(sg.linear, numbers, numbers, lengths),
    st.builds(sg.cosine, numbers, numbers, lengths),
    st.builds(sg.polynomial, numbers, numbers, lengths, st.sampled_from([0.5, 2, 1.7])),
    st.builds(sg.exponential, numbers, factors, every=lengths, staircase=st.booleans()),
    st.builds(sg.inverse_time, numbers, positives, power=positives, staircase=st.booleans()),
    st.builds(sg.step_decay, numbers, marks, factors),
    marks.flatmap(
        lambda m: st.builds(sg.piecewise, st.just(m), sized(numbers, len(m)), shape=shapes)
    ),
    st.builds(sg.from_values, st.lists(numbers, min_size=1, max_size=6)),
    st.builds(sg.warmup_linear, numbers, st.just("10%"), st.integers(5, 60)),
    st.builds(sg.warmup_cosine, numbers, lengths, st.integers(41, 90), end=numbers),
    st.builds(sg.wsd, numbers, lengths, lengths, st.just(80), shape=shapes),
    st.builds(sg.inverse_sqrt, numbers, lengths),
    st.builds(sg.one_cycle, numbers, st.integers(4, 60)),
    st.builds(sg.cyclic, numbers, numbers, lengths, decay=factors, gamma=factors),
    st.builds(sg.cosine_restarts, numbers, lengths, end=numbers, growth=growths, decay=factors),
)


def grow(trees):
    part = st.one_of(trees, trees, numbers, st.lists(numbers, min_size=1, max_size=4))
    return st.one_of(
        st.builds(sg.warmup, part, lengths, start=numbers, shape=shapes, overlap=st.booleans()),
        st.builds(sg.cooldown, part, lengths, st.integers(40, 90), end=numbers, shape=shapes),
        marks.flatmap(lambda m: sized(part, len(m) + 1).map(lambda p: sg.chain(*p, milestones=m))),
        st.builds(lambda a, b, n: sg.chain(a, b, durations=[n]), part, part, lengths),
        st.builds(
            sg.cycle, part, lengths, growth=growths, decay=factors, base=numbers, count=counts
        ),
        st.builds(lambda a, b: a + b, trees, st.one_of(trees, numbers)),
        st.builds(lambda a, b: b - a / 3, trees, st.one_of(trees, numbers)),
        st.builds(sg.multiply, part, part),
        st.builds(sg.clip, part, low=part),
        st.builds(sg.clip, part, high=part),
        st.builds(sg.skip, part, lengths),
        st.builds(sg.stretch, part, st.sampled_from([0.5, 1.1, 3]), staircase=st.booleans()),
        st.builds(sg.rounded, part, st.integers(1, 3)),
        st.builds(lambda s, n: sg.warmup(s.seek(n), 2), trees, st.integers(0, 9)),
        st.builds(
            sg.plateau,
            part,
            mode=st.sampled_from(["min", "max"]),
            patience=st.integers(0, 2),
            factor=factors,
            cooldown=st.integers(0, 1),
            average=st.integers(1, 2),
        ),
    )


trees = st.recursive(leaves, grow, max_leaves=6)
