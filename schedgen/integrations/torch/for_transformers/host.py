"""The trainer of Transformers, through all that we rely on beyond its documented hooks."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from ...._core.stack import callers
from ....errors import ScheduleError

MODULE = "transformers.trainer"  # its frames are the trainer's methods
SELF = "self"  # the trainer, in those methods
CREATED = "_created_lr_scheduler"  # if it is set, the next `train` builds another scheduler
COUNTER = "early_stopping_patience_counter"
NAMES = {
    "Trainer": ("callback_handler", "lr_scheduler", "is_in_train", CREATED),
    "CallbackHandler": ("callbacks", "train_dataloader"),
    "EarlyStoppingCallback": (COUNTER,),
}
BAR = "training_bar"  # only for onlookers, so it may be missing


def _lost(what: str) -> ScheduleError:
    return ScheduleError(
        f"cannot connect to this version of Transformers, which has no {what}. Upgrade schedgen, "
        "or pass the trainer optimizers=(optimizer, scheduler) and callbacks=[StopCallback()], "
        "from schedgen.integrations.transformers.",
        function="Scheduler",
    )


def _require(owner: object, kind: str) -> None:
    for name in NAMES[kind]:
        if not hasattr(owner, name):
            raise _lost(f"{kind}.{name}")


class Host:
    """A trainer, through the names above."""

    counter = COUNTER

    def __init__(self, trainer: Any) -> None:
        _require(trainer, "Trainer")
        _require(trainer.callback_handler, "CallbackHandler")
        self._trainer = trainer
        self._handler = trainer.callback_handler
        self.stoppers()

    @property
    def was_given_scheduler(self) -> bool:
        return self._trainer.lr_scheduler is not None and not getattr(self._trainer, CREATED)

    def keep_for_one_run(self, scheduler: object) -> None:
        self._trainer.lr_scheduler = scheduler
        setattr(self._trainer, CREATED, True)

    def stoppers(self) -> list[tuple[Any, int]]:
        """Its early stopping callbacks, each with its patience."""
        from transformers import EarlyStoppingCallback

        for callback in self._handler.callbacks:
            if isinstance(callback, EarlyStoppingCallback):
                _require(callback, "EarlyStoppingCallback")
        found = [callback for callback in self._handler.callbacks if hasattr(callback, COUNTER)]
        return [(callback, callback.early_stopping_patience) for callback in found]

    def runs_users_code(self) -> bool:
        """Whether a subclass, a callback or a function for metrics could call `observe`."""
        kinds = [*type(self._trainer).__mro__, *map(type, self._handler.callbacks)]
        packages = {kind.__module__.partition(".")[0] for kind in kinds}
        is_stock = packages <= {"transformers", "schedgen", "builtins"}
        evaluates = self._trainer.args.eval_strategy != "no"
        return not is_stock or (evaluates and self._trainer.compute_metrics is not None)

    def is_calling_back(self) -> bool:
        """Whether this code is being run by one of its callbacks."""
        own = type(self._handler).__module__
        return any(module == own for module, _ in callers())

    def show(self, status: str) -> None:
        for callback in self._handler.callbacks:
            if (bar := getattr(callback, BAR, None)) is not None:
                bar.set_postfix_str(status, refresh=False)

    @property
    def callbacks(self) -> list[Any]:
        return list(self._handler.callbacks)

    def put_before_early_stopping(self, ours: Sequence[object]) -> None:
        """Add these callbacks, or move them forward, as far as is needed."""
        callbacks = self.callbacks
        stoppers = [stopper for stopper, _ in self.stoppers()]
        first = callbacks.index(stoppers[0]) if stoppers else len(callbacks)
        moved = [each for each in ours if each not in callbacks[:first]]
        rest = [each for each in callbacks[first:] if each not in moved]
        # A new list, as the trainer may be going through the old one.
        self._handler.callbacks = [*callbacks[:first], *moved, *rest]

    def under_way(self) -> tuple[Any, Any, Any]:
        """The arguments, state and data that its hooks are given."""
        return self._trainer.args, self._trainer.state, self._handler.train_dataloader


def may_come() -> bool:
    """Whether it may yet take a scheduler that waits for its run."""
    return MODULE in sys.modules


def calling_trainer() -> Any:
    frames = [frame for module, frame in callers() if module == MODULE]
    for frame in frames:
        if isinstance(found := frame.f_locals.get(SELF), sys.modules[MODULE].Trainer):
            return found
    if frames:
        raise _lost(f"{SELF!r} in the frames of {MODULE}")
    return None
