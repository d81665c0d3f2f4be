"""`find_lr`: one short run in which the rate rises until the loss diverges."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core import arguments as check
from .._core.config_text import format_block
from .._core.curves import Array
from ..analysis import pictures
from ..configs import RATE_SECTION
from ..errors import ScheduleError
from ..schedule import Schedule
from ..shapes import ramp
from .candidates import Candidate, significant
from .jobs import Job, PathLike, Progress, spacy_errors, training_batches

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# docs/tuning.md gives the measurements behind these.
_SMOOTHING = 0.4  # decades of rate
_NEAR_BOTTOM = 0.03  # of the valley's depth
_SHORT_RUN = 200  # steps; a longer run gets a lower peak, by the square root
_PLAIN_SGD = 5.0  # it trains best well past its valley, where Adam does not

STEPS, START, END = 200, 1e-6, 100.0  # the sweep, unless the user gives another

_WINDOW = 10
_MOST_STEPS = 5000


@dataclass(frozen=True)
class RangeTest:
    """The result of `find_lr`. These fields are the keys of `schedgen find-lr --json`."""

    peak: float | None  # `None` where the curve supports no suggestion
    reason: str
    block: str | None  # config text
    total_steps: int | str | None
    rates: list[float]
    losses: list[float]  # per word
    smoothed: list[float]

    def plot(self, output: PathLike | None = None) -> Figure:
        """The loss against the rate, also saved to `output` if there is one."""
        figure = pictures.new_figure(7, 3.6)
        axes = figure.subplots()
        axes.plot(self.rates, self.losses, ".", color="silver", label="each update")
        axes.plot(self.rates, self.smoothed, label="smoothed")
        if self.peak is not None:
            axes.axvline(
                self.peak, color="C1", linestyle=":", label=f"suggested peak: {self.peak:g}"
            )
        axes.set_xscale("log")
        if self.smoothed and self.smoothed[0] > 0:
            axes.set_ylim(0, 2 * self.smoothed[0])
        pictures.style(axes, "learn_rate", "loss per word")
        axes.legend(frameon=False, loc="lower left")
        if output is not None:
            pictures.check_picture(output)
            pictures.save(figure, output)
        return figure


def find_lr(
    config: PathLike,
    *,
    overrides: Mapping[str, Any] | None = None,
    steps: int = STEPS,
    start: float = START,
    end: float = END,
    gpu_id: int = -1,
    code: PathLike | None = None,
    progress: Progress | None = None,
) -> RangeTest:
    """Suggest a peak rate for a spaCy config, from at most `steps` updates."""
    steps = check.whole("find_lr: steps", steps, least=2 * _WINDOW)
    start, end = check.positive("find_lr: start", start), check.positive("find_lr: end", end)
    if steps > _MOST_STEPS:
        raise check.refuse("find_lr: steps", steps, f"is past the limit of {_MOST_STEPS}.")
    if end <= start:
        raise check.refuse("find_lr: end", end, f"must be above start={start!r}.")
    return range_test(Job.read(config, overrides, code, gpu_id), progress, steps, start, end)


def range_test(
    job: Job, progress: Progress | None, steps: int = STEPS, start: float = START, end: float = END
) -> RangeTest:
    from spacy.util import fix_random_seed

    nlp = job.pipeline(job.config())
    rising = ramp(start, end, steps - 1, shape="geometric")
    losses: list[float] = []
    diverged = False
    with spacy_errors("training failed"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # overflow is what this looks for
        total_steps = job.horizon(nlp)
        settings = nlp.config.interpolate()["training"]
        if settings["seed"] is not None:
            fix_random_seed(settings["seed"])
        training, batches = training_batches(nlp, min(settings["max_epochs"], 0))
        for loss in _losses(nlp, training, batches, rising, steps):
            losses += [loss] if math.isfinite(loss) else []
            if progress:
                progress("range test", len(losses), steps)
            if diverged := not math.isfinite(loss) or _has_diverged(losses):
                break
    rates = rising.values(len(losses))
    smoothed = smooth(rates, np.array(losses))
    valley, reason = find_valley(rates, np.array(losses), diverged)
    peak = block = None
    if valley is not None:
        length = training["max_steps"] if isinstance(total_steps, str) else total_steps
        peak = peak_for(valley, length, plain_sgd=not training["optimizer"].b2)
        run = f"{length:,} steps" if length else "a run with no set end"
        reason += f" Suggested peak for {run} of this optimizer: {peak:g}."
        block = format_block(RATE_SECTION, Candidate("warmup_linear", peak).block(total_steps))
    return RangeTest(peak, reason, block, total_steps, rates.tolist(), losses, smoothed.tolist())


def _losses(
    nlp: Any, training: dict[str, Any], batches: Iterator[Any], rates: Schedule, steps: int
) -> Iterator[float]:
    """Each update's loss per word: spaCy's losses are sums over batches of changing size."""
    from spacy.training.loop import train_while_improving

    optimizer = training["optimizer"]
    optimizer.schedules["learn_rate"], optimizer.learn_rate = rates, next(rates)
    # What a shared encoder reports as its loss is the size of its gradient.
    encoders = {name for name, pipe in nlp.pipeline if hasattr(pipe, "listening_components")}
    updates = train_while_improving(
        nlp,
        optimizer,
        batches,
        lambda: (0.0, {}),
        dropout=training["dropout"],
        eval_frequency=1,  # so that the losses are reset after each update
        accumulate_gradient=training["accumulate_gradient"],
        patience=0,
        max_steps=steps - 1,
        exclude=training["frozen_components"],
        annotating_components=training["annotating_components"],
        before_update=training["before_update"],
    )
    try:
        for batch, info, _ in updates:
            losses = [loss for name, loss in info["losses"].items() if name not in encoders]
            if not losses:
                raise ScheduleError("no component reports a loss. Is every one of them frozen?")
            yield float(sum(losses)) / max(sum(len(example) for example in batch), 1)
    except (ValueError, ArithmeticError) as error:
        if isinstance(error, ScheduleError) or rates.step <= _WINDOW:
            raise
        yield math.nan  # some components raise when their weights overflow


def _has_diverged(losses: list[float]) -> bool:
    """Whether the loss is now well above both its lowest and where it began."""
    if len(losses) < 2 * _WINDOW:
        return False
    levels = np.median(np.lib.stride_tricks.sliding_window_view(losses, _WINDOW), axis=1)
    began = np.mean(losses[:_WINDOW])
    return bool(
        levels[-1] > max(2 * levels.min(), 1.5 * began) and levels[-1] > np.max(losses[:_WINDOW])
    )


def _weights(rates: Array) -> Array:
    x = np.log10(rates)
    weights = np.exp(-0.5 * (np.subtract.outer(x, x) / _SMOOTHING) ** 2)
    normalised: Array = weights / weights.sum(axis=1, keepdims=True)
    return normalised


def smooth(rates: Array, losses: Array) -> Array:
    """A centred Gaussian mean, which unlike a trailing one does not move the valley."""
    if not len(losses):
        return losses
    # One exploded loss must not lift the valley beside it.
    smoothed: Array = _weights(rates) @ np.minimum(losses, 3 * losses[:_WINDOW].max())
    return smoothed


def find_valley(rates: Array, losses: Array, diverged: bool) -> tuple[float | None, str]:
    """The lowest rate at which the smoothed loss is near its bottom, and the reason in words."""
    if len(losses) < 2 * _WINDOW:
        return None, f"No suggestion: the loss diverged after {len(losses)} updates. Lower --start."
    smoothed = smooth(rates, losses)
    bottom = int(smoothed.argmin())
    level = float(np.median(smoothed[: max(bottom // 2, 1)]))
    depth = level - smoothed[bottom]
    before = slice(max(bottom + 1, _WINDOW))
    noise = np.std((losses - smoothed)[before]) * np.linalg.norm(_weights(rates)[bottom])
    if depth <= max(0.05 * level, 4 * noise):
        return None, (
            "No suggestion: the loss never fell clearly below where it began. The model may be "
            "trained already or the batches too small; or try more --steps, or another range."
        )
    if not diverged and smoothed[-1] - smoothed[bottom] < 0.25 * depth:
        return None, f"No suggestion: the loss had not turned up by {rates[-1]:.3g}. Raise --end."
    rate = float(rates[(smoothed <= smoothed[bottom] + _NEAR_BOTTOM * depth).argmax()])
    return rate, f"The loss falls from {level:.3g} to {smoothed[bottom]:.3g} at about {rate:.2g}."


def peak_for(valley: float, steps: int | None, plain_sgd: bool) -> float:
    """The peak for a whole run of `steps`, from the rate that was best for a few updates."""
    shorter = math.sqrt(min(_SHORT_RUN / (steps or _SHORT_RUN), 1))
    return significant(valley * shorter * (_PLAIN_SGD if plain_sgd else 1))
