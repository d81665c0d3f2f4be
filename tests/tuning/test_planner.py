"""How trials and time are spent, with a formula in place of training."""

import math
import random
from dataclasses import replace

import pytest

pytest.importorskip("optuna")

import schedgen as sg
from schedgen._core.arguments import duration
from schedgen.tuning._search.planner import Planner
from schedgen.tuning._search.records import Record, Survey
from schedgen.tuning._search.spaces import SEARCHES, searches_in
from schedgen.tuning.jobs import Job, Outline

OWN = {"dropout": 0.1, "L2": 0.01, "batch": 1.0, "scale:encoder": 1.0}
OUTLINE = Outline(20000, 2000, 200, False, 0.001, 0.001, 8, ["encoder", "head"], ["encoder"], OWN)
SURVEY = Survey(OUTLINE, 0.001, {"scale:encoder": 0.1}, 1.0, 0.05, steps=2000)
BY_TRIALS = Survey(replace(OUTLINE, decay_steps=None), 0.01, {}, 0, 0)


def score_of(settings, peak):
    """It is best at `peak`, a dropout of 0.25 and 3,400 steps. Short runs prefer no dropout."""
    dropout = 0 if "short" in settings else 0.25
    misses = [
        math.log(settings.get("peak", peak * 9) / peak),
        10 * (settings.get("dropout", 0.1) - dropout),
        2 * math.log(settings.get("steps", 2000) / 3400),
    ]
    return 0.9 - 0.01 * sum(map(abs, misses))


def seconds_of(settings):
    """A machine that is not the one the planner believes in: it starts later than the range test
    did, its time is linear in the batch, and its steps get slower."""
    steps = settings.get("steps", 2000)
    return 3 + steps * (0.02 + 0.027 * settings.get("batch", 1)) * (1 + steps / 50_000)


def search(seconds, names=SEARCHES, peak=0.01, score=score_of, survey=SURVEY, trials=math.inf):
    planner, records = Planner(replace(survey, budget=seconds), names, trials), []
    while (chosen := planner.choose(records, seconds)) is not None:
        settings, repeat = chosen
        steps, took = settings.get("steps", 2000), seconds_of(settings)
        diverged = settings.get("peak", 0) > 5 * peak
        outcome = (None, "diverged") if diverged else (score(settings, peak), None)
        records.append(Record(len(records), settings, *outcome, steps, took, 3.0, repeat=repeat))
        seconds -= took
    assert -seconds <= max(3, planner.survey.budget / 100)  # the deadline cuts the last trial off
    return records, getattr(planner.finalists(records).winner(), "settings", None)


@pytest.mark.parametrize("peak", [5e-5, 0.001, 0.01])
def test_short_runs_settle_the_rate_and_full_runs_the_rest(peak):
    records, best = search(3000, peak=peak)
    short = [record.settings for record in records if "short" in record.settings]
    assert len(short) >= 3 and {(s["dropout"], s["L2"], s["batch"]) for s in short} == {
        (0.1, 0.01, 1)
    }
    assert peak / 2 < best["peak"] < peak * 2
    assert (best["dropout"], best["steps"]) == (0.25, 3400)


@pytest.mark.parametrize("seconds", [220, 300, 1000, 5000])
def test_the_time_is_used_but_not_overrun_and_no_trial_is_repeated(seconds):
    records, _ = search(seconds)
    assert sum(record.seconds for record in records) > 0.9 * seconds - 120
    assert len({str((r.repeat, sorted(r.settings.items()))) for r in records}) == len(records)


@pytest.mark.parametrize(
    ("names", "varied"),
    [
        (["dropout"], {"dropout"}),
        (["L2", "components"], {"L2", "scale:encoder"}),
        (["rate"], {"peak", "shape", "warmup"}),
    ],
)
def test_only_what_was_asked_for_varies(names, varied):
    survey = SURVEY if "components" in names else replace(SURVEY, scales={})
    full = [r.settings for r in search(3000, names, survey=survey)[0] if r.settings]
    full = [settings for settings in full if "short" not in settings]
    assert {name for name in full[0] if len({s[name] for s in full}) > 1} == varied


def test_a_shorter_run_is_found_where_it_needs_a_higher_peak():
    def score(settings, _):  # the sum of the rates decides
        steps = 1400 if "short" in settings else settings.get("steps")
        return 0.8 - 0.1 * abs(math.log(settings["peak"] * steps / 2)) if settings else 0.8

    _, best = search(10**4, ["rate", "length"], score=score, trials=11)
    assert best["steps"] <= 1000 and best["steps"] * best["peak"] == 2


def test_if_no_full_run_fits_after_the_baseline_a_shorter_one_does():
    (_, trial), _ = search(180)  # a full run takes 101 seconds
    assert 1000 < trial.settings["steps"] < 1600 and "short" not in trial.settings


@pytest.mark.parametrize(
    ("score", "steps", "wins"),
    [
        (0.85, 8000, True),
        (0.801, 8000, False),
        (0.8, 4000, False),
        (0.799, 2000, True),
        (0.795, 2000, False),
    ],
)
def test_a_trial_wins_with_a_clearly_higher_score_or_the_same_for_less_work(score, steps, wins):
    trial = Record(1, {"steps": steps}, score, steps=steps)
    finalists = Planner(SURVEY, SEARCHES).finalists([Record(0, {}, 0.8, steps=4000), trial])
    assert (finalists.winner() is trial) == wins


def noisy_searches(gain):
    """How many of 40 searches find something, if each schedule gains `gain` and seeds differ by
    0.02, as they do on a small NER."""
    chance = random.Random(0)

    def score(settings, _):
        return 0.5 + gain * bool(settings) + chance.gauss(0, 0.02)

    options = {"score": score, "survey": BY_TRIALS, "trials": 7, "peak": 1}
    return sum(search(math.inf, ["rate"], **options)[1] is not None for _ in range(40))


def test_luck_is_seldom_taken_for_a_gain_and_a_real_gain_is_found():
    """The best of eight single runs would be a trial seven times in eight."""
    assert noisy_searches(0) <= 5 and noisy_searches(0.06) >= 36


def test_a_later_finalist_must_beat_the_first_by_more_than_the_noise():
    first, lucky = {"peak": 0.01}, {"peak": 0.02}
    scores = [({}, 0.9), (first, 0.925), (lucky, 0.93)]
    repeats = [(first, 0.924), (lucky, 0.925), (first, 0.926), (lucky, 0.927)]
    records = [Record(i, *each) for i, each in enumerate(scores)]
    records += [Record(3 + i, *each, repeat=1 + i // 2) for i, each in enumerate(repeats)]
    assert Planner(BY_TRIALS, ["rate"]).finalists(records).winner().settings == first
    records[-1], records[-3] = (replace(records[i], score=0.94) for i in (-1, -3))
    assert Planner(BY_TRIALS, ["rate"]).finalists(records).winner().settings == lucky


@pytest.mark.parametrize(("survey", "names"), [(SURVEY, SEARCHES), (BY_TRIALS, ["rate"])])
def test_workers_never_double_a_trial_that_is_still_running(survey, names):
    planner, records = Planner(survey, names), []
    for number in range(20):
        records.append(Record(number, planner.choose(records, 10**4)[0]))
    assert len({str(sorted(record.settings.items())) for record in records}) == 20


@pytest.mark.parametrize("best", [3e-4, 0.01, 0.3])
def test_a_number_of_trials_settles_the_peak_before_warmup_and_shape(best):
    def score(settings, peak):
        return 0.9 - abs(math.log(settings["peak"] / peak)) / 10 if settings else 0.1

    records, _ = search(math.inf, ["rate"], best, score, BY_TRIALS, trials=20)
    tried = [r.settings for r in records if r.settings and not r.repeat]
    other = next(s for s in tried if (s["shape"], s["warmup"]) != ("warmup_linear", 0.1))
    assert best / 1.6 < other["peak"] < best * 1.6 and len(tried) == 20
    assert len({s["shape"] for s in tried}) == 3 and len({s["warmup"] for s in tried}) > 4
    assert all(set(settings) == {"shape", "peak", "warmup"} for settings in tried)


@pytest.fixture
def job(tmp_path):
    (tmp_path / "a.cfg").write_bytes(
        b'[nlp]\r\nlang = "caf\xc3\xa9"\r\n#\xe9\r\n[training]\r\nseed = 1 \r\n'
    )
    (tmp_path / "code.py").write_bytes(b"# caf\xe9 \xe2\x82\r\nx = 1\r\n")
    return Job.read(tmp_path / "a.cfg", {"training.seed": 2}, tmp_path / "code.py", -1)


def test_a_fingerprint_is_what_the_first_release_stored(job):
    assert job.fingerprint() == "3006047fd18e638846d4e5d6838df792a3fa8af60f0ab5f64eca6cc0d2265cca"


@pytest.mark.parametrize("names", ["drop", "length", [], "rate,"])
def test_bad_searches(names):
    with pytest.raises(sg.ScheduleError, match="search"):
        searches_in(names)


@pytest.mark.parametrize(
    ("budget", "seconds"),
    [
        *[("90s", 90), ("30m", 1800), ("2h", 7200), ("1h 30m", 5400), (1.5, 1.5)],
        *[("30 min", 1800), (".5h", 1800), ("1:30:00", 5400), ("2 Hours 5 minutes", 7500)],
        *[("2 days", 172800), ("1-12:00:00", 129600), ("00:12:00:00", 43200), ("45 secs", 45)],
    ],
)
def test_budgets(budget, seconds):
    assert duration("budget", budget) == seconds


@pytest.mark.parametrize(
    "budget", ["30", "0s", "-5m", "1:30", "5 ms", "1,5h", "", 0, math.inf, True]
)
def test_bad_budgets(budget):
    with pytest.raises(sg.ScheduleError, match="budget"):
        duration("budget", budget)
