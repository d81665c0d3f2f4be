"""What a search tries next, given its trials so far and the trials or the time that are left.

1. The baseline.
2. With a budget, short runs, each with its own whole decay, to settle the rates.
3. Full runs that change one thing in the best settings so far, and repeat what helps.
4. Optuna's TPE over the full runs, once no single change is left to try.
5. The finalists again, with other seeds.

A trial's settings are a job's, with `shape`, `peak` and `warmup` in place of `rate`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence

from .. import policy
from ..jobs import Settings
from .costs import Costs
from .finalists import Finalists, merit
from .records import Record, Survey, baseline_of
from .sampling import proposals
from .spaces import Move, Space, alike


class Planner:
    def __init__(self, survey: Survey, search: Collection[str], trials: float = math.inf) -> None:
        self.survey, self.trials = survey, trials
        self.costs = Costs(survey.outline, survey.startup, survey.seconds_per_step)
        self.steps = survey.steps or survey.wanted_steps  # of a full run, unless that is searched
        self.start: Settings = dict(survey.outline.own) if survey.steps else {}
        if "rate" in search:
            self.start |= {"shape": "warmup_linear", "peak": survey.peak, "warmup": policy.WARMUP}
            self.start |= {"steps": survey.steps} if survey.steps else {}
            self.start |= survey.scales
        self.space = Space(survey.outline, self.start, search)

    def choose(self, records: list[Record], left: float = math.inf) -> tuple[Settings, int] | None:
        """The settings and the repeat of the next trial that fits in `left` seconds, if any."""
        if baseline_of(records) is None:
            return {}, 0
        searched = [record for record in records if not record.repeat]
        taken = [self.settings_of(record) for record in searched]
        repeats = [
            (trial.settings, repeat)
            for trial, repeat in self.finalists(records).pending()
            if self._time(trial.settings, records) <= left
        ]
        kept = min(
            sum(self._time(s, records) for s, _ in repeats), policy.REPEATS * self.survey.budget
        )
        for settings in self._wishes(searched, left) if len(searched) <= self.trials else ():
            is_new = not any(alike(settings, other) for other in taken)
            if is_new and self._time(settings, records) <= left - kept:
                return settings, 0
        return repeats[0] if repeats else None

    def finalists(self, records: list[Record]) -> Finalists:
        return Finalists(records, self.work)

    def settings_of(self, record: Record) -> Settings:
        """Where the rate is not searched, the baseline is the point that the search starts at."""
        return record.settings or ({} if "peak" in self.start else self.start)

    def seconds(self, settings: Settings, records: list[Record]) -> float:
        steps = settings.get("steps") or getattr(baseline_of(records), "steps", 0) or self.steps
        return self.costs.seconds(steps, settings.get("batch", 1), records)

    def _time(self, settings: Settings, records: list[Record]) -> float:
        return self.seconds(settings, records) * policy.TIME_MARGIN

    def work(self, record: Record) -> float:
        """Without a budget, only scores count."""
        if not self.survey.steps:
            return 1
        return self.costs.work(record.steps or self.steps, record.settings.get("batch", 1))

    def merit(self, record: Record) -> float:
        return merit(record, self.work)

    def _wishes(self, records: list[Record], left: float) -> Iterator[Settings]:
        short = [r for r in records if r.settings.get("short")]
        full = [r for r in records if self.settings_of(r) and not r.settings.get("short")]
        if not full:
            yield from self._short_runs(short, records, left) if self.survey.steps else ()
            yield (first := self._promoted(short))
            if "steps" in first:  # rather than no result, the longest run that fits
                for percent in range(95, round(100 * policy.SHORT_STEPS) - 1, -5):
                    yield first | {"steps": max(self.steps * percent // 100, 1)}
            return
        yield from self._neighbours(full, self.space.moves())
        scored = [(self.settings_of(r), self.merit(r)) for r in full if r.outcome is not None]
        for values in itertools.islice(proposals(self.space.ranges, scored), 20):
            yield self.space.tidy(self.start | values)

    def _short_runs(
        self, short: list[Record], records: list[Record], left: float
    ) -> Iterator[Settings]:
        steps, peak = (
            max(round(self.steps * policy.SHORT_STEPS), 1),
            self.start["peak"] * policy.SHORT_PEAK,
        )
        first = self.space.tidy(self.start | {"peak": peak}) | {"steps": steps, "short": 1}
        each, full = (self._time(s, records) for s in (first, self.start))
        spent = sum(record.seconds or each for record in short)
        is_spare = (left - each) // full == left // full  # it costs no full run
        allowed = is_spare or spent + each <= policy.SHORT_RUNS * (spent + left)
        needed = 1 if short else 2  # one short run alone decides nothing
        if allowed and each < full / 2 and left - needed * each >= full:
            yield first
            yield from self._neighbours(short, self.space.rate_moves())

    def _promoted(self, short: list[Record]) -> Settings:
        if not short or (best := max(short, key=self.merit)).score is None:
            return self.start
        settings = {name: best.settings[name] for name in self.start}
        return self.space.tidy(
            settings | {"steps": self.steps, "peak": settings["peak"] / policy.SHORT_PEAK}
        )

    def _neighbours(self, records: list[Record], moves: Sequence[Move]) -> Iterator[Settings]:
        """Each move from the best settings so far. Moves that have failed most often come last."""
        ended = [(self.settings_of(r), self.merit(r)) for r in records if r.outcome is not None]
        if not ended:  # other workers are running them
            ended = [(self.settings_of(records[0]), 0.0)]
        best, merit = max(ended, key=lambda pair: (pair[1], -pair[0].get("peak", 0)))
        if merit == -math.inf:
            yield self.space.moved(best, {"peak": -1})

        def failures(move: Move) -> int:
            after = [(self.space.moved(settings, move), merit) for settings, merit in ended]
            return sum(a == b and -math.inf < old >= new for a, old in after for b, new in ended)

        for move in sorted(moves, key=failures):
            yield self.space.moved(best, move)
