"""From range tests of a job to its peak rates, and to the settings that use them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from ...errors import ScheduleError, suggest
from .._search.candidates import Candidate, significant
from ..jobs import Job, Outline, Progress, Settings
from .sweeps import Curve, Sweep
from .valleys import peak_for, peak_in_place_of

# New layers on a frozen encoder tolerate a far higher rate than they should be trained at.
_NEW_LAYERS = 0.1


@dataclass(frozen=True)
class Finding:
    curve: Curve
    peak: float | None


@dataclass(frozen=True)
class Suggestion:
    outline: Outline
    main: Finding  # for the optimizer's rate, or for the one component that was asked for
    encoders: dict[str, Finding] = field(default_factory=dict)

    def scales(self) -> Settings:
        """Each pretrained encoder's peak, or else the config's, as a factor on the main peak."""
        return {
            f"scale:{name}": significant((found.peak or self.outline.peak_rate) / self.main.peak)
            for name, found in self.encoders.items()
            if self.main.peak
        }


def curve_of(losses: Iterator[float], sweep: Sweep, progress: Progress, name: str = "") -> Curve:
    """The range test of a run that has been given `sweep.rates()`."""
    counts = iter(range(1, sweep.steps + 1))

    def update(_: float) -> float:
        loss = next(losses)
        progress(f"range test{name and f' of {name}'}", next(counts), sweep.steps)
        return loss

    return sweep.measure(update)


def for_pipeline(
    job: Job, sweep: Sweep, progress: Progress, fine_tuning: Sweep | None = None
) -> Suggestion:
    """One peak, and one more for each pretrained encoder that new layers are trained on."""
    run = job.start()
    outline = run.outline()
    if 0 < len(outline.pretrained) < len(outline.trained):
        del run
        return _for_fine_tuning(job, outline, fine_tuning or sweep, progress)
    curve = curve_of(run.losses(sweep.rates()), sweep, progress)
    if curve.valley and outline.decay_steps:
        peak = peak_in_place_of(outline.mean_rate, curve.valley, outline.plain_sgd)
        return Suggestion(outline, Finding(curve, peak))
    return Suggestion(outline, _finding(curve, outline))


def _for_fine_tuning(job: Job, outline: Outline, sweep: Sweep, progress: Progress) -> Suggestion:
    """First the new layers, with the encoders frozen; then each encoder, while those learn."""
    frozen = {f"frozen_steps:{name}": sweep.steps for name in outline.pretrained}
    run = job.changed(job.values_for(frozen)).start()
    curve = curve_of(run.losses(sweep.rates()), sweep, progress, "the new layers")
    del run
    rest = _finding(curve, outline, _NEW_LAYERS)
    encoders = {}
    for name in outline.pretrained if rest.peak else ():
        curve = _of_component(job, name, frozen | {"rate": rest.peak}, sweep, progress)
        encoders[name] = _finding(curve, outline)
    return Suggestion(outline, rest, encoders)


def for_component(job: Job, name: str, sweep: Sweep, progress: Progress) -> Suggestion:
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
    return Suggestion(outline, _finding(curve, outline, _NEW_LAYERS if is_new else 1))


def _of_component(job: Job, name: str, others: Settings, sweep: Sweep, progress: Progress) -> Curve:
    own = {f"learn_rate:{name}": sweep.rates().to_config(), f"frozen_steps:{name}": 0}
    run = job.changed(job.values_for(others | own)).start()
    return curve_of(run.losses(), sweep, progress, name)


def _finding(curve: Curve, outline: Outline, factor: float = 1) -> Finding:
    steps = outline.decay_steps or outline.steps
    return Finding(
        curve, curve.valley and peak_for(curve.valley * factor, steps, outline.plain_sgd)
    )


def settings_for(found: Suggestion, component: str | None, standalone: bool) -> Settings:
    """What to write. With `standalone`, the run's limits stay as they are."""
    assert found.main.peak is not None
    outline, decay = found.outline, Candidate("warmup_linear", found.main.peak)
    whole_run = "100%" if outline.steps and not outline.decay_steps else None
    if component is not None:
        return {f"learn_rate:{component}": decay.block(whole_run)}
    if outline.decay_steps is None or standalone:
        return {"rate": decay.block(outline.decay_steps or whole_run), **found.scales()}
    return {"rate": decay.block("100%"), "steps": outline.decay_steps, **found.scales()}
