"""Making a run's `Controller`, with the clock, requests and ending that the run goes on from."""

from __future__ import annotations

from pathlib import Path

from ...._core.state import State
from ...._run.clock import Clock
from ...._run.control import Controller
from ....errors import ScheduleError
from .branching import begin_cooldown
from .ending import has_ended
from .kinds import LIMITS, Branched, Resumed, has_finished
from .loop import Loop
from .opening import Start
from .options import Ending, Options
from .restoring import warn_of_jumps
from .saving import OutputFolder


def make_controller(start: Start, folder: OutputFolder, clock: Clock) -> Controller:
    """It raises if the run cannot go on as the user has asked."""
    loop = start.loop
    options = start.options
    _require_runnable(loop, options)
    if options.ending is Ending.COOLDOWN:  # the other run's limits no longer count
        controller = Controller(loop.live, None, options.budget, clock, folder)
        loop.live.limit = None
    else:
        controller = Controller(loop.live, loop.length.limit(), options.budget, clock, folder)
    controller.mode = "max"
    match start.kind:
        case Resumed() as kind:
            _resume(controller, start, kind, folder)
        case Branched():
            _branch(controller, start)
    controller.taken |= set(folder.stale)
    return controller


def _resume(controller: Controller, start: Start, kind: Resumed, folder: OutputFolder) -> None:
    saved = start.saved
    assert saved is not None
    seconds = folder.read_status().get("seconds", 0)  # the time before a kill counts too
    control = saved.control | {"used": max(saved.control["used"], seconds)}
    # Where no limit has changed, a longer schedule may still extend it.
    is_extended = bool(kind.extended_by) if kind.changed.keys() & set(LIMITS) else None
    if kind.extended_by or not saved.ended:
        warn_of_jumps(start.loop, saved)
    _load(controller, start, control, is_extended)
    if kind.changed and has_ended(start.loop, start.options, controller):
        raise has_finished(kind.changed, folder.name, [])


def _branch(controller: Controller, start: Start) -> None:
    loop = start.loop
    saved = start.saved
    origin = start.options.origin
    assert origin is not None
    if saved is not None:
        if start.options.ending is not Ending.COOLDOWN and not saved.ended:
            warn_of_jumps(loop, saved)
        _load(controller, start, saved.control, is_extended=None)
    if origin.steps is not None:
        begin_cooldown(loop, origin, saved)
    elif has_ended(loop, start.options, controller):
        raise ScheduleError(
            f"has reached the end of its run, at step {loop.progress.step:,}. Raise a limit such "
            "as --training.max_steps, or cool it down with schedgen finish.",
            file=origin.path,
        )


def _load(controller: Controller, start: Start, control: State, is_extended: bool | None) -> None:
    loop = start.loop
    saved = start.saved
    assert saved is not None
    if start.options.ending is Ending.COOLDOWN:
        control = control | {"limits": None}
    controller.load_state_dict(control, is_extended)
    loop.live.put()
    is_last_epoch = 0 < loop.training["max_epochs"] <= saved.place.epoch + 1
    loop.out_of_epochs = saved.out_of_epochs and is_last_epoch


def _require_runnable(loop: Loop, options: Options) -> None:
    for name in loop.nlp.component_names:
        if Path(name).name != name:
            problem = f"no folder can be named {name!r}, so that component cannot be saved."
            raise ScheduleError(f"{problem} Rename it.", section="nlp")
    if not loop.live.rates and (options.is_open_ended or options.auto):
        raise ScheduleError(
            "has no learn_rate that can be changed during the run, which --budget, --auto and "
            "finish need.",
            section="training.optimizer",
        )
