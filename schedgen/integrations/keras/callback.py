"""`ScheduleCallback`: set a model's rate and other values before each batch of `fit`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from ..._core import arguments as check
from ..._core import attributes
from ..._core.arguments import Steps
from ..._core.attributes import Bound
from ..._core.changes import Change
from ..._core.cursor import Cursor, curve_of, needs
from ..._core.run_lengths import within
from ..._core.running import VERSION, ScheduleSet, own_copies
from ..._core.state import State, fields
from ...configs import Source, read_schedule
from ...errors import ScheduleError, locating
from ...schedule import Schedule
from .checks import refuse_changes_within, refuse_other_position
from .places import RATE, Place, check_places, holder
from .progress import FitRun, updater

_NAME = "ScheduleCallback"


class ScheduleCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Set values before each batch of `fit`, log them, and report a metric to their plateaus.

    A step is one update. The schedules go on from the optimizer's count of updates, and "100%" is
    the count at which this `fit` ends.

    Args:
        rate: The learning rate: a schedule, an expression or an `@schedules` dict. Or a `Binding`,
            whose attributes are set in its place.
        monitor: The logged metric that plateaus get at each epoch's end, such as "val_loss".
        **others: A schedule for the optimizer's or the model's attribute of that name. Or a
            `Binding`, which is logged under that name.
    """

    def __init__(
        self, rate: Source | Bound, monitor: str | None = None, **others: Source | Bound
    ) -> None:
        super().__init__()
        if monitor is not None and not isinstance(monitor, str):
            raise check.refuse(f"{_NAME}: monitor", monitor, 'is not a name such as "val_loss".')
        self.monitor = monitor
        self._written: dict[str, Schedule] = {}  # with their lengths as the user wrote them
        self._bound: dict[str, tuple[Bound, str]] = {}  # each with its attribute
        if isinstance(rate, Bound):
            for attribute in rate._running.schedules:
                self._bind(attribute, rate, attribute)
        else:
            self._written[RATE] = read_schedule(f"{_NAME}: rate", rate)
        self._rates = [*self._written, *self._bound]
        for name, source in others.items():
            self._add(name, source)
        schedules = self._written | self._bound_schedules()
        if monitor is None and any(curve_of(each).trackers for each in schedules.values()):
            raise ScheduleError(
                'a plateau needs a metric. Name one, as in monitor="val_loss".', function=_NAME
            )
        self._written = own_copies(self._written, self)
        self._running: ScheduleSet | None = None  # until `fit` gives the lengths
        self._waiting: State | None = None  # a state that was loaded before then
        if not any(needs(each) for each in self._written.values()):
            self._running = self._fitted(None)
        self._run: FitRun | None = None  # during a `fit`
        self._first_state = self.state_dict()
        self._has_own_position = True  # it does not stand where an optimizer's count put it
        self._places: dict[str, Place] = {}
        self._used: dict[str, float] = {}  # the values of the latest batch
        self._has_validated = False  # in this epoch
        self._has_heard = False  # whether `monitor` has ever been logged
        self._warned: set[str] = set()
        for binding, _ in self._bound.values():
            binding._catch_up = self._catch_up

    def _add(self, name: str, source: Source | Bound) -> None:
        if not isinstance(source, Bound):
            self._refuse_taken(name)
            self._written[name] = read_schedule(f"{_NAME}: {name}", source)
            return
        bound = list(source._running.schedules)
        for attribute in bound:
            self._bind(name if len(bound) == 1 else f"{name}_{attribute}", source, attribute)

    def _bind(self, name: str, binding: Bound, attribute: str) -> None:
        self._refuse_taken(name)
        self._bound[name] = (binding, attribute)

    def _refuse_taken(self, name: str) -> None:
        if name in self._written or name in self._bound:
            raise ScheduleError(f"two schedules are named {name!r}.", function=_NAME)

    def _bound_schedules(self) -> dict[str, Cursor]:
        return {
            name: binding._running.schedules[attribute]
            for name, (binding, attribute) in self._bound.items()
        }

    def _fitted(self, run: FitRun | None) -> ScheduleSet:
        with within(run):
            own = own_copies(self._written, self)
        return ScheduleSet(own | self._bound_schedules(), ahead=(), rates=self._rates)

    def scale(self, factor: float) -> None:
        """Multiply the rate from the next update on.

        Args:
            factor: A number above zero.
        """
        self._current("scale").scale(factor)

    def finish(self, steps: Steps, *, end: float = 0.0, shape: str = "linear") -> None:
        """Take the rate to `end`, and then stop `fit`.

        Args:
            steps: How long it takes: a number of updates, or a percentage of those made.
            end: The final value.
            shape: "linear", "cosine", "geometric", "sqrt" or "constant".
        """
        self._current("finish").finish(steps, end, shape)
        if self._run is not None:
            self._stop_if_over(self._run.updates_made())

    def observe(self, metric: object) -> None:
        """Report one more metric to the plateaus, beside those of `monitor`.

        Args:
            metric: A number or a tensor. One that is not finite counts as no improvement.
        """
        self._current("observe").observe(metric)

    @property
    def finished(self) -> bool:
        """Whether it has got to the end that a `finish` or a stall gave it."""
        if self._running is None:
            return False
        return any(each.finished for each in self._current("finished").schedules.values())

    @property
    def changes(self) -> list[Change]:
        """Each `scale` and `finish`, with its step."""
        return [] if self._running is None else self._running.changes

    def state_dict(self) -> State:
        """The positions, the plateaus' progress and the changes, as plain JSON types."""
        if self._running is not None:
            self._catch_up()
            return self._running.state_dict()
        if self._waiting is not None:
            return self._waiting
        return ScheduleSet(self._written | self._bound_schedules(), ahead=()).state_dict()

    def load_state_dict(self, state: State) -> None:
        """Continue from a saved state, with the model that was saved at the same time.

        Args:
            state: What `state_dict` returned, on a callback of the same schedules.
        """
        if self._running is None:
            with locating(function="load_state_dict"):
                fields(state, VERSION, "schedules")
            self._waiting = state
        else:
            self._running.load_state_dict(state)
        self._run = None
        self._has_own_position = True

    def _current(self, function: str) -> ScheduleSet:
        if self._running is None:
            raise ScheduleError(
                "the lengths are not known until the model's fit begins. Call this from a "
                "callback, or use the schedule's .fit(steps=...) first.",
                function=function,
            )
        self._catch_up()
        return self._running

    def _catch_up(self) -> None:
        """Go to the optimizer's count. On JAX, reading `model` brings its variables back."""
        if self._run is not None and self._running is not None and self.model is not None:
            self._running.seek(self._run.updates_made())

    def on_train_begin(self, logs: object = None) -> None:
        self._run = None  # a callback after this one may still restore a checkpoint
        self._used = {}

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        self._has_validated = False
        if self._run is None:
            with locating(function=_NAME):
                self._begin(epoch)
        self._warn_of_other_writers()

    def _begin(self, epoch: int) -> None:
        """Fit the schedules to this `fit`, and carry their state over."""
        run = FitRun(updater(self.model), self.params["epochs"] - epoch, self.params["steps"])
        places = self._find_places()
        made = run.updates_made()
        state = self.state_dict()
        if made == 0 and not self._has_own_position:  # a new optimizer, as for the next fold
            state = self._first_state
        running = self._fitted(run)
        running.load_state_dict(state)
        if self._has_own_position:
            refuse_other_position(running, made)
        running.seek(made)
        running.limit = None if run.steps is None else int(run.steps)
        if any(each.finished for each in running.schedules.values()):
            raise ScheduleError(
                "its cooldown has ended, so there is nothing left to train. Check its `finished` "
                "before fit, or make a new callback to train on."
            )
        if self.model.steps_per_execution > 1:
            refuse_changes_within(running, run, self.model.steps_per_execution)
        for binding, _ in self._bound.values():
            binding._running.limit = running.limit
        self._running = running
        self._run = run
        self._places = places
        self._has_own_position = False

    def _find_places(self) -> dict[str, Place]:
        """The object and the attribute that each value goes to."""
        model = self.model
        places = {name: (holder(model, name), name) for name in self._written}
        for name, (binding, attribute) in self._bound.items():
            places[name] = (binding._target, attribute)
        check_places(model, places.values())
        return places

    def on_train_batch_begin(self, batch: int, logs: object = None) -> None:
        values = self._current(_NAME).values()
        if values.get(RATE, 0) < 0:
            raise ScheduleError(
                f"the learning rate has come to {values[RATE]:g}. Bound the schedule with clip.",
                function=_NAME,
            )
        for name, value in values.items():
            attributes.write(*self._places[name], value)
        self._used = values
        assert self._run is not None
        self._stop_if_over(self._run.updates_made(after=self.model.steps_per_execution))

    def on_train_batch_end(self, batch: int, logs: dict[str, Any] | None = None) -> None:
        self._log(logs)  # Keras may call this from another thread, so it leaves the model alone

    def on_test_end(self, logs: object = None) -> None:
        self._has_validated = True

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if self.monitor is not None and self._current(_NAME).trackers:
            self._report(self.monitor, logs or {})
        self._log(logs)
        if self.finished:
            self.model.stop_training = True

    def on_train_end(self, logs: dict[str, Any] | None = None) -> None:
        self._run = None
        if self._used and self._current(_NAME).trackers and not self._has_heard:
            raise ScheduleError(
                f"the plateau got no metric, as monitor={self.monitor!r} was never logged. Give "
                'fit validation data, or use monitor="loss".',
                function=_NAME,
            )

    def _report(self, monitor: str, logs: Mapping[str, Any]) -> None:
        if monitor in logs:
            self.observe(logs[monitor])
            self._has_heard = True
        elif self._has_validated or not monitor.startswith("val_"):
            raise check.refuse(
                f"{_NAME}: monitor", monitor, f"was not logged. The metrics are {list(logs)}."
            )
        elif not self._has_heard:  # a callback cannot see `validation_freq`
            self._warn_once(
                f"{monitor} was not logged, as this epoch was not validated. Without validation "
                "data the plateau gets no metric."
            )

    def _log(self, logs: dict[str, Any] | None) -> None:
        if logs is not None:
            for name, value in self._used.items():
                logs.setdefault(name, value)

    def _stop_if_over(self, updates: int) -> None:
        """Make this batch the last, if a cooldown ends within so many updates."""
        assert self._running is not None
        stops = [curve_of(each).stop for each in self._running.schedules.values()]
        if any(stop is not None and updates >= stop for stop in stops):
            self.model.stop_training = True

    def _warn_of_other_writers(self) -> None:
        if RATE in self._written and RATE in self._used:
            rate = float(self.model.optimizer.learning_rate.value)
            if not np.isclose(rate, self._used[RATE], rtol=1e-2, atol=1e-7):
                self._warn_once(
                    "something else has set the learning rate, which lasts only until the next "
                    "batch. In place of ReduceLROnPlateau, put a plateau in the schedule. To "
                    "change the rate for good, call the callback's scale()."
                )

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(f"{_NAME}: {message}", stacklevel=2)
