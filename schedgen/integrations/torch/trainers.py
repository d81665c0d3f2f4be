"""Finding the trainer that uses a scheduler, and what all trainers do for one.

No trainer tells a scheduler of itself, so the call stack is read: when a scheduler is built or
loaded, and at its first update. `connect` then adds a callback to that trainer.
"""

from __future__ import annotations

import inspect
import itertools
import math
import sys
from collections.abc import Iterable, Mapping
from types import FrameType
from typing import TYPE_CHECKING, Any

from ..._core.lengths import RunLength
from ..._core.stack import callers
from ...errors import ScheduleError, suggest

if TYPE_CHECKING:
    from .scheduler import Scheduler

_LIGHTNING = ("lightning.pytorch.trainer.trainer", "pytorch_lightning.trainer.trainer")
_TRANSFORMERS = "transformers.trainer"
_FRAMEWORKS = ("torch", "lightning", "pytorch_lightning", "transformers", "schedgen", "builtins")


def calling_trainer() -> Any:
    """The trainer of Lightning or Transformers that is running this code, or `None`."""
    for module, frame in callers():
        if module in (*_LIGHTNING, _TRANSFORMERS) and "self" in frame.f_locals:
            return frame.f_locals["self"]
    return None


def is_checkpointing() -> bool:
    """`torch.distributed.checkpoint` makes an update at rate 0, to fill an optimizer's state."""
    return any(module.startswith("torch.distributed.checkpoint") for module, _ in callers())


def may_come() -> bool:
    """Whether a trainer may yet take a scheduler that was built outside one."""
    return any(module in sys.modules for module in (*_LIGHTNING, _TRANSFORMERS))


def is_lightning(trainer: object) -> bool:
    return hasattr(trainer, "lr_scheduler_configs")


def connect(trainer: Any) -> Link:
    """The trainer's first callback, which is ours. It is added if it is not there."""
    if is_lightning(trainer):
        from ..lightning import link_to
    else:
        from ..transformers import link_to  # type: ignore[assignment]
    link: Link = link_to(trainer)
    # Once it has returned, this frame holds what `configure_optimizers` gave. Lightning drops some.
    frames = (f for _, f in callers() if f.f_code.co_name == "_init_optimizers_and_lr_schedulers")
    link.configuring = next(frames, link.configuring)
    return link


def refuse_prepare(frame: FrameType) -> None:
    """`frame` is asking for a scheduler's optimizer. `accelerator.prepare` does, to wrap it."""
    if frame.f_code.co_name != "prepare_scheduler" or calling_trainer() is not None:
        return
    accelerator = frame.f_locals.get("self")
    count = getattr(accelerator, "num_processes", 1)
    if count > 1 and accelerator.step_scheduler_with_optimizer and not accelerator.split_batches:  # type: ignore[union-attr]
        raise ScheduleError(
            f"accelerator.prepare(scheduler) would step it {count} times for each update, once "
            "for each process. Count its lengths in updates, not multiplied by the processes, and "
            "use schedgen.integrations.accelerate.per_update(accelerator, scheduler) in its "
            "place. Or pass step_scheduler_with_optimizer=False to the Accelerator.",
            function="Scheduler",
        )


class LightningRun(RunLength):
    """Lightning loads the data to count it, so it is asked only when a length is needed."""

    def __init__(self, trainer: Any) -> None:
        super().__init__()
        self.trainer = trainer

    def limit(self) -> float | None:
        trainer = self.trainer
        steps = float(trainer.estimated_stepping_batches)
        if self._accumulation() and (trainer.max_epochs or 0) > 0 and 0 < steps < math.inf:
            by_epochs = self.epochs(trainer.max_epochs) if self._batches() < math.inf else steps
            steps = min(by_epochs, trainer.max_steps) if trainer.max_steps > 0 else by_epochs
        return steps if 0 < steps < math.inf else None

    def total(self) -> float:
        if (steps := self.limit()) is None:
            raise ScheduleError(
                "is a percentage of the run, but Lightning cannot tell its length. Give the "
                "Trainer max_steps or max_time, or give a number of steps."
            )
        return steps

    def epochs(self, count: float) -> float:
        if math.isinf(batches := self._batches()):
            raise ScheduleError(
                "counts epochs, but the training data has no length. Give a number of steps."
            )
        changes = {0: self.trainer.accumulate_grad_batches, **self._accumulation()}
        edges = [*(min(epoch, count) for epoch in sorted(changes)), count]
        spans = zip(itertools.pairwise(edges), sorted(changes.items()), strict=True)
        return float(sum((b - a) * math.ceil(batches / size) for (a, b), (_, size) in spans))

    def _batches(self) -> float:
        if self.trainer.train_dataloader is None:
            self.trainer.fit_loop.setup_data()
        return float(self.trainer.num_training_batches)

    def _accumulation(self) -> dict[int, int]:
        """A `GradientAccumulationScheduler`'s factors by epoch, which Lightning's count ignores."""
        found = [c for c in self.trainer.callbacks if hasattr(c, "get_accumulate_grad_batches")]
        return dict(found[0].scheduling) if found else {}


class Link:
    """What a trainer's callback does for a scheduler, whatever the framework."""

    configuring: FrameType | None = None
    wait_count = ""  # the attribute in which the framework's early stopping counts its misses

    def begin(self, trainer: Any) -> None:
        """Get the trainer's schedulers ready for the first update."""
        raise NotImplementedError

    def feed(
        self, scheduler: Scheduler, step: int, name: str, metrics: Mapping[str, object]
    ) -> None:
        """Report an evaluation, once for each `step` of the trainer."""
        if scheduler.run.reported_at == step:
            return
        wanted = scheduler.run.wants_metrics
        if wanted and name not in metrics:
            raise ScheduleError(
                f"the schedule follows the metric {name!r}, which was not logged."
                f"{suggest(name, metrics)} The logged metrics are: {', '.join(metrics) or 'none'}. "
                "Name one of them, as in PlateauCallback(metric).",
                function="Scheduler",
            )
        scheduler.run.report(metrics.get(name), metrics, to_plateaus=wanted)
        scheduler.run.reported_at = step

    def hold(self, scheduler: Scheduler, stoppers: Iterable[tuple[object, int]]) -> None:
        """Keep early stopping, each given with its patience, from cutting a cooldown off.

        Much of a cooldown's gain comes last. One that is waiting for a stall begins now.
        """
        for stopper, patience in stoppers:
            if getattr(stopper, self.wait_count) + 1 >= patience:
                scheduler.run.stall_if_missed()
            if scheduler.run.running.cooling:
                setattr(stopper, self.wait_count, -1)


def ours(schedulers: Iterable[object]) -> list[Scheduler]:
    """Our schedulers among a trainer's. Accelerate and DeepSpeed wrap them."""
    unwrapped: list[Any] = [getattr(each, "scheduler", each) for each in schedulers]
    return [each for each in unwrapped if hasattr(getattr(each, "run", None), "reported_at")]


def unfed(how: str) -> ScheduleError:
    return ScheduleError(
        f"the schedule follows a metric, but nothing would report one to it. {how} Or call the "
        "scheduler's observe(metric) from a callback of your own.",
        function="Scheduler",
    )


def calls_observe(owners: Iterable[object]) -> bool:
    """Whether the user's own methods of these objects, or the functions they name, call it."""
    kinds = [kind for owner in owners for kind in type(owner).__mro__]
    own = [kind for kind in kinds if kind.__module__.partition(".")[0] not in _FRAMEWORKS]
    methods = [inspect.unwrap(m) for k in own for m in vars(k).values() if inspect.isfunction(m)]
    named = [m.__globals__.get(name) for m in methods for name in m.__code__.co_names]
    functions = [*methods, *filter(inspect.isfunction, named)]
    return any("observe" in function.__code__.co_names for function in functions)
