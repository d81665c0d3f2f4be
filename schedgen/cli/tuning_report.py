"""What `find-lr` and `tune` print."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from .._config.sections import Section
from .._config.writing import format_block, format_value
from .._run.clock import clock_time
from ..errors import printable
from ..tuning.results import RangeTest
from ..tuning.verdict import Search, Trial
from .terminal import print_curve, print_table, say


def show_test(test: RangeTest, name: str) -> None:
    if len(test.rates) > 1:
        whose = f" of {name}" if name else ""
        say((f"Smoothed loss per word, against the learning rate{whose}", "bold"))
        shown = np.minimum(test.smoothed, 2 * test.smoothed[0])
        print_curve(np.log10(test.rates), shown, lambda x: f"{10**x:.1e}")
    say(test.reason)


def show_advice(result: RangeTest, written: Path | None) -> None:
    if result.block is None:
        return
    if "training.max_steps" in result.changes:
        say(
            "Early stopping would end this run long before a decay over its whole length. "
            f"Instead, set max_steps = {result.total_steps} and patience = 0."
        )
    if written is None:
        say("Put this in place of the values that it names, or run again with --write FILE:")
        _show_text(f"\n{result.block}")
    else:
        _show_changes(written, result.changes)


def _show_text(text: str) -> None:
    print("\n".join(map(printable, text.split("\n"))))


def _show_changes(path: Path, changes: Section) -> None:
    say(f"Wrote {path}, with these changes:")
    blocks = {name: value for name, value in changes.items() if isinstance(value, Mapping)}
    lines = [f"{name} = {format_value(v)}" for name, v in changes.items() if name not in blocks]
    parts = ["\n".join(lines), *(format_block(*item) for item in blocks.items())]
    _show_text("".join(f"\n{part}\n" for part in parts if part))


def warn_of_overrides(changes: Section, overrides: Section) -> None:
    for name in overrides:
        if any(f"{name}.".startswith(f"{changed}.") for changed in changes):
            say(f"Leave out --{name} when you train with it: that would undo a change.")


def show_trial(trial: Trial, left: float | None) -> None:
    outcome = trial.problem if trial.score is None else f"scored {trial.score:.4f}"
    kind = "" if trial.changes else " (baseline)"
    time = "" if left is None else f"; {clock_time(left)} left"
    say(f"trial {trial.number}{kind}: {outcome}{time}", stderr=True)


def _remarks(trial: Trial, is_best: bool) -> str:
    """Its outcome, and its settings other than the schedule and the length. Factors have an x."""
    flags = {"best": is_best, "short": trial.short, "cut short": trial.stopped}
    words = [word for word, is_so in flags.items() if is_so]
    for name, value in trial.others.items():
        times = "" if name in ("dropout", "L2") else "x"
        words.append(f"{name.removeprefix('scale:')} {times}{value:g}")
    return trial.problem or ", ".join(words)


def show_table(result: Search) -> None:
    """The remarks have lines of their own, as they can be long."""
    rows = [
        (
            str(t.number),
            t.shape or "your own",
            "" if t.peak is None else f"{t.peak:.3g}",
            "" if t.warmup is None else f"{t.warmup:.0%}",
            str(t.steps or ""),
            "" if t.seconds is None else clock_time(t.seconds),
            "" if t.score is None else f"{t.score:.4f}",
            f"{statistics.fmean(t.repeats):.4f}" if t.repeats else "",
        )
        for t in result.trials
    ]
    header = "trial", "schedule", "peak", "warmup", "steps", "time", "score", "other seeds"
    print_table(header, rows, right=header[2:])
    for trial in result.trials:
        if remarks := _remarks(trial, trial is result.best):
            say(f"trial {trial.number}: {remarks}")


def show_outcome(result: Search, output: Path) -> None:
    baseline = result.baseline
    best = result.best
    if result.time_needed:
        say(
            "The budget is too small for full runs and their repeats, so these scores say little. "
            f"Run the command again with about --budget {math.ceil(result.time_needed / 60)}m."
        )
    if best is None:
        if not result.time_needed:
            say("No trial beat your own config by more than seeds differ.")
        say("Nothing was written.")
        return
    own = statistics.fmean([baseline.score or 0.0, *baseline.repeats])
    say(
        f"With other seeds, trial {best.number} scored {statistics.fmean(best.repeats):.4f} on "
        f"average, and your own config {own:.4f}."
    )
    if best.seconds and baseline.seconds:
        say(f"A run took {clock_time(best.seconds)}, and yours {clock_time(baseline.seconds)}.")
    _show_changes(output, best.changes)
    say("The dev set chose it, so expect a little less on new data.")
