"""The bookkeeping of the schedules that follow a metric."""

from __future__ import annotations

import contextlib
import copy
import math
import numbers
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Protocol

from ..errors import ScheduleError, brief, describe_error
from . import arguments as check

Rule = Callable[[], Generator[float, float, Any]]
"""A generator function that receives each metric, and yields a factor."""


class Reader(Protocol):
    def forget(self) -> None: ...


@dataclass
class Progress:
    """What a plateau has seen. These fields are part of the saved state."""

    cuts: int = 0
    best: float | None = None
    misses: int = 0
    cooling: int = 0
    pending: list[float | None] = field(default_factory=list)  # `None` for one that is not finite


@dataclass
class GreedyProgress(Progress):
    """Here `cuts` counts those that ended at the floor, and `pending` is the moving window."""

    gains: int = 0
    level: float = 1.0  # the factor on the schedule


@dataclass(eq=False, repr=False, kw_only=True)
class Tracker:
    """Takes a schedule's metrics, and tells its readers when they have changed its values."""

    mode: str
    progress: Any = None
    ending: tuple[float, float, str] | None = None  # `cooldown_on_plateau`'s fraction, end, shape
    shows_end: bool = False
    heard: int = 0  # metrics, since it was built or copied
    readers: weakref.WeakSet[Reader] = field(default_factory=weakref.WeakSet)
    copied_by: Callable[[], object] | None = None  # the last `Scheduler` or `Binding` to copy it
    name: list[Tracker] = field(default_factory=list)  # empty: a pickle keeps a list's identity

    def observe(self, metric: float) -> bool:
        """Take a metric, which is NaN if it was not finite. Returns whether this is a stall."""
        raise NotImplementedError

    def dump(self) -> dict[str, Any]:
        """Its progress, as plain JSON types."""
        raise NotImplementedError

    def read(self, saved: Mapping[str, Any]) -> Any:
        """The progress that `dump` gave, checked. It changes nothing."""
        raise NotImplementedError

    @property
    def has_metric(self) -> bool:
        """Whether it has ever had one, also before a resume."""
        raise NotImplementedError

    def restore(self, progress: Any) -> None:
        self.progress = progress
        for reader in list(self.readers):
            reader.forget()

    def copied(self) -> Tracker:
        twin = copy.copy(self)
        twin.progress = self.read(self.dump())
        twin.readers = weakref.WeakSet()
        twin.copied_by = None
        twin.name = []
        return twin

    @contextlib.contextmanager
    def showing_end(self) -> Iterator[None]:
        """Have its curve give the end of its cooldown, to find that of the schedule around it."""
        self.shows_end = True
        try:
            yield
        finally:
            self.shows_end = False


@dataclass(eq=False, repr=False, kw_only=True)
class PlateauTracker(Tracker):
    """Counts the observations that fail to improve."""

    patience: int
    atol: float
    rtol: float
    cooldown: int
    average: int
    progress: Progress = field(default_factory=Progress)

    def observe(self, metric: float) -> bool:
        """Whether this is a stall. An observation with a NaN in it is a miss."""
        seen = self.progress
        seen.pending.append(None if math.isnan(metric) else metric)
        if len(seen.pending) < self.average:
            return False
        mean = _mean(seen.pending)
        seen.pending = []
        if seen.cooling:
            seen.cooling -= 1
            seen.best = mean if self._beats(mean, seen.best) else seen.best
            return False
        self._count(mean)
        if stalled := seen.misses >= self.patience:
            self.restore(Progress(seen.cuts + 1, seen.best, cooling=self.cooldown))
        return stalled

    @property
    def has_metric(self) -> bool:
        return self.progress.best is not None

    def dump(self) -> dict[str, Any]:
        return asdict(self.progress)

    def read(self, saved: Mapping[str, Any]) -> Progress:
        return Progress(
            check.whole("cuts", saved["cuts"]),
            check.optional(check.number)("best", saved["best"]),
            check.whole("misses", saved["misses"]),
            check.whole("cooling", saved["cooling"]),
            check.each("pending", saved["pending"], check.optional(check.number), empty=True),
        )

    def _count(self, metric: float) -> bool:
        seen = self.progress
        if improved := self._beats(metric, seen.best):
            seen.best = metric
        seen.misses = 0 if improved else seen.misses + 1
        return improved

    def _beats(self, metric: float, best: float | None) -> bool:
        if best is None:
            return not math.isnan(metric)
        margin = self.atol + self.rtol * abs(best)
        return metric < best - margin if self.mode == "min" else metric > best + margin


@dataclass(eq=False, repr=False, kw_only=True)
class GreedyTracker(PlateauTracker):
    """Also counts the improvements in a row. `average` is the length of a moving window."""

    progress: GreedyProgress = field(default_factory=GreedyProgress)
    factor: float = 1.0
    warmup: int = 0
    floor: float = 0.0
    ceiling: float = math.inf
    min_change: float = 0.0
    reset_after: float = math.inf
    base: float = 1.0  # the schedule's own value at the step that is being observed

    def observe(self, metric: float) -> bool:
        seen = self.progress
        if not math.isnan(metric):
            seen.pending = [*seen.pending, metric][-self.average :]
            metric = _mean(seen.pending)
        if seen.cooling:
            seen.cooling -= 1
            return False
        seen.gains = seen.gains + 1 if self._count(metric) else 0
        value = self.base * seen.level
        if seen.gains >= self.patience:
            level = self._level(min(value / self.factor, self.ceiling) - value, 1)
            self.restore(replace(seen, level=level, cuts=0, gains=0, cooling=self.warmup))
        elif seen.misses >= self.patience:
            level = self._level(value - max(value * self.factor, self.floor), -1)
            is_at_floor = self.base * level <= self.floor * (1 + 1e-9)
            cuts = seen.cuts + 1 if is_at_floor else seen.cuts
            kept = replace(seen, level=level, cuts=cuts, misses=0)
            begun = GreedyProgress() if cuts >= self.reset_after else kept
            self.restore(replace(begun, cooling=self.cooldown))
        return False

    def read(self, saved: Mapping[str, Any]) -> GreedyProgress:
        gains = check.whole("gains", saved["gains"])
        level = check.non_negative("level", saved["level"])
        return GreedyProgress(**asdict(super().read(saved)), gains=gains, level=level)

    def _level(self, distance: float, sign: int) -> float:
        moves = distance > self.min_change and self.base > 0
        return self.progress.level + (sign * distance / self.base if moves else 0)


class RunningRule:
    """A user's rule, the metrics that it has been sent, and the factor that it gave last."""

    def __init__(self, rule: Rule, metrics: list[float]) -> None:
        self.metrics: list[float] = []
        self._generator = self._ask(rule, "when it was called")
        if not isinstance(self._generator, Generator):
            raise check.refuse(
                "rule", rule, "is not a generator function. Write `metric = yield factor` in it."
            )
        self.factor = math.nan
        self._draw(None)
        for metric in metrics:
            self.send(metric)

    def send(self, metric: float) -> None:
        self._draw(metric)
        self.metrics.append(metric)

    def _draw(self, metric: float | None) -> None:
        """If the rule has ended, its last factor holds."""
        when = "at its start" if metric is None else f"for metric {len(self.metrics) + 1}"
        try:
            factor = check.plain("rule", self._ask(lambda: self._generator.send(metric), when))
        except StopIteration:
            if metric is None:
                raise ScheduleError("the rule ended without a factor. Yield 1.0 first.") from None
            return
        is_number = isinstance(factor, numbers.Real) and not isinstance(factor, bool)
        if not is_number or not 0 <= factor < math.inf:
            raise ScheduleError(
                f"the rule gave {brief(factor)} {when}. It must yield a finite factor of zero or "
                "more each time, as in `metric = yield factor`."
            )
        self.factor = float(factor)

    @staticmethod
    def _ask(code: Callable[[], Any], when: str) -> Any:
        try:
            return code()
        except StopIteration:
            raise
        except Exception as error:
            raise ScheduleError(f"the rule failed {when} with {describe_error(error)}") from error


@dataclass(eq=False, repr=False, kw_only=True)
class RuleTracker(Tracker):
    """Sends each metric to a user's rule. Its state is those metrics, which it can send again."""

    rule: Rule
    progress: RunningRule

    def observe(self, metric: float) -> bool:
        running = self.progress
        factor = self.progress.factor
        if math.isnan(metric):
            return False
        try:
            running.send(metric)
        except BaseException as error:  # a generator that has raised is over, so it begins anew
            self.progress = RunningRule(self.rule, running.metrics)
            if isinstance(error, ScheduleError):
                raise error.located(function="adaptive") from error.__cause__
            raise
        if running.factor != factor:
            self.restore(running)
        return False

    @property
    def has_metric(self) -> bool:
        return bool(self.progress.metrics)

    def dump(self) -> dict[str, Any]:
        return {"metrics": list(self.progress.metrics)}

    def read(self, saved: Mapping[str, Any]) -> RunningRule:
        metrics = check.each("metrics", saved["metrics"], check.number, empty=True)
        return RunningRule(self.rule, metrics)


def _mean(values: list[float | None]) -> float:
    return math.fsum(math.nan if value is None else value / len(values) for value in values)
