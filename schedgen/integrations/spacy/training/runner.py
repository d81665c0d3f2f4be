"""`Runner`: evaluates and steers around the loop, until it ends or a signal comes."""

from __future__ import annotations

import statistics
from collections import deque
from collections.abc import Callable

from ...._run.clock import Clock, clock_time
from ....errors import ScheduleError
from ..callbacks import Info
from .controlling import make_controller
from .divergence import diverged, has_sound_weights, is_divergence
from .ending import has_ended, has_stalled
from .keeping import Keeper
from .kinds import Resumed
from .logs import ConsoleLogs, open_logger
from .opening import Start
from .outcome import Outcome
from .saving import LAST, OutputFolder
from .signals import caught_signals

_STALL_COOLDOWN = 0.2  # of the steps made, under `--auto` with an optimizer that keeps no averages

LogStep = Callable[[Info | None], None]


class Runner:
    """Trains a run from its `start`, in a `folder` that is locked."""

    def __init__(self, start: Start, folder: OutputFolder, clock: Clock) -> None:
        loop = start.loop
        self._start = start
        self._loop = loop
        self._folder = folder
        self._clock = clock
        self._first = loop.progress.step
        self._controller = make_controller(start, folder, clock)
        self._logs: ConsoleLogs | None = None
        if isinstance(start.kind, Resumed):
            self._logs = ConsoleLogs(loop.config["training"], self._first)
        self._keeper = Keeper(start, folder)
        self._evaluations: deque[float] = deque(maxlen=7)  # the seconds of the latest, with saving
        # As of the last save:
        self._saved_requests = set(self._controller.taken)
        self._was_cooling = loop.live.cooling

    @property
    def has_ended(self) -> bool:
        """Whether the last update has been made."""
        return has_ended(self._loop, self._start.options, self._controller)

    def run(self) -> Outcome:
        loop = self._loop
        progress = loop.progress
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
        progress = self._loop.progress
        saved = self._start.saved
        had_ended = isinstance(self._start.kind, Resumed) and saved and saved.ended
        if had_ended and self.has_ended and progress.step == self._first:
            return
        if self.has_ended and progress.results[-1][1] != progress.step:
            log_step(self._evaluate())
        elif self._keeper.saved_at != progress.step or self._loop.out_of_epochs:
            self._save()
        if not self.has_ended:
            self._controller.report()
            return
        if has_stalled(self._loop, self._start.options):
            print("The score has stalled, so the run ends here.", flush=True)
        self._controller.close()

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
        live = loop.live
        if self.has_ended or not live.rates:
            return
        if loop.out_of_patience and not live.cooling:
            live.cool_before_stopping()
        elif not live.cooling and has_stalled(loop, self._start.options):
            live.finish(round(_STALL_COOLDOWN * loop.progress.step), by="stall")
            live.put()
        if self._controller.tick():
            live.put()
        self._controller.announce()
        if live.cooling and not self._was_cooling and loop.progress.results:
            self._save()

    def _evaluate(self) -> Info:
        from spacy.training.loop import update_meta

        loop = self._loop
        clock = self._clock
        began = clock.used
        info = loop.evaluate()
        if info["step"] == 0:  # the first update and evaluation show what the last will take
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
        loop = self._loop
        controller = self._controller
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
