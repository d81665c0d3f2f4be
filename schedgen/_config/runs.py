"""The run that a config describes. `ConfigRun.at` decides it, for all that reads a config."""

from __future__ import annotations

import functools
import math
from typing import Any

from .._core import arguments as check
from .._core.needs import Needs
from .._core.run_lengths import OPEN, RunLength
from ..errors import ScheduleError, brief
from .sections import Section, entry

SPACY_LIMITS = {"max_steps": 20000, "max_epochs": 0}
_OWN_RUNS = {  # the sections that are runs of their own, and spaCy's limits for them
    "pretraining": {"max_steps": 0, "max_epochs": 1000},
    "distillation": {"max_steps": 0, "max_epochs": 0},
}
_DRAWS_A_BATCH = ("spacy.batch_by_words.", "spacy.batch_by_sequence.")
_DEPENDS_ON_EPOCHS = (
    "depends on the updates in an epoch, which the batch size itself decides. Write a "
    "number of draws, or a percentage of a run that only training.max_steps ends."
)


def updates_of(max_steps: int) -> int | None:
    """`max_steps = N` makes N + 1 updates, but 0 means no limit, and -1 stops after one."""
    return max(max_steps, 0) + 1 if max_steps else None


def max_steps_for(updates: int) -> int:
    return updates - 1 or -1


def read_limit(name: str, value: Any) -> int:
    """A whole number, which a config may hand over as `1e5`, `5_000` or `1000 # note`."""
    number = check.plain(name, value)
    for _ in range(2):  # a number may be in quotes, with a comment after them
        number = check.from_text(number) if isinstance(number, str) else number
    if type(number) is int or (type(number) is float and number.is_integer()):
        return int(number)
    raise ScheduleError(
        f"cannot be used, as {name}={brief(value)} is not a whole number. Write one such as 5000."
    )


class ConfigRun(RunLength):
    """It ends at `max_steps` or `max_epochs` under `[training]`, if either is set.

    Only a config with `[nlp]` is known to be spaCy's, and gets its defaults. A limit is read when
    it is first needed, so one that cannot be read stops only what depends on it.

    Args:
        config: An interpolated config.
        steps_per_epoch: What to take an epoch for.
        is_open_ended: Whether a budget or a cooldown ends it, so that it needs no limit.
    """

    def __init__(
        self, config: Section, steps_per_epoch: float | None = None, is_open_ended: bool = False
    ) -> None:
        super().__init__(None, steps_per_epoch)
        self.config = config
        self.is_open_ended = is_open_ended
        self.is_spacys = "nlp" in config

    @functools.cached_property
    def max_steps(self) -> int:
        steps = self._limit("max_steps")
        return steps if self.is_spacys else max(steps, 0)  # only spaCy stops at a negative one

    @functools.cached_property
    def max_epochs(self) -> int:
        return self._limit("max_epochs")

    def read_limits(self) -> dict[str, int]:
        """Both limits now, or the error for one that cannot be read."""
        return {"max_steps": self.max_steps, "max_epochs": self.max_epochs}

    def _limit(self, key: str) -> int:
        value = entry(self.config, f"training.{key}", SPACY_LIMITS[key] if self.is_spacys else 0)
        if value is None and not self.is_spacys:
            return 0
        return read_limit(f"training.{key}", value)

    @property
    def is_described(self) -> bool:
        """Whether the config tells how the run ends, if only by spaCy's defaults."""
        return self.is_spacys or bool(_stated(self.config, "training"))

    @property
    def has_limit(self) -> bool:
        return bool(self.max_steps) or self.max_epochs > 0

    @property
    def knows_epochs(self) -> bool:
        return self.steps_per_epoch is not None

    @property
    def epochs_may_end_it(self) -> bool:
        """An epoch has at least one update."""
        return 0 < self.max_epochs < (updates_of(self.max_steps) or math.inf)

    def at(self, section: str) -> RunLength:
        """What "100%" and "1 epoch" refer to in `section`."""
        run = self.of_section(section)
        return Draws(run) if _is_batch_size(section) else run

    def of_section(self, section: str) -> ConfigRun:
        """This run, unless `section` is in a part of the config that is a loop of its own."""
        part = section.partition(".")[0]
        own = _stated(self.config, part)
        is_a_loop = own or self.is_spacys or entry(self.config, f"{part}.optimizer")
        if part not in _OWN_RUNS or not is_a_loop:
            return self
        defaults = _OWN_RUNS[part] if self.is_spacys else {}
        return ConfigRun({"training": defaults | own}, self.steps_per_epoch)

    def updates(self) -> int | None:
        """The most updates that it makes, or `None` if only patience ends it."""
        by_steps = updates_of(self.max_steps)
        if not self.epochs_may_end_it:
            return by_steps
        return min(max(round(self.epochs(self.max_epochs)), 1), by_steps or check.MAX_STEP)

    def limit(self) -> int | None:
        return None if self.updates() is None else int(self.total())

    def total(self) -> float:
        """`max_steps`, on which the last update falls, or the updates in `max_epochs`."""
        if (updates := self.updates()) is not None:
            return min(updates, max(self.max_steps, 1)) if self.max_steps else updates
        if self.is_open_ended:
            return OPEN
        if not self.is_described:
            raise ScheduleError(
                "is a percentage of the run, but there is no total to take it of. Set "
                "training.max_steps, or give a number of steps."
            )
        why = "Only patience ends it. Set training.max_steps or training.max_epochs"
        if self.max_epochs < 0:
            why = "A streamed corpus has no epochs to count. Set training.max_steps"
        raise ScheduleError(
            f"is a percentage of a run that has no set end. {why}, give schedgen train a "
            "--budget, or use a schedule that needs no end, such as schedgen.inverse_sqrt.v1."
        )

    def epochs(self, count: float) -> float:
        if self.max_epochs < 0:
            raise ScheduleError(
                "counts epochs, but a streamed corpus (max_epochs = -1) cannot be counted. Write "
                'a number of steps, or set training.max_steps and write a percentage such as "10%".'
            )
        return self._updates_in(count)

    def _updates_in(self, epochs: float) -> float:
        return super().epochs(epochs)

    def lacks_epochs(self, needs: Needs, section: str) -> bool:
        """Whether fitting the schedule in `section` takes an epoch's length that is not known."""
        run = self.of_section(section)
        if run.knows_epochs or _is_batch_size(section):
            return False
        return (needs.epochs and run.max_epochs >= 0) or (needs.total and run.epochs_may_end_it)


def _stated(config: Section, part: str) -> dict[str, Any]:
    limits = {key: entry(config, f"{part}.{key}") for key in SPACY_LIMITS}
    return {key: value for key, value in limits.items() if value is not None}


def _is_batch_size(section: str) -> bool:
    return "batcher" in section.split(".")[:2]


class Draws(RunLength):
    """A batch size counts the batcher's draws, and itself decides how long an epoch is."""

    def __init__(self, run: ConfigRun) -> None:
        super().__init__()
        self.run = run

    def total(self) -> float:
        batcher = entry(self.run.config, "training.batcher.@batchers", _DRAWS_A_BATCH[0])
        if not str(batcher).startswith(_DRAWS_A_BATCH):
            raise ScheduleError(
                f"has no meaning for {batcher}, which does not draw one size for each update. "
                "Write a number of draws."
            )
        if self.run.epochs_may_end_it:
            raise ScheduleError(_DEPENDS_ON_EPOCHS)
        return self.run.total()

    def epochs(self, count: float) -> float:
        raise ScheduleError(_DEPENDS_ON_EPOCHS)
