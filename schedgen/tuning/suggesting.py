"""Range tests of a spaCy pipeline, and the rates that they suggest."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from ..errors import ScheduleError, explained, suggest
from ..integrations.spacy.training.loop import Loop
from .blocks import Settings
from .fine_tuning import read_new, read_whole, run_both
from .jobs import Job
from .measuring import LossCurve, Sweep
from .outlines import Outline, outline_of
from .valleys import peak_in_place_of, significant

COARSE_STEPS = 80  # for a pretrained encoder in `tune` and `--auto`, as it is slow
_KEEP_EARLY_STOPPING = (
    " No suggestion: a bag of words overfits before a decay can help it. Keep the constant rate "
    "and early stopping."
)


OnProgress = Callable[[str, int, int], None]
"""Called with a task's name, the steps done and the steps in all, or 0 if that is not known."""


def ignore_progress(task: str, done: int, total: int) -> None:
    """The `OnProgress` of a caller that gives none."""


@dataclass(frozen=True)
class Suggestion:
    outline: Outline
    main: LossCurve  # for the optimizer's rate, or for the one component that was asked for
    encoders: dict[str, LossCurve] = field(default_factory=dict)

    def scales(self) -> Settings:
        """Each pretrained encoder's peak, or else the config's, as a factor on the main peak."""
        if not self.main.peak:
            return {}
        return {
            f"scale:{name}": significant((found.peak or self.outline.peak_rate) / self.main.peak)
            for name, found in self.encoders.items()
        }


def losses(loop: Loop, rates: Iterator[float] | None = None) -> Iterator[float]:
    """Each update's loss, without end. `rates` replaces the optimizer's rate.

    It is per word, because spaCy's losses are sums over batches of changing size.
    """
    loop.batches.open()
    if rates is not None:
        loop.optimizer.schedules["learn_rate"] = rates
        loop.optimizer.learn_rate = next(rates)
    # What a shared encoder reports as its loss is the size of its gradient.
    encoders = {name for name, pipe in loop.nlp.pipeline if hasattr(pipe, "listening_components")}
    with explained("training failed"):
        try:
            while batch := loop.update(has_last_epoch=False):
                reported = loop.progress.losses
                loop.progress.losses = {}
                own = [loss for name, loss in reported.items() if name not in encoders]
                if not own:
                    raise ScheduleError("no component reports a loss. Are they all frozen?")
                yield float(sum(own)) / max(sum(len(example) for example in batch), 1)
        except (ValueError, ArithmeticError) as error:
            if isinstance(error, ScheduleError) or loop.progress.step < 10:
                raise
            yield from itertools.repeat(math.nan)  # some raise when their weights overflow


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
    outline = outline_of(run)
    if own_length:
        outline = replace(outline, decay_steps=None)
    if fine_tuning and 0 < len(outline.pretrained) < len(outline.trained):
        del run
        return for_fine_tuning(job, outline, fine_tuning, progress)
    curve = measure(losses(run, sweep.rates()), sweep, progress)
    return Suggestion(outline, _read(curve, outline))


def _read(curve: LossCurve, outline: Outline) -> LossCurve:
    """The curve of a whole pipeline, with the peak for its run."""
    if not curve.valley or not outline.decay_steps:
        return read_whole(curve, *_run_of(outline))
    if outline.is_linear:
        return curve.with_peak(None, _KEEP_EARLY_STOPPING)
    return curve.with_peak(*peak_in_place_of(outline.mean_rate, curve.valley, outline.plain_sgd))


def for_fine_tuning(job: Job, outline: Outline, sweep: Sweep, progress: OnProgress) -> Suggestion:
    """First the new layers, with the encoders frozen; then each encoder, while those learn."""
    frozen = {f"frozen_steps:{name}": sweep.steps for name in outline.pretrained}

    def test_new() -> LossCurve:
        run = job.changed(job.values_for(frozen)).start()
        return measure(losses(run, sweep.rates()), sweep, progress, "the new layers")

    def test_encoder(name: str, rate: float) -> LossCurve:
        return _of_component(job, name, frozen | {"rate": rate}, sweep, progress)

    found = run_both(test_new, test_encoder, outline.pretrained, *_run_of(outline))
    return Suggestion(outline, *found)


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
    read = read_new if is_new else read_whole
    return Suggestion(outline, read(curve, *_run_of(outline)))


def _of_component(
    job: Job, name: str, others: Settings, sweep: Sweep, progress: OnProgress
) -> LossCurve:
    own = {f"learn_rate:{name}": sweep.rates().to_config(), f"frozen_steps:{name}": 0}
    run = job.changed(job.values_for(others | own)).start()
    return measure(losses(run), sweep, progress, name)


def _run_of(outline: Outline) -> tuple[int | None, bool]:
    """The steps that a peak is for, and whether the optimizer is plain SGD."""
    return outline.decay_steps or outline.steps, outline.plain_sgd
