from xml.etree import ElementTree

import pytest
from support import ROOT

import schedgen as sg
from schedgen.analysis import plot

pytest.importorskip("matplotlib")


def test_a_one_step_peak_and_dip_survive_ten_million_steps():
    spike = sg.cycle(sg.chain(1, 9, 0.25, 1, durations=[7_654_321, 1, 1]), 10**8)
    (line,) = plot(spike, steps=10**7).axes[0].lines
    steps, values = line.get_data()
    assert (values.max(), values.min(), steps[values.argmax()]) == (9, 0.25, 7_654_321)
    assert len(steps) < 10_000
    assert plot(spike, steps=10**11).axes[0].lines[0].get_ydata().max() == 9


def test_sources_are_overlaid_in_a_panel_for_each_hyperparameter():
    configs = ROOT / "configs"
    figure = plot(
        configs / "one_cycle.cfg", configs / "spacy_tagger.cfg", "cosine(1e-3, 0, 50)", log=True
    )
    panels = {axes.get_ylabel(): axes for axes in figure.axes}
    assert list(panels)[:2] == ["learn_rate", "beta1"]
    assert set(panels) == {"learn_rate", "beta1", "batch size", "dropout"}
    ends = [
        line.get_xdata()[0] for line in panels["learn_rate"].lines if line.get_linestyle() == ":"
    ]
    assert (len(panels["learn_rate"].lines), ends) == (5, [600, 1000])
    assert (panels["batch size"].get_xlabel(), panels["beta1"].get_yscale()) == ("draw", "log")


@pytest.mark.parametrize(
    ("suffix", "magic"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("PDF", b"%PDF")]
)
def test_formats(tmp_path, suffix, magic):
    plot(sg.linear(0, 1, 5), output=tmp_path / f"a.{suffix}")
    assert (tmp_path / f"a.{suffix}").read_bytes().startswith(magic)


def test_names_are_drawn_as_text(tmp_path, monkeypatch):
    import matplotlib

    monkeypatch.chdir(tmp_path)
    name, file = r"$\nosuch{$<b>", "_$x^$.cfg"
    (tmp_path / file).write_text(f'[{name}]\n@schedules = "schedgen.constant.v1"\nvalue = 1')
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        plot(file, output="a.svg")
    assert {name, file} <= {node.text for node in ElementTree.parse("a.svg").iter()}


def test_a_schedule_draws_itself_in_a_notebook_and_stays_put():
    rate = sg.cosine(1, 0, 9).seek(4)
    assert rate._repr_png_().startswith(b"\x89PNG") and rate.step == 4
    assert sg.exponential(1, 1e9)._repr_png_() is None
