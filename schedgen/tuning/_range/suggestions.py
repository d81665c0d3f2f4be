"""From range tests of a job to its peak rates, and to the settings that use them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from ...errors import ScheduleError, suggest
from .. import _policy as policy
from .._spacy.jobs import Job
from .._spacy.outlines import Outline
from .._spacy.settings import Settings, rate_block
from .sweeps import LossCurve, Sweep
from .valleys import peak_for, peak_in_place_of, significant

OnProgress = Callable[[str, int, int], None]
"""Called with a task's name, the steps done and the steps in all, or 0 if that is not known."""


@dataclass(frozen=True)
class Reading:
    curve: LossCurve
    peak: float | None


@dataclass(frozen=True)
class Suggestion:
    outline: Outline
    main: Reading  # for the optimizer's rate, or for the one component that was asked for
    encoders: dict[str, Reading] = field(default_factory=dict)

    def scales(self) -> Settings:
        """Each pretrained encoder's peak, or else the config's, as a factor on the main peak."""
        return {
            f"scale:{name}": significant((found.peak or self.outline.peak_rate) / self.main.peak)
            for name, found in self.encoders.items()
            if self.main.peak
        }


def measure(
    losses: Iterator[float], sweep: Sweep, progress: OnProgress, name: str = ""
) -> LossCurve:
    """The range test of a run that has been given `sweep.rates()`."""
    counts = iter(range(1, sweep.steps + 1))

    def update(_: float) -> float:
        loss = next(losses)
        progress(f"range test{name and f' of {name}'}", next(counts), sweep.steps)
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
    outline = replace(run.outline(), decay_steps=None) if own_length else run.outline()
    if fine_tuning and 0 < len(outline.pretrained) < len(outline.trained):
        del run
        return for_fine_tuning(job, outline, fine_tuning, progress)
    curve = measure(run.losses(sweep.rates()), sweep, progress)
    if curve.valley and outline.decay_steps:
        peak = peak_in_place_of(outline.mean_rate, curve.valley, outline.plain_sgd)
        return Suggestion(outline, Reading(curve, peak))
    return Suggestion(outline, _reading(curve, outline))


def for_fine_tuning(job: Job, outline: Outline, sweep: Sweep, progress: OnProgress) -> Suggestion:
    """First the new layers, with the encoders frozen; then each encoder, while those learn."""
    frozen = {f"frozen_steps:{name}": sweep.steps for name in outline.pretrained}
    run = job.changed(job.values_for(frozen)).start()
    curve = measure(run.losses(sweep.rates()), sweep, progress, "the new layers")
    del run
    rest = _reading(curve, outline, policy.NEW_LAYERS)
    encoders = {}
    for name in outline.pretrained if rest.peak else ():
        curve = _of_component(job, name, frozen | {"rate": rest.peak}, sweep, progress)
        encoders[name] = _reading(curve, outline)
    return Suggestion(outline, rest, encoders)


def for_component(job: Job, name: str, sweep: Sweep, progress: OnProgress) -> Suggestion:
    """One component's peak, while the others keep their rates."""
    outline = job.start().outline()
    if name not in outline.trained:
        raise ScheduleError(
            f"component={name!r} is not one that this config trains."
            f"{suggest(name, outline.trained)} It trains {', '.join(outline.trained) or 'none'}.",
            function="find_lr",
        )
    is_new = bool(outline.pretrained) and name not in outline.pretrained
    curve = _of_component(job, name, {}, sweep, progress)
    return Suggestion(outline, _reading(curve, outline, policy.NEW_LAYERS if is_new else 1))


def _of_component(
    job: Job, name: str, others: Settings, sweep: Sweep, progress: OnProgress
) -> LossCurve:
    own = {f"learn_rate:{name}": sweep.rates().to_config(), f"frozen_steps:{name}": 0}
    run = job.changed(job.values_for(others | own)).start()
    return measure(run.losses(), sweep, progress, name)


def _reading(curve: LossCurve, outline: Outline, factor: float = 1) -> Reading:
    steps = outline.decay_steps or outline.steps
    return Reading(
        curve, curve.valley and peak_for(curve.valley * factor, steps, outline.plain_sgd)
    )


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
