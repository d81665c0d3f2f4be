"""`find_lr`: the rates for a spaCy config, and what to write into it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from .._config.files import PathLike, check_output, write_text
from .._config.sections import Section
from .._config.writing import format_block
from .blocks import Settings, rate_block
from .jobs import Job
from .measuring import END, START, STEPS, Sweep
from .results import RangeTest, result_of
from .suggesting import OnProgress, Suggestion, for_component, for_pipeline, ignore_progress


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
    rising = Sweep.checked("find_lr", steps, start, end)
    report = progress or ignore_progress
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


def _with_advice(job: Job, found: Suggestion, component: str | None) -> RangeTest:
    steps = found.outline.decay_steps or found.outline.steps
    encoders = {name: result_of(finding, steps) for name, finding in found.encoders.items()}
    result = replace(result_of(found.main, steps), components=encoders)
    if any(test.peak is None for test in [result, *encoders.values()]):
        return replace(result, peak=None)
    # The block must be right when it is pasted alone, without the new limits in `changes`.
    blocks = job.values_for(settings_for(found, component, standalone=True))
    changes = job.values_for(settings_for(found, component, standalone=False))
    text = "\n\n".join(format_block(*item) for item in blocks.items())
    return replace(result, block=text, changes=changes)


def settings_for(found: Suggestion, component: str | None, standalone: bool) -> Settings:
    """What to write. With `standalone`, the run's limits stay as they are."""
    assert found.main.peak is not None
    outline = found.outline
    decay = partial(rate_block, found.main.peak)
    whole_run = "100%" if outline.steps and not outline.decay_steps else None
    if component is not None:
        return {f"learn_rate:{component}": decay(whole_run)}
    if outline.decay_steps is None or standalone:
        return {"rate": decay(outline.decay_steps or whole_run), **found.scales()}
    return {"rate": decay("100%"), "steps": outline.decay_steps, **found.scales()}
