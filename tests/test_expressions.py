import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import take

import schedgen as sg

FUNCTIONS = [name for name in sg.__all__ if name.islower()] + ["decaying.v1", "constant_then.v1"]
atoms = st.sampled_from(
    [
        "0",
        "1",
        "2",
        "10",
        "0.5",
        "-1",
        "1e308",
        "1e-320",
        "1e999",
        "2**53",
        "None",
        "True",
        "'10%'",
        "'max'",
        "'cosine'",
        "[]",
        "[1, 2]",
        "{}",
        "x",
        "1j",
        "''",
    ]
)
keywords = st.sampled_from(
    [
        "",
        "",
        "",
        "shape=",
        "growth=",
        "decay=",
        "count=",
        "end=",
        "milestones=",
        "durations=",
        "every=",
        "low=",
        "*",
        "**",
    ]
)


def combine(parts):
    arguments = st.lists(st.builds("{}{}".format, keywords, parts), max_size=4).map(", ".join)
    return st.one_of(
        st.builds("{}({})".format, st.sampled_from(FUNCTIONS), arguments),
        st.builds(
            "{}({}, {})".format,
            st.sampled_from(["warmup", "cycle", "skip", "stretch", "exponential"]),
            parts,
            parts,
        ),
        st.builds(
            "({} {} {})".format,
            parts,
            st.sampled_from(["+", "-", "*", "/", "//", "**", "%", "<<"]),
            parts,
        ),
        st.builds("[{}, {}]".format, parts, parts),
    )


@settings(max_examples=settings.default.max_examples * 6)
@given(st.one_of(st.text(max_size=30), st.recursive(atoms, combine, max_leaves=8)))
def test_any_text_gives_a_schedule_or_a_refusal(text):
    try:
        schedule = sg.parse(text)
        values = take(schedule, 3)
    except sg.ScheduleError:
        return
    assert take(sg.parse(repr(schedule)), 3) == values


@pytest.mark.parametrize(
    "text",
    [
        "__import__('pathlib').Path('touched').touch()",
        "open('touched', 'w')",
        "cosine(1, 0, 5).seek(2)",
        "cosine.__globals__",
        "from_function(lambda t: t)",
        "get('os.system')('x')",
        "[x for x in [1]]",
        "constant(f'{1}')",
        "constant(9**9**9**9)",
        "constant((-8) ** 0.5)",
        "constant(1 / 0)",
        "from_values([1] * 10**12)",
        "decaying.v1(1.0, 'a', t=10**12)",
        "constant(**{'value': 1})",
        "constant(value=1, value=2)",
        "constant(0x" + "f" * 20_000 + ")",
        "0x" + "f" * 20_000 + " @ 1",
        "-" * 50_000 + "1",
        "(" * 5000 + "1" + ")" * 5000,
        "skip(" * 150 + "1" + ", 1)" * 150,
        "1" + "+1" * 10**6,
        "constant(1)\0",
        "",
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_hostile_text_is_refused_and_runs_nothing(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(sg.ScheduleError) as caught:
        sg.parse(text)
    assert len(str(caught.value)) < 500
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (" 2 * schedgen.linear(0, 10 // 3, 3) - -1\n", [1, 3, 5]),
        ("schedgen.linear.v1(1 / 4, 2 ** -1, steps=1)", [0.25, 0.5, 0.5]),
        ("warmup((4, 8), 1, overlap=true)", [0, 8, 8]),
        ("1e-3", [0.001] * 3),
    ],
)
def test_names_literals_and_arithmetic(text, values):
    assert take(sg.parse(text), 3) == values


@pytest.mark.parametrize("around", ["{}", "warmup(-({}) * -1, 0)"])
def test_a_long_sum_up_to_the_limit(around):
    terms = " + ".join(f"{n} * linear(1, 0, 2) / 2" for n in range(100))
    assert sg.parse(around.format(terms + " - 1" * 690)).at(1) == 100 * 99 / 8 - 690
    with pytest.raises(sg.ScheduleError, match="limit of 1,000 operators"):
        sg.parse(around.format(terms + " - 1" * 10**5))
    assert sg.parse(repr(sg.from_values([-1e-7] * 2000))).value == -1e-7


def test_division_is_exact():
    for divisor in range(1, 200):
        assert (sg.constant(float(divisor)) / divisor).value == 1.0


@given(
    st.lists(
        st.tuples(st.sampled_from(["+", "-", "*", "/", "//", "* -", "- -"]), st.integers(1, 9)),
        max_size=8,
    )
)
def test_operators_bind_as_in_python(parts):
    text = "7" + "".join(f" {op} {number}" for op, number in parts) + " - 2 ** -1"
    assert sg.parse(text).value == pytest.approx(eval(text))
