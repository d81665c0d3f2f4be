"""The order of trials in a search with a number of trials."""

import math

import pytest

from schedgen.tuning._search.candidates import SHAPES, plan


def searched(start, best, budget, diverges_from=math.inf):
    tried = []
    while len(tried) < budget and (candidate := plan(start, tried, budget)):
        score = -abs(math.log(candidate.peak / best)) - candidate.warmup / 100
        tried.append((candidate, score if candidate.peak < diverges_from else -math.inf))
    return [candidate for candidate, _ in tried]


@pytest.mark.parametrize("best", [3e-4, 0.01, 0.3])
def test_the_plan_settles_the_peak_before_warmup_and_shape(best):
    tried = searched(0.01, best, 30, diverges_from=best * 3)
    assert len(set(tried)) == len(tried) < 30
    peaks = [c for c in tried if (c.shape, c.warmup) == ("warmup_linear", 0.1)]
    assert tried[: len(peaks)] == peaks
    assert best / 1.6 < tried[len(peaks)].peak < best * 1.6
    assert all(len({c.peak for c in tried if c.shape == shape}) >= 3 for shape in SHAPES)


def test_the_plan_never_doubles_a_trial_that_is_still_running():
    tried = []
    while candidate := plan(0.01, tried, 20):
        tried.append((candidate, None))
    assert len({candidate for candidate, _ in tried}) == len(tried) > 7
