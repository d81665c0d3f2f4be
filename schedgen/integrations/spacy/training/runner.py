"""`Runner`: evaluates and steers around the loop, until it ends or a signal comes."""

from __future__ import annotations

import statistics
from collections import deque
from collections.abc import Callable
from pathlib import Path

from ...._core.state import State
from ...._run.clock import Clock, clock_time
from ...._run.control import Controller
from ....errors import ScheduleError
from ..callbacks import Info
from .branching import begin_cooldown
from .divergence import diverged, has_sound_weights, is_divergence
from .keeping import Keeper
from .kinds import LIMITS, Branched, Resumed, has_finished
from .logs import ConsoleLogs, open_logger
from .loop import Loop
from .opening import Start
from .options import Ending, Options, Pipeline
from .outcome import Outcome
from .restoring import warn_of_jumps
from .saving import LAST, OutputFolder
from .signals import caught_signals
from .snapshot import Snapshot
from .stalls import is_stalled

_STALL_COOLDOWN = 0.2  # of the steps made, under `--auto` with an optimizer that keeps no averages

LogStep = Callable[[Info | None], None]


class Runner:
    def __init__(self, start: Start, folder: OutputFolder, clock: Clock) -> None:
        self._start = start
        self._loop = start.loop
        self._folder = folder
        self._clock = clock
        loop, options = start.loop, start.options
        _require_runnable(loop, options)
        self._first = loop.progress.step
        limit = None if options.ending is Ending.COOLDOWN else loop.length.limit()
        self._controller = Controller(loop.live, limit, options.budget, clock, folder)
        self._controller.mode = "max"
        if options.ending is Ending.COOLDOWN:
            loop.live.limit = None
        self._logs: ConsoleLogs | None = None
        self._evaluations: deque[float] = deque(maxlen=7)  # the seconds of the latest, with saving
        match start.kind:
            case Resumed() as kind:
                self._resume(kind)
            case Branched():
                self._branch()
        self._controller.taken |= set(folder.stale)
        self._saved_requests = set(self._controller.taken)
        self._was_cooling = loop.live.cooling  # at the last save
        self._keeper = Keeper(start, folder)

    def _resume(self, kind: Resumed) -> None:
        saved = self._start.saved
        assert saved is not None
        seconds = self._folder.read_status().get("seconds", 0)  # the time before a kill counts too
        control = saved.control | {"used": max(saved.control["used"], seconds)}
        # Where no limit has changed, a longer schedule may still extend it.
        is_extended = bool(kind.extended_by) if kind.changed.keys() & set(LIMITS) else None
        if kind.extended_by or not saved.ended:
            warn_of_jumps(self._loop, saved)
        self._load(saved, control, is_extended)
        if kind.changed and self.has_ended:
            raise has_finished(kind.changed, self._folder.name, [])
        self._logs = ConsoleLogs(self._loop.config["training"], self._first)

    def _branch(self) -> None:
        saved, options = self._start.saved, self._start.options
        assert options.origin is not None
        if saved is not None:
            if options.ending is not Ending.COOLDOWN and not saved.ended:
                warn_of_jumps(self._loop, saved)
            self._load(saved, saved.control, None)
        if options.origin.steps is not None:
            begin_cooldown(self._loop, options.origin, saved)
        elif self.has_ended:
            raise ScheduleError(
                f"has reached the end of its run, at step {self._first:,}. Raise a limit such "
                "as --training.max_steps, or cool it down with schedgen finish.",
                file=options.origin.path,
            )

    def _load(self, saved: Snapshot, control: State, is_extended: bool | None) -> None:
        loop = self._loop
        if self._start.options.ending is Ending.COOLDOWN:
            control = control | {"limits": None}
        self._controller.load_state_dict(control, is_extended)
        loop.live.put()
        is_last_epoch = 0 < loop.training["max_epochs"] <= saved.place.epoch + 1
        loop.out_of_epochs = saved.out_of_epochs and is_last_epoch

    @property
    def has_ended(self) -> bool:
        """Whether the last update has been made. After a cooldown, that has the end value."""
        loop = self._loop
        controller = self._controller
        options = self._start.options
        has_only_a_budget = options.budget and controller.limits.steps is None
        last = controller.last_step if has_only_a_budget else controller.stop
        if last is not None and loop.progress.step >= last:
            return True
        if options.ending is Ending.COOLDOWN:
            return False
        if loop.out_of_steps or loop.out_of_epochs:
            return True
        if loop.live.cooling:
            return False
        if loop.out_of_patience:
            return not loop.live.cools_before_stopping()
        return bool(loop.optimizer.averages) and self._has_stalled()

    def _has_stalled(self) -> bool:
        progress, options = self._loop.progress, self._start.options
        if options.ending is not Ending.STALL:
            return False
        results = progress.regular_results
        is_due = bool(results) and results[-1][1] == progress.step
        return is_due and is_stalled(results, options.pipeline is Pipeline.LOADED)

    def run(self) -> Outcome:
        loop = self._loop
        progress = self._loop.progress
        to_beat = self._start.options.to_beat
        if isinstance(self._start.kind, Resumed) and not self.has_ended and not loop.live.cooling:
            self._check_budget(self._controller.timekeeper.pace.closing)
        if to_beat is not None:
            print(f"The old model scores {to_beat:.4f} on this dev set.", flush=True)
        if self._logs:
            self._logs.write(self._keeper.rows)
        log_step, finalize = open_logger(loop, self._logs)
        try:
            with caught_signals() as caught:
                self._train(log_step, caught)
                self._end(log_step)
        except (ValueError, ArithmeticError) as error:
            if not is_divergence(error, loop):
                raise
            unsaved = self._folder.requests(self._saved_requests)
            taken = {name: unsaved[name] for name in unsaved if name in self._controller.taken}
            raise diverged(loop, self._folder.name, self._keeper.saved_at, taken) from error
        finally:
            finalize()
        return Outcome(
            output=self._folder.name,
            step=progress.step,
            updates=progress.step - self._first,
            scores=[(step, float(score)) for score, step in progress.results],
            signal=None if self.has_ended else caught[0],
            changes=loop.live.changes,
            to_beat=to_beat,
        )

    def _train(self, log_step: LogStep, caught: list[int]) -> None:
        loop = self._loop
        self._steer()
        if loop.progress.step < 0:
            self._controller.pause()  # the first update and evaluation are slow
        while not self.has_ended and not caught:
            batch = loop.update(has_last_epoch=self._controller.stop is None)
            if batch is None:
                break
            if loop.batches.streamed:
                self._keeper.texts.note(batch)
            is_due = loop.progress.step % loop.training["eval_frequency"] == 0
            log_step(self._evaluate() if is_due else None)
            if not caught:
                self._steer()

    def _end(self, log_step: LogStep) -> None:
        """Evaluate the last step of a run that has ended, and save what is not saved yet."""
        progress, saved = self._loop.progress, self._start.saved
        had_ended = isinstance(self._start.kind, Resumed) and saved and saved.ended
        if had_ended and self.has_ended and progress.step == self._first:
            return
        if self.has_ended and progress.results[-1][1] != progress.step:
            log_step(self._evaluate())
        elif self._keeper.saved_at != progress.step or self._loop.out_of_epochs:
            self._save()
        if self.has_ended and self._has_stalled():
            print("The score has stalled, so the run ends here.", flush=True)
        if self.has_ended:
            self._controller.close()
        else:
            self._controller.report()

    def _check_budget(self, reserve: float) -> None:
        budget = self._start.options.budget
        used = self._clock.used
        if budget and not self._controller.has_time_for(reserve):
            raise ScheduleError(
                f"the budget of {clock_time(budget)} is too short: {clock_time(used)} "
                f"has been used, and evaluating and saving need {clock_time(reserve)} more. "
                "Nothing was changed. Pass a larger --budget."
            )

    def _steer(self) -> None:
        loop = self._loop
        live = self._loop.live
        if self.has_ended or not live.rates:
            return
        if loop.out_of_patience and not live.cooling:
            live.cool_before_stopping()
        elif not live.cooling and self._has_stalled():
            live.finish(round(_STALL_COOLDOWN * loop.progress.step), by="stall")
            live.put()
        if self._controller.tick():
            live.put()
        self._controller.announce()
        if live.cooling and not self._was_cooling and loop.progress.results:
            self._save()

    def _evaluate(self) -> Info:
        from spacy.training.loop import update_meta

        loop, clock = self._loop, self._clock
        began = clock.used
        info = loop.evaluate()
        if not info["step"]:  # the first update and evaluation show what the last will take
            self._check_budget(2 * loop.progress.seconds)
        rates = self._keeper.history.rates(info["step"])
        info["reductions"] = loop.report(info)
        with loop.nlp.select_pipes(disable=loop.training["frozen_components"]):
            update_meta(loop.training, loop.nlp, info)
        self._keeper.add_row(info, clock.used, rates)
        self._save(is_best=info["score"] == max(loop.progress.results)[0])
        # A regular evaluation can come just before the last. A slow one may have been a pause.
        self._evaluations.append(clock.used - began)
        self._controller.timekeeper.pace.closing = 2 * statistics.median_low(self._evaluations)
        if self._logs:
            self._logs.write(self._keeper.rows)
        last = str(self._folder.name / LAST)
        return info | {"output_path": last, "status": self._controller.status()}

    def _save(self, is_best: bool = False) -> None:
        loop, controller = self._loop, self._controller
        if controller.taken - self._saved_requests and not has_sound_weights(loop):
            raise ArithmeticError("the weights have overflowed")  # while the request can be undone
        self._keeper.save(
            controller.state_dict(),
            ended=self.has_ended and loop.progress.results[-1][1] == loop.progress.step,
            is_best=is_best,
            begins_cooldown=loop.live.cooling and not self._was_cooling,
        )
        self._was_cooling = loop.live.cooling
        self._saved_requests = set(controller.taken)
        controller.history = self._keeper.history  # from now on the folder is this run's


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
