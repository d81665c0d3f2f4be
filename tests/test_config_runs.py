"""`registry.resolve`, `from_config`, `show` and `check` agree on a config's run."""

import json

import pytest
from confection import Config
from support import take
from thinc.api import registry
from typer.testing import CliRunner

import schedgen as sg
from schedgen import ScheduleError
from schedgen._config.sections import entry
from schedgen.analysis import check
from schedgen.cli import app

PLACES = ["optimizer.learn_rate", "training.optimizer.learn_rate", "training.lr", "lr"]


def write(tmp_path, training, place, steps='"100%"', more=""):
    parent = place.rpartition(".")[0]
    head = f"[{parent}]\n" if parent not in ("", "training") else ""
    block = f'[{place}]\n@schedules = "schedgen.linear.v1"\nstart = 0.001\nend = 0\nsteps = {steps}'
    path = tmp_path / "a.cfg"
    path.write_text(f"{more}\n[training]\n{training}\n{head}{block}\n")
    return path


def resolved(path, place, **options):
    config = Config().from_disk(path, interpolate=False)
    return sg.as_schedule(entry(registry.resolve(config, **options), place))


def show(path, place, *words):
    return CliRunner().invoke(app, ["show", str(path), "--section", place, "--json", *words])


def shown(path, place, *words):
    result = show(path, place, *words)
    assert result.exit_code == 0, result.output
    (summary,) = json.loads(result.stdout)
    return summary


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("text", "steps"),
    [("300", 300), ("5_000", 5000), ("1e5", 10**5), ("1000 # note", 1000), ("${vars.n}", 70)],
)
def test_max_steps_is_the_run_wherever_the_block_stands(tmp_path, place, text, steps):
    stated = {"training": f"max_steps = {text}", "place": place, "more": "[vars]\nn = 70"}
    path = write(tmp_path, **stated)
    assert resolved(path, place).length == sg.from_config(path).length == steps
    assert sg.parse(shown(path, place)["schedule"]).length == steps
    assert [each for each in check(path) if each.section == place] == []
    (finding,) = [
        f for f in check(write(tmp_path, steps=2 * steps, **stated)) if f.section == place
    ]
    assert finding.rule == "unfinished-decay" and f"{steps:,}" in finding.message


@pytest.mark.parametrize("more", ["", '[nlp]\nlang = "en"'])
@pytest.mark.parametrize("line", ["max_steps = many", "max_steps = 1,000", "max_epochs = true"])
def test_a_limit_that_cannot_be_read_is_an_error_and_never_a_default(tmp_path, line, more):
    place, cause = PLACES[1], f"training.{line.split()[0]}="
    path = write(tmp_path, line, place, more=more)
    for read in (sg.from_config, lambda path: resolved(path, place)):
        with pytest.raises(ScheduleError, match=cause):
            read(path)
    result = show(path, place)
    assert result.exit_code == 2 and cause in result.output
    (finding,) = check(path)
    assert finding.severity == "error" and cause in finding.message
    assert sg.from_config(path, steps=9).length == 9


def test_a_limit_that_nothing_refers_to_is_not_read(tmp_path):
    path = write(tmp_path, 'max_steps = "auto"', "lr", steps=9)
    assert resolved(path, "lr").length == sg.from_config(path).length == 9


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("steps", ["", "max_steps = -1", "max_steps = null"])
def test_epochs_are_not_cut_short_by_spacys_default(tmp_path, place, steps):
    path = write(tmp_path, f"max_epochs = 50\n{steps}", place)
    assert sg.from_config(path, steps_per_epoch=1000).length == 50_000
    assert sg.parse(shown(path, place, "--steps-per-epoch", "1000")["schedule"]).length == 50_000
    assert [each for each in check(path, steps_per_epoch=1000) if each.section == place] == []
    for read in (sg.from_config, lambda path: resolved(path, place)):
        with pytest.raises(ScheduleError, match="counts epochs"):
            read(path)


@pytest.mark.parametrize("place", PLACES)
def test_only_a_config_with_a_pipeline_has_spacys_default(tmp_path, place):
    path = write(tmp_path, "patience = 0", place, more='[nlp]\nlang = "en"')
    assert resolved(path, place).length == sg.from_config(path).length == 20_000
    assert sg.parse(shown(path, place)["schedule"]).length == 20_000
    path = write(tmp_path, "patience = 0", place)
    assert sg.from_config(path).fit(steps=9).length == 9
    assert "assumed" in shown(path, place)["assumed"]
    assert [each.rule for each in check(path)] == ["unknown-length"]
    with pytest.raises(ScheduleError, match=r"Set training\.max_steps"):
        resolved(path, place)


def test_a_pipeline_nearby_lends_no_limit_to_another_config(tmp_path):
    nlp = pytest.importorskip("spacy").blank("en")
    nlp.config["training"]["max_epochs"] = 2
    assert resolved(write(tmp_path, "max_steps = 300", PLACES[1]), PLACES[1]).length == 300


def test_an_override_counts_also_for_a_block_that_comes_before_it():
    config = {"lr": sg.linear(1, 0, "100%").to_config(), "training": {"max_steps": 300}}
    rate = registry.resolve(config, overrides={"training.max_steps": 2})["lr"]
    assert take(rate, 3) == [1, 0.5, 0]


def test_pretraining_is_a_run_of_its_own(tmp_path):
    place = "pretraining.lr"
    path = write(tmp_path, "max_steps = 300", place)
    path.write_text(path.read_text().replace("[pretraining]", "[pretraining]\nmax_steps = 40"))
    assert resolved(path, place).length == sg.from_config(path).length == 40
    assert sg.parse(shown(path, place)["schedule"]).length == 40
