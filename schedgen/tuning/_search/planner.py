"""What a search with a budget tries next, given its trials so far and the time left.

1. The baseline.
2. Short runs, each with its own whole decay, to settle the rates.
3. Full runs that change one thing in the best settings so far, and repeat what helps.
4. Optuna's TPE over the full runs, once no single change is left to try.

A trial's settings are those of `jobs`, with `shape`, `peak` and `warmup` in place of `rate`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from ..jobs import Outline, Settings
from .candidates import Candidate
from .costs import Costs
from .records import Record, baseline_of
from .sampling import proposals
from .spaces import Move, Space

_SHORT = 0.25  # of a full run's steps
_SHORT_PEAK = 1.4  # a short run does best at a higher peak, by about this factor
_SHORT_TIME = 0.3  # the fraction of the search's time for short runs
_MARGIN = 1.1  # on a trial's estimated time
_DOUBLING = 0.002  # the score that a run must gain to be worth twice the work


class Planner:
    def __init__(self, survey: Mapping[str, Any], search: Collection[str]) -> None:
        self.outline = Outline(**survey["outline"])
        self.costs = Costs(self.outline, survey["startup"], survey["seconds_per_step"])
        self.steps: int = survey["steps"]  # of a full run, unless the length is searched
        self.start: Settings = dict(self.outline.own)
        if "rate" in search:
            self.start |= asdict(Candidate("warmup_linear", survey["peak"])) | {"steps": self.steps}
            self.start |= survey["scales"] if "components" in search else {}
        self.space = Space(self.outline, self.start, search)

    def choose(self, records: list[Record], left: float) -> Settings | None:
        """The next trial that fits in `left` seconds, if there is one."""
        if baseline_of(records) is None:
            return {}
        taken = [self.settings_of(record) for record in records]
        for settings in self._wishes(records, left):
            if settings not in taken and self.seconds(settings, records) * _MARGIN <= left:
                return settings
        return None

    def settings_of(self, record: Record) -> Settings:
        """Where the rate is not searched, the baseline is the point that the search starts at."""
        return record.settings or ({} if "peak" in self.start else self.start)

    def seconds(self, settings: Settings, records: list[Record]) -> float:
        steps = settings.get("steps") or getattr(baseline_of(records), "steps", 0) or self.steps
        return self.costs.seconds(steps, settings.get("batch", 1), records)

    def merit(self, record: Record) -> float:
        """What trials are ranked by: the mean of the best and the last score, less a little for
        more work. The best score alone would reward a lucky evaluation."""
        if record.score is None:
            return -math.inf
        last = record.score if record.last_score is None else record.last_score
        return (record.score + last) / 2 - self._price(record)

    def winner(self, records: list[Record]) -> Record | None:
        """The best of the full runs that beat the baseline, or match it with less work."""
        baseline = baseline_of(records)
        if baseline is None or (own := baseline.outcome) is None:  # another worker is running it
            return None
        good = [
            r
            for r in records
            if r.settings and "short" not in r.settings and r.score is not None
            if r.score + max(self._price(baseline) - self._price(r), 0) > own
        ]
        return max(good, key=self.merit, default=None)

    def _price(self, record: Record) -> float:
        work = self.costs.work(record.steps or 1, record.settings.get("batch", 1))
        return _DOUBLING * math.log2(work)

    def _wishes(self, records: list[Record], left: float) -> Iterator[Settings]:
        short = [r for r in records if r.settings.get("short")]
        full = [r for r in records if self.settings_of(r) and not r.settings.get("short")]
        if not full:
            yield from self._short_runs(short, records, left)
            yield (first := self._promoted(short))
            if "steps" in first:  # rather than no result, the longest run that fits
                for percent in range(95, round(100 * _SHORT) - 1, -5):
                    yield first | {"steps": max(self.steps * percent // 100, 1)}
            return
        yield from self._neighbours(full, self.space.moves())
        scored = [(self.settings_of(r), self.merit(r)) for r in full if r.outcome is not None]
        for values in itertools.islice(proposals(self.space.ranges, scored), 20):
            yield self.space.tidy(self.start | values)

    def _short_runs(
        self, short: list[Record], records: list[Record], left: float
    ) -> Iterator[Settings]:
        steps, peak = max(round(self.steps * _SHORT), 1), self.start["peak"] * _SHORT_PEAK
        first = self.space.tidy(self.start | {"peak": peak}) | {"steps": steps, "short": 1}
        each, full = (_MARGIN * self.seconds(s, records) for s in (first, self.start))
        spent = sum(record.seconds or each for record in short)
        is_spare = (left - each) // full == left // full  # it costs no full run
        allowed = is_spare or spent + each <= _SHORT_TIME * (spent + left)
        needed = 1 if short else 2  # one short run alone decides nothing
        if allowed and each < full / 2 and left - needed * each >= full:
            yield first
            yield from self._neighbours(short, self.space.rate_moves())

    def _promoted(self, short: list[Record]) -> Settings:
        if not short or (best := max(short, key=self.merit)).score is None:
            return self.start
        settings = {name: best.settings[name] for name in self.start}
        return self.space.tidy(
            settings | {"steps": self.steps, "peak": settings["peak"] / _SHORT_PEAK}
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
            return sum(a == b and new <= old for a, old in after for b, new in ended)

        for move in sorted(moves, key=failures):
            yield self.space.moved(best, move)
