"""Configs, through thinc's registry and through `from_config`."""

import math
from itertools import count

import catalogue
import numpy as np
import pytest
from confection import Config
from support import CONFIGS, ROOT, python, resolve, take
from thinc.api import Optimizer, registry

import schedgen as sg
from schedgen import ScheduleError
from schedgen._config.sections import find_blocks
from schedgen._config.writing import format_block

LINEAR = '[rate]\n@schedules = "schedgen.linear.v1"\nstart = {}\nend = 0\nsteps = {}\n'


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.name)
def test_each_shipped_config_resolves(path):
    spacy = pytest.importorskip("spacy")
    config = Config().from_disk(path)
    assert spacy.registry.resolve(config["training"])
    blocks = dict(find_blocks(config))
    assert blocks
    for section, block in blocks.items():
        run = {"max_steps": config["training"]["max_steps"], "optimizer": block}
        resolved = spacy.registry.resolve(run)["optimizer"]
        assert take(resolved, 700) == take(sg.from_config(path, section), 700)


def test_the_example_learns_the_digits():
    pytest.importorskip("sklearn")
    rows = [
        line.split() for line in python(ROOT / "examples" / "digits.py").stdout.splitlines()[1:]
    ]
    assert rows[0][:3] == ["0", "8.00e-04", "0.950"]
    assert rows[-1][:3] == ["600", "8.00e-08", "0.950"]
    assert float(rows[-1][3]) > 0.95


@pytest.mark.parametrize("name", ["Adam.v1", "RAdam.v1", "SGD.v1"])
def test_optimizers_take_schedules_for_every_argument(name):
    attributes = {"learn_rate": "learn_rate", "L2": "L2", "grad_clip": "grad_clip"}
    if name != "SGD.v1":
        attributes |= {"beta1": "b1", "beta2": "b2", "eps": "eps"}
    blocks = {key: sg.linear(0.5, i / 10, 2).to_config() for i, key in enumerate(attributes, 1)}
    optimizer = resolve({"@optimizers": name, **blocks})
    for share in (0, 0.5, 1, 1):
        used = [getattr(optimizer, attribute) for attribute in attributes.values()]
        assert used == pytest.approx(
            [0.5 + (i / 10 - 0.5) * share for i in range(1, len(used) + 1)]
        )
        weights, _ = optimizer((0, "W"), np.ones(2, "float32"), np.ones(2, "float32"))
        assert np.isfinite(weights).all()
        optimizer.step_schedules()


def test_a_schedule_goes_straight_into_an_optimizer():
    assert Optimizer(learn_rate=sg.warmup(count(4), 2, start=2)).learn_rate == 2


@pytest.mark.parametrize("child", ["hello", [], iter([]), (v for v in ())])
def test_what_is_no_child_is_a_value_error(child):
    with pytest.raises(ValueError, match="warmup: schedule="):
        registry.get("schedules", "schedgen.warmup.v1")(child, 2)


def test_children_keep_file_order_past_nine():
    names = [f"p{n}" for n in (3, 10, 2, 1, 11, 9, 8, 7, 6, 5, 4)]
    text = '[rate]\n@schedules = "schedgen.chain.v1"\n' + "".join(
        f'[rate.*.{name}]\n@schedules = "schedgen.constant.v1"\nvalue = {i}\nsteps = 1\n'
        for i, name in enumerate(names)
    )
    config = Config().from_str(Config().from_str(text).to_str())
    assert take(resolve(config["rate"]), 11) == take(sg.from_config(config), 11) == list(range(11))


@pytest.mark.parametrize(
    "content",
    [
        LINEAR.format(0.5, 1000).encode("utf-8-sig"),
        LINEAR.format(0.5, 1000).replace("\n", "\r\n").encode(),
        ("# d\xe9bit\n" + LINEAR.format(0.5, 1000)).encode("cp1252"),
        LINEAR.format(".5", "1_000").encode(),
        LINEAR.format("0.5 # the peak", "1e3  ; steps, not epochs").encode(),
        LINEAR.format('"0.5"', "${run.n} # all of it").encode() + b"[run]\nn = 1000\n",
    ],
)
def test_a_file_as_people_save_it_gives_the_same_values(tmp_path, content):
    (tmp_path / "a.cfg").write_bytes(content)
    assert sg.from_config(tmp_path / "a.cfg").at([0, 500, 1000]).tolist() == [0.5, 0.25, 0]


@pytest.mark.parametrize(
    ("lines", "values"),
    [
        ("schedule = [0.5, .1]\nsteps = 1", [0, 0.5, 0.1]),
        ("schedule = [0.5, 0.1] # two\nsteps = 1", [0, 0.5, 0.1]),
        ('schedule = .5\nsteps = 2\nshape = "constant" # wait\noverlap = True', [0, 0, 0.5]),
        ("schedule = [1, 2, 3]\nsteps = 1\noverlap = true # clock runs", [0, 2, 3]),
    ],
)
def test_values_that_arrive_as_text_are_read_through_thinc_too(lines, values):
    config = Config().from_str(f'[rate]\n@schedules = "schedgen.warmup.v1"\n{lines}')
    assert take(resolve(config["rate"]), 3) == take(sg.from_config(config), 3) == values


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (LINEAR.format("0,5", 10).encode(), r"\[rate\] linear: start='0,5' has a comma"),
        (LINEAR.format(1, "1,000").encode(), "steps='1,000' has a comma"),
        (LINEAR.format(1, 10).replace('v1"', 'v1" # note').encode(), "no comment after"),
        (
            LINEAR.format(1, 10).replace("schedgen.linear.v1", "linear").encode(),
            "'schedgen.linear.v1'",
        ),
        (LINEAR.format(1, "${run.n}").encode(), "run.n"),
        (LINEAR.format(1, "2\nsteps = 3").encode(), "'steps'.*already exists"),
        (b"[a]\nrate = null\n\n[a.rate]\nx = 1", r"line 2, 'rate = null', .*\[a.rate\].*Delete"),
        (LINEAR.format(1, 10).encode("utf-16"), "UTF-16"),
        (b'[r]\n@schedules = "decaying.v1"\nbase_rate = 1.0 # x\ndecay = 1.0', "no comment after"),
        (b"[a.b]\nx = 1", "'a' is not defined"),
        (b"", "is empty"),
        (b"[a]\nx = ${a}", "refers to itself"),
        (b"[a]\nx = 1", "no @schedules block"),
        (b"#" * 3_000_000, "past the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_rightly_names_the_cause(tmp_path, content, cause):
    (tmp_path / "a.cfg").write_bytes(content)
    with pytest.raises(ScheduleError, match=cause):
        sg.from_config(tmp_path / "a.cfg")


def test_from_config_builds_one_section_and_knows_which():
    one, two = sg.constant(1).to_config(), sg.constant(2).to_config()
    config = {
        "model": {"@layers": "nowhere.v1"},
        "opt": {"beta1": one, "learn_rate": two, "eps": 3},
    }
    assert next(sg.from_config(config)) == 2
    assert [next(sg.from_config(config, f"opt.{key}")) for key in ("beta1", "eps")] == [1, 3]
    with pytest.raises(ScheduleError, match="name a section"):
        sg.from_config({"a": one, "b": two})
    with pytest.raises(ScheduleError, match=r"Did you mean 'opt\.beta1'"):
        sg.from_config(config, "opt.beta")
    with pytest.raises(ScheduleError, match="not a schedule"):
        sg.from_config({"opt": {"beta1": one}}, "opt")


def test_from_config_fills_in_references_that_a_config_left_open():
    config = Config().from_str(LINEAR.format(1, "${run.n}") + "[run]\nn = 4", interpolate=False)
    assert sg.from_config(config).length == 4


def test_a_shape_may_be_a_misc_block():
    spacy = pytest.importorskip("spacy")
    catalogue.Registry(("spacy", "misc")).register("tests.bend.v1", func=lambda n: lambda p: p**n)
    block = {**sg.ramp(0, 8, 2).to_config(), "shape": {"@misc": "tests.bend.v1", "n": 3}}
    assert (
        take(spacy.registry.resolve({"r": block})["r"], 3)
        == take(sg.from_config(block), 3)
        == [0, 1, 8]
    )


def test_a_formatted_block_reads_back():
    rate = sg.warmup(sg.chain(1 / 3, sg.cycle(sg.cosine(1e-12, 0, 2)), milestones=[1]), 1)
    config = Config().from_str(format_block("rate", rate.to_config()))
    expected = [0, 1 / 3, 1e-12, 1e-12 * (1 + math.cos(math.pi / 2)) / 2, 1e-12]
    assert take(resolve(config["rate"]), 5) == expected


@pytest.mark.parametrize("comment", ["", " # top", " ; top"])
@pytest.mark.parametrize(
    ("line", "swallowed"),
    [("peak = 0.001", "end = 0.0001"), ('shape = "linear"', "end: 0.1"), ("peak = 1", "[other]")],
)
def test_an_indented_line_is_never_dropped(tmp_path, comment, line, swallowed):
    peak = "" if "peak" in line else "peak = 1\n"
    head = f'[rate]\n@schedules = "schedgen.one_cycle.v1"\ntotal_steps = 9\n{peak}'
    (tmp_path / "a.cfg").write_text(f"{head}{line}{comment}\n  {swallowed}\n")
    with pytest.raises(ScheduleError, match=r"\[rate\].*is indented"):
        sg.from_config(tmp_path / "a.cfg")


def test_a_list_over_several_lines_may_have_comments(tmp_path):
    text = '[rate]\n@schedules = "schedgen.from_values.v1"\nvalues = [1, # first\n  2] # last\n'
    (tmp_path / "a.cfg").write_text(text)
    assert take(sg.from_config(tmp_path / "a.cfg"), 2) == [1, 2]
