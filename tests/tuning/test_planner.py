"""How a budget is spent, with a formula in place of training."""

import math
from dataclasses import asdict

import pytest

pytest.importorskip("optuna")

import schedgen as sg
from schedgen.tuning._search.budgets import searches_in, seconds_in
from schedgen.tuning._search.counted import CountedSearch
from schedgen.tuning._search.planner import Planner
from schedgen.tuning._search.records import Record
from schedgen.tuning._search.spaces import SEARCHES
from schedgen.tuning.jobs import Outline, read_job

OWN = {"dropout": 0.1, "L2": 0.01, "batch": 1.0, "scale:encoder": 1.0}
OUTLINE = Outline(20000, 2000, 200, False, 0.001, 0.001, 8, ["encoder", "head"], ["encoder"], OWN)
SURVEY = {
    "outline": asdict(OUTLINE),
    "peak": 0.001,
    "scales": {"scale:encoder": 0.1},
    "startup": 1.0,
    "seconds_per_step": 0.05,
    "steps": 2000,
}


def score_of(settings, peak):
    """It is best at `peak`, a dropout of 0.25 and 3,400 steps. Short runs prefer no dropout."""
    dropout = 0 if "short" in settings else 0.25
    misses = [
        math.log(settings.get("peak", peak * 9) / peak),
        10 * (settings.get("dropout", 0.1) - dropout),
        2 * math.log(settings.get("steps", 2000) / 3400),
    ]
    return 0.9 - 0.01 * sum(map(abs, misses))


def search(seconds, names=SEARCHES, peak=0.01):
    planner, records = Planner(SURVEY, names), []
    while (settings := planner.choose(records, seconds)) is not None:
        steps = settings.get("steps", 2000)
        took = 1 + 0.05 * steps * settings.get("batch", 1) ** 0.8
        diverged = settings.get("peak", 0) > 5 * peak
        outcome = (None, "diverged") if diverged else (score_of(settings, peak), None)
        records.append(Record(len(records), settings, *outcome, steps, took, 1.0))
        seconds -= took
    assert seconds >= 0
    full = [record for record in records[1:] if "short" not in record.settings]
    return records, max(full, key=planner.merit).settings


@pytest.mark.parametrize("peak", [5e-5, 0.001, 0.01])
def test_short_runs_settle_the_rate_and_full_runs_the_rest(peak):
    records, best = search(2000, peak=peak)
    short = [record.settings for record in records if "short" in record.settings]
    assert len(short) >= 3 and {(s["dropout"], s["L2"], s["batch"]) for s in short} == {
        (0.1, 0.01, 1)
    }
    assert peak / 2 < best["peak"] < peak * 2
    assert (best["dropout"], best["steps"]) == (0.25, 3400)


@pytest.mark.parametrize("seconds", [220, 300, 1000, 5000])
def test_the_time_is_used_but_not_overrun_and_no_trial_is_repeated(seconds):
    records, _ = search(seconds)
    assert sum(record.seconds for record in records) > seconds - 120
    assert len({str(sorted(record.settings.items())) for record in records}) == len(records)


@pytest.mark.parametrize(
    ("names", "varied"),
    [
        (["dropout"], {"dropout"}),
        (["L2", "components"], {"L2", "scale:encoder"}),
        (["rate"], {"peak", "shape", "warmup"}),
    ],
)
def test_only_what_was_asked_for_varies(names, varied):
    full = [r.settings for r in search(3000, names)[0][1:] if "short" not in r.settings]
    assert {name for name in full[0] if len({s[name] for s in full}) > 1} == varied


def test_a_shorter_run_is_found_where_it_needs_a_higher_peak():
    planner, records = Planner(SURVEY, ["rate", "length"]), [Record(0, {}, 0.8, steps=4000)]
    for number in range(1, 12):
        settings = planner.choose(records, 10**4)
        steps = 1400 if "short" in settings else settings["steps"]
        score = 0.8 - 0.1 * abs(math.log(settings["peak"] * steps / 2))  # the rates' sum decides
        records.append(Record(number, settings, score, steps=settings["steps"]))
    best = planner.winner(records).settings
    assert (best["steps"], best["peak"]) == (1000, 0.002)


def test_if_no_full_run_fits_after_the_baseline_a_shorter_one_does():
    records, best = search(180)  # a full run takes 101 seconds
    assert 1000 < best["steps"] < 1600 and "short" not in best and len(records) == 2


@pytest.mark.parametrize(
    ("score", "steps", "wins"),
    [(0.801, 8000, True), (0.8, 4000, False), (0.799, 2000, True), (0.795, 2000, False)],
)
def test_a_trial_wins_with_a_higher_score_or_the_same_for_less_work(score, steps, wins):
    trial = Record(1, {"steps": steps}, score, steps=steps)
    winner = Planner(SURVEY, SEARCHES).winner([Record(0, {}, 0.8, steps=4000), trial])
    assert (winner is trial) == wins


def test_workers_never_double_a_trial_that_is_still_running():
    planner, records = Planner(SURVEY, SEARCHES), []
    for number in range(30):
        records.append(Record(number, planner.choose(records, 10**4)))
    assert len({str(sorted(record.settings.items())) for record in records}) == 30


@pytest.fixture
def job(tmp_path):
    (tmp_path / "a.cfg").write_bytes(
        b'[nlp]\r\nlang = "caf\xc3\xa9"\r\n#\xe9\r\n[training]\r\nseed = 1 \r\n'
    )
    (tmp_path / "code.py").write_bytes(b"# caf\xe9 \xe2\x82\r\nx = 1\r\n")
    return read_job(tmp_path / "a.cfg", {"training.seed": 2}, tmp_path / "code.py", -1)


def test_a_fingerprint_is_what_the_first_release_stored(job):
    assert job.fingerprint() == "3006047fd18e638846d4e5d6838df792a3fa8af60f0ab5f64eca6cc0d2265cca"


def test_a_number_of_trials_goes_on_past_its_plan(job):
    counted, records = CountedSearch(job, 20), []
    counted.begin({"peak": 0.01})
    while (settings := counted.choose(records)) is not None:
        records.append(Record(len(records), settings, score_of(settings, 0.01)))
    assert len(records) == 21 and len({r.settings.get("warmup") for r in records}) > 5


@pytest.mark.parametrize(
    ("budget", "seconds"), [("90s", 90), ("30m", 1800), ("2h", 7200), ("1h 30m", 5400), (1.5, 1.5)]
)
def test_budgets(budget, seconds):
    assert seconds_in(budget) == seconds


@pytest.mark.parametrize("budget", ["30", "0s", "-5m", "2 days", "1,5h", "", 0, math.inf, True])
def test_bad_budgets(budget):
    with pytest.raises(sg.ScheduleError, match="budget"):
        seconds_in(budget)


@pytest.mark.parametrize("names", ["drop", "length", [], "rate,"])
def test_bad_searches(names):
    with pytest.raises(sg.ScheduleError, match="search"):
        searches_in(names)
