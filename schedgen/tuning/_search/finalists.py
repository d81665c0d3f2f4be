"""Choosing among the best trials, which are first run again with other seeds.

The best of many trials is partly the luckiest. So a finalist is judged by its repeats alone, and
it takes the place of a simpler one only for a gain that exceeds the noise.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

from .. import policy
from .records import Record, baseline_of


class Finalists:
    """The baseline, the first full run that was better, and the best one.

    Args:
        records: A study's trials, with a baseline among them.
        work: A trial's work, in any unit. If it is the same for all, only scores count.
    """

    def __init__(self, records: Sequence[Record], work: Callable[[Record], float]) -> None:
        self._records, self._work = records, work
        self.baseline = baseline = cast(Record, baseline_of(records))
        own = baseline.outcome
        better = [
            r
            for r in records
            if r.settings and "short" not in r.settings and not r.repeat and r.score is not None
            if own is not None and r.score + self._allowance(r, baseline) > own
        ]
        best = max(better, key=partial(merit, work=work), default=None)
        self.trials = [r for r in better if r is better[0] or r is best]

    def repeats(self, trial: Record) -> list[Record]:
        return [r for r in self._records if r.repeat and r.settings == trial.settings]

    def pending(self) -> list[tuple[Record, int]]:
        """The repeats that are yet to be run, one seed after another."""
        unsure = list(self.trials)
        if any(self._lead(trial, self.baseline) < policy.CLEAR_GAIN for trial in unsure):
            unsure.append(self.baseline)
        return [
            (trial, repeat)
            for repeat in range(1, policy.SEEDS + 1)
            for trial in (unsure if len(unsure) > 1 else ())
            if repeat not in {r.repeat for r in self.repeats(trial)}
        ]

    def winner(self) -> Record | None:
        """The trial to write, if one scores higher beyond the noise, or as high for less work."""
        if self.baseline.timed_out:
            return None
        chosen = None
        for trial in self.trials:
            if self._beats(trial, self.baseline, self._allowance(trial, self.baseline)):
                chosen = trial if chosen is None or self._beats(trial, chosen, 0) else chosen
        return chosen

    def noise(self) -> float:
        """The standard deviation between seeds. A usual value counts as one measurement."""
        best = max(r.score for r in self._records if r.score is not None)
        squares = [(policy.SEED_NOISE * min(max(1 - best, 0.01), 1)) ** 2]
        for scores in map(self._scores, [self.baseline, *self.trials]):
            if len(scores) > 1 and min(scores) > -math.inf:
                squares += [statistics.variance(scores)] * (len(scores) - 1)
        return math.sqrt(statistics.fmean(squares))

    def _scores(self, trial: Record) -> list[float]:
        """Those that have chosen nothing, if there are any. One that diverged counts too."""
        ended = [r for r in self.repeats(trial) if not r.timed_out and r.stopped <= trial.stopped]
        scores = [r.outcome for r in ended if r.outcome is not None]
        return scores if scores and trial.settings else [cast(float, trial.outcome), *scores]

    def _lead(self, trial: Record, other: Record, allowance: float = 0) -> float:
        """How much higher `trial` scores, in standard errors."""
        ours, theirs = self._scores(trial), self._scores(other)
        gain = sum(ours) / len(ours) - sum(theirs) / len(theirs) + allowance
        return gain / (self.noise() * math.sqrt(1 / len(ours) + 1 / len(theirs)))

    def _beats(self, trial: Record, other: Record, allowance: float) -> bool:
        lead = self._lead(trial, other, allowance)
        return lead >= 0 if self._saves_work(trial, other) else lead > policy.GAIN

    def _saves_work(self, trial: Record, other: Record) -> bool:
        return self._work(trial) <= policy.LESS_WORK * self._work(other)

    def _allowance(self, trial: Record, other: Record) -> float:
        """The score that `trial` may give up for the work that it saves."""
        halvings = math.log2(self._work(other) / self._work(trial))
        return policy.DOUBLING * halvings if self._saves_work(trial, other) else 0


def merit(record: Record, work: Callable[[Record], float]) -> float:
    """What trials are ranked by: the mean of the best and the last score, less a little for more
    work. The best score alone would reward a lucky evaluation."""
    if record.score is None:
        return -math.inf
    last = record.score if record.last_score is None else record.last_score
    return (record.score + last) / 2 - policy.DOUBLING * math.log2(work(record))
