"""`sweep` and `find_lr`: updates at a rising rate until the loss diverges, and the peak to use."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .._config.files import PathLike, check_output, write_text
from .._config.reading import RATE_SECTION, Section
from .._config.writing import format_block
from .._core import arguments as check
from .._core.curves import Array
from ..analysis import pictures as figures
from ..errors import ScheduleError, brief, suggest
from ..schedule import Schedule
from ..shapes import ramp
from .jobs import Job, Outline, Settings, losses, outline_of, rate_block

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

STEPS, START, END = 200, 1e-6, 100.0  # 25 updates a decade, from under Adam's rates to over SGD's
COARSE_STEPS = 80  # for a pretrained encoder in `tune` and `--auto`, as it is slow
NEW_LAYERS = 0.1  # on a frozen encoder they tolerate a far higher rate than is good for them
_WINDOW = 10  # updates whose median loss is steady enough to tell divergence from noise
_BAD_LOSSES = 3  # so many in a row that are not finite are divergence; fewer are a bad batch
_SMOOTHING = 0.4  # decades of rate: enough that seeds agree on the valley within a factor of 1.5
_NEAR_BOTTOM = 0.03  # of the valley's depth. Its floor is flat, and the low end of it is safer
_SHORT_RUN = 200  # steps. The best peak of a longer run fell by about the square root of its length
_MEASURED = 300, 1800  # the steps of the shortest and the longest run that showed this
_PLAIN_SGD = 5.0  # it trains best well past its valley, where Adam does not
_OVER_MEAN_RATE = 2.0  # a linear warmup and decay then keep the config's own mean rate
_UNDER_VALLEY = 20  # but a rate that is this many times under the valley is too low to keep
_MOST_STEPS = 5000


def significant(value: float) -> float:
    return float(f"{value:.2g}")


def has_diverged(losses: Sequence[float]) -> bool:
    """Whether the loss is now well above both its lowest value and its first values."""
    if len(losses) < 2 * _WINDOW:
        return False
    levels = np.median(np.lib.stride_tricks.sliding_window_view(losses, _WINDOW), axis=1)
    first = losses[:_WINDOW]
    return bool(levels[-1] > max(2 * levels.min(), 1.5 * np.mean(first), np.max(first)))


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
    smoothed: Array = _weights(rates) @ np.minimum(losses, 3 * np.abs(losses[:_WINDOW]).max())
    return smoothed


def find_valley(rates: Array, losses: Array, diverged: bool) -> tuple[float | None, str]:
    """The lowest rate at which the smoothed loss is near its minimum, and the reason in words."""
    if len(losses) < 2 * _WINDOW:
        return None, (
            f"No suggestion: the loss diverged after {len(losses)} updates. Set a lower start."
        )
    smoothed = smooth(rates, losses)
    bottom = int(smoothed.argmin())
    level = float(np.median(smoothed[: max(bottom // 2, 1)]))
    depth = level - smoothed[bottom]
    before = slice(max(bottom + 1, _WINDOW))
    noise = np.std((losses - smoothed)[before]) * np.linalg.norm(_weights(rates)[bottom])
    if depth <= max(0.05 * abs(level), 4 * noise):
        return None, (
            "No suggestion: the loss never fell clearly below where it began. The model may be "
            "trained already or the batches too small; or try more steps, or another range."
        )
    if not diverged and smoothed[-1] - smoothed[bottom] < 0.25 * depth:
        return None, (
            f"No suggestion: the loss had not turned up by {rates[-1]:.3g}. Set a higher end."
        )
    rate = float(rates[(smoothed <= smoothed[bottom] + _NEAR_BOTTOM * depth).argmax()])
    return rate, f"The loss falls from {level:.3g} to {smoothed[bottom]:.3g} at about {rate:.2g}."


def peak_for(valley: float, steps: int | None, plain_sgd: bool = False) -> tuple[float, str]:
    """The peak for a whole run of `steps`, from the best rate for a few updates, and why."""
    shorter, why = math.sqrt(min(_SHORT_RUN / (steps or _SHORT_RUN), 1)), ""
    if shorter < 1:
        why += f" A longer run needs a lower peak, so that is multiplied by {shorter:.2g}."
    if plain_sgd:
        why += f" Plain SGD trains best at {_PLAIN_SGD:g} times that."
    if steps and not _MEASURED[0] / 3 <= steps <= _MEASURED[1] * 3:
        why += (
            f" The rule was measured on runs of {_MEASURED[0]} to {_MEASURED[1]:,} steps, so take "
            "this peak as a first guess."
        )
    return significant(valley * shorter * (_PLAIN_SGD if plain_sgd else 1)), why


def peak_in_place_of(mean_rate: float, valley: float, plain_sgd: bool = False) -> tuple[float, str]:
    """The peak of a decay that replaces a run with early stopping, and why."""
    highest, _ = peak_for(valley, None, plain_sgd)
    peak = significant(min(max(_OVER_MEAN_RATE * mean_rate, highest / _UNDER_VALLEY), highest))
    return peak, (
        f" Over several epochs that is only an upper limit, so the peak is twice the config's own "
        f"mean rate, kept between {highest / _UNDER_VALLEY:.2g} and {highest:g}."
    )


@dataclass(frozen=True)
class LossCurve:
    rates: list[float]
    losses: list[float]
    valley: float | None
    reason: str
    peak: float | None = None

    def with_peak(self, peak: float | None, why: str) -> LossCurve:
        return replace(self, peak=peak, reason=self.reason + why)


@dataclass(frozen=True)
class Sweep:
    steps: int = STEPS
    start: float = START
    end: float = END
    out_of_time: Callable[[], bool] = lambda: False

    @classmethod
    def checked(cls, function: str, steps: int, start: float, end: float) -> Sweep:
        steps = check.whole(f"{function}: steps", steps, least=2 * _WINDOW)
        start = check.positive(f"{function}: start", start)
        end = check.positive(f"{function}: end", end)
        if steps > _MOST_STEPS:
            raise check.refuse(f"{function}: steps", steps, f"is past the limit of {_MOST_STEPS}.")
        if end <= start:
            raise check.refuse(f"{function}: end", end, f"must be above start={start!r}.")
        return cls(steps, start, end)

    def rates(self) -> Schedule:
        return ramp(self.start, self.end, self.steps - 1, shape="geometric")

    def measure(self, update: Callable[[float], object]) -> LossCurve:
        """A lone loss that is not finite is left out."""
        rates, losses, bad = [], [], 0
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # overflow is what this looks for
            for rate in self.rates().values(self.steps).tolist():
                loss = _as_loss(update(rate))
                bad = 0 if math.isfinite(loss) else bad + 1
                if not bad:
                    rates.append(rate)
                    losses.append(loss)
                diverged = bad >= _BAD_LOSSES or has_diverged(losses)
                if diverged or self.out_of_time():
                    break
        found = find_valley(np.array(rates), np.array(losses), diverged or bool(bad))
        return LossCurve(rates, losses, *found)


def _as_loss(value: Any) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        raise ScheduleError(
            f"update returned {brief(value)}. It must return its loss, as one number.",
            function="sweep",
        ) from None


_KEEP_EARLY_STOPPING = (
    " No suggestion: a bag of words overfits before a decay can help it. Keep the constant rate "
    "and early stopping."
)


@dataclass(frozen=True)
class RangeTest:
    """The result of `find_lr` and `sweep`. The fields are the keys of `schedgen find-lr --json`.

    Args:
        peak: The suggested peak rate, or `None` if the curve supports none.
        reason: How it was read from the curve.
        block: Config text that uses it.
        total_steps: The length of run that it is meant for, if there is one.
        rates: Each update's rate.
        losses: Each update's loss. `find_lr` gives it per word.
        smoothed: The losses as they were read.
        components: The range test of each pretrained encoder. `peak` is then for the rest.
        changes: The values that `find_lr` would write into the config, by dotted name.
    """

    peak: float | None
    reason: str
    block: str | None
    total_steps: int | str | None
    rates: list[float]
    losses: list[float]
    smoothed: list[float]
    components: dict[str, RangeTest] = field(default_factory=dict)
    changes: Settings = field(default_factory=dict)

    def plot(self, output: PathLike | None = None, force: bool = False) -> Figure:
        """Plot the loss against the rate.

        Args:
            output: A .png, .svg or .pdf file to save it to.
            force: Replace a file that is not a plot of schedgen's.
        """
        tests = {"learn_rate": self} | {f"rate of {n}": t for n, t in self.components.items()}
        figure = figures.new_figure(7, 3.6 * len(tests))
        for row, (label, test) in enumerate(tests.items(), 1):
            test._draw(figure.add_subplot(len(tests), 1, row), label)
        if output is not None:
            figures.check_picture(output, force)
            figures.save_figure(figure, output)
        return figure

    def _draw(self, axes: Axes, label: str) -> None:
        axes.plot(self.rates, self.losses, ".", color="silver", label="each update")
        axes.plot(self.rates, self.smoothed, label="smoothed")
        if self.peak is not None:
            axes.axvline(
                self.peak, color="C1", linestyle=":", label=f"suggested peak: {self.peak:g}"
            )
        axes.set_xscale("log")
        if self.smoothed and min(self.smoothed) >= 0 and self.smoothed[0] > 0:
            axes.set_ylim(0, 2 * self.smoothed[0])
        figures.style(axes, label, "loss")
        axes.legend(frameon=False, loc="lower left")


def sweep(
    update: Callable[[float], object],
    *,
    steps: int = STEPS,
    start: float = START,
    end: float = END,
    total_steps: int | None = None,
) -> RangeTest:
    """Suggest a peak rate for a model in any framework.

    The last updates ruin the weights, so build the model and its optimizer again to train.

    Args:
        update: Makes one update on a new batch at the rate that it is given, and returns the loss.
        steps: The most updates to make. It stops earlier when the loss diverges.
        start: The first rate.
        end: The last rate.
        total_steps: The length of the run that the peak is for. A longer run gets a lower peak.
    """
    if not callable(update):
        raise check.refuse("sweep: update", update, "is not a function of the rate.")
    rising = Sweep.checked("sweep", steps, start, end)
    if total_steps is not None:
        total_steps = check.whole("sweep: total_steps", total_steps, least=1)
    curve = rising.measure(update)
    if curve.valley:
        curve = curve.with_peak(*peak_for(curve.valley, total_steps))
    result = _result(curve, total_steps)
    if result.peak is None:
        return result
    block = rate_block(result.peak, total_steps)
    return replace(result, block=format_block(RATE_SECTION, block))


def find_lr(
    config: PathLike,
    *,
    overrides: Section | None = None,
    steps: int = STEPS,
    start: float = START,
    end: float = END,
    component: str | None = None,
    write: PathLike | None = None,
    force: bool = False,
    gpu_id: int = -1,
    code: PathLike | None = None,
    progress: OnProgress | None = None,
) -> RangeTest:
    """Suggest a peak rate for a spaCy config, and another for a pretrained encoder in it.

    Args:
        config: The path of the config. It is never changed.
        overrides: Values by dotted name, as for `spacy train`. They are not written to `write`.
        steps: The most updates in a range test.
        start: The first rate.
        end: The last rate.
        component: Test only this component's rate, while the others keep theirs.
        write: Where to write the config with the suggestion, if there is one.
        force: Overwrite `write`.
        gpu_id: The GPU to use, or -1 for the CPU.
        code: A Python file that registers functions.
        progress: Called with a task's name, the steps done and the steps in all.
    """
    rising, report = Sweep.checked("find_lr", steps, start, end), progress or (lambda *_: None)
    job = Job.read(config, overrides, code, gpu_id)
    if write is not None:
        check_output(job.check_target(config, write), force=force)
    if component is None:
        found = for_pipeline(job, rising, report, rising)
    else:
        found = for_component(job, str(component), rising, report)
    result = _with_advice(job, found, component)
    if write is not None and result.changes:
        write_text(write, job.text_with(result.changes), force=force)
    return result


def _result(curve: LossCurve, total_steps: int | None) -> RangeTest:
    reason = curve.reason
    if curve.peak is not None:
        run = f"{total_steps:,} steps" if total_steps else "a run with no set end"
        reason += f" Suggested peak for {run}: {curve.peak:g}."
    smoothed = smooth(np.array(curve.rates), np.array(curve.losses)).tolist()
    return RangeTest(curve.peak, reason, None, total_steps, curve.rates, curve.losses, smoothed)


def _with_advice(job: Job, found: Suggestion, component: str | None) -> RangeTest:
    steps = found.outline.decay_steps or found.outline.steps
    encoders = {name: _result(finding, steps) for name, finding in found.encoders.items()}
    result = replace(_result(found.main, steps), components=encoders)
    if any(test.peak is None for test in [result, *encoders.values()]):
        return replace(result, peak=None)
    # The block must be right when it is pasted alone, without the new limits in `changes`.
    blocks, changes = (
        job.values_for(settings_for(found, component, standalone)) for standalone in (True, False)
    )
    text = "\n\n".join(format_block(*item) for item in blocks.items())
    return replace(result, block=text, changes=changes)


OnProgress = Callable[[str, int, int], None]
"""Called with a task's name, the steps done and the steps in all, or 0 if that is not known."""


@dataclass(frozen=True)
class Suggestion:
    outline: Outline
    main: LossCurve  # for the optimizer's rate, or for the one component that was asked for
    encoders: dict[str, LossCurve] = field(default_factory=dict)

    def scales(self) -> Settings:
        """Each pretrained encoder's peak, or else the config's, as a factor on the main peak."""
        return {
            f"scale:{name}": significant((found.peak or self.outline.peak_rate) / self.main.peak)
            for name, found in self.encoders.items()
            if self.main.peak
        }


def measure(
    found: Iterator[float], sweep: Sweep, progress: OnProgress, name: str = ""
) -> LossCurve:
    """The range test of a run that has been given `sweep.rates()`."""
    counts = iter(range(1, sweep.steps + 1))

    def update(_: float) -> float:
        loss = next(found)
        progress(f"range test of {name}" if name else "range test", next(counts), sweep.steps)
        return loss

    return sweep.measure(update)


def for_pipeline(
    job: Job,
    sweep: Sweep,
    progress: OnProgress,
    fine_tuning: Sweep | None,
    own_length: bool = False,
) -> Suggestion:
    """One peak and, with `fine_tuning`, one more for each pretrained encoder under new layers.

    With `own_length`, a run that patience ends is not given a length for its decay.
    """
    run = job.start()
    outline = replace(outline_of(run), decay_steps=None) if own_length else outline_of(run)
    if fine_tuning and 0 < len(outline.pretrained) < len(outline.trained):
        del run
        return for_fine_tuning(job, outline, fine_tuning, progress)
    curve = measure(losses(run, sweep.rates()), sweep, progress)
    if curve.valley and outline.decay_steps and outline.is_linear:
        return Suggestion(outline, curve.with_peak(None, _KEEP_EARLY_STOPPING))
    if curve.valley and outline.decay_steps:
        found = peak_in_place_of(outline.mean_rate, curve.valley, outline.plain_sgd)
        return Suggestion(outline, curve.with_peak(*found))
    return Suggestion(outline, _reading(curve, outline))


def for_fine_tuning(job: Job, outline: Outline, sweep: Sweep, progress: OnProgress) -> Suggestion:
    """First the new layers, with the encoders frozen; then each encoder, while those learn."""
    frozen = {f"frozen_steps:{name}": sweep.steps for name in outline.pretrained}
    run = job.changed(job.values_for(frozen)).start()
    curve = measure(losses(run, sweep.rates()), sweep, progress, "the new layers")
    del run
    rest = _reading(curve, outline, NEW_LAYERS)
    encoders = {}
    for name in outline.pretrained if rest.peak else ():
        curve = _of_component(job, name, frozen | {"rate": rest.peak}, sweep, progress)
        encoders[name] = _reading(curve, outline)
    return Suggestion(outline, rest, encoders)


def for_component(job: Job, name: str, sweep: Sweep, progress: OnProgress) -> Suggestion:
    """One component's peak, while the others keep their rates."""
    outline = outline_of(job.start())
    if name not in outline.trained:
        raise ScheduleError(
            f"component={name!r} is not one that this config trains."
            f"{suggest(name, outline.trained)} It trains {', '.join(outline.trained) or 'none'}.",
            function="find_lr",
        )
    is_new = bool(outline.pretrained) and name not in outline.pretrained
    curve = _of_component(job, name, {}, sweep, progress)
    return Suggestion(outline, _reading(curve, outline, NEW_LAYERS if is_new else 1))


def _of_component(
    job: Job, name: str, others: Settings, sweep: Sweep, progress: OnProgress
) -> LossCurve:
    own = {f"learn_rate:{name}": sweep.rates().to_config(), f"frozen_steps:{name}": 0}
    run = job.changed(job.values_for(others | own)).start()
    return measure(losses(run), sweep, progress, name)


def _reading(curve: LossCurve, outline: Outline, factor: float = 1) -> LossCurve:
    if not curve.valley:
        return curve
    steps = outline.decay_steps or outline.steps
    peak, why = peak_for(curve.valley * factor, steps, outline.plain_sgd)
    layers = "" if factor == 1 else f" New layers on an encoder do best at {factor:g} times that."
    return curve.with_peak(peak, layers + why)


def settings_for(found: Suggestion, component: str | None, standalone: bool) -> Settings:
    """What to write. With `standalone`, the run's limits stay as they are."""
    assert found.main.peak is not None
    outline, decay = found.outline, partial(rate_block, found.main.peak)
    whole_run = "100%" if outline.steps and not outline.decay_steps else None
    if component is not None:
        return {f"learn_rate:{component}": decay(whole_run)}
    if outline.decay_steps is None or standalone:
        return {"rate": decay(outline.decay_steps or whole_run), **found.scales()}
    return {"rate": decay("100%"), "steps": outline.decay_steps, **found.scales()}
