"""What `tune` returns: its trials, and the one that won."""

from __future__ import annotations

from dataclasses import dataclass, field

from .blocks import Settings


@dataclass(frozen=True)
class Trial:
    """One training run.

    Args:
        number: Its number in the study.
        score: Its best dev score.
        problem: Why there is no score.
        shape: The rate's schedule, or `None` if it is the config's own, as in the baseline.
        peak: That schedule's peak.
        warmup: Its warmup, as a fraction of the run.
        changes: The config values that it changed, by dotted name. The baseline has none.
        steps: Its last step.
        seconds: How long it took, start-up included.
        short: Whether it was one of the short runs that studies of version 2 and 3 hold.
        stopped: Whether the budget cut it short.
        others: Its other settings that differ from the config's: "dropout", "L2", and the factors
            "batch" and "scale:COMPONENT".
        repeats: Its scores with other seeds.
    """

    number: int
    score: float | None
    problem: str | None
    shape: str | None = None
    peak: float | None = None
    warmup: float | None = None
    changes: Settings = field(default_factory=dict, hash=False)
    steps: int | None = None
    seconds: float | None = None
    short: bool = False
    stopped: bool = False
    others: dict[str, float] = field(default_factory=dict, hash=False)
    repeats: list[float] = field(default_factory=list, compare=False)


@dataclass(frozen=True)
class Search:
    """The result of `tune`.

    Args:
        trials: Every trial in the study, but for repeats and those that a smaller budget cut short.
        baseline: The trial with the config as it was given.
        best: The trial that was written, or `None` if none was better beyond the noise.
        noise: The standard deviation of a score between seeds, if repeats have shown it.
        time_needed: If the budget was too small for a sound verdict, the seconds that would do.
    """

    trials: list[Trial]
    baseline: Trial
    best: Trial | None
    noise: float | None = None
    time_needed: float | None = None
